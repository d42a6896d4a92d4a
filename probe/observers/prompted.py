"""What the observers that are asked in words share: the ways of asking, and one answer from all of them."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np

from probe.arrays import AnyFloat, Indices, Ints
from probe.errors import ProbeError
from probe.observers import wordings as wording
from probe.observers.observer import Answers
from probe.observers.untuned import Untuned
from probe.stimuli import StimulusSet
from probe.stimuli.pictures.pixels import Pixels

WORDING = "wording_"  # starts the name of each reading
NEITHER = "p_neither"  # the probability that falls on none of the answers


class Pictures(Protocol):
    def __len__(self) -> int: ...

    def images(self, rows: Indices) -> Pixels: ...


class Prompted(Untuned):
    def __init__(self, name: str, wordings: str | Sequence[str] | None, max_tokens: int) -> None:
        self.name, self.wordings = name, wording.checked(wordings)
        self.uses_own_wordings = bool(self.wordings)
        self.max_tokens = at_least_one(max_tokens, "--max-tokens")

    @abstractmethod
    def ask(self, sets: Sequence[Pictures]) -> list[Answers]:
        """Its answers to pictures, which need no table of trials."""

    def answer(self, stimuli: StimulusSet) -> Answers:
        return self.answer_all([stimuli])[0]

    def answer_all(self, sets: Sequence[StimulusSet]) -> list[Answers]:
        for stimuli in sets:
            self.task.require(stimuli.task, stimuli.name)
            stimuli.prepare()
        return self.ask(sets)

    def in_default_words(self) -> Self:
        other = copy.copy(self)
        other.uses_own_wordings = False
        return other

    @property
    def ways(self) -> list[wording.Way]:
        return wording.ways_of_asking(self.task, self.wordings if self.uses_own_wordings else ())

    @property
    def reading_names(self) -> Mapping[str, str]:
        # Not the texts, since observers with different ones share the rows of a report's tables.
        return {f"{WORDING}{number}": f"Wording {number}" for number in range(1, len(self.ways) + 1)}

    def describe(self) -> dict[str, Any]:
        return {
            "wordings": list(self.wordings) or "the defaults",
            "ways_of_asking": [way.text for way in self.ways],  # these follow the task, and do not make it another
            "max_tokens": self.max_tokens,
        }

    def pooled(self, labels: Ints, scores: AnyFloat | None, ways: Sequence[Answers], **measures: AnyFloat) -> Answers:
        """With each way as a reading. A trial's text is that of the first way that agrees with the pool."""
        readings = dict(zip(self.reading_names, ways, strict=True))
        agreeing = np.argmax([way.labels == labels for way in ways], axis=0)
        texts = [(ways[way].texts or ())[trial] for trial, way in enumerate(agreeing)]
        neither = {f"{NEITHER}_of_{key}": way.measures[NEITHER] for key, way in readings.items() if way.measures}
        if neither:
            neither[NEITHER] = np.ma.masked_invalid(list(neither.values())).mean(axis=0).filled(np.nan)
        return Answers(labels, scores, texts, neither | measures, readings)


def at_least_one(count: object, option: str) -> int:
    if isinstance(count, bool) or not isinstance(count, int) or count < 1:
        raise ProbeError(f"{option} is {count!r}. Give a whole number of at least 1.")
    return count
