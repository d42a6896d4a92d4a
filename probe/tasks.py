"""The task: what is asked of each image, and the answers to choose from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from probe.errors import ProbeError, Unsuitable, unknown

NO_ANSWER = -1  # in place of a label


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
        words = {_spelling(choice) for choice in self.choices}
        if len(words) < max(2, len(self.choices)) or "" in words:
            raise ProbeError(f"{self.name} needs at least two choices, which differ by more than their letter case.")

    @property
    def chance(self) -> float:
        return 1 / len(self.choices)

    @property
    def labels(self) -> range:
        return range(len(self.choices))

    @property
    def words(self) -> dict[int, str]:
        """By label."""
        return dict(enumerate(self.choices))

    def label_named(self, word: str) -> int | None:
        """For a choice or a synonym, in any letter case."""
        labels = {_spelling(choice): label for label, choice in enumerate(self.choices)}
        return labels.get(_spelling(self.synonyms.get(_spelling(word), word)))

    def label_of(self, cell: object) -> int | None:
        """For a choice, or a label as a spreadsheet may spell it. If the choices are numbers, a number is a choice."""
        text = str(cell).strip().removesuffix(".0").removesuffix(",0")
        for spelling in (str(cell), text):
            if (label := self.label_named(spelling)) is not None:
                return label
        has_numbers = any(choice.isdecimal() for choice in self.choices)
        return int(text) if text.isdecimal() and int(text) in self.labels and not has_numbers else None

    def check(self, labels: Iterable[Any], where: str) -> None:
        for label in labels:
            if label not in self.labels:
                allowed = ", ".join(f"{label} ({choice})" for label, choice in self.words.items())
                raise ProbeError(
                    f"{where} has the label {str(label)!r}, and the labels of {self.name} are {allowed}. "
                    "Correct it, or give the set a task of its own."
                )

    def require(self, other: "Task", what: str) -> None:
        """Refuses anything that belongs to another task, whose labels would mean something else."""
        if other != self:
            raise Unsuitable(f"{what} is for {other.describe()}, and this needs {self.describe()}.")

    def describe(self) -> str:
        return f"the task {self.name} ({', '.join(self.choices)})"


def _spelling(word: str) -> str:
    return word.strip().casefold()


SAME_DIFFERENT = Task(
    "same-different",
    "Are the two objects the same or different?",
    ("different", "same"),
    synonyms={"diff": "different", "false": "different", "true": "same"},
)
DIFFERENT, SAME = SAME_DIFFERENT.labels
TASKS = {task.name: task for task in [SAME_DIFFERENT]}


def as_task(task: Task | str) -> Task:
    if isinstance(task, Task):
        return task
    if task.lower() not in TASKS:
        raise unknown("task", task, TASKS)
    return TASKS[task.lower()]
