"""Finds suspected copies: pictures of one thing that were resized, recompressed, turned or made grey.

A look is a coarse sketch of a picture, centred on its ink and scaled to the ink's spread. It is text, so that a
checkpoint can keep it among the keys of what it has seen.
"""

import base64
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from probe.stimuli.pictures.ground import ground_of
from probe.stimuli.pictures.pixels import WHITE, Pixels

PREFIX = "look:"
CELLS, REACH = 12, 2.2  # of the sketch; the reach is in standard deviations of the ink
WORKING_SIDE = 64
FAINTEST = 0.03  # of the strongest ink; what is fainter is noise, and must not move the centre
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# How far the sketches of two copies may lie apart, as a share of their length.
TOLERANCE = 0.12
# Where a whole set looks alike, as fine textures do, copies must also be much closer than a near neighbour is.
NEIGHBOUR_QUANTILE, NEIGHBOUR_SHARE, LEAST_NEIGHBOURS, MOST_NEIGHBOURS = 0.25, 0.4, 5, 256
TINT_TOLERANCE = 0.12
CLEARLY_PLAIN_SHARE = 0.9
BLOCK = 256

_RECORD = np.dtype([("sketch", "i1", (CELLS, CELLS)), ("scale", "<f2"), ("tint", "<f2", 2)])


def look_of(picture: Pixels, ground: Pixels | None = None) -> str:
    """Of all that differs from the `ground`, which is white unless it is given."""
    if (factor := max(picture.shape) // WORKING_SIDE) > 1:
        picture = np.asarray(Image.fromarray(picture).reduce(factor))
    darkness = np.asarray(WHITE if ground is None else ground, np.float32) - picture
    grey = darkness @ LUMA
    mass = np.maximum(abs(grey) - FAINTEST * abs(grey).max(), 0) + 1e-6
    down, across = _cells(mass.sum(axis=1), mass.sum(axis=0))
    sketch = down @ grey @ across.T

    by_channel = darkness.reshape(-1, 3)
    colour = mass.ravel() @ by_channel / max((mass.ravel() @ abs(by_channel)).max(), 1e-6)
    scale = max(abs(sketch).max(), 1e-3)
    record = np.array((np.rint(127 * sketch / scale), scale, colour[[0, 2]] - colour @ LUMA), _RECORD)
    return PREFIX + base64.b64encode(record.tobytes()).decode()


def looks_of(picture: Pixels) -> tuple[str, ...]:
    """Of a whole picture, against its own ground. Where a copy might not find that ground, against white too."""
    ground = ground_of(picture)
    if ground is None or (ground == WHITE).all() or (picture == ground).all():
        return (look_of(picture),)
    if ground_of(picture, CLEARLY_PLAIN_SHARE) is None:
        return look_of(picture, ground), look_of(picture)
    return (look_of(picture, ground),)


def looks_among(keys: Iterable[str]) -> list[str]:
    return [key for key in keys if key.startswith(PREFIX)]


def suspected_pairs(looks: Sequence[str], others: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The places in `looks` and in `others` of each two that may be copies."""
    if not (looks and others):
        return
    mine, theirs = _Looks.of(looks), _Looks.of(others)
    tolerances = _tolerances(mine)
    for start in range(0, len(looks), BLOCK):
        block = slice(start, start + BLOCK)
        rows, columns = np.nonzero(_distances(mine.sketches[block], theirs.sketches) < tolerances[block, None])
        rows += start
        alike = _tints_agree(mine.tints[rows], theirs.tints[columns])
        yield from zip(rows[alike].tolist(), columns[alike].tolist(), strict=True)


class _Looks(NamedTuple):
    sketches: NDArray[np.float32]  # [looks, CELLS, CELLS]
    tints: NDArray[np.float32]  # [looks, (red, blue)]

    @classmethod
    def of(cls, looks: Sequence[str]) -> _Looks:
        records = np.frombuffer(b"".join(base64.b64decode(look.removeprefix(PREFIX)) for look in looks), _RECORD)
        sketches = records["sketch"] * records["scale"].astype(np.float32)[:, None, None] / 127
        return cls(sketches, records["tint"].astype(np.float32))


def _cells(*profiles: NDArray[np.float32]) -> list[NDArray[np.float32]]:
    """For each axis, [CELLS, pixels]: the Gaussian weights with which each cell reads the picture."""
    offsets, variances = [], []
    for profile in profiles:
        places, shares = np.arange(len(profile)), profile / profile.sum()
        offsets.append(places - shares @ places)
        variances.append(shares @ offsets[-1] ** 2 + 1 / 12)
    spread = np.sqrt(np.mean(variances))
    centres, width = np.linspace(-REACH, REACH, CELLS)[:, None] * spread, REACH * spread / CELLS
    return [
        (np.exp(-0.5 * ((offset - centres) / width) ** 2) / (width * np.sqrt(2 * np.pi))).astype(np.float32)
        for offset in offsets
    ]


def _distances(mine: NDArray[np.float32], theirs: NDArray[np.float32]) -> NDArray[np.float32]:
    """[mine, theirs], as a share of the two lengths, in whichever of the eight orientations fits best."""
    flat = theirs.reshape(len(theirs), -1)
    products = np.full((len(mine), len(theirs)), -np.inf, np.float32)
    for form in (mine, mine.swapaxes(1, 2)):
        for turns in range(4):
            np.maximum(products, np.rot90(form, turns, (1, 2)).reshape(len(mine), -1) @ flat.T, out=products)
    energies = (mine**2).sum(axis=(1, 2))[:, None] + (flat**2).sum(axis=1)
    return np.sqrt(np.maximum(2 - 4 * products / np.maximum(energies, 1e-12), 0))


def _tolerances(looks: _Looks) -> NDArray[np.float32]:
    count = len(looks.sketches)
    if count <= LEAST_NEIGHBOURS:
        return np.full(count, TOLERANCE, np.float32)
    sample = looks.sketches[:: max(1, count // MOST_NEIGHBOURS)]
    blocks = (looks.sketches[start : start + BLOCK] for start in range(0, count, BLOCK))
    neighbours = [np.quantile(_distances(each, sample), NEIGHBOUR_QUANTILE, axis=1, method="higher") for each in blocks]
    return np.minimum(TOLERANCE, NEIGHBOUR_SHARE * np.concatenate(neighbours))


def _tints_agree(mine: NDArray[np.float32], theirs: NDArray[np.float32]) -> NDArray[np.bool_]:
    """A grey picture may be a copy of one in any colour."""
    one_is_grey = (abs(mine).max(axis=1) < 1e-3) | (abs(theirs).max(axis=1) < 1e-3)
    return one_is_grey | (abs(mine - theirs).max(axis=1) < TINT_TOLERANCE)
