"""What the observers that were never fine-tuned share: they take whatever task they are given."""

import copy
from abc import abstractmethod
from collections.abc import Mapping
from typing import Self

from probe.observers.observer import Observer
from probe.stimuli import StimulusSet
from probe.tasks import Task


class Untuned(Observer):
    def under(self, task: Task) -> Self:
        """The same observer, asked this task's question."""
        asked = copy.copy(self)
        asked.task = task
        return asked

    def suited(self, stimuli: StimulusSet) -> StimulusSet:
        """The trials of a set that it can be given."""
        return stimuli

    @property
    @abstractmethod
    def reading_names(self) -> Mapping[str, str]:
        """Words for each of the `readings` of its answers."""

    @abstractmethod
    def method(self) -> list[str]:
        """Paragraphs for a report, on how it answers."""
