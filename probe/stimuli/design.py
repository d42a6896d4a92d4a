"""The design: a pool of objects, from which fresh trials are drawn."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field, fields, replace
from itertools import compress, islice
from typing import Any

import numpy as np
import pandas as pd

from probe.arrays import Ints
from probe.errors import Unsuitable
from probe.randomness import random_stream
from probe.stimuli.composed import ComposedSet
from probe.stimuli.layouts import pairing, quarters
from probe.stimuli.objects import Group, Object, box_for
from probe.stimuli.pictures.recognition import UNRECORDED
from probe.tasks import ODD_ONE_OUT
from probe.trial_table import SLOTS, box_columns, objects_shown

Groups = Mapping[str, Sequence[Group]]  # by split


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Design(ComposedSet):
    """Its own table is one draw. Whatever chooses or changes trials gives a `ComposedSet`, whose table is fixed."""

    drawn: pd.DataFrame = field(default_factory=pd.DataFrame)  # a copy of `trials`, by which an edit is noticed
    at_published_size: bool = False  # neither its objects nor its trials were asked to be fewer or more
    beyond_exports: Callable[[], Design] | None = None  # more objects of a generated kind

    @classmethod
    def of(cls, stimuli: ComposedSet) -> Design:
        """The design of the objects that a table shows."""
        if isinstance(stimuli, Design) and stimuli.is_design:
            return stimuli
        shown = set(stimuli.object_ids)
        design = cls(**_as_composed(stimuli))
        groups = {split: design._narrowed(part, shown) for split, part in stimuli.groups.items()}
        return design._with({split: part for split, part in groups.items() if part}, stimuli.trials)

    @property
    def is_design(self) -> bool:
        return self.trials.equals(self.drawn)

    def redrawn(self, trials: int, rng: np.random.Generator) -> Design:
        """The same objects in new pairs and positions, `trials` to a split."""
        tables = [self._draw(split, trials, rng.spawn(1)[0]) for split in self.groups]
        return self._with(self.groups, pd.concat(tables, ignore_index=True))

    def sample(self, trials: int, seed: int | np.random.Generator = 0) -> Any:
        """This many fresh trials, balanced, from all the objects."""
        if not self.is_design:
            return super().sample(trials, seed)
        rng = seed if isinstance(seed, np.random.Generator) else random_stream(seed, "sample")
        pooled = self if len(self.groups) == 1 else self._in_one_split(set(self.objects))
        drawn = pooled.redrawn(trials, rng)
        return drawn._with_trials(drawn.trials)

    def of_split(self, name: str) -> Any:
        part = self.split(name)
        return replace(self._with(part.groups, part.trials), beyond_exports=None) if self.is_design else part

    def unseen_by(self, seen: Set[str]) -> Any:
        if not self.is_design:
            return super().unseen_by(seen)
        if self.beyond_exports and UNRECORDED in seen:
            return self.beyond_exports().unseen_by(seen)
        known = self.objects_among(seen)
        if not known:
            return self
        unseen = self._in_one_split(self.objects.keys() - known)
        if not unseen.groups["test"]:
            raise Unsuitable(
                f"All but {len(self.objects) - len(known)} of the objects of {self.name}, or copies of them, were used "
                "in training or validation, which leaves too few to test. Use other objects."
            )
        note = (
            f"{len(known):,} of its {len(self.objects):,} objects are kept out of the test, "
            "since a model or probe was fitted or validated on them, or on what seem to be copies of them."
        )
        return unseen.noting(note)

    @property
    def objects_in_use(self) -> list[Object]:
        return list(self.objects.values()) if self.is_design else super().objects_in_use

    def _with_trials(self, trials: pd.DataFrame, **changes: Any) -> Any:
        return replace(ComposedSet(**_as_composed(self)), trials=trials, **changes)

    def _with(self, groups: Groups, trials: pd.DataFrame) -> Design:
        return replace(self, groups=groups, trials=trials, drawn=trials.copy())

    def _in_one_split(self, kept: Set[str]) -> Design:
        groups = [group for part in self.groups.values() for group in part]
        if len(self.groups) > 1:
            groups = [tuple(member for group in groups for member in group)]
        shows_kept = objects_shown(self.trials).isin(kept).all(axis=1)
        return self._with({"test": self._narrowed(groups, kept)}, self.trials[shows_kept].assign(split="test"))

    def _narrowed(self, groups: Sequence[Group], kept: Set[str]) -> list[Group]:
        """A pool goes on with fewer objects. Designated partners stay or go together."""
        if len(groups) != 1:
            return [group for group in groups if all(member.id in kept for member in group)]
        pool = tuple(compress(groups[0], (member.id in kept for member in groups[0])))
        return [pool] if len(pool) >= self.composition.least_objects else []

    def _draw(self, split: str, count: int, rng: np.random.Generator) -> pd.DataFrame:
        pairs, places, noise = rng.spawn(3)
        trials = self.composition.rule(self.groups[split], pairs)
        if self.task == ODD_ONE_OUT:
            trials = quarters.odd_ones(trials, pairs.spawn(1)[0])
        drawn = list(islice(trials, count))
        side = self.composition.drawn_at or self.canvas
        sizes = _box_sizes(drawn, side)
        corners = self.composition.place(sizes, side, places)
        scale = self.canvas / side
        columns: dict[str, object] = {
            "trial": [f"{split}-{number:05d}" for number in range(count)],
            "split": split,
            "label": [trial.label for trial in drawn],
        }
        for i, slot in enumerate(SLOTS[: corners.shape[1]]):
            columns[f"object_{slot}"] = [trial.objects[i].id for trial in drawn]
            columns[f"transform_{slot}"] = [trial.transforms[i] for trial in drawn]
            box = np.hstack([corners[:, i] * scale + 0.5, sizes * scale]).astype(np.int64)
            columns.update(zip(box_columns(slot), box.T, strict=True))
        if self.composition.noise:
            columns["noise_seed"] = noise.integers(2**31, size=count)
        return self.naming_copies(pd.DataFrame(columns))


def _as_composed(stimuli: ComposedSet) -> dict[str, Any]:
    return {each.name: getattr(stimuli, each.name) for each in fields(ComposedSet)}


def _box_sizes(trials: Sequence[pairing.Trial], canvas: int) -> Ints:
    # Sized for the neighbours rather than the objects shown, so that the boxes cannot give the label away.
    members = [trial.neighbours or trial.objects[:1] for trial in trials]
    sizes = {group: box_for(group, canvas) for group in set(members)}
    return np.array([sizes[group] for group in members], np.int64)
