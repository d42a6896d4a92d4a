"""Boxes for the two objects of a picture that came without any."""

import numpy as np

from probe.arrays import Ints, Mask
from probe.stimuli.pictures.ground import Box, ground_of, ink_on, split_in_two, widest_band
from probe.stimuli.pictures.pixels import Pixels

LEAST_GAP_RATIO = 2  # of the band between the objects, to any band within one
MOST_INNER_GAP = 0.25  # of an object's side; with a wider band, it may be two things


def find_boxes(picture: Pixels, lossy: bool) -> Ints | None:
    """[2, (x, y, width, height)], or None where there is doubt. The boxes have one size, so each can hold either."""
    if (ground := ground_of(picture)) is None:
        return None
    marked = ink_on(picture, ground, lossy)
    objects, between = split_in_two(marked), widest_band(marked)
    if not objects or not all(_is_one_thing(marked[box], between) for box in objects):
        return None
    corners, sizes = _corners_and_sizes(objects)
    room, shared = np.array(picture.shape[1::-1]), sizes.max(axis=0)
    for size in (np.full(2, shared.max()), shared):  # a square can hold a turned copy too
        centred = np.clip(corners - (size - sizes) // 2, 0, room - size)
        are_apart = (abs(centred[0] - centred[1]) >= size).any()
        if are_apart and (size <= room).all():
            return np.hstack([centred, [size, size]])
    return None


def _is_one_thing(marked: Mask, between: int) -> bool:
    within = widest_band(marked)
    return LEAST_GAP_RATIO * within <= between and within <= MOST_INNER_GAP * max(marked.shape)


def _corners_and_sizes(boxes: list[Box]) -> tuple[Ints, Ints]:
    starts = np.array([[columns.start, rows.start] for rows, columns in boxes])
    stops = np.array([[columns.stop, rows.stop] for rows, columns in boxes])
    return starts, stops - starts
