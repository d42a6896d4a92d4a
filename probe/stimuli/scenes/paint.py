"""Colours and noise, from which every texture is mixed. Colours are linear RGB."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import ImageColor
from scipy import ndimage

from probe.arrays import AnyFloat
from probe.randomness import random_stream


def linear(colour: str | NDArray[np.uint8]) -> AnyFloat:
    """From sRGB: a colour such as "#ff8800", or pixels."""
    srgb = np.asarray(ImageColor.getrgb(colour) if isinstance(colour, str) else colour) / 255
    return np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)


def mix(first: str | AnyFloat, second: str | AnyFloat, share: ArrayLike) -> AnyFloat:
    """`share` of the second colour, wherever it is given, and the rest of the first."""
    start, end = (linear(colour) if isinstance(colour, str) else colour for colour in (first, second))
    return start + (end - start) * np.clip(np.asarray(share, float), 0, 1)[..., None]


def noise(x: ArrayLike, y: ArrayLike, z: ArrayLike = 0, octaves: int = 1) -> AnyFloat:
    """Smooth, with features one unit wide and a deviation of about 1. Each octave adds finer and fainter ones."""
    points = np.array(np.broadcast_arrays(x, y, z), float)
    total = np.zeros(points.shape[1:])
    for octave in range(octaves):
        cells = (points * 4 * 2.03**octave + 17 * octave) % (len(_lattice()) - 1)
        total += 0.55**octave * ndimage.map_coordinates(_lattice(), cells, order=1)
    return total


@cache
def _lattice() -> AnyFloat:
    """A block of blurred noise whose last faces repeat its first, so that it tiles."""
    block = ndimage.gaussian_filter(random_stream(0, "paint").standard_normal((96, 96, 96)), 1.5, mode="wrap")
    return np.pad(block / block.std(), (0, 1), mode="wrap")
