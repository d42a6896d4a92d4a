"""Sets whose images are composed from the tiles of objects."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from probe.arrays import Ints
from probe.errors import ProbeError
from probe.stimuli.layouts import pairing, placement
from probe.stimuli.objects import Group, Object
from probe.stimuli.pictures.likeness import look_of
from probe.stimuli.pictures.pixels import TRANSFORMS, WHITE, Pixels, ink
from probe.stimuli.pictures.recognition import are_seen
from probe.stimuli.stimulus_set import ALL, Rows, StimulusSet
from probe.tasks import ODD_ONE_OUT
from probe.trial_table import objects_shown


@dataclass(frozen=True)
class Composition:
    """How objects become trials. The parts combine freely."""

    rule: pairing.Rule = pairing.any_other
    place: placement.Placement = placement.anywhere
    least_objects: int = 2
    drawn_at: int | None = None  # compose on a canvas of this side, then resize
    noise: float = 0  # standard deviation of the pixel noise that each instance of an object gets
    forms: tuple[Callable[[Pixels], Pixels], ...] = ()  # greyscale, masked

    @property
    def only_pastes(self) -> bool:
        return not (self.drawn_at or self.noise)


class Layout(NamedTuple):
    tiles: list[Pixels]
    which: Ints  # [trials, slots] into tiles
    corners: Ints  # [trials, slots, (x, y)] on the canvas that is composed


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ComposedSet(StimulusSet):
    composition: Composition
    groups: Mapping[str, Sequence[Group]]  # by split

    @cached_property
    def objects(self) -> dict[str, Object]:
        return {member.id: member for part in self.groups.values() for group in part for member in group}

    @property
    def objects_in_use(self) -> list[Object]:
        return [self.objects[name] for name in self.object_ids]

    @property
    def origins(self) -> dict[str, str]:
        """By the id of each object in the trials. An export records them."""
        return {name: self.objects[name].origin for name in self.object_ids}

    def split(self, name: str) -> Self:
        part = super().split(name)
        return replace(part, groups={name: self.groups[name]}) if name in self.groups else part

    def keys(self) -> frozenset[str]:
        return frozenset().union(*(each.keys.union(each.looks or [look_of(each.tile)]) for each in self.objects_in_use))

    def objects_among(self, seen: Set[str]) -> set[str]:
        """The ids of the objects that have one of these keys, and of their suspected copies."""
        if not seen:
            return set()
        members = list(self.objects.values())
        met = are_seen([member.keys for member in members], seen)
        kinds = {member.copy_of or member.id for member, is_met in zip(members, met, strict=True) if is_met}
        return {member.id for member in members if (member.copy_of or member.id) in kinds}

    def trials_among(self, seen: Set[str]) -> NDArray[np.bool_]:
        return objects_shown(self.trials).isin(self.objects_among(seen)).any(axis=1).to_numpy()

    def with_copy(self, transform: str = "identity") -> Self:
        return self._copied(self._fitting(self._copy_trials(transform)), transform)

    def with_objects(self, slot: str, ids: Sequence[str]) -> Self:
        """The matched counterfactual in which these objects, one for each trial, stand in `slot`."""
        if missing := set(ids) - set(self.objects):
            raise ProbeError(f"{self.name} has no object '{min(missing)}'. See its `objects`.")
        trials = self.trials.assign(**{f"object_{slot}": list(ids), f"transform_{slot}": "identity"})
        shown = [trials[f"object_{each}"] + "/" + trials[f"transform_{each}"] for each in self.slots]
        if self.task == ODD_ONE_OUT:
            labels = _odd_ones(np.column_stack(shown))
        else:
            same = shown[0] == shown[1] if len(shown) == 2 else (shown[0] == shown[1]) == (shown[2] == shown[3])
            labels = same.to_numpy(int)
        trials = trials.assign(trial=trials["trial"] + f"-swap-{slot}", label=labels)
        return self._with_trials(self._fitting(self.naming_copies(trials)), comparable=False)

    def moved(self, corners: Ints, name: str) -> Self:
        """The matched counterfactual in which the objects stand at these [trials, slots, (x, y)]."""
        places = {
            f"{axis}_{slot}": corners[:, i, j] for i, slot in enumerate(self.slots) for j, axis in enumerate("xy")
        }
        return self._with_trials(
            self.trials.assign(trial=self.trials["trial"] + f"-{name}", **places), comparable=False
        )

    def tile(self, row: int, slot: str) -> Pixels:
        return self.layout.tiles[self.layout.which[row, self.slots.index(slot)]]

    @cached_property
    def layout(self) -> Layout:
        numbers: dict[tuple[str, str], int] = {}
        which = np.column_stack(
            [
                [numbers.setdefault(shown, len(numbers)) for shown in self._shown(self.trials, slot)]
                for slot in self.slots
            ]
        ).astype(np.int64)
        tiles = [np.ascontiguousarray(TRANSFORMS[how](self.objects[name].tile)) for name, how in numbers]
        sizes = np.array([tile.shape[1::-1] for tile in tiles], np.int64).reshape(-1, 2)
        corners, room = self._unscaled(self.boxes)
        return Layout(tiles, which, corners + (room - sizes[which]) // 2)

    def images(self, rows: Rows = ALL) -> Pixels:
        tiles, which, corners = self.layout
        which, corners = which[rows], corners[rows]
        side = self.composition.drawn_at or self.canvas
        batch = np.full((len(which), side, side, 3), WHITE, np.uint8)
        for image, numbers, places in zip(batch, which.tolist(), corners.tolist(), strict=True):
            for number, (x, y) in zip(numbers, places, strict=True):
                tile = tiles[number]
                image[y : y + tile.shape[0], x : x + tile.shape[1]] = tile
        return batch if self.composition.only_pastes else self._finish(batch, rows)

    def _finish(self, batch: Pixels, rows: Rows) -> Pixels:
        if self.composition.noise:
            seeds = self.trials["noise_seed"].to_numpy()[rows]
            for image, boxes, seed in zip(batch, self.boxes[rows], seeds, strict=True):
                rng = np.random.default_rng(seed)
                for x, y, width, height in boxes:
                    add_noise(image[y : y + height, x : x + width], self.composition.noise, rng)
        if self.composition.drawn_at:
            batch = _enlarged(batch, self.boxes[rows], self.canvas)
        # Noise and resizing bring back the colours and greys that a form took from the objects.
        for form in self.composition.forms:
            for image in batch:
                image[:] = form(image)
        return batch

    def naming_copies(self, trials: pd.DataFrame) -> pd.DataFrame:
        """Where the pool has suspected copies, the table says so, for intervals and folds to count them as one."""
        if not any(member.copy_of for member in self.objects.values()):
            return trials
        firsts = {name: member.copy_of or name for name, member in self.objects.items()}
        shown = objects_shown(trials)
        return trials.assign(**{name.replace("object", "copy_of"): shown[name].map(firsts) for name in shown.columns})

    def _unscaled(self, boxes: Ints) -> tuple[Ints, Ints]:
        """Corners and sizes on the canvas that is composed. Undoes the rounding of a drawn table exactly."""
        scale = self.canvas / (self.composition.drawn_at or self.canvas)
        corners, sizes = np.rint(boxes[..., :2] / scale), np.ceil(boxes[..., 2:] / scale - 1e-9)
        return corners.astype(np.int64), sizes.astype(np.int64)

    def _fitting(self, trials: pd.DataFrame) -> pd.DataFrame:
        _, room = self._unscaled(self.boxes)
        fits = np.ones(len(trials), bool)
        for i, slot in enumerate(self.slots):
            shapes = [TRANSFORMS[how](self.objects[name].tile).shape for name, how in self._shown(trials, slot)]
            fits &= (np.reshape(shapes, (-1, 3))[:, 1::-1] <= room[:, i]).all(axis=1)
        return trials[fits]

    @staticmethod
    def _shown(trials: pd.DataFrame, slot: str) -> zip[tuple[str, str]]:
        return zip(trials[f"object_{slot}"].tolist(), trials[f"transform_{slot}"].tolist(), strict=True)


def _odd_ones(shown: NDArray[np.str_]) -> Ints:
    """For [trials, slots], the slot that differs from all the others, which must be alike."""
    copies = (shown[:, :, None] == shown[:, None]).sum(axis=2)
    if (copies.max(axis=1) != shown.shape[1] - 1).any():
        raise ProbeError("These objects leave some trials without one odd one out. Replace only the odd one.")
    return np.asarray(copies.argmin(axis=1), np.int64)


def add_noise(region: Pixels, deviation: float, rng: np.random.Generator) -> None:
    noisy = region + deviation * rng.standard_normal(region.shape, np.float32)
    np.copyto(region, noisy.round().clip(0, WHITE - 1), casting="unsafe", where=ink(region)[..., None])


def _enlarged(batch: Pixels, boxes: Ints, side: int) -> Pixels:
    """The same pixels as resizing whole images, but only the boxes are worked on: the rest is white."""
    enlarged = np.full((len(batch), side, side, 3), WHITE, np.uint8)
    scale = batch.shape[1] / side
    for source, target, its_boxes in zip(batch, enlarged, boxes.tolist(), strict=True):
        image = Image.fromarray(source)
        for x, y, width, height in its_boxes:
            region = (x * scale, y * scale, (x + width) * scale, (y + height) * scale)
            part = image.resize((width, height), Image.Resampling.BILINEAR, region)
            target[y : y + height, x : x + width] = np.asarray(part)
    return enlarged
