"""SHA and the dissociation sets: objects made of a shape, a texture and a colour that vary independently."""

import colorsys
from collections.abc import Iterator
from functools import lru_cache
from itertools import count

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from probe.randomness import random_stream
from probe.stimuli.objects import Group, Object
from probe.stimuli.options import Options
from probe.stimuli.pictures.pixels import WHITE, Pixels

# Coprime, so that counting through both meets every combination equally often.
COLOURS, TEXTURES = 16, 27
SUPERSAMPLING = 4
FEATURES = {"colour": "C", "texture": "T", "shape": "S"}
DISSOCIATIONS = {
    "none": "nothing",
    "S": "shape",
    "T": "texture",
    "TS": "texture and shape",
    "C": "colour",
    "CS": "colour and shape",
    "CT": "colour and texture",
    "CTS": "all three",
}

Field = NDArray[np.float64]


def shapes(options: Options, size: int) -> Iterator[Object]:
    """Every object has a silhouette of its own, so the masked form still splits by content."""
    for number, (texture, colour) in enumerate(_surfaces(options.seed), options.first):
        yield _object("sha", options.seed, size, number, texture, colour)


def dissociation_pairs(shared: str, options: Options, size: int) -> Iterator[Group]:
    """Pairs that share just the named factors. All eight sets start from the same first objects."""
    for number, (texture, colour) in enumerate(_surfaces(options.seed)):
        first = _object("dis", options.seed, size, 2 * number, texture, colour)
        rng = random_stream(options.seed, "partner", number)
        other_texture = (texture + int(rng.integers(1, TEXTURES))) % TEXTURES
        other_colour = (colour + int(rng.integers(1, COLOURS))) % COLOURS
        factors = (
            2 * number + ("S" not in shared),
            texture if "T" in shared else other_texture,
            colour if "C" in shared else other_colour,
        )
        yield (first,) if shared == "CTS" else (first, _object("dis", options.seed, size, *factors))


def hue(number: int, choices: int) -> Field:
    """Evenly spaced hues, alternately light and dark so that neighbours are easy to tell apart."""
    return WHITE * np.array(colorsys.hsv_to_rgb(number / choices, 0.85, 0.7 if number % 2 else 0.95))


def filled(outline: NDArray[np.complex128], size: int, supersampling: int) -> Field:
    """How much of each pixel a polygon covers, once it is scaled to fill the tile."""
    points = np.column_stack([outline.real, outline.imag])
    points -= (points.min(axis=0) + points.max(axis=0)) / 2
    side = size * supersampling
    points = (points / abs(points).max() + 1) * (side - 1) / 2
    image = Image.new("L", (side, side))
    ImageDraw.Draw(image).polygon(points.round().ravel().tolist(), fill=255)
    return np.asarray(image.reduce(supersampling)) / 255


def paint(coverage: Field, surface: Field) -> Pixels:
    return np.asarray((WHITE + coverage[..., None] * (surface - WHITE)).round(), np.uint8)


def _surfaces(seed: int) -> Iterator[tuple[int, int]]:
    rng = random_stream(seed, "surfaces")
    textures, colours = rng.permutation(TEXTURES), rng.permutation(COLOURS)
    return ((int(textures[n % TEXTURES]), int(colours[n % COLOURS])) for n in count())


def _object(family: str, seed: int, size: int, shape: int, texture: int, colour: int) -> Object:
    coverage = filled(_silhouette(random_stream(seed, family, shape)), size, SUPERSAMPLING)
    surface = (0.3 + 0.7 * _texture(texture, size))[..., None] * hue(colour, COLOURS)
    name = f"{family}-{seed}-s{shape:04d}-t{texture:02d}-c{colour:02d}"
    return Object(name, paint(coverage, surface), name, {"shape": shape, "texture": texture, "colour": colour})


def _silhouette(rng: np.random.Generator) -> NDArray[np.complex128]:
    """A blob whose radius is a random sum of harmonics."""
    angle = np.linspace(0, 2 * np.pi, 128, endpoint=False)
    harmonics = np.arange(2, 8)[:, None]
    waves = np.cos(harmonics * angle + rng.uniform(0, 2 * np.pi, harmonics.shape))
    wobble = (rng.normal(size=harmonics.shape) / np.sqrt(harmonics) * waves).sum(axis=0)
    return np.asarray(np.exp(0.25 * wobble / wobble.std() + 1j * angle))


@lru_cache(maxsize=TEXTURES)
def _texture(number: int, size: int) -> Field:
    """Brightness in 0..1: nine patterns at three scales."""
    scale, pattern = divmod(number, 9)
    period = (5, 8, 13)[scale]
    y, x = np.mgrid[:size, :size] * (64 / size) * (2 * np.pi / period)
    rng = random_stream(0, "texture", number)
    directions, phases = rng.uniform(0, 2 * np.pi, (2, 24, 1, 1))
    grain = np.cos(x * np.cos(directions) + y * np.sin(directions) + phases).sum(axis=0) / 3
    patterns = (
        np.sin(y),
        np.sin(x),
        np.sin((x + y) / np.sqrt(2)),
        np.sin(x * 0.8) * np.sin(y * 0.8) * 2,
        0.6 - np.cos(x) - np.cos(y),
        np.sin(y + 2 * np.sin(x / 2)),
        np.sin(np.hypot(x - x.mean(), y - y.mean())),
        grain,
        2 * abs(grain) - 0.7,
    )
    return np.asarray(np.clip(0.5 + patterns[pattern], 0, 1))
