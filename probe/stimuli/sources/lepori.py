"""Lepori et al.'s objects: 16 shapes in 16 colours."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from probe.randomness import random_stream
from probe.stimuli.objects import Object
from probe.stimuli.options import Options
from probe.stimuli.sources.shapes import filled, hue, paint

COLOURS = 16
NOISE = 10


def _star(points: int, waist: float) -> NDArray[np.complex128]:
    corners = np.arange(2 * points)
    return np.asarray(-1j * np.exp(1j * np.pi * corners / points) * np.where(corners % 2, waist, 1))


def _polygon(sides: int) -> NDArray[np.complex128]:
    return _star(sides, 1)[::2]


def _on_grid(corners: str) -> NDArray[np.complex128]:
    """Each corner is two digits: x, then y."""
    return np.array([complex(int(x), int(y)) for x, y in map(tuple, corners.split())])


SHAPES = {
    "circle": _polygon(48),
    "triangle": _polygon(3),
    "diamond": _polygon(4),
    "pentagon": _polygon(5),
    "star": _star(5, 0.45),
    "sparkle": _star(4, 0.35),
    "sun": _star(9, 0.6),
    "square": _on_grid("00 10 11 01"),
    "cross": _on_grid("10 20 21 31 32 22 23 13 12 02 01 11"),
    "ell": _on_grid("00 20 23 53 55 05"),
    "tee": _on_grid("00 30 31 21 23 13 11 01"),
    "cup": _on_grid("00 10 12 22 20 30 33 03"),
    "arrow": _on_grid("02 32 30 63 36 34 04"),
    "hourglass": _on_grid("00 80 54 88 08 34"),
    "bolt": _on_grid("30 70 53 83 28 35 05"),
    "stairs": _on_grid("02 12 11 21 20 30 33 03"),
}


def shapes_and_colours(options: Options, size: int) -> Iterator[Object]:
    names = list(SHAPES)
    for number in random_stream(options.seed, "lepori").permutation(len(SHAPES) * COLOURS).tolist():
        shape, colour = divmod(number, COLOURS)
        tile = paint(filled(SHAPES[names[shape]], size, supersampling=1), hue(colour, COLOURS))
        name = f"lepori-{names[shape]}-c{colour:02d}"
        yield Object(name, tile, name, {"shape": shape, "colour": colour})
