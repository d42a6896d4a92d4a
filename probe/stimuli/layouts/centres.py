"""Centres for two square boxes of unlike size, at any distance or at stated ones. Centres are whole pixels."""

from collections.abc import Sequence

import numpy as np

from probe.arrays import Float64, Ints, Mask
from probe.errors import Unsuitable

DIRECTIONS = np.exp(1j * np.radians(np.arange(0, 360, 0.5)))
MORE_ROOM = "lower --object-size or raise --canvas"

type Sides = tuple[int, int]  # of the two boxes; both are even


def fit(sides: Sides, canvas: int) -> bool:
    return sum(sides) <= canvas


def anywhere(sides: Sides, canvas: int, count: int, rng: np.random.Generator) -> Ints:
    """[count, slots, (x, y)], uniformly over all the ways in which the boxes fit without overlapping."""
    nearest, farthest = _gaps(sides, canvas)
    steps = np.arange(-farthest, farthest + 1)
    first, last = _range_of_first(steps, sides, canvas)
    ways = last - first + 1
    is_apart = abs(steps) >= nearest
    weights = np.outer(ways, ways) * (is_apart[:, None] | is_apart)
    drawn = rng.choice(weights.size, count, p=weights.ravel() / weights.sum())
    offsets = steps[np.column_stack(np.unravel_index(drawn, weights.shape))]
    return _placed(offsets, sides, canvas, rng.random((count, 2)))


def apart(distances: Sequence[float], sides: Sides, canvas: int, count: int, rng: np.random.Generator) -> list[Ints]:
    """As `anywhere`, for each distance. A layout keeps its direction at all of them, or as nearly as it fits."""
    possible = [_possible_directions(distance, sides, canvas) for distance in distances]
    shared = np.all(possible, axis=0)
    wanted = rng.choice(DIRECTIONS[shared] if shared.any() else DIRECTIONS, count)
    shares = rng.random((count, 2))
    centres = []
    for distance, fits in zip(distances, possible, strict=True):
        nearest = abs(wanted[:, None] - DIRECTIONS[fits]).argmin(axis=1)
        centres.append(_placed(_offsets(distance)[fits][nearest], sides, canvas, shares))
    return centres


def share_a_direction(distances: Sequence[float], sides: Sides, canvas: int) -> bool:
    """Near boxes fit only side by side, and far ones only along a diagonal."""
    return bool(np.all([_possible_directions(distance, sides, canvas) for distance in distances], axis=0).any())


def _possible_directions(distance: float, sides: Sides, canvas: int) -> Mask:
    nearest, farthest = _gaps(sides, canvas)
    longer = abs(_offsets(min(distance, 2 * canvas))).max(axis=1)
    fits = (longer >= nearest) & (longer <= farthest)
    if distance < nearest or not fits.any():
        fault = "overlap" if distance < nearest else f"leave the {canvas} px canvas"
        raise Unsuitable(
            f"At distance={distance:g}, objects of {sides[0]} and {sides[1]} px would {fault}. "
            f"Use distances from {nearest} to {int(farthest * 2**0.5)}, or {MORE_ROOM}."
        )
    return np.asarray(fits)


def _offsets(distance: float) -> Ints:
    return np.rint(distance * np.column_stack([DIRECTIONS.real, DIRECTIONS.imag])).astype(np.int64)


def _gaps(sides: Sides, canvas: int) -> tuple[int, int]:
    """Between the centres along one axis: the least that keeps the boxes apart, and the most that the canvas holds."""
    return sum(sides) // 2, canvas - sum(sides) // 2


def _range_of_first(offsets: Ints, sides: Sides, canvas: int) -> tuple[Ints, Ints]:
    """Where the first centre can lie, with the second at these offsets from it."""
    first, second = (side // 2 for side in sides)
    return np.maximum(first, second - offsets), np.minimum(canvas - first, canvas - second - offsets)


def _placed(offsets: Ints, sides: Sides, canvas: int, shares: Float64) -> Ints:
    least, most = _range_of_first(offsets, sides, canvas)
    first = least + (shares * (most - least + 1)).astype(np.int64)
    return np.stack([first, first + offsets], axis=1)
