"""Telling objects from the plain ground that they lie on, which need not be white."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy import ndimage

from probe.stimuli.pictures.pixels import WHITE, Pixels, ink

COMPRESSION_NOISE = 12  # grey levels
LEAST_PLAIN_SHARE = 0.5  # of the border, since an object may touch it
NOISY_SHARE = 0.2  # of the border, where a scan is not quite white
MOST_INK_SHARE = 0.85
PALE, CARD_EDGE = 200, 2  # a grey level, and the pixels that resizing blurs
RINGING = 0.2  # of the strongest contrast: what compression leaves beside a sharp line
MOST_SIZE_RATIO = 3  # beyond it, the smaller of a pair is more likely a dot or a fixation cross

Box = tuple[slice, slice]  # rows, columns


def ground_of(picture: Pixels, least_share: float = LEAST_PLAIN_SHARE) -> Pixels | None:
    """The colour of most of the border; None if there is no such colour, as in a photograph of a scene."""
    border = _border(picture)
    colour = np.sort(border, axis=0, kind="stable")[len(border) // 2]
    is_plain = _contrast(border, colour) <= COMPRESSION_NOISE
    return colour if is_plain.mean() > least_share else None


def ink_on(picture: Pixels, ground: Pixels, lossy: bool = False) -> NDArray[np.bool_]:
    """True wherever a pixel differs from the ground. On clean white, the faintest pixel counts."""
    at_border = _contrast(_border(picture), ground)
    is_noisy = ((at_border > 0) & (at_border <= COMPRESSION_NOISE)).mean() > NOISY_SHARE
    if (ground == WHITE).all() and not (lossy or is_noisy):
        return ink(picture)
    contrast = _contrast(picture, ground)
    return contrast > min(COMPRESSION_NOISE, int(contrast.max()) // 2)  # an object may be fainter than noise can be


def silhouette_of(picture: Pixels, lossy: bool) -> NDArray[np.bool_] | None:
    """Where its objects are, even if they lie on pale cards or in a frame. None if they cannot be told apart."""
    ground = ground_of(picture)
    marked = ink(picture) if ground is None else ink_on(picture, ground, lossy)
    for box in ndimage.find_objects(ndimage.label(marked)[0]):
        if (on_card := _ink_on_card(picture[box], marked[box])) is not None:
            marked[box] = on_card
    return marked if 0 < marked.mean() < MOST_INK_SHARE else None


def find_pair(picture: Pixels, ground: Pixels, lossy: bool) -> list[Pixels]:
    """The likeliest two objects of the picture, cut out."""
    if lossy:
        contrast = _contrast(picture, ground)
        marked = contrast > RINGING * contrast.max()
    else:
        marked = ink_on(picture, ground)
    return [picture[box] for box in split_in_two(marked)]


def split_in_two(marked: NDArray[np.bool_]) -> list[Box]:
    """The ink on either side of the widest blank band. None are found unless that leaves two of like size."""
    (row_gap, row), (column_gap, column) = _widest_gap(marked.any(axis=1)), _widest_gap(marked.any(axis=0))
    if not (row_gap or column_gap):
        return []
    whole = slice(0, None)
    if row_gap > column_gap:
        boxes = [_around_ink(marked, (part, whole)) for part in (slice(0, row), slice(row, None))]
    else:
        boxes = [_around_ink(marked, (whole, part)) for part in (slice(0, column), slice(column, None))]
    smaller, larger = sorted(max(marked[box].shape) for box in boxes)
    return boxes if larger <= MOST_SIZE_RATIO * smaller else []


def widest_band(marked: NDArray[np.bool_]) -> int:
    """Of blank rows or columns that have ink on both sides."""
    return max(_widest_gap(marked.any(axis=axis))[0] for axis in (0, 1))


def _ink_on_card(part: Pixels, marked: NDArray[np.bool_]) -> NDArray[np.bool_] | None:
    """None unless this part of a picture is a pale rectangle with something on it."""
    if min(marked.shape) < 8 * CARD_EDGE or marked.mean() < 0.5 or _border(marked).mean() < 0.9:
        return None
    inner = part[CARD_EDGE:-CARD_EDGE, CARD_EDGE:-CARD_EDGE]
    card = ground_of(inner)
    if card is None or card.min() < PALE:
        return None
    on_card = _contrast(inner, card) > COMPRESSION_NOISE
    return np.pad(on_card, CARD_EDGE) if on_card.any() else None


def _border(picture: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([picture[0], picture[-1], picture[:, 0], picture[:, -1]])


def _contrast(pixels: Pixels, colour: Pixels) -> Pixels:
    red, green, blue = (
        np.maximum(channel, level) - np.minimum(channel, level)
        for channel, level in zip(np.moveaxis(pixels, -1, 0), colour, strict=True)
    )
    return np.maximum(np.maximum(red, green), blue)


def _widest_gap(has_ink: NDArray[np.bool_]) -> tuple[int, int]:
    """Its width, and where the ink resumes."""
    inked = np.flatnonzero(has_ink)
    if len(inked) < 2:
        return 0, 0
    before = np.diff(inked).argmax()
    return int(inked[before + 1] - inked[before] - 1), int(inked[before + 1])


def _around_ink(marked: NDArray[np.bool_], part: Box) -> Box:
    rows = part[0].start + np.flatnonzero(marked[part].any(axis=1))
    columns = part[1].start + np.flatnonzero(marked[part].any(axis=0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def filling(picture: Pixels, ground: Pixels | None) -> Pixels:
    """The colour that stands for nothing: that of the ground, or where that is not plain, the picture's median."""
    return np.median(picture, axis=(0, 1)).astype(np.uint8) if ground is None else ground
