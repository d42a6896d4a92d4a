"""Gives a training object a look of its own: size, form, stroke and fill."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d

from probe.stimuli.objects import Object
from probe.stimuli.sources.squiggles import STROKE
from probe.stimuli.transforms.geometry import Contour, Figure, Pattern, Picture, Rng, extent, turn
from probe.stimuli.transforms.meaning import Variety

SIZES = (0.6, 1.55)  # times the set's own
STROKES = (0.6, 1.8)  # likewise
ASPECTS = (1, 2)
THINNEST = 0.3  # breadth over length, so that no figure comes near a straight line
ATTEMPTS = 1000
SMOOTHING = (1, 10)  # in points, of which a contour has 256
PIECES, SCATTER = (0.16, 0.3), (0.12, 0.36)  # of the line; of the extent
WAVES, WAVELENGTHS = 6, (5, 120)
SHARES = {
    "smooth": 0.5,
    "broken": 0.15,
    "symmetric": 0.25,
    "upright": 0.5,
    "filled": 0.45,
    "plain": 0.25,
    "edged": 0.3,
}
TILTS = (0.1, 0.3)  # radians


def vary(member: Object, kinds: Collection[Variety], rng: Rng, may_be_symmetric: bool = True) -> Figure:
    size = max(member.tile.shape) * (log_uniform(rng, SIZES) if "size" in kinds else 1)
    if not member.outline:
        return Picture(member.tile, np.eye(2) * size / max(member.tile.shape))
    contour = Contour(*member.outline)
    if "form" in kinds:
        contour = _reformed(contour, rng, may_be_symmetric and _is("symmetric", rng))
    if "stroke" in kinds:
        contour = replace(contour, stroke=contour.stroke * log_uniform(rng, STROKES))
    contour = contour.mapped(np.eye(2) * (size - contour.stroke) / extent(contour.points))
    if "form" in kinds and _is("broken", rng):
        return in_pieces(contour, rng)
    if "fill" in kinds and _is("filled", rng):
        contour = replace(contour, fill=_pattern(rng), stroke=contour.stroke * _is("edged", rng))
    return contour


def in_pieces(figure: Figure, rng: Rng) -> Figure:
    """Three or four stretches of its line, scattered. They can be rearranged without making a new corner."""
    assert isinstance(figure, Contour)
    if figure.pieces > 1:
        return figure
    count, length = int(rng.integers(3, 5)), int(len(figure.points) * rng.uniform(*PIECES))
    pieces = figure.points[rng.integers(len(figure.points) - length, size=(count, 1)) + np.arange(length)]
    angles = 2 * np.pi * (rng.random() + (np.arange(count) + 0.6 * rng.random(count)) / count)
    places = extent(figure.points) * rng.uniform(*SCATTER, count) * np.exp(1j * angles)
    points = (pieces + (places - pieces.mean(axis=1))[:, None]).ravel()
    return Contour(points, figure.stroke or STROKE, pieces=count)


def log_uniform(rng: Rng, bounds: tuple[float, float]) -> float:
    return float(np.exp(rng.uniform(*np.log(bounds))))


def _reformed(contour: Contour, rng: Rng, symmetric: bool) -> Contour:
    """A contour that is too thin in every new form keeps its own."""
    for _ in range(ATTEMPTS):
        reformed = _any_form(contour, rng, symmetric)
        breadth, length = np.linalg.eigvalsh(np.cov(reformed.points.real, reformed.points.imag)) ** 0.5
        if breadth >= THINNEST * length:
            return reformed
    return contour


def _any_form(contour: Contour, rng: Rng, symmetric: bool) -> Contour:
    points = np.roll(contour.points, rng.integers(len(contour.points))) * np.exp(2j * np.pi * rng.random())
    if _is("smooth", rng):
        points = gaussian_filter1d(points, log_uniform(rng, SMOOTHING), mode="wrap")
    angle = rng.uniform(0, np.pi)
    if symmetric:  # whose mirror image differs only a little, in tilt or in fill
        half = points[: len(points) // 2] - points[0]
        half = 1j * half * abs(half[-1]) / half[-1]
        tilt = 0 if _is("upright", rng) else rng.uniform(*TILTS) * rng.choice([-1, 1])
        points, angle = np.append(half, -half[::-1].conj()), np.pi / 2 * rng.choice([0, 0, 1, 2, 2, 3]) + tilt
    stretch = np.diag(rng.permutation([1, log_uniform(rng, ASPECTS)]))
    return replace(contour, points=points).mapped(turn(angle) @ stretch)


def _pattern(rng: Rng) -> Pattern:
    wavelengths = np.array([log_uniform(rng, WAVELENGTHS) for _ in range(WAVES)])
    waves = 2 * np.pi / wavelengths * np.exp(2j * np.pi * rng.random(WAVES))
    saturation, contrast = rng.random(), 0 if _is("plain", rng) else rng.uniform(15, 50)
    base = (rng.uniform(-20, 200) + saturation * rng.normal(0, 60, 3)).clip(0, 220)
    contrasts = contrast * (rng.normal(0, 0.8, (WAVES, 1)) + saturation * rng.normal(0, 0.5, (WAVES, 3)))
    return Pattern(base, waves, rng.uniform(0, 2 * np.pi, WAVES), contrasts, log_uniform(rng, (1, 6)))


def _is(trait: str, rng: Rng) -> bool:
    return rng.random() < SHARES[trait]
