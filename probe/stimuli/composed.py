"""Sets that are composed from a pool of objects."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from PIL import Image

from probe.errors import ProbeError, Unsuitable
from probe.stimuli import pairing, placement
from probe.stimuli.objects import Group, Object
from probe.stimuli.options import random_stream
from probe.stimuli.pixels import TRANSFORMS, WHITE, Pixels, ink
from probe.stimuli.placement import Ints
from probe.stimuli.stimulus_set import ALL, SLOTS, Rows, StimulusSet, box_columns, objects_shown


@dataclass(frozen=True)
class Design:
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
    design: Design
    groups: Mapping[str, Sequence[Group]]  # by split

    @cached_property
    def objects(self) -> dict[str, Object]:
        return {member.id: member for part in self.groups.values() for group in part for member in group}

    def redrawn(self, trials: int, rng: np.random.Generator) -> Self:
        """The same objects in new pairs and positions, `trials` to a split."""
        tables = [self._draw(split, trials, rng.spawn(1)[0]) for split in self.groups]
        return replace(self, trials=pd.concat(tables, ignore_index=True))

    def sample(self, trials: int, seed: int | np.random.Generator = 0) -> Self:
        rng = seed if isinstance(seed, np.random.Generator) else random_stream(seed, "sample")
        whole = self if len(self.groups) == 1 else self._regrouped(lambda _: True)
        return whole.redrawn(trials, rng)

    def split(self, name: str) -> Self:
        return replace(super().split(name), groups={name: self.groups[name]})

    def keys(self) -> frozenset[str]:
        return frozenset().union(*(member.keys for member in self.objects.values()))

    def unseen_by(self, seen: Set[str]) -> Self:
        known = {name for name, member in self.objects.items() if seen and not member.keys.isdisjoint(seen)}
        if not known:
            return self
        unseen = self._regrouped(lambda member: member.id not in known)
        if not unseen.groups["test"]:
            raise Unsuitable(
                f"All but {len(self.objects) - len(known)} of the objects of {self.name} were used in "
                "training or validation, which leaves too few to test. Use other objects."
            )
        note = (
            f"{len(known):,} of its {len(self.objects):,} objects are kept out of the test, "
            "since a model or probe was fitted or validated on them."
        )
        fresh = ~objects_shown(self.trials).isin(known).any(axis=1)
        return replace(unseen.where(fresh), notes=(*self.notes, note))

    def with_copy(self, transform: str = "identity") -> Self:
        return self._fitting(self._copy_trials(transform))

    def with_objects(self, slot: str, ids: Sequence[str]) -> Self:
        """The matched counterfactual in which these objects, one for each trial, stand in `slot`."""
        if missing := set(ids) - set(self.objects):
            raise ProbeError(f"{self.name} has no object '{min(missing)}'. See its `objects`.")
        trials = self.trials.assign(**{f"object_{slot}": list(ids), f"transform_{slot}": "identity"})
        shown = [trials[f"object_{each}"] + "/" + trials[f"transform_{each}"] for each in self.slots]
        same = shown[0] == shown[1] if len(shown) == 2 else (shown[0] == shown[1]) == (shown[2] == shown[3])
        return self._fitting(trials.assign(trial=trials["trial"] + f"-swap-{slot}", label=same.astype(int)))

    def moved(self, corners: Ints, name: str) -> Self:
        """The matched counterfactual in which the objects stand at these [trials, slots, (x, y)]."""
        places = {
            f"{axis}_{slot}": corners[:, i, j] for i, slot in enumerate(self.slots) for j, axis in enumerate("xy")
        }
        return replace(self, trials=self.trials.assign(trial=self.trials["trial"] + f"-{name}", **places))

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
        side = self.design.drawn_at or self.canvas
        batch = np.full((len(which), side, side, 3), WHITE, np.uint8)
        for image, numbers, places in zip(batch, which.tolist(), corners.tolist(), strict=True):
            for number, (x, y) in zip(numbers, places, strict=True):
                tile = tiles[number]
                image[y : y + tile.shape[0], x : x + tile.shape[1]] = tile
        return batch if self.design.only_pastes else self._finish(batch, rows)

    def _finish(self, batch: Pixels, rows: Rows) -> Pixels:
        if self.design.noise:
            seeds = self.trials["noise_seed"].to_numpy()[rows]
            for image, boxes, seed in zip(batch, self.boxes[rows], seeds, strict=True):
                rng = np.random.default_rng(seed)
                for x, y, width, height in boxes:
                    _add_noise(image[y : y + height, x : x + width], self.design.noise, rng)
        if self.design.drawn_at:
            batch = _enlarged(batch, self.boxes[rows], self.canvas)
        # Noise and resizing bring back the colours and greys that a form took from the objects.
        for form in self.design.forms:
            for image in batch:
                image[:] = form(image)
        return batch

    def _draw(self, split: str, count: int, rng: np.random.Generator) -> pd.DataFrame:
        pairs, places, noise = rng.spawn(3)
        drawn = list(islice(self.design.rule(self.groups[split], pairs), count))
        side = self.design.drawn_at or self.canvas
        sizes = _box_sizes(drawn, side)
        corners = self.design.place(sizes, side, places)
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
        if self.design.noise:
            columns["noise_seed"] = noise.integers(2**31, size=count)
        return pd.DataFrame(columns)

    def _unscaled(self, boxes: Ints) -> tuple[Ints, Ints]:
        """Corners and sizes on the canvas that is composed. Undoes the rounding in `_draw` exactly."""
        scale = self.canvas / (self.design.drawn_at or self.canvas)
        corners, sizes = np.rint(boxes[..., :2] / scale), np.ceil(boxes[..., 2:] / scale - 1e-9)
        return corners.astype(np.int64), sizes.astype(np.int64)

    def _fitting(self, trials: pd.DataFrame) -> Self:
        _, room = self._unscaled(self.boxes)
        fits = np.ones(len(trials), bool)
        for i, slot in enumerate(self.slots):
            shapes = [TRANSFORMS[how](self.objects[name].tile).shape for name, how in self._shown(trials, slot)]
            fits &= (np.reshape(shapes, (-1, 3))[:, 1::-1] <= room[:, i]).all(axis=1)
        return replace(self, trials=trials[fits])

    def _regrouped(self, keep: Callable[[Object], bool]) -> Self:
        """The objects that pass, all in one test split."""
        groups = [group for part in self.groups.values() for group in part]
        if len(self.groups) > 1 or len(groups) == 1:
            pool = tuple(member for group in groups for member in group if keep(member))
            groups = [pool] if len(pool) >= self.design.least_objects else []
        else:
            groups = [group for group in groups if all(map(keep, group))]
        return replace(self, groups={"test": groups}, trials=self.trials.assign(split="test"))

    @staticmethod
    def _shown(trials: pd.DataFrame, slot: str) -> "zip[tuple[str, str]]":
        return zip(trials[f"object_{slot}"].tolist(), trials[f"transform_{slot}"].tolist(), strict=True)


def box_for(members: Group, canvas: int) -> tuple[int, int]:
    """Width and height of a box that holds any of the objects: square if two such fit, so that they can turn."""
    height, width = (max(member.tile.shape[axis] for member in members) for axis in (0, 1))
    side = max(width, height)
    return (side, side) if 2 * side <= canvas else (width, height)


def _box_sizes(trials: Sequence[pairing.Trial], canvas: int) -> Ints:
    # Sized for the neighbours rather than the objects shown, so that the boxes cannot give the label away.
    members = [trial.neighbours or trial.objects[:1] for trial in trials]
    sizes = {group: box_for(group, canvas) for group in set(members)}
    return np.array([sizes[group] for group in members], np.int64)


def _add_noise(region: Pixels, deviation: float, rng: np.random.Generator) -> None:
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
