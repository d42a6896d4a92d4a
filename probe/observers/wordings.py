"""How a task's question is put into words. A wording is a text in which braces stand for the list of answers."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from probe.errors import ProbeError
from probe.tasks import ODD_ONE_OUT, SAME_DIFFERENT, Task, classify, spelling

CHOICES, QUESTION = "{choices}", "{question}"
OWN_WORDS = re.compile(r"\{([^{}]*=[^{}]*)\}")  # such as {yes=same, no=different}
QUOTES = "\"'`“”\u2018’"
HOW_TO_WRITE = "Write {choices} where the answers are listed, or name them, as in {yes=same, no=different}."

# Yes means "same" in one and "different" in another, so that a habit of saying yes cancels in the pool.
OF_PAIRS = (
    "Are the two objects in this picture {same=same, different=different}? Answer with one word.",
    "Are the two objects identical, apart from their position? Answer {yes=same, no=different}.",
    "Do the two objects differ in anything but their position? Answer {yes=different, no=same}.",
)
OF_QUARTERS = (
    "{question} Answer {choices}, and nothing else.",
    "Three of these four objects are identical. Where is the odd one out: {choices}? Give only its place.",
    "One object does not match the others. Is it {choices}? Reply with its position only.",
)
OF_CLASSES = (
    "{question} Answer {choices}, and nothing else.",
    "Which of these best describes the picture: {choices}? Give only the answer.",
    "Classify this picture as {choices}. Reply with the name of the class only.",
)
OF_ANY_TASK = (
    "{question} Answer {choices}, and nothing else.",
    "Look at the picture. {question} Choose from {choices}. Give only your choice.",
    "The answer to the next question is {choices}. {question} Reply with the answer only.",
)


class Way(NamedTuple):
    """One wording, with the choices in one order."""

    text: str
    words: tuple[str, ...]  # the answer that stands for each label


def checked(wordings: object) -> tuple[str, ...]:
    """As far as they can be without the task. None stands for the defaults."""
    given = [wordings] if isinstance(wordings, str) else wordings
    if given is None:
        return ()
    if not isinstance(given, list | tuple) or not given or not all(isinstance(x, str) and x.strip() for x in given):
        raise ProbeError("A wording is a question in words. Give one or a list of them, or leave the option out.")
    for wording in given:
        if stray := re.search(r"\{\s*\w*\s*\}", wording.replace(CHOICES, "").replace(QUESTION, "")):
            raise ProbeError(f"The wording “{wording}” has {stray[0]}, which stands for nothing. {HOW_TO_WRITE}")
        if re.search(r"\{\{[^{}]*\}\}", wording) or wording.count("{") != wording.count("}"):
            raise ProbeError(f"The wording “{wording}” has a brace too many. {HOW_TO_WRITE}")
        if len(set(OWN_WORDS.findall(wording))) + (CHOICES in wording) > 1:
            raise ProbeError(f"The wording “{wording}” lists the answers in two ways. Keep one.")
    return tuple(given)


def ways_of_asking(task: Task, wordings: Sequence[str] = ()) -> list[Way]:
    """Each wording with the choices in their order, and then reversed."""
    return list(dict.fromkeys(way for wording in wordings or _defaults(task) for way in _in_both_orders(wording, task)))


def _defaults(task: Task) -> Sequence[str]:
    """A task of the user's may differ from one of ours in its question alone."""
    for known, wordings in (
        (SAME_DIFFERENT, OF_PAIRS),
        (ODD_ONE_OUT, OF_QUARTERS),
        (classify(task.choices), OF_CLASSES),
    ):
        if task == known and task.question == known.question:
            return wordings
    return OF_ANY_TASK


def _in_both_orders(wording: str, task: Task) -> list[Way]:
    listed = task.words
    if own := OWN_WORDS.search(wording):
        wording, listed = wording.replace(own[0], CHOICES), _own_words(own[1], task)
    elif CHOICES not in wording:
        if _has_word(wording, "yes") and task.label_named("yes") is None:
            raise ProbeError(f"The wording “{wording}” does not say which choice yes stands for. {HOW_TO_WRITE}")
        if not all(_has_word(wording, choice) for choice in task.choices):
            wording += " Answer {choices}, and nothing else."
    wording = wording.replace(QUESTION, task.question)
    words, order = tuple(listed[label] for label in task.labels), list(listed.values())
    return [Way(wording.replace(CHOICES, _either(each)), words) for each in (order, order[::-1])]


def _own_words(pairs: str, task: Task) -> dict[int, str]:
    """By label, in the order in which they were written."""
    # Quotation marks would be scored as a part of the answer.
    split = [[part.strip().strip(QUOTES) for part in pair.partition("=")] for pair in pairs.split(",")]
    words = {label: word for word, _, choice in split if (label := task.label_named(choice)) is not None}
    distinct = {spelling(word) for word in words.values()} - {""}
    if not len(split) == len(distinct) == len(task.choices):
        raise ProbeError(
            f"In a wording, {{{pairs}}} must give one word of its own to each choice of {task.describe()}."
        )
    return words


def _has_word(text: str, word: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(spelling(word))}(?!\w)", spelling(text)) is not None


def _either(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} or {words[-1]}"
