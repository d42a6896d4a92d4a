"""SQU: Fleuret's jagged closed contours."""

from collections.abc import Iterable, Iterator
from itertools import count

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from probe.errors import ProbeError
from probe.randomness import random_stream
from probe.stimuli.objects import Object, Outline, Points
from probe.stimuli.options import Options
from probe.stimuli.pictures.pixels import Pixels

HOLE = 0.1  # the ring's inner radius; its outer radius is 1
ROUGHNESS = 0.2  # how far a midpoint may move, as a share of its segment
HALVINGS = 6
STROKE = 2
SUPERSAMPLING = 4


def squiggles(options: Options, size: int) -> Iterator[Object]:
    stroke = options.stroke or STROKE
    if stroke > size / 4:
        raise ProbeError(f"A {stroke:g} px line would fill a {size} px squiggle. Lower --stroke.")
    for number in count(options.first):
        name, points = f"squ-{options.seed}-{number:04d}", contour(random_stream(options.seed, "squiggle", number))
        yield Object(name, draw(points, size, stroke), name, outline=Outline(points, stroke))


def contour(rng: np.random.Generator) -> Points:
    """One anchor per quadrant of a ring, joined by midpoint displacement, then rotated."""
    while True:
        radius = np.sqrt(rng.uniform(HOLE**2, 1, 4))
        points = radius * np.exp(0.5j * np.pi * (np.arange(4) + rng.random(4)))
        for _ in range(HALVINGS):
            segment = np.roll(points, -1) - points
            in_disc = np.sqrt(rng.random(len(points))) * _turn(rng.random(len(points)))
            midpoints = points + segment * (0.5 + ROUGHNESS * in_disc)
            points = np.column_stack([points, midpoints]).ravel()
        if np.all((abs(points) >= HOLE) & (abs(points) <= 1)):
            return np.asarray(points * _turn(rng.random(1)))


def draw(points: Points, size: int, stroke: float) -> Pixels:
    """The contour as a black anti-aliased line that fills a white square tile."""
    side, radius = size * SUPERSAMPLING, stroke * SUPERSAMPLING / 2
    centre = complex(points.real.min() + points.real.max(), points.imag.min() + points.imag.max()) / 2
    extent = max(np.ptp(points.real), np.ptp(points.imag))
    path = (np.append(points, points[0]) - centre) * (side - 1 - 2 * radius) / extent
    path += (side - 1) / 2 * (1 + 1j)
    return np.asarray(stamp([path], (side, side), radius).reduce(SUPERSAMPLING).convert("RGB"))


def stamp(paths: Iterable[Points], shape: tuple[int, int], radius: float, spacing: float = 1) -> Image.Image:
    """Black lines on white. Stamping a round pen gives even joins, which Pillow's wide lines do not."""
    height, width = shape
    pen_path = np.concatenate([_evenly_spaced(path, spacing) for path in paths])
    reach = np.arange(-int(radius), int(radius) + 1)
    pen_y, pen_x = np.nonzero(np.hypot(reach, reach[:, None]) <= radius)
    centres = (np.rint(pen_path.imag) * width + np.rint(pen_path.real)).astype(np.intp)
    tile = np.full(height * width, 255, np.uint8)
    tile[centres[:, None] + reach[pen_y] * width + reach[pen_x]] = 0
    return Image.fromarray(tile.reshape(shape))


def _evenly_spaced(path: Points, spacing: float) -> Points:
    distance = np.append(0, np.cumsum(abs(np.diff(path))))
    return np.asarray(np.interp(np.arange(0, distance[-1], spacing), distance, path))


def _turn(share: NDArray[np.float64]) -> Points:
    return np.exp(2j * np.pi * share)
