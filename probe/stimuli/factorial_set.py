"""The set that crossing gives. Object a is upright, and object b has the pose of its trial's cell."""

from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from probe.errors import Unsuitable
from probe.randomness import random_stream
from probe.stimuli.composed import ComposedSet, add_noise
from probe.stimuli.design import Design
from probe.stimuli.objects import Object
from probe.stimuli.pictures.pixels import WHITE, Pixels
from probe.stimuli.pictures.recognition import UNRECORDED
from probe.stimuli.stimulus_set import ALL, Rows, StimulusSet
from probe.stimuli.transforms.poses import Pose, posed

type Drawing = tuple[str, str, int, Pose]  # object, slot, block and pose decide every pixel of a tile


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FactorialSet(StimulusSet):
    """Its table has a column for each factor, and `block`: the trials of one pair of objects, four in each cell."""

    pool: ComposedSet
    seed: int

    @property
    def objects(self) -> dict[str, Object]:
        return self.pool.objects

    @property
    def origins(self) -> dict[str, str]:
        return self._untransformed.origins

    def images(self, rows: Rows = ALL) -> Pixels:
        chosen = np.arange(len(self))[rows]
        batch = np.full((len(chosen), self.canvas, self.canvas, 3), WHITE, np.uint8)
        tiles: dict[Drawing, Pixels] = {}  # neighbouring trials share most of theirs
        for image, row in zip(batch, chosen, strict=True):
            for drawing, (x, y, width, height) in zip(self._drawings[row], self.boxes[row], strict=True):
                if drawing not in tiles:
                    tiles[drawing] = self._drawn(drawing)
                tile = tiles[drawing]
                box = image[y : y + height, x : x + width]
                top, left = (height - tile.shape[0]) // 2, (width - tile.shape[1]) // 2
                box[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
        return batch

    def tile(self, row: int, slot: str) -> Pixels:
        return self._drawn(self._drawings[row][self.slots.index(slot)])

    def keys(self) -> frozenset[str]:
        return self._untransformed.keys()

    def trials_among(self, seen: Set[str]) -> NDArray[np.bool_]:
        """A whole block, since what was left of one would be all "same"."""
        blocks = self.trials["block"]
        return blocks.isin(blocks[self._untransformed.trials_among(seen)]).to_numpy()

    def unseen_by(self, seen: Set[str]) -> Self:
        # A model from elsewhere may have trained on an export of a generated set, without recording it.
        is_generated = isinstance(self.pool, Design) and self.pool.beyond_exports is not None
        if not (UNRECORDED in seen and is_generated and "test" in self.splits and len(self.splits) > 1):
            return self._without_seen(seen)
        tested = self.split("test")
        note = f"Only its test split is tested: {len(tested):,} of {len(self):,} images."
        return tested.noting(note)._without_seen(seen)

    def sample(self, trials: int, seed: int | np.random.Generator = 0) -> Self:
        """Whole blocks, so that the cells stay alike, unless even one is too many."""
        sizes = self.trials["block"].value_counts(sort=False)
        if trials >= len(self) or trials < sizes.max():
            return super().sample(trials, seed)
        rng = seed if isinstance(seed, np.random.Generator) else random_stream(seed, "sample")
        totals = sizes.iloc[rng.permutation(len(sizes))].cumsum()
        kept = self.where(self.trials["block"].isin(totals.index[totals <= trials]))
        return kept.noting(f"A subset: {len(kept):,} of {len(self):,} images.")

    def with_copy(self, transform: str = "identity") -> Self:
        raise Unsuitable(f"The copies of {self.name} are transformed already. Use a plain set of pairs.")

    @property
    def _untransformed(self) -> ComposedSet:
        """The same trials in the pool, which knows their objects in any pose."""
        return self.pool._with_trials(self.trials)

    @cached_property
    def _drawings(self) -> list[tuple[Drawing, Drawing]]:
        posing = [name for name in Pose._fields if name in self.trials]
        rows = self.trials[["object_a", "object_b", "block", *posing]].itertuples(index=False, name=None)
        return [
            ((a, "a", block, Pose()), (b, "b", block, Pose(**dict(zip(posing, levels, strict=True)))))
            for a, b, block, *levels in rows
        ]

    def _drawn(self, drawing: Drawing) -> Pixels:
        name, slot, block, pose = drawing
        member, composition = self.objects[name], self.pool.composition
        # The label is not in the seed, so that both labels show the very same tiles.
        rng = random_stream(self.seed, "drawing", member.origin, slot, block)
        tile = posed(member, pose, self.seed).draw(rng).copy()
        if composition.noise:
            add_noise(tile, composition.noise, rng)
        for form in composition.forms:
            tile = form(tile)
        return tile
