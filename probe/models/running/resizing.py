"""Pictures at a model's input size. Every analysis resizes here, once, and holds few large pictures at a time."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np
from PIL import Image

from probe.arrays import Indices
from probe.stimuli import StimulusSet
from probe.stimuli.options import CANVAS
from probe.stimuli.pictures.image_io import fit_square
from probe.stimuli.pictures.pixels import Pixels

PIXELS_AT_ONCE = 512 * CANVAS**2


@runtime_checkable
class Images(Protocol):
    """Anything that gives pictures by row, as a stimulus set does. It may have a set's `for_input` and `canvas`."""

    def __len__(self) -> int: ...
    def images(self, rows: Indices, /) -> Pixels: ...


class Joined:
    """Several sets, end to end."""

    def __init__(self, sets: Sequence[StimulusSet]) -> None:
        self.sets, self.starts = sets, np.cumsum([0, *map(len, sets)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    @property
    def canvas(self) -> int:
        return self.sets[0].canvas

    def for_input(self, size: int) -> Joined:
        return Joined([each.for_input(size) for each in self.sets])

    def images(self, rows: Indices) -> Pixels:
        owners = np.searchsorted(self.starts, rows, side="right") - 1
        batch = np.empty((len(rows), self.canvas, self.canvas, 3), np.uint8)
        for owner in np.unique(owners):
            batch[owners == owner] = self.sets[owner].images(rows[owners == owner] - self.starts[owner])
        return batch


def adapted(stimuli: Images, size: int) -> Images:
    """The set as it should be drawn for this input size, so that no picture is resized twice."""
    return stimuli.for_input(size) if hasattr(stimuli, "for_input") else stimuli


def fitted_images(stimuli: Images, rows: Indices, size: int) -> Pixels:
    stimuli = adapted(stimuli, size)
    return np.concatenate([fit(stimuli.images(some), size) for some in few_at_a_time(stimuli, rows)])


def fit(images: Pixels, size: int) -> Pixels:
    if images.shape[1:3] == (size, size):
        return images
    return np.stack([fit_square(Image.fromarray(image), size) for image in images])


def few_at_a_time(stimuli: Images, rows: Indices, most: int | None = None) -> list[Indices]:
    """The rows, in parts whose pictures are small enough to hold at once."""
    canvas = getattr(stimuli, "canvas", None) or max(stimuli.images(rows[:1]).shape[1:3])
    count = max(1, min(most or len(rows), PIXELS_AT_ONCE // canvas**2))
    return [rows[start : start + count] for start in range(0, len(rows), count)]


def scaled_batch(count: int, size: int) -> int:
    """How many images of this size take the memory that `count` take at the usual size. It is never more."""
    return max(1, min(count, count * CANVAS**2 // size**2))
