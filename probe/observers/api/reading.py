"""Which choice a reply gives. Where there is doubt it gives none, since a misreading would pass for an answer."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from probe.observers.wordings import Way
from probe.tasks import NO_ANSWER, Task, spelling

ALSO = {"identical": "same"} | {
    f"{other}-{side}": f"{half}-{side}"
    for other, half in (("upper", "top"), ("lower", "bottom"))
    for side in ("left", "right")
}
YES_OR_NO = ("yes", "no", "true", "false")
CLAUSE_ENDS = r"(?= ?(?:[.,;:!?()\n–—]|- |$|or\b|and\b|because\b))"
NEW_CLAUSE = r" (?:they|it|there|the|these|both)\b"
# Words that sentences also use for other things, as in "no idea" and "the same colour", and what must follow them.
AFTER_A_PARTICLE = rf"(?:{CLAUSE_ENDS}|(?={NEW_CLAUSE}))"
AFTER_AN_ADJECTIVE = rf"(?: (?:objects?|ones?|from each other|from one another))?{CLAUSE_ENDS}"

# In what follows, a reply has its choices marked, as in "they are not the <1>."
MARK = r"<(\d+)>"
ALONE = rf"(?:(?:the|an?) )?{MARK}"
ENDS = r" ?(?:[.!\n]|$)"
DECLARED = re.compile(rf"(?:\banswer(?: is:?| ?:)|\\boxed)\s*{ALONE}{ENDS}")
LAST = re.compile(rf"(?:^|[.!\n])\s*{ALONE}[.!]*$")
FIRST = re.compile(rf"{ALONE} ?(?:[.,;:!(\n–—]|- )|{MARK}{NEW_CLAUSE}")
LIST = re.compile(rf"(?:^|[:\n])(?:[^\w<]*{MARK}){{2,}}\W*$")
DENIED = re.compile(rf"(?:\bnot|n't) (?:(?:exactly|quite) )?{ALONE}")
UNSURE = re.compile(
    r"\?|\b(?:cannot|can't|unable|sorry|sure|unsure|unclear|uncertain|whether|maybe|perhaps|possibly|wait|actually)\b"
)
NOT_OF_PLACE = r"(?! (?:in |their )*(?:position|place|location))"  # which two copies differ in too
QUALIFIED = re.compile(
    r"n't\b|\b(?:not|no|never|none|neither|nor|without|hardly|almost|nearly|if|or|either|but|however|although|though|"
    r"while|whereas|except|unlike|than|might|may|could|impossible|hard|difficult|doubt\w*|unlikely|far from|"
    r"false|untrue|wrong|only|otherwise|partly|partially|mostly)\b"
    rf"|\b(?:apart|aside) from{NOT_OF_PLACE}"
)
# Left unmarked, as in "different shapes, and the colour is the same", these still speak for a choice.
HINTS = {
    "same": re.compile(r"\b(?:same|identical)\b"),
    "different": re.compile(rf"\b(?:differ|distinct)\w*+{NOT_OF_PLACE}"),
}


def label_in(reply: str, way: Way, task: Task, is_cut_off: bool = False) -> int:
    """NO_ANSWER unless the reply commits itself to one choice."""
    synonyms = tuple((word, meant) for word, meant in task.synonyms.items() if word not in YES_OR_NO)
    for words in dict.fromkeys([way.words, task.choices]):  # asked for yes or no, it may still say "the same"
        if (label := _only_word(reply, words)) is not None and not is_cut_off:
            return label
        marked = _marked(_plain(reply), _phrases(words, synonyms))
        if not re.search(MARK, marked):
            continue
        label = _committed(marked, words, is_cut_off)
        if words != task.choices and FIRST.match(marked):  # "Yes, they are different", where yes stands for "same"
            rest = _marked(re.sub(MARK, "", marked), _phrases(task.choices, synonyms))
            if _committed(rest, task.choices, is_cut_off) not in (label, NO_ANSWER):
                return NO_ANSWER
        return label
    return NO_ANSWER


def _only_word(reply: str, words: tuple[str, ...]) -> int | None:
    """Before any signs are dropped, since they may be all that tells two choices apart."""
    return next((label for label, word in enumerate(words) if spelling(reply).rstrip(".") == spelling(word)), None)


def _plain(reply: str) -> str:
    """Without its thinking, quotation marks and markup."""
    text = re.split(r"</think(?:ing)?>", spelling(reply))[-1]
    text = re.split(r"<think(?:ing)?>", text)[0].replace("’", "'").replace("<answer>", " answer: ")
    text = re.sub(r"</?\w+>|\\text|[*`\"“”\u2018<>\[\]{}$]|(?<!\w)['_]+|['_]+(?!\w)", " ", text)
    return re.sub(r"[^\S\n]+", " ", text).strip()


@lru_cache(maxsize=64)
def _phrases(words: tuple[str, ...], synonyms: Iterable[tuple[str, str]]) -> dict[str, int]:
    """The label of each pattern. The longest come first, so that "cat toy" is not read as "cat"."""
    labels = {spelling(word): label for label, word in enumerate(words)}
    others = {spelling(word): labels[spelling(meant)] for word, meant in (*ALSO.items(), *synonyms)
              if spelling(meant) in labels}  # fmt: skip
    return {_pattern(word): label for word, label in sorted((others | labels).items(), key=lambda pair: -len(pair[0]))}


def _pattern(word: str) -> str:
    pattern = "[-_ ]".join(map(re.escape, re.split(r"(?<=\w)[-_ ](?=\w)", word)))
    if word in YES_OR_NO:
        return pattern + AFTER_A_PARTICLE
    if word in ("same", "identical", "different"):
        return pattern + AFTER_AN_ADJECTIVE
    return pattern + CLAUSE_ENDS if len(word) == 1 else pattern


def _marked(text: str, phrases: Mapping[str, int]) -> str:
    labels, any_of = list(phrases.values()), "|".join(f"({pattern})" for pattern in phrases)
    whole_words = rf"(?<![\w-])(?<!\d[.,])(?:{any_of})(?![\w-]|[.,]\d)"
    return re.sub(whole_words, lambda found: f"<{labels[(found.lastindex or 0) - 1]}>", text)


def _committed(marked: str, words: tuple[str, ...], is_cut_off: bool) -> int:
    if (listed := LIST.search(marked)) and len(set(re.findall(MARK, listed[0]))) > 1:
        return NO_ANSWER
    if not is_cut_off:  # whatever reasoning came before
        if last := LAST.search(marked):
            return int(last[1])
        if declared := list(DECLARED.finditer(marked)):
            conclusion = re.split(r"[.!\n]", marked[: declared[-1].start()])[-1] + marked[declared[-1].start() :]
            return _only_choice(conclusion, words, may_be_qualified=False)
    leads = FIRST.match(marked) is not None
    return _only_choice(marked, words, may_be_qualified=leads) if leads or not is_cut_off else NO_ANSWER


def _only_choice(marked: str, words: tuple[str, ...], may_be_qualified: bool) -> int:
    """The one that is named and never denied. Of two choices, to deny one is to name the other."""
    denied, rest = {int(label) for label in DENIED.findall(marked)}, DENIED.sub("", marked)
    named = {int(label) for label in re.findall(MARK, rest)}
    if len(words) == 2:
        named |= {1 - label for label in denied}
    rivals = [HINTS[word] for label, word in enumerate(words) if word in HINTS and label not in named]
    is_qualified = any(each.search(rest) for each in (QUALIFIED, *rivals))
    is_doubtful = UNSURE.search(rest) or (is_qualified and not may_be_qualified)
    return named.pop() if len(named) == 1 and not named & denied and not is_doubtful else NO_ANSWER
