"""The stimulus set: a table of trials that becomes images on demand."""

from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from probe.errors import ProbeError, Unsuitable
from probe.stimuli import pixels
from probe.stimuli.pixels import Pixels

SLOTS = "abcd"
BOX_FIELDS = ("x", "y", "width", "height")

Rows = slice | Sequence[int] | NDArray[np.integer]
ALL = slice(None)


def box_columns(slot: str) -> list[str]:
    return [f"{field}_{slot}" for field in BOX_FIELDS]


def objects_shown(trials: pd.DataFrame) -> pd.DataFrame:
    """The columns of object ids; none if they are unknown."""
    return trials.filter(regex=r"^object_[a-d]$")


def labels_in_turn(trials: pd.DataFrame) -> pd.DataFrame:
    """Reordered so that the first rows are as balanced as they can be. Each label's trials keep their order."""
    return trials.iloc[np.argsort(trials.groupby("label").cumcount().to_numpy(), kind="stable")]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StimulusSet(ABC):
    """`trials` has one row per image: `trial`, `split` and `label` (1 is "same"), and where they are known,
    for each slot (`a`, `b`, ...) its `object_`, `transform_`, `x_`, `y_`, `width_` and `height_`.
    """

    has_tiles: ClassVar[bool] = True  # whether its objects lie on white, so that they can be cut out

    name: str
    trials: pd.DataFrame
    canvas: int
    notes: tuple[str, ...] = ()  # what a report must say about the set
    credit: str = ""
    paired_with_others: bool = True  # whether "different" simply means two different objects
    comparable: bool = False  # whether the paper's figures for this name were measured on such a set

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

    @abstractmethod
    def keys(self) -> frozenset[str]:
        """What a model has met once it has seen this set. A checkpoint keeps them."""

    @abstractmethod
    def unseen_by(self, seen: Set[str]) -> Self:
        """The part of the set that is fit for testing a model that has met these keys."""

    @abstractmethod
    def sample(self, trials: int, seed: int | np.random.Generator = 0) -> Self:
        """This many trials, balanced. Finished images are only as many, and as balanced, as they come."""

    @abstractmethod
    def with_copy(self, transform: str = "identity") -> Self:
        """The matched counterfactual: at the same positions, object b becomes a transformed copy of a.

        Trials whose box b cannot hold the copy are left out. The rest keep their index.
        """

    def prepare(self) -> None:  # noqa: B027 (most sets have nothing to do)
        """Make now, under one progress bar, any images that are slow to make. `images` works without it."""

    def for_input(self, size: int) -> Self:
        """The set as a model with this input size should be given it, so that no picture is resized twice."""
        return self

    @cached_property
    def slots(self) -> str:
        return "".join(slot for slot in SLOTS if {f"object_{slot}", f"x_{slot}"} & set(self.trials))

    @cached_property
    def object_ids(self) -> list[str]:
        """The objects that occur in the trials; empty if they are unknown."""
        return sorted(set(objects_shown(self.trials).to_numpy().ravel()))

    @cached_property
    def boxes(self) -> NDArray[np.int64]:
        """[trials, slots, (x, y, width, height)]"""
        if "x_a" not in self.trials:
            raise Unsuitable(
                f"{self.name} does not say where its objects are. Add a CSV with the columns file, label, "
                "x_a, y_a, width_a, height_a, x_b, y_b, width_b and height_b, or pass the folder of objects."
            )
        return np.stack([self.trials[box_columns(slot)].to_numpy(np.int64) for slot in self.slots], axis=1)

    def masks(self, rows: Rows = ALL) -> NDArray[np.bool_]:
        """[rows, slots, canvas, canvas]: True on each object's ink."""
        x, y, width, height = np.moveaxis(self.boxes[rows][..., None, None], 2, 0)
        across, down = np.arange(self.canvas), np.arange(self.canvas)[:, None]
        inside = ((across >= x) & (across < x + width)) & ((down >= y) & (down < y + height))
        return np.asarray(inside & self._ink(self.images(rows), inside.any(axis=1))[:, None])

    def _ink(self, images: Pixels, in_boxes: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return pixels.ink(images)

    def thumbnails(self, side: int, rows: Rows = ALL) -> Pixels:
        """uint8 [rows, side, side, 3]. Each image is made and shrunk in turn, so any number fits."""
        pictures = (Image.fromarray(self.images([row])[0]) for row in np.arange(len(self))[rows])
        return np.array([picture.resize((side, side), Image.Resampling.BOX) for picture in pictures])

    def where(self, keep: "pd.Series[bool] | NDArray[np.bool_]") -> Self:
        return replace(self, trials=self.trials[keep])

    def split(self, name: str) -> Self:
        if name not in self.splits:
            raise ProbeError(f"{self.name} has no '{name}' split. It has: {', '.join(self.splits)}.")
        return self.where(self.trials["split"] == name)

    @property
    def splits(self) -> list[str]:
        return list(self.trials["split"].unique())

    def _copy_trials(self, transform: str) -> pd.DataFrame:
        """The table of `with_copy`."""
        if transform not in pixels.TRANSFORMS:
            raise ProbeError(f"Unknown transform '{transform}'. Choose from: {', '.join(pixels.TRANSFORMS)}.")
        trials = self.trials
        if not self.paired_with_others or ("transform_a" in trials and (trials["transform_a"] != "identity").any()):
            raise Unsuitable(f'{self.name} gives "different" a meaning of its own. Use a plain set of pairs.')
        copied = trials.assign(
            trial=trials["trial"] + f"-{transform}", label=int(transform == "identity"), transform_b=transform
        )
        return copied.assign(object_b=trials["object_a"]) if "object_a" in trials else copied
