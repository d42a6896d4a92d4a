"""The layout of odd-one-out: an object in each quarter. Slots a to d, and labels 0 to 3, are the quarters."""

import math
from collections.abc import Iterator

import numpy as np

from probe.arrays import Ints
from probe.errors import Unsuitable
from probe.stimuli.layouts.pairing import Trial
from probe.stimuli.layouts.placement import PATCH, grid_pitch
from probe.tasks import DIFFERENT

QUARTERS = np.array([(0, 0), (1, 0), (0, 1), (1, 1)])  # whether each lies to the right, and whether below


def odd_ones(pairs: Iterator[Trial], rng: np.random.Generator) -> Iterator[Trial]:
    """Each "different" pair becomes three of its first object and one of its second.

    A rule shows each object as often first as second, so none is more often odd than common. Every four trials
    have the odd one in every quarter.
    """
    different = (pair for pair in pairs if pair.label == DIFFERENT)
    while True:
        for label in rng.permutation(len(QUARTERS)).tolist():
            pair = next(different)
            roles = [int(quarter == label) for quarter in range(len(QUARTERS))]
            objects, transforms = tuple(pair.objects[i] for i in roles), tuple(pair.transforms[i] for i in roles)
            yield Trial(label, objects, transforms, pair.neighbours or pair.objects)


def anywhere(sizes: Ints, canvas: int, rng: np.random.Generator) -> Ints:
    """A placement: each box lies anywhere within its quarter."""
    return on_steps(sizes, canvas, 1, rng)


def aligned(sizes: Ints, canvas: int, rng: np.random.Generator) -> Ints:
    """On the patch grid, and on that of 32 px too if a pair of such objects would be."""
    return on_steps(sizes, canvas, math.gcd(grid_pitch(int(sizes.max())), 2 * PATCH), rng)


def on_steps(sizes: Ints, canvas: int, step: float, rng: np.random.Generator) -> Ints:
    """[trials, quarters, (x, y)]: corners that are multiples of `step`, of boxes within their quarters."""
    starts = QUARTERS * math.ceil(canvas / 2)
    last_corners = starts + canvas // 2 - sizes[:, None]
    first, last = np.ceil(starts / step).astype(np.int64), np.floor(last_corners / step).astype(np.int64)
    if (first > last).any():
        raise Unsuitable(
            f"Objects of {sizes.max()} px do not fit {'in' if step == 1 else 'on the grid of'} the quarters of a "
            f"{canvas} px canvas. Lower --object-size or raise --canvas."
        )
    return np.rint(rng.integers(first, last + 1) * step).astype(np.int64)
