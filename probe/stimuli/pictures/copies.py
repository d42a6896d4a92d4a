"""Finds copies of a whole picture: the same one, resized, recompressed or mirrored.

This is far stricter than `likeness`, which compares objects wherever they lie. The pictures of a class are meant to
be alike, and where a thing lies, or how it is turned, may be all that tells two of them apart.
"""

import base64
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from probe.arrays import Float32, Indices, Mask
from probe.stimuli.pictures.image_io import read_picture
from probe.stimuli.pictures.pixels import Pixels

PREFIX = "thumbnail:"
SIDE = 8
TOLERANCE = 2.0  # between the thumbnails of copies: the root mean square, in grey levels
ROUNDING = 0.5  # what that distance cannot resolve
DISTINCTNESS = 4  # how much nearer a copy is than any other picture, where only thumbnails can be compared
CLOSE_UP_SIDE, CLOSE_UP_TOLERANCE = 96, 0.15  # the largest difference, as a share of the pictures' contrast
BLOCK, REFERENCE_BLOCK = 256, 4096


def thumbnail_of(image: Image.Image) -> Pixels:
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def thumbnail_key(thumbnail: Pixels) -> str:
    """As text, so that a checkpoint can keep it among the keys of what it has seen."""
    return PREFIX + base64.b64encode(thumbnail.tobytes()).decode()


def thumbnails_among(keys: Iterable[str]) -> Pixels:
    content = b"".join(base64.b64decode(key.removeprefix(PREFIX)) for key in keys if key.startswith(PREFIX))
    return np.frombuffer(content, np.uint8).reshape(-1, SIDE, SIDE, 3)


def copied_pairs(paths: Sequence[Path], thumbnails: Pixels) -> Iterator[tuple[int, int]]:
    """The place of each picture that is a copy of an earlier one, with that one's. Only suspects are read again."""
    for mirrored in (False, True):
        forms = thumbnails[:, :, ::-1] if mirrored else thumbnails
        earlier, distances = _nearest(forms, thumbnails, TOLERANCE, lambda mine, theirs: theirs < mine)
        for place in np.flatnonzero(distances <= TOLERANCE).tolist():
            if _agree_close_up(paths[place], paths[earlier[place]], mirrored):
                yield place, int(earlier[place])


def are_copied_from(thumbnails: Pixels, kinds: Indices, others: Pixels) -> Mask:
    """Whether each picture is a copy of one of the `others`, whose files are not at hand.

    A thumbnail says so only if it tells the picture from those of other `kinds` beside it. So a mirror image is no
    copy where the folder has both forms, as the classes "facing left" and "facing right" would.
    """
    as_it_is, mirrored = (_match(forms, thumbnails, kinds, others) for forms in (thumbnails, thumbnails[:, :, ::-1]))
    return as_it_is | mirrored


def _match(forms: Pixels, thumbnails: Pixels, kinds: Indices, others: Pixels) -> Mask:
    """`forms` has one form of each of the `thumbnails`."""
    distances = _nearest(forms, others, TOLERANCE)[1]
    suspects = np.flatnonzero(distances <= TOLERANCE)
    reach = DISTINCTNESS * TOLERANCE
    _, beside = _nearest(forms[suspects], thumbnails, reach, lambda i, j: kinds[suspects[i]] != kinds[j])
    copied = np.zeros(len(thumbnails), bool)
    copied[suspects] = beside > DISTINCTNESS * np.maximum(distances[suspects], ROUNDING)
    return copied


def _nearest(
    mine: Pixels, theirs: Pixels, reach: float, may_pair: Callable[[Indices, Indices], Mask] | None = None
) -> tuple[Indices, Float32]:
    """For each of mine, the place of the nearest of theirs, and its distance. Beyond `reach`, it may be missed."""
    places, distances = np.zeros(len(mine), np.intp), np.full(len(mine), np.inf, np.float32)
    # Two thumbnails are at least as far apart as their means, so most pairs need not be compared.
    my_means, their_means = mine.mean(axis=(1, 2, 3)), theirs.mean(axis=(1, 2, 3))
    my_order, their_order = np.argsort(my_means, kind="stable"), np.argsort(their_means, kind="stable")
    their_means = their_means[their_order]
    for start in range(0, len(mine), BLOCK):
        rows = my_order[start : start + BLOCK]
        first, last = np.searchsorted(their_means, [my_means[rows[0]] - reach, my_means[rows[-1]] + reach])
        for begin in range(first, last, REFERENCE_BLOCK):
            columns = their_order[begin : min(begin + REFERENCE_BLOCK, last)]
            between = _distances(mine[rows], theirs[columns])
            if may_pair:
                between[~may_pair(rows[:, None], columns)] = np.inf
            least = between.min(axis=1)
            nearer = least < distances[rows]
            places[rows[nearer]], distances[rows[nearer]] = columns[between.argmin(axis=1)[nearer]], least[nearer]
    return places, distances


def _distances(mine: Pixels, theirs: Pixels) -> Float32:
    # About mid-grey, every sum is a whole number that float32 holds exactly, so all machines agree.
    first, second = (each.reshape(len(each), -1).astype(np.float32) - 128 for each in (mine, theirs))
    squares = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
    return np.asarray(np.sqrt(squares / first.shape[1]))


def _agree_close_up(path: Path, other: Path, mirrored: bool) -> bool:
    images = [read_picture(each).convert("L") for each in (path, other)]
    shortest = min(min(image.size) for image in images)
    side = int(np.clip(shortest // 2, SIDE, CLOSE_UP_SIDE))  # resizing and compression change the finest detail
    first, second = (np.asarray(image.resize((side, side), Image.Resampling.BILINEAR), int) for image in images)
    if mirrored:
        first = first[:, ::-1]
    return bool(abs(first - second).max() < CLOSE_UP_TOLERANCE * np.ptp(second))
