"""Puebla and Bowers' 13 test sets. Each function draws a figure and the one that counts as different from it.

Both members of a pair then occur equally often under both labels, so neither gives the label away.
"""

import colorsys
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from probe.randomness import random_stream
from probe.stimuli.layouts.placement import fit_side_by_side
from probe.stimuli.objects import Group, Object, box_for
from probe.stimuli.options import Options
from probe.stimuli.pictures.pixels import WHITE, Pixels, content_key, crop_to_ink

CANVAS = 128
BLACK = (0, 0, 0)
LENGTHS = range(16, 61, 4)
# Some families have only a few dozen figures. After this many repeats in a row, all have been drawn.
PATIENCE = 500

Path = NDArray[np.complex128]
Rng = np.random.Generator
Pair = tuple[Pixels, Pixels]


def regular(rng: Rng) -> Pair:
    radius = rng.integers(10, 40)
    first, second = (_draw([_closed(_polygon(rng, sides, radius))]) for sides in _two(rng, range(3, 8)))
    return first, second


def irregular(rng: Rng, closed: bool = True, width: int = 1, fill: bool = False, coloured: bool = False) -> Pair:
    radius = rng.integers(10, 40)
    red, green, blue = (int(WHITE * part) for part in colorsys.hsv_to_rgb(rng.random(), *rng.uniform(0.5, 1, 2)))

    def figure(sides: int) -> Pixels:
        moves = radius / 2 * np.sqrt(rng.random(sides)) * np.exp(2j * np.pi * rng.random(sides))
        corners = _polygon(rng, sides, radius) + moves
        corners = corners[np.argsort(np.angle(corners))]
        colour = (red, green, blue) if coloured else BLACK
        return _draw([_closed(corners) if closed else corners], width, colour, fill)

    first, second = map(figure, _two(rng, range(3, 8)))
    return first, second


def scrambled(rng: Rng) -> Pair:
    radius = int(rng.integers(10, 18))
    whole = _draw([_closed(_polygon(rng, rng.integers(3, 8), radius))])
    reach = radius // 2
    broken = np.full((whole.shape[0] + 2 * reach, whole.shape[1] + 2 * reach, 3), WHITE, np.uint8)
    middle_y, middle_x = whole.shape[0] // 2, whole.shape[1] // 2
    for up, top, rows in ((-1, 0, whole[:middle_y]), (1, middle_y, whole[middle_y:])):
        for left, start, quadrant in ((-1, 0, rows[:, :middle_x]), (1, middle_x, rows[:, middle_x:])):
            y, x = np.array([top, start]) + reach + np.array([up, left]) * rng.integers(1, reach + 1, 2)
            broken[y : y + quadrant.shape[0], x : x + quadrant.shape[1]] = quadrant
    return whole, broken


def square_wave(rng: Rng, closed: bool = False) -> Pair:
    path = rng.integers(10, 25) * np.cumsum(np.array([0, -1j, 1, 2j, 1, -1j]))
    figure = _draw([_closed(path) if closed else path])
    return figure, figure[:, ::-1]


def arrows(rng: Rng) -> Pair:
    radius = rng.integers(4, 11)
    turn = np.exp(1j * np.radians(rng.integers(0, 136)))
    head = radius * _closed(np.exp(2j * np.pi * np.arange(3) / 3))

    def arrow(*heads: tuple[int, int]) -> Pixels:
        """Each head is (the end that it sits at, the way that it points). The shaft stops at its outline."""
        ends = {-1: -2.0 * radius, 1: 2.0 * radius}
        for end, way in heads:
            ends[end] -= end * radius * (0.5 if way == end else 1)
        paths = [
            np.array(list(ends.values()), complex),
            *(2 * radius * end + way * head for end, way in heads),
        ]
        return _draw([turn * path for path in paths])

    if rng.random() < 0.75:
        return arrow((1, 1)), arrow((-1, 1))
    return arrow((1, 1), (-1, -1)), arrow((1, -1), (-1, 1))


def rectangles(rng: Rng) -> Pair:
    shared, upright = rng.choice(LENGTHS), rng.random() < 0.5
    sides = [(shared, other) if upright else (other, shared) for other in _two(rng, LENGTHS)]
    first, second = (_draw([np.array([0, w - 1, w - 1 + (h - 1) * 1j, (h - 1) * 1j, 0])]) for w, h in sides)
    return first, second


def straight_lines(rng: Rng) -> Pair:
    direction = np.exp(0.25j * np.pi * rng.integers(4))
    first, second = (_draw([np.array([0, (length - 1) * direction])]) for length in _two(rng, LENGTHS))
    return first, second


def connected_circles(rng: Rng) -> Pair:
    upper, lower = _two(rng, range(6, 19, 4))
    middle = max(upper, lower)
    image = Image.new("RGB", (2 * middle + 1, 2 * (upper + lower) + 1), "white")
    for radius, top in ((upper, 0), (lower, 2 * upper)):
        ImageDraw.Draw(image).ellipse((middle - radius, top, middle + radius, top + 2 * radius), outline=BLACK)
    return np.asarray(image), np.asarray(image)[::-1]


FIGURES: dict[str, tuple[Callable[[Rng], Pair], str]] = {
    "regular": (regular, "Regular polygons that differ in their number of sides"),
    "irregular": (irregular, "Irregular polygons that differ in their number of sides"),
    "open": (partial(irregular, closed=False), "Irregular polygons without their closing edge"),
    "wider": (partial(irregular, width=2), "Irregular polygons in a line twice as wide"),
    "random-colour": (partial(irregular, coloured=True), "Irregular polygons that share a random colour"),
    "filled": (partial(irregular, fill=True), "Irregular polygons filled with black"),
    "scrambled": (scrambled, "A regular polygon, whole or with its quadrants pushed apart"),
    "lines": (square_wave, "A square wave or its mirror image"),
    "arrows": (arrows, "Arrows that differ in where their heads sit or point"),
    "rectangles": (rectangles, "Rectangles that differ in one dimension"),
    "straight-lines": (straight_lines, "Parallel lines that differ in length"),
    "connected-squares": (partial(square_wave, closed=True), "Two squares on one diagonal or the other"),
    "connected-circles": (connected_circles, "A small circle above or below a large one"),
}


def figure_pairs(family: str, options: Options, size: int) -> Iterator[Group]:
    """Distinct pairs that fit the canvas together."""
    rng = random_stream(options.seed, family)
    drawn: set[frozenset[str]] = set()
    repeats = 0
    while repeats < PATIENCE:
        pair = tuple(_object(family, figure) for figure in FIGURES[family][0](rng))
        ids = frozenset(member.id for member in pair)
        repeats = repeats + 1 if ids in drawn else 0
        if ids not in drawn and fit_side_by_side(np.array(box_for(pair, CANVAS)), CANVAS):
            drawn.add(ids)
            yield pair


def _object(family: str, figure: Pixels) -> Object:
    name = f"{family}-{content_key(figure)[:10]}"
    # The margin keeps two figures from touching, and holds the blur that resizing adds.
    return Object(name, np.pad(crop_to_ink(figure), ((1, 1), (1, 1), (0, 0)), constant_values=WHITE), name)


def _two(rng: Rng, choices: range) -> list[int]:
    return [choices[i] for i in rng.permutation(len(choices))[:2]]


def _polygon(rng: Rng, sides: int | np.integer, radius: int | np.integer) -> Path:
    return np.asarray(radius * np.exp(2j * np.pi * (np.arange(sides) / sides + rng.random())))


def _closed(path: Path) -> Path:
    return np.append(path, path[0])


def _draw(paths: Sequence[Path], width: int = 1, colour: tuple[int, int, int] = BLACK, fill: bool = False) -> Pixels:
    image = Image.new("RGB", (CANVAS, CANVAS), "white")
    pen = ImageDraw.Draw(image)
    for path in paths:
        points = (np.column_stack([path.real, path.imag]).round() + CANVAS // 2).ravel().tolist()
        if fill:
            pen.polygon(points, fill=colour)
        pen.line(points, fill=colour, width=width)
    return crop_to_ink(np.asarray(image))
