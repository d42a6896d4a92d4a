"""Each object of a trial in a picture of its own: centred, and then shifted by a few pixels."""

from typing import Protocol

import numpy as np
import xxhash

from probe.arrays import Indices, Ints
from probe.randomness import random_stream
from probe.stimuli.pictures.ground import filling
from probe.stimuli.pictures.pixels import Pixels


class Boxed(Protocol):
    """A stimulus set that knows its boxes."""

    @property
    def canvas(self) -> int: ...
    @property
    def boxes(self) -> Ints: ...
    def images(self, rows: Indices, /) -> Pixels: ...
    def ground(self, row: int) -> Pixels | None: ...


class CentredObjects:
    """The slots of the first of these trials, then those of the next. Objects are cut from the pictures as shown."""

    def __init__(self, stimuli: Boxed, trials: Indices, shift: int) -> None:
        self.stimuli, self.trials, self.shift = stimuli, trials, shift
        self.slots = stimuli.boxes.shape[1]
        self.canvas = max(stimuli.canvas, int(stimuli.boxes[..., 2:].max()) + 2 * shift)  # so that none is cut off

    def __len__(self) -> int:
        return len(self.trials) * self.slots

    def images(self, rows: Indices) -> Pixels:
        trials, slots = np.divmod(rows, self.slots)
        batch = np.empty((len(rows), self.canvas, self.canvas, 3), np.uint8)
        for trial in np.unique(trials):
            batch[trials == trial] = self._of_trial(int(self.trials[trial]))[slots[trials == trial]]
        return batch

    def _of_trial(self, row: int) -> Pixels:
        [picture], ground = self.stimuli.images(np.array([row])), self.stimuli.ground(row)
        tiles = [picture[y : y + height, x : x + width] for x, y, width, height in self.stimuli.boxes[row]]
        lone = np.empty((self.slots, self.canvas, self.canvas, 3), np.uint8)
        lone[:] = filling(picture, ground)
        for image, tile, (right, down) in zip(lone, tiles, shifts_of(tiles, self.shift), strict=True):
            height, width, _ = tile.shape
            left, top = (self.canvas - width) // 2 + right, (self.canvas - height) // 2 + down
            image[top : top + height, left : left + width] = tile
        return lone


def shifts_of(tiles: list[Pixels], most: int) -> list[tuple[int, int]]:
    """No two are equal, or equal pixels would pass for a relation.

    A tile's pixels and its slot seed its shift, so an object that recurs gives the same picture and takes one pass.
    """
    if not most:
        return [(0, 0)] * len(tiles)
    side, taken = 2 * most + 1, list[int]()
    for slot, tile in enumerate(tiles):
        order = random_stream(0, "shift", slot, xxhash.xxh3_64_hexdigest(tile.tobytes())).permutation(side**2)
        taken.append(next(place for place in order.tolist() if place not in taken))
    return [(place % side - most, place // side - most) for place in taken]
