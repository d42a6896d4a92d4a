"""Turns the `stimuli` argument of an analysis into sets that the model has never seen."""

import os
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

import pandas as pd

from probe import stimuli as stimulus_sets
from probe.console import say
from probe.errors import ProbeError, Unavailable, Unsuitable
from probe.files import StrPath
from probe.stimuli import ComposedSet, StimulusSet
from probe.stimuli.options import Options

if TYPE_CHECKING:
    from probe.models.model import Model

T = TypeVar("T")
Stimuli = StrPath | StimulusSet | Sequence[StrPath | StimulusSet] | None


class SetOptions(TypedDict, total=False):
    """The options of `probe.stimuli.load`, and keys to keep out beside those that the model has seen."""

    objects: int | None
    object_size: int | None
    canvas: int | None
    stroke: float | None
    seed: int
    data: StrPath | None
    exclude: Set[str]


@dataclass
class HeldOut:
    """The sets to test on. A default set that cannot be had is skipped; one that was asked for is an error."""

    seen: Set[str]
    options: dict[str, Any]
    sets: list[StimulusSet] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, model: "Model", options: SetOptions) -> "HeldOut":
        loading: dict[str, Any] = dict(options)
        return cls(model.seen | loading.pop("exclude", frozenset()), loading)

    @classmethod
    def gather(
        cls, model: "Model", stimuli: Stimuli, defaults: Sequence[str], trials: int, options: SetOptions
    ) -> "HeldOut":
        gathered = cls.of(model, options)
        gathered.add(defaults if stimuli is None else stimuli, trials, optional=stimuli is None)
        return gathered.checked()

    @property
    def seed(self) -> int:
        return self.options.get("seed", 0)

    def load(self, stimuli: Stimuli, optional: bool, **changes: Any) -> list[StimulusSet]:
        """The whole sets. `changes` override the options."""
        loaded = []
        for source in as_list(stimuli):
            with self.skipping(source, optional):
                whole = (
                    source if isinstance(source, StimulusSet) else stimulus_sets.load(source, **self.options | changes)
                )
                loaded.append(whole)
        return loaded

    def add(self, stimuli: Stimuli, trials: int, optional: bool = False, **changes: Any) -> list[StimulusSet]:
        """Draw this many unseen trials of each set. Returns the sets that it added."""
        Options(trials=trials, seed=self.seed)  # refuses what is out of range
        before = len(self.sets)
        for whole in self.load(stimuli, optional, **changes):
            with self.skipping(whole.name, optional):
                self._keep(whole.unseen_by(self.seen).sample(trials, self.seed))
        return self.sets[before:]

    def checked(self) -> "HeldOut":
        if not self.sets:
            raise Unsuitable(" ".join(self.skipped) or "No stimulus set was named. Name at least one.")
        return self

    @contextmanager
    def skipping(self, what: object, optional: bool = True) -> Iterator[None]:
        try:
            yield
        except (Unavailable, Unsuitable) as error:
            if not optional:
                raise
            self.skipped.append(f"{what} is skipped. {error}")
            say(self.skipped[-1])

    def map(self, function: Callable[[StimulusSet], T]) -> dict[str, T]:
        return {stimuli.name: function(stimuli) for stimuli in self.sets}

    def table(self) -> pd.DataFrame:
        """What a report says of each set."""
        return pd.DataFrame(
            {
                "stimuli": stimuli.name,
                "objects": _objects_in_words(stimuli),
                "notes": " ".join([*stimuli.notes, stimuli.credit]).strip() or None,
            }
            for stimuli in self.sets
        )

    def _keep(self, stimuli: StimulusSet) -> None:
        if any(other.name == stimuli.name for other in self.sets):
            raise ProbeError(f"Two stimulus sets are called {stimuli.name}. Name each once, or rename a folder.")
        if not stimuli.object_ids:
            note = "Its intervals resample images, so they are too narrow if objects recur."
            stimuli = replace(stimuli, notes=(*stimuli.notes, note))
        self.sets.append(stimuli)


def as_list(stimuli: Stimuli) -> list[StrPath | StimulusSet]:
    """One set, several, or names with commas between them. A folder may have a comma in its name."""
    if isinstance(stimuli, str) and not os.path.isdir(stimuli):  # noqa: PTH112 (a long list is no valid path)
        return [name.strip() for name in stimuli.split(",") if name.strip()]
    if isinstance(stimuli, str | os.PathLike | StimulusSet):
        return [stimuli]
    return [each for part in stimuli or () for each in as_list(part)]


def _objects_in_words(stimuli: StimulusSet) -> str:
    shown = len(stimuli.object_ids)
    pool = len(stimuli.objects) if isinstance(stimuli, ComposedSet) else shown
    return "unknown" if not shown else f"{shown:,}" if shown == pool else f"{shown:,}, drawn from {pool:,}"
