"""An observer that is a function of one picture."""

from collections.abc import Callable, Iterator
from typing import Any

from probe.observers.observer import Observer
from probe.stimuli import StimulusSet
from probe.stimuli.pictures.pixels import Pixels
from probe.tasks import SAME_DIFFERENT, Task


class Rule(Observer):
    """`choose` gets uint8 [height, width, 3], and gives a choice in words, a label, or None for no answer."""

    def __init__(
        self, choose: Callable[[Pixels], object], task: Task = SAME_DIFFERENT, name: str | None = None
    ) -> None:
        self.choose, self.task = choose, task
        self.name = name or getattr(choose, "__name__", "rule").replace("<lambda>", "rule")

    def answer(self, stimuli: StimulusSet) -> Iterator[object]:
        return (self.choose(stimuli.images([row])[0]) for row in range(len(stimuli)))

    def describe(self) -> dict[str, Any]:
        return {"observer": f"The rule {getattr(self.choose, '__qualname__', self.name)}"}
