"""Where the objects of a trial go. A placement never sees the label."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from probe.arrays import Ints
from probe.errors import ProbeError

PATCH = 16

Placement = Callable[[Ints, int, np.random.Generator], Ints]
"""(box width and height [trials, 2], canvas, generator) -> top-left x and y [trials, slots, 2]"""


def anywhere(sizes: Ints, canvas: int, rng: np.random.Generator) -> Ints:
    """Two boxes, uniformly over all the ways in which they fit without overlapping."""
    if not fit_side_by_side(sizes, canvas).all():
        raise _no_room(2, sizes, canvas)
    corners = np.empty((len(sizes), 2, 2), np.int64)
    pending = np.arange(len(sizes))
    while len(pending):
        drawn = _apart_along_an_axis(sizes[pending], canvas, rng)
        corners[pending] = drawn
        # Layouts that are apart along both axes can be drawn in two ways, so half of them are drawn again.
        twice = (abs(drawn[:, 0] - drawn[:, 1]) >= sizes[pending]).all(axis=1)
        pending = pending[twice & (rng.random(len(pending)) < 0.5)]
    return corners


def aligned(sizes: Ints, canvas: int, rng: np.random.Generator) -> Ints:
    """Two cells of a grid whose pitch is a whole number of patches: 0, 64 and 128 by default."""
    cells = _grid(sizes, canvas, slots=2)
    return cells[_two_of(len(cells), len(sizes), rng)]


def sample_and_display(sizes: Ints, canvas: int, rng: np.random.Generator) -> Ints:
    """The first pair in the grid's top-left cells, so that the two pairs can be told apart."""
    cells = _grid(sizes, canvas, slots=4)
    fixed = np.broadcast_to([0, 1], (len(sizes), 2))
    return cells[np.hstack([fixed, 2 + _two_of(len(cells) - 2, len(sizes), rng)])]


def grid_pitch(side: int) -> int:
    """The whole number of patches that holds an object of this side, in pixels."""
    return math.ceil(side / PATCH) * PATCH


def check_room(place: Placement, size: int, canvas: int) -> None:
    """Refuse objects that cannot fit before any time is spent on making them."""
    place(np.array([[size, size]]), canvas, np.random.default_rng(0))


def fit_side_by_side(sizes: Ints, canvas: int) -> NDArray[np.bool_]:
    return np.asarray((2 * sizes.min(axis=-1) <= canvas) & (sizes.max(axis=-1) <= canvas))


def _apart_along_an_axis(sizes: Ints, canvas: int, rng: np.random.Generator) -> Ints:
    rows = np.arange(len(sizes))
    stops = np.maximum(canvas - 2 * sizes + 2, 0)
    layouts = stops * (stops - 1) * (canvas - sizes[:, ::-1] + 1) ** 2
    axis = (rng.random(len(sizes)) * layouts.sum(axis=1) >= layouts[:, 0]).astype(np.int64)
    corners = rng.integers(0, canvas - sizes[:, None] + 1, (len(sizes), 2, 2))
    # Two distinct stops on the slack that the boxes leave; the later box then moves past the earlier one.
    along = _two_of(stops[rows, axis], len(sizes), rng)
    corners[rows, :, axis] = along + (along > along[:, ::-1]) * (sizes[rows, axis, None] - 1)
    return corners


def _two_of(choices: int | Ints, count: int, rng: np.random.Generator) -> Ints:
    first = rng.integers(0, choices, count)
    return np.column_stack([first, (first + rng.integers(1, choices, count)) % choices])


def _grid(sizes: Ints, canvas: int, slots: int) -> Ints:
    side = int(sizes.max())
    steps = range(0, canvas - side + 1, grid_pitch(side))
    if len(steps) ** 2 < slots:
        raise _no_room(slots, sizes, canvas)
    return np.array([(x, y) for y in steps for x in steps])


def _no_room(count: int, sizes: Ints, canvas: int) -> ProbeError:
    return ProbeError(
        f"{count} objects of {sizes.max()} px do not fit on a {canvas} px canvas. "
        "Lower --object-size or raise --canvas."
    )
