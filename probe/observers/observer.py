"""The observer: anything that answers trials. The behavioural suites need no more than this."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from probe.arrays import AnyFloat, Ints
from probe.errors import ProbeError
from probe.stimuli import StimulusSet
from probe.stimuli.pictures.recognition import UNRECORDED
from probe.tasks import NO_ANSWER, SAME_DIFFERENT, Task


@dataclass(frozen=True)
class Answers:
    labels: Ints  # the place of each trial's choice, or NO_ANSWER; an observer may put the words here instead
    scores: AnyFloat | None = None  # [trials, choices], such as logits: the higher, the more a choice is favoured
    texts: Sequence[str] | None = None  # what was said, if the answers were given in words
    measures: Mapping[str, AnyFloat] = field(default_factory=dict)  # further columns for the table of trials
    readings: Mapping[str, Answers] = field(default_factory=dict)  # other answers, such as those of each layer

    @classmethod
    def from_scores(cls, scores: ArrayLike) -> Answers:
        """The choice with the highest score, or the first of several. One score is a margin for label 1."""
        values = np.asarray(scores, float)
        if values.ndim == 1:
            values = np.column_stack([np.zeros_like(values), values])
            values[values[:, 1] == np.inf] = -np.inf, 0  # the same margin, from scores that are allowed
        return cls(values.argmax(axis=1), values)

    @classmethod
    def from_choices(
        cls, choices: Iterable[object], task: Task, *, texts: Sequence[str] | None = None, observer: str = "An observer"
    ) -> Answers:
        """Each is a choice, a label, or None for no answer. If the choices are numbers, a number is a choice."""
        labels = []
        for choice in choices:
            label = _label_of(choice, task)
            if label is None:
                allowed = "a choice, its label" if task.reads_places else "a choice"
                raise ProbeError(
                    f"{observer} answered {choice!r}, which is no choice of {task.describe()}. Give {allowed} or "
                    "None; for scores, give Answers.from_scores(...)."
                )
            labels.append(label)
        return cls(np.array(labels, np.int64), texts=texts)

    @property
    def margins(self) -> AnyFloat | None:
        """The score of label 1 minus that of label 0. It takes two choices and scores, and may be infinite."""
        if self.scores is None or self.scores.shape[1] != 2:
            return None
        return self.scores[:, 1] - self.scores[:, 0]


def _label_of(choice: object, task: Task) -> int | None:
    if choice is None:
        return NO_ANSWER
    if isinstance(choice, bool | np.bool_):
        return task.label_of_bool(bool(choice))
    if isinstance(choice, str):
        return task.label_named(choice)
    if isinstance(choice, int | np.integer):
        return task.label_of(choice)
    # A float is never a label, since it is more likely a score that happens to be whole.
    return task.label_named(str(choice)) if isinstance(choice, Real) else None


class Observer(ABC):
    """To add one, write `answer`. Set `task` unless it is same-different."""

    has_insides: ClassVar[bool] = False  # whether it is a `Model`

    name: str
    task: Task = SAME_DIFFERENT

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls) and "name" not in inspect.get_annotations(cls):
            cls.name = cls.__name__

    @abstractmethod
    def answer(self, stimuli: StimulusSet) -> Answers | Iterable[object]:
        """For each trial, a choice in words, a label, or None. `Answers` can also hold scores and texts."""

    @property
    def can_answer(self) -> bool:
        return True

    @property
    def input_size(self) -> int | None:
        """The side of the pictures that it works on, if it has one. Finished stimuli are resized straight to it."""
        return None

    @property
    def patch_size(self) -> int | None:
        """In pixels of its input, if it is known to cut that into patches."""
        return None

    @property
    def seen(self) -> frozenset[str]:
        """Keys of the objects and images that it must not be tested on."""
        return frozenset([UNRECORDED])

    @property
    def training_is_known(self) -> bool:
        """Whether `seen` is all that it may have learnt the task from."""
        return False

    def describe(self) -> dict[str, Any]:
        """What it takes to reproduce its answers, as plain data. Results keep it in their provenance."""
        return {"observer": f"{type(self).__module__}.{type(self).__qualname__}"}

    def answer_all(self, sets: Sequence[StimulusSet]) -> list[Answers]:
        """Its answers to each set, checked against the task. An observer that gains by it may take them together."""
        return [self._checked(self.answer(stimuli), stimuli) for stimuli in sets]

    def _checked(self, given: Answers | Iterable[object], stimuli: StimulusSet) -> Answers:
        if not isinstance(given, Answers | Iterable):
            raise ProbeError(f"{self.name}.answer gave {type(given).__name__}. It must give an answer for each trial.")
        answers = given if isinstance(given, Answers) else Answers.from_choices(given, self.task, observer=self.name)
        labels = np.asarray(answers.labels, object)
        scores = None if answers.scores is None else np.asarray(answers.scores, float)
        if labels.shape != (len(stimuli),) or (answers.texts is not None and len(answers.texts) != len(stimuli)):
            raise ProbeError(
                f"{self.name} must give one answer to each of the {len(stimuli):,} trials of {stimuli.name}."
            )
        if scores is not None:
            self._check_scores(scores, len(stimuli))
        return replace(answers, labels=self._checked_labels(labels.tolist()), scores=scores)

    def _check_scores(self, scores: AnyFloat, trials: int) -> None:
        if scores.shape != (trials, len(self.task.choices)):
            raise ProbeError(f"{self.name} must give a score for each trial and each choice of {self.task.name}.")
        if not np.isfinite(scores.max(axis=1)).all():  # a NaN anywhere in a row is its maximum
            raise ProbeError(
                f"{self.name} gave a score of NaN or inf, or -inf for every choice of a trial. "
                "Give finite scores, with -inf only for a choice that is ruled out."
            )

    def _checked_labels(self, given: list[object]) -> Ints:
        """What `Answers.labels` held: labels, or choices where the two cannot be confused."""
        remedy = "For choices, give Answers.from_choices(choices, task)."
        numbers = [each for each in given if isinstance(each, Real) and not isinstance(each, bool)]
        are_integers = all(isinstance(each, int | np.integer) for each in given)
        if numbers and not are_integers and not self.task.reads_places:
            raise ProbeError(f"The Answers of {self.name} hold numbers that could be labels or choices. {remedy}")
        if len(numbers) < len(given):
            return Answers.from_choices(given, self.task, observer=self.name).labels
        self.task.check(set(given) - {NO_ANSWER}, f"An answer of {self.name}", remedy)
        return np.array(given, np.int64)
