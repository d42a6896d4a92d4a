"""Turns the `stimuli` argument of an analysis into sets that the model has never seen."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

import pandas as pd

from probe.analyses.own_columns import with_spare_copies
from probe.console import say
from probe.errors import ProbeError, Unavailable, Unsuitable
from probe.files import StrPath
from probe.observers import Observer
from probe.observers.untuned import Untuned
from probe.stimuli import ComposedSet, StimulusSet
from probe.stimuli.catalog import load_with_what_applies
from probe.stimuli.folders.class_set import ClassSet
from probe.stimuli.options import Options, as_hold_out
from probe.tasks import Task, asks_for_classes

UNKNOWN_TRAINING = "What the model was trained on is unknown, and could be among these."

Stimuli = StrPath | StimulusSet | Sequence[StrPath | StimulusSet] | None

_count_is_default = ContextVar("count is default", default=False)


@contextmanager
def count_left_to_the_suite(is_left: bool) -> Iterator[None]:
    """A suite's own number of trials is for designs. Only a number that the user gave cuts a fixed table short."""
    token = _count_is_default.set(is_left)
    try:
        yield
    finally:
        _count_is_default.reset(token)


class SetOptions(TypedDict, total=False):
    """The options of `probe.stimuli.load`, each used for the sets that it applies to.

    `exclude` holds keys to keep out beside the model's own. `lenient` skips the sets that do not suit an analysis.
    `trials_of` gives some sets, by name, another number of trials.
    """

    objects: int | None
    object_size: int | None
    canvas: int | None
    stroke: float | None
    seed: int
    data: StrPath | None
    task: Task | str | None
    hold_out: str | None
    exclude: Set[str]
    lenient: bool
    trials_of: Mapping[str, int]


@dataclass
class HeldOut:
    """The sets to test on. A default set that cannot be had is skipped; one that was asked for is an error."""

    seen: Set[str]
    options: dict[str, Any]
    lenient: bool = False
    remarks: tuple[str, ...] = ()  # on every set
    sets: list[StimulusSet] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    trials_of: Mapping[str, int] = field(default_factory=dict)  # by name in lower case
    input_size: int | None = None  # of the model
    drawn: set[str] = field(default_factory=set)  # the names of the sets whose trials a design gave
    untuned: Untuned | None = None  # the observer, if it is one

    @classmethod
    def of(cls, observer: Observer, options: SetOptions) -> HeldOut:
        loading: dict[str, Any] = dict(options)
        seen, lenient = observer.seen | loading.pop("exclude", frozenset()), loading.pop("lenient", False)
        unknown = () if observer.training_is_known else (UNKNOWN_TRAINING,)
        asked = loading.get("task")
        if asked is None or (asks_for_classes(asked) and observer.task.classifies):
            loading["task"] = observer.task
        if loading.get("hold_out") is None and getattr(observer, "hold_out", None) == "images":
            loading["hold_out"] = "images"
        counts = {name.lower(): count for name, count in loading.pop("trials_of", {}).items()}
        untuned = observer if isinstance(observer, Untuned) else None
        return cls(seen, loading, lenient, unknown, trials_of=counts, input_size=observer.input_size, untuned=untuned)

    @classmethod
    def gather(
        cls, observer: Observer, stimuli: Stimuli, defaults: Sequence[str], trials: int, options: SetOptions
    ) -> HeldOut:
        gathered = cls.of(observer, options)
        gathered.add(defaults if stimuli is None else stimuli, trials, optional=stimuli is None)
        return gathered.checked()

    @property
    def seed(self) -> int:
        return self.options.get("seed", 0)

    def by_name(self) -> dict[str, StimulusSet]:
        return {stimuli.name: stimuli for stimuli in self.sets}

    def load(self, stimuli: Stimuli, optional: bool, **changes: Any) -> list[StimulusSet]:
        """The whole sets. `changes` override the options."""
        loaded: list[StimulusSet] = []
        for source in as_list(stimuli):
            with self.skipping(source, optional):
                if not isinstance(source, StimulusSet):
                    loaded.append(load_with_what_applies(source, self.options | changes))
                elif not len(source):
                    raise ProbeError(f"{source.name} has no trials left. Check how its table was filtered.")
                else:
                    source.check_labels()  # its table may have been edited
                    loaded.append(_named_apart(_suited(source, self.options | changes), loaded))
        return loaded

    def add(self, stimuli: Stimuli, trials: int, optional: bool = False, **changes: Any) -> list[StimulusSet]:
        """The unseen trials of each set: this many of a design's. Returns the sets that it added."""
        for count in (trials, *self.trials_of.values()):
            Options(trials=count, seed=self.seed)  # refuses what is out of range
        before = len(self.sets)
        # A design is drawn afresh below, so its own table would be thrown away.
        for whole in self.load(stimuli, optional, default_trials=2, **changes):
            with self.skipping(whole.name, optional):
                unseen = whole.unseen_by(self.seen)
                count = self.trials_of.get(whole.name.lower()) or self.count(unseen, trials)
                self._keep(self.taken(unseen.sample(count, self.seed), whole))
                if unseen.is_design:
                    self.drawn.add(unseen.name)
        return self.sets[before:]

    def taken(self, chosen: StimulusSet, whole: StimulusSet) -> StimulusSet:
        """An observer that was never tuned may not be able to take every trial, and may be fitted on the others."""
        return self.untuned.suited(replace(chosen, taken_from=whole)) if self.untuned else chosen

    def count(self, stimuli: StimulusSet, trials: int) -> int:
        """How many trials of a set to use, where the suite was called with this many."""
        is_fixed = not (stimuli.is_design or stimuli.name in self.drawn)
        return len(stimuli) if is_fixed and _count_is_default.get() else trials

    def checked(self) -> HeldOut:
        if not self.sets:
            raise Unsuitable(" ".join(self.skipped) or "No stimulus set was named. Name at least one.")
        return self

    @contextmanager
    def skipping(self, what: object, optional: bool = True) -> Iterator[None]:
        try:
            yield
        except (Unavailable, Unsuitable) as error:
            if not (optional or (self.lenient and isinstance(error, Unsuitable))):
                raise
            if (line := f"{what} is skipped. {error}") not in self.skipped:
                self.skipped.append(line)
                say(line)

    def map[T](self, function: Callable[[StimulusSet], T]) -> dict[str, T]:
        """By the name of each set. A set that the function finds unsuitable is skipped, if that is allowed."""
        results = {}
        for stimuli in self.sets:
            with self.skipping(stimuli.name, optional=False):
                results[stimuli.name] = function(stimuli)
        self.sets = [stimuli for stimuli in self.sets if stimuli.name in results]
        self.checked()
        return results

    def require(self, task: Task) -> None:
        """Sets of another task are refused, or skipped as in `map`."""
        self.map(lambda each: task.require(each.task, each.name))

    def change(self, function: Callable[[StimulusSet], StimulusSet]) -> None:
        """Each set gives way to what the function makes of it, or is skipped as in `map`."""
        changed = self.map(function)
        for stimuli in self.sets:
            for note in changed[stimuli.name].notes[len(stimuli.notes) :]:
                say(f"{stimuli.name}: {note}")
        self.sets = list(changed.values())

    def table(self) -> pd.DataFrame:
        """What a report says of each set."""
        return pd.DataFrame(
            {
                "stimuli": stimuli.name,
                "objects": _objects_in_words(stimuli, stimuli.name in self.drawn),
                "notes": " ".join([*stimuli.notes, stimuli.credit]).strip() or None,
            }
            for stimuli in self.sets
        )

    def _keep(self, stimuli: StimulusSet) -> None:
        if any(other.name == stimuli.name for other in self.sets):
            raise ProbeError(f"Two stimulus sets are called {stimuli.name}. Name each once, or rename a folder.")
        notes = [*stimuli.notes, *self.remarks]
        if not stimuli.object_ids:
            notes.append("Its intervals resample images, so they are too narrow if objects recur.")
        shares = stimuli.trials["label"].value_counts(normalize=True)
        if stimuli.task.chance + 0.05 < shares.max() < 1:
            notes.append(f"Its labels are not balanced: always giving one answer scores {shares.max():.0%}.")
        # Suites match a trial with its counterfactuals by the index.
        trials = stimuli.trials if stimuli.trials.index.is_unique else stimuli.trials.reset_index(drop=True)
        stimuli = with_spare_copies(replace(stimuli, trials=trials, notes=tuple(notes)))
        self.sets.append(stimuli.for_input(self.input_size or stimuli.canvas))


def _named_apart(stimuli: StimulusSet, others: Sequence[StimulusSet]) -> StimulusSet:
    """Tables that were made from one set all have its name."""
    name, number = stimuli.name, 1
    while any(other.name == name for other in others):
        number += 1
        name = f"{stimuli.name} ({number})"
    return replace(stimuli, name=name)


def _suited(stimuli: StimulusSet, options: dict[str, Any]) -> StimulusSet:
    """A set that is loaded already keeps its trials and splits, but takes the observer's labels for its classes."""
    task, hold_out = options.get("task"), options.get("hold_out")
    if isinstance(stimuli, ClassSet) and isinstance(task, Task) and task.classifies:
        stimuli = stimuli.under(task)
    return stimuli if hold_out is None else stimuli.holding_out(as_hold_out(hold_out))


def as_list(stimuli: Stimuli) -> list[StrPath | StimulusSet]:
    """One set, several, or names with commas between them. A folder may have a comma in its name."""
    if isinstance(stimuli, str) and not os.path.isdir(stimuli):  # noqa: PTH112 (a long list is no valid path)
        return [name.strip() for name in stimuli.split(",") if name.strip()]
    if isinstance(stimuli, str | os.PathLike | StimulusSet):
        return [stimuli]
    return [each for part in stimuli or () for each in as_list(part)]


def _objects_in_words(stimuli: StimulusSet, was_drawn: bool) -> str:
    shown = len(stimuli.object_ids)
    pool = len(stimuli.objects) if isinstance(stimuli, ComposedSet) and was_drawn else shown
    return "unknown" if not shown else f"{shown:,}" if shown == pool else f"{shown:,}, drawn from {pool:,}"
