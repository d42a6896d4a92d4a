"""The task: what is asked of each image, and the answers to choose from."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from probe.errors import ProbeError, Unsuitable, unknown

NO_ANSWER = -1  # in place of a label
CLASSIFY = "classify"  # the name of every task whose choices are the classes of a folder
MOST_CHOICES_NAMED = 16

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)(e[+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")  # 1,000 is one or a thousand, depending on the country


@dataclass(frozen=True)
class Task:
    """A trial's label is the place of its right answer in `choices`, counted from 0."""

    name: str
    question: str = field(compare=False)
    choices: tuple[str, ...]
    synonyms: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)  # other words for choices

    def __post_init__(self) -> None:
        if isinstance(self.choices, str):
            raise ProbeError(f"The choices of {self.name} are a list of words, not one text.")
        object.__setattr__(self, "choices", tuple(map(str, self.choices)))
        words = {spelling(choice) for choice in self.choices}
        if len(words) < max(2, len(self.choices)) or "" in words:
            raise ProbeError(f"{self.name} needs at least two choices, which differ by more than their letter case.")

    @property
    def chance(self) -> float:
        return 1 / len(self.choices)

    @property
    def classifies(self) -> bool:
        return self.name == CLASSIFY

    @property
    def labels(self) -> range:
        return range(len(self.choices))

    @property
    def words(self) -> dict[int, str]:
        """By label."""
        return dict(enumerate(self.choices))

    @property
    def reads_places(self) -> bool:
        """Whether a number in a table or an answer is a label. It is not where it could be taken for a choice."""
        has_numbers = any(_number(choice) is not None for choice in self.choices)
        true_comes_first = spelling(self.choices[0]) in ("true", "yes")  # so 1 would stand for no
        return not (has_numbers or true_comes_first)

    def label_named(self, word: str) -> int | None:
        """For a choice or a synonym, in any letter case. A choice that is a number goes by its value too."""
        labels = {spelling(choice): label for label, choice in enumerate(self.choices)}
        meant = spelling(self.synonyms.get(spelling(word), word))
        if meant in labels:
            return labels[meant]
        if (number := _number(meant)) is None:
            return None
        equal = [label for label, choice in self.words.items() if _number(choice) == number]
        return equal[0] if len(equal) == 1 else None

    def label_of(self, cell: object) -> int | None:
        """For a choice, or, if the task `reads_places`, a label as a spreadsheet may spell it."""
        if (label := self.label_named(str(cell))) is not None:
            return label
        number = _number(str(cell))
        return int(number) if number is not None and number in self.labels and self.reads_places else None

    def label_of_bool(self, value: bool) -> int | None:
        """For the choice that it names: true or false, yes or no, or, of only these two, 1 or 0."""
        names = ["true", "yes"] if value else ["false", "no"]
        if {_number(choice) for choice in self.choices} == {0, 1}:
            names.append(str(int(value)))
        return next((label for name in names if (label := self.label_named(name)) is not None), None)

    def check(
        self, labels: Iterable[Any], where: str, remedy: str = "Correct it, or give the set a task of its own."
    ) -> None:
        for label in labels:
            if label not in self.labels:
                allowed = ", ".join(f"{label} ({choice})" for label, choice in self.words.items())
                raise ProbeError(
                    f"{where} has the label {str(label)!r}, and the labels of {self.name} are {allowed}. {remedy}"
                )

    def require(self, other: Task, what: str) -> None:
        """Refuses anything that belongs to another task, whose labels would mean something else."""
        if other != self:
            raise Unsuitable(f"{what} is for {other.describe()}, and this needs {self.describe()}.")

    def describe(self) -> str:
        return f"the task {self.name} ({self.some_choices})"

    @property
    def some_choices(self) -> str:
        named = list(self.choices[:MOST_CHOICES_NAMED])
        if len(self.choices) > len(named):
            named.append(f"and {len(self.choices) - len(named):,} more")
        return ", ".join(named)


@lru_cache(maxsize=4096)
def spelling(word: str) -> str:
    """Equal for words that name one choice."""
    return unicodedata.normalize("NFC", word).strip().casefold()


@lru_cache(maxsize=4096)  # every answer is compared with every choice
def _number(word: str) -> float | None:
    """With a decimal point or a decimal comma."""
    text = spelling(word)
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) and not _THOUSANDS.fullmatch(text) else None


SAME_DIFFERENT = Task(
    "same-different",
    "Are the two objects the same or different?",
    ("different", "same"),
    synonyms={"diff": "different", "false": "different", "true": "same"},
)
DIFFERENT, SAME = SAME_DIFFERENT.labels
_QUARTERS = ("top-left", "top-right", "bottom-left", "bottom-right")
ODD_ONE_OUT = Task(
    "odd-one-out",
    "In which quarter is the object that differs from the other three?",
    _QUARTERS,
    synonyms={quarter.replace("-", joint): quarter for quarter in _QUARTERS for joint in (" ", "_", "")},
)
TASKS = {task.name: task for task in [SAME_DIFFERENT, ODD_ONE_OUT]}  # those that any pool of objects can be shown in


def as_task(task: Task | str) -> Task:
    if isinstance(task, Task):
        return task
    if asks_for_classes(task):
        raise ProbeError(
            "classify takes its classes from a folder. Pass that set’s task, or probe.tasks.classify([...]) with "
            "the classes in the order of the outputs."
        )
    if spelling(task) not in TASKS:
        raise unknown("task", task, [*TASKS, CLASSIFY])
    return TASKS[spelling(task)]


def asks_for_classes(task: Task | str | None) -> bool:
    """Whether this is the bare name, whose classes a folder or a checkpoint has yet to give."""
    return isinstance(task, str) and spelling(task) == CLASSIFY


def classify(classes: Iterable[object]) -> Task:
    """The task of telling these classes apart. Their order is that of the labels."""
    choices = classes if isinstance(classes, str) else tuple(map(str, classes))
    return Task(CLASSIFY, "Which class does the picture belong to?", choices)  # type: ignore[arg-type]


def class_names(words: Iterable[str]) -> dict[str, str]:
    """The class of each word, in natural order. Its commonest spelling names it, and numbers go by their value."""
    counts, names = Counter(words), dict[str | float, str]()
    classes = {}
    for word in sorted(counts, key=lambda word: (-counts[word], word)):
        name, number = unicodedata.normalize("NFC", word).strip(), _number(word)
        if number is None:
            classes[word] = names.setdefault(spelling(word), name)
        else:
            classes[word] = names.setdefault(number, name.replace(",", "."))
    return dict(sorted(classes.items(), key=lambda pair: _natural_order(pair[1])))


def _natural_order(name: str) -> tuple[bool, float, list[str | int], str]:
    """Numbers first, and then words, with level2 before level10."""
    number, parts = _number(name), re.split(r"([0-9]+)", spelling(name))
    runs = [int(part) if place % 2 else part for place, part in enumerate(parts)]
    return number is None, number or 0, runs, spelling(name)
