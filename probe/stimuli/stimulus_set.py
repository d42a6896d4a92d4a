"""The stimulus set: a table of trials that becomes images on demand."""

from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from probe.arrays import Ints
from probe.errors import ProbeError, Unsuitable
from probe.randomness import random_stream
from probe.stimuli.options import HoldOut
from probe.stimuli.pictures import pixels
from probe.stimuli.pictures.pixels import Pixels
from probe.stimuli.pictures.recognition import UNRECORDED
from probe.tasks import ODD_ONE_OUT, SAME_DIFFERENT, Task
from probe.trial_table import (
    box_columns,
    in_slots,
    labels_in_turn,
    objects_shown,
    slot_columns,
    slots_of,
    unit_ids,
    with_in_slots,
)

Rows = slice | Sequence[int] | NDArray[np.integer]
ALL = slice(None)
HOW_TO_GIVE_BOXES = (
    "Add a CSV with the columns file, label, x_a, y_a, width_a, height_a, x_b, y_b, width_b and height_b, "
    "or pass the folder of objects."
)
HOW_TO_GIVE_QUARTERS = (
    "Add a CSV with the columns file, label, x_a, y_a, width_a and height_a for the top-left box, and likewise b, c "
    "and d in reading order, or pass the folder of objects."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StimulusSet(ABC):
    """`trials` has one row per image: `trial`, `split` and `label` (of its `task`), and where they are known,
    for each slot (`a`, `b`, ...) its `object_`, `transform_`, `x_`, `y_`, `width_` and `height_`.
    """

    has_tiles: ClassVar[bool] = True  # whether its objects lie on white, so that they can be cut out

    name: str
    trials: pd.DataFrame
    canvas: int
    task: Task = SAME_DIFFERENT
    notes: tuple[str, ...] = ()  # what a report must say about the set
    credit: str = ""
    paired_with_others: bool = True  # whether "different" simply means two different objects
    comparable: bool = False  # whether the paper's figures for this name were measured on such a set
    hold_out: HoldOut = "objects"  # set by `holding_out`
    taken_from: StimulusSet | None = None  # the whole set, if an analysis chose these trials from one

    def __post_init__(self) -> None:
        self.check_labels()

    def check_labels(self) -> None:
        if "label" in self.trials:
            self.task.check(self.trials["label"].unique(), self.name)

    def require_plain_pairs(self) -> None:
        """Refuses a set in which "different" is anything but two different objects."""
        SAME_DIFFERENT.require(self.task, self.name)
        trials = self.trials
        if not self.paired_with_others or ("transform_a" in trials and (trials["transform_a"] != "identity").any()):
            raise Unsuitable(f'{self.name} gives "different" a meaning of its own. Use a plain set of pairs.')

    @property
    def whole(self) -> StimulusSet:
        """Where to find more trials of its kind."""
        return self if self.taken_from is None else self.taken_from

    @property
    def copied_slots(self) -> Ints:
        """For each trial, the slot that `with_copy` copies from: a, or one of the three that are not the odd one."""
        if self.task != ODD_ONE_OUT:
            return np.zeros(len(self), np.int64)
        return (self.trials["label"].to_numpy(np.int64) + 1) % len(self.task.choices)

    def __len__(self) -> int:
        return len(self.trials)

    def __repr__(self) -> str:
        return f"<StimulusSet {self.name}: {len(self):,} trials, {self.canvas} px>"

    @abstractmethod
    def images(self, rows: Rows = ALL) -> Pixels:
        """uint8 [rows, canvas, canvas, 3]. Ask for a batch at a time: an image takes 150 KB."""

    @abstractmethod
    def tile(self, row: int, slot: str) -> Pixels:
        """One object of one trial."""

    def ground(self, row: int) -> Pixels | None:
        """The colour that the objects of one trial lie on. None if their ground is not plain."""
        return np.full(3, pixels.WHITE, np.uint8)

    def tile_and_ground(self, row: int, slot: str) -> tuple[Pixels, Pixels | None]:
        """A set of files gives both from one reading."""
        return self.tile(row, slot), self.ground(row)

    @abstractmethod
    def keys(self) -> frozenset[str]:
        """What a model has met once it has seen this set. A checkpoint keeps them."""

    @abstractmethod
    def trials_among(self, seen: Set[str]) -> NDArray[np.bool_]:
        """Which trials show anything that has one of these keys."""

    def keys_of_objects(self) -> list[list[Set[str]]]:
        """For each trial, the keys of each thing in it that may recur in another."""
        return [[{name} for name in names] for names in unit_ids(self.trials).to_numpy().tolist()]

    @property
    def is_design(self) -> bool:
        """Whether its table is only a default, so that whoever is given it chooses the trials."""
        return False

    def holding_out(self, what: HoldOut) -> Self:
        """With another rule for what counts as seen. A set that is made from objects always holds those out."""
        return self

    def unseen_by(self, seen: Set[str]) -> Self:
        """The part of the set that is fit for testing a model that has met these keys."""
        return self._without_seen(seen)

    def sample(self, trials: int, seed: int | np.random.Generator = 0) -> Self:
        """At most this many of its trials, as balanced as they can be."""
        if trials >= len(self):
            return self._with_trials(self.trials)
        rng = seed if isinstance(seed, np.random.Generator) else random_stream(seed, "sample")
        note = f"A subset: {trials:,} of {len(self):,} images."
        rows = labels_in_turn(self.trials.reset_index(drop=True).iloc[self._shuffled(rng)]).index[:trials]
        return self._with_trials(self.trials.iloc[np.sort(rows)], notes=(*self.notes, note))

    @abstractmethod
    def with_copy(self, transform: str = "identity") -> Self:
        """The matched counterfactual: at the same positions, object b becomes a transformed copy of a.

        In odd-one-out, all four become copies of one that was not odd, and the odd one is transformed. Trials whose
        boxes cannot hold the copies are left out. The rest keep their index.
        """

    def with_odd_in(self, quarters: Ints) -> Self:
        """The matched counterfactual in which each trial's odd one trades places with the copy in this quarter.

        Trials whose boxes differ in size are left out. The rest keep their index.
        """
        ODD_ONE_OUT.require(self.task, self.name)
        self.task.check(np.unique(quarters), "The list of quarters", "Correct it.")
        trials, odd = self.trials, self.trials["label"].to_numpy(np.int64)
        traded = trials.assign(trial=trials["trial"] + "-traded", label=quarters)
        for field in ("object", "transform", "copy_of"):
            if f"{field}_a" in trials:
                traded = with_in_slots(traded, field, odd, in_slots(trials, field, quarters))
                traded = with_in_slots(traded, field, quarters, in_slots(trials, field, odd))
        sizes = self.boxes[..., 2:]
        return self._with_trials(traded[(sizes == sizes[:, :1]).all(axis=(1, 2))], comparable=False)

    def prepare(self) -> None:  # noqa: B027 (most sets have nothing to do)
        """Make now, under one progress bar, any images that are slow to make. `images` works without it."""

    def for_input(self, size: int) -> Self:
        """The set as a model with this input size should be given it, so that no picture is resized twice."""
        return self

    @cached_property
    def slots(self) -> str:
        return slots_of(self.trials)

    @cached_property
    def object_ids(self) -> list[str]:
        """The objects that occur in the trials; empty if they are unknown."""
        return sorted(set(objects_shown(self.trials).to_numpy().ravel()))

    @cached_property
    def boxes(self) -> NDArray[np.int64]:
        """[trials, slots, (x, y, width, height)]"""
        if "x_a" not in self.trials:
            how = HOW_TO_GIVE_QUARTERS if self.task == ODD_ONE_OUT else HOW_TO_GIVE_BOXES
            raise Unsuitable(f"{self.name} does not say where its objects are. {how}")
        return np.stack([self.trials[box_columns(slot)].to_numpy(np.int64) for slot in self.slots], axis=1)

    def with_boxes(self) -> Self:
        """The trials whose objects can be located. A set that lacks boxes finds them if it can, or refuses."""
        _ = self.boxes
        return self

    def masks(self, rows: Rows = ALL) -> NDArray[np.bool_]:
        """[rows, slots, canvas, canvas]: True on each object's ink."""
        x, y, width, height = np.moveaxis(self.boxes[rows][..., None, None], 2, 0)
        across, down = np.arange(self.canvas), np.arange(self.canvas)[:, None]
        inside = ((across >= x) & (across < x + width)) & ((down >= y) & (down < y + height))
        return np.asarray(inside & self._ink(rows, inside.any(axis=1))[:, None])

    def _ink(self, rows: Rows, in_boxes: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return pixels.ink(self.images(rows))

    def thumbnails(self, side: int, rows: Rows = ALL) -> Pixels:
        """uint8 [rows, side, side, 3]. Each image is made and shrunk in turn, so any number fits."""
        pictures = (Image.fromarray(self.images([row])[0]) for row in np.arange(len(self))[rows])
        return np.array([picture.resize((side, side), Image.Resampling.BOX) for picture in pictures])

    def where(self, keep: pd.Series[bool] | NDArray[np.bool_]) -> Self:
        kept = self.trials[keep]
        return self._with_trials(kept, comparable=self.comparable and len(kept) == len(self))

    def split(self, name: str) -> Self:
        if name not in self.splits:
            raise ProbeError(f"{self.name} has no '{name}' split. It has: {', '.join(self.splits)}.")
        return self._with_trials(self.trials[self.trials["split"] == name])

    def noting(self, *notes: str) -> Self:
        """With more that a report must say of it."""
        return replace(self, notes=(*self.notes, *notes))

    def of_split(self, name: str) -> Self:
        """As `split`, except that a design stays one, and draws from that split's objects."""
        return self.split(name)

    @property
    def splits(self) -> list[str]:
        return list(self.trials["split"].unique())

    def _with_trials(self, trials: pd.DataFrame, **changes: Any) -> Self:
        """The set with this table, fixed."""
        return replace(self, trials=trials, **changes)

    def _shuffled(self, rng: np.random.Generator) -> NDArray[np.intp]:
        """The order in which a sample takes the rows."""
        return rng.permutation(len(self))

    def _without_seen(self, seen: Set[str]) -> Self:
        if not seen - {UNRECORDED} or not (met := self.trials_among(seen)).any():
            return self
        if lost := set(self.trials["label"]) - set(self.trials["label"][~met]):
            which = "" if met.all() or self.task == SAME_DIFFERENT else f" of “{self.task.choices[min(lost)]}”"
            raise Unsuitable(
                f"The images or objects of {self.name}, or copies of them, were used in training or validation, "
                f"which leaves too few{which} to test. {self._how_to_get_unseen(seen)}"
            )
        note = (
            f"{met.sum():,} of {len(self):,} images, such as {self.trials['trial'][met].iloc[0]}, are not tested: they "
            "show what training or validation used, or what seem to be copies of it."
        )
        return self._with_trials(self.trials[~met], notes=(*self.notes, note))

    def _how_to_get_unseen(self, seen: Set[str]) -> str:
        return "Use other objects."

    def _copied(self, trials: pd.DataFrame, transform: str) -> Self:
        """The set of `with_copy`, which is no longer the one that its name stands for."""
        form = "a copy" if transform == "identity" else f"a copy ({transform.replace('_', ' ')})"
        replaced, source = ("the odd one", "the others") if self.task == ODD_ONE_OUT else ("object b", "object a")
        return self._with_trials(
            trials,
            notes=(*self.notes, f"In each trial, {replaced} was replaced by {form} of {source}."),
            comparable=False,
            paired_with_others=transform == "identity",
        )

    def _copy_trials(self, transform: str) -> pd.DataFrame:
        """The table of `with_copy`."""
        if transform not in pixels.TRANSFORMS:
            raise ProbeError(f"Unknown transform '{transform}'. Choose from: {', '.join(pixels.TRANSFORMS)}.")
        if self.task == ODD_ONE_OUT:
            return self._odd_copy_trials(transform)
        self.require_plain_pairs()
        trials = self.trials
        copied = trials.assign(
            trial=trials["trial"] + f"-{transform}", label=int(transform == "identity"), transform_b=transform
        )
        return copied.assign(
            **{f"{each}_b": trials[f"{each}_a"] for each in ("object", "copy_of") if f"{each}_a" in trials}
        )

    def _odd_copy_trials(self, transform: str) -> pd.DataFrame:
        if transform == "identity":
            raise ProbeError("Four copies have no odd one. Name a transform, or move the odd one with `with_odd_in`.")
        trials, odd = self.trials, self.trials["label"].to_numpy(np.int64)
        is_transformed = (trials[slot_columns(trials, "transform")] != "identity").any(axis=None)
        if not self.paired_with_others or is_transformed or self._odd_one_recurs():
            raise Unsuitable(f"The odd one of {self.name} is not simply another object. Use a plain set, such as SQU.")
        copied = trials.assign(trial=trials["trial"] + f"-{transform}")
        for number, slot in enumerate(self.slots):
            copied[f"transform_{slot}"] = np.where(odd == number, transform, "identity")
        for field in ("object", "copy_of"):
            if f"{field}_a" in trials:
                source = in_slots(trials, field, self.copied_slots)
                copied = copied.assign(**dict.fromkeys(slot_columns(trials, field), source))
        return copied

    def _odd_one_recurs(self) -> bool:
        """Whether the ids say that some trial shows its odd one in another quarter too."""
        ids = objects_shown(self.trials).to_numpy()
        if ids.shape[1] != len(self.task.choices):
            return False
        odd = in_slots(self.trials, "object", self.trials["label"].to_numpy(np.int64))
        return bool(((ids == odd[:, None]).sum(axis=1) > 1).any())
