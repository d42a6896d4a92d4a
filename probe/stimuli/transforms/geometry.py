"""Objects in a state in which they can be transformed, and then drawn. Points are complex, in pixels."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import map_coordinates

from probe.arrays import AnyFloat
from probe.stimuli.objects import Points
from probe.stimuli.pictures.pixels import WHITE, Pixels, crop_to_ink, ink
from probe.stimuli.sources.squiggles import SUPERSAMPLING, stamp

Rng = np.random.Generator


class Bump(NamedTuple):
    """A push that fades with the distance from its centre."""

    centre: complex
    push: complex
    reach: float

    def __call__(self, points: Points) -> Points:
        return np.asarray(self.push * np.exp(-0.5 * (abs(points - self.centre) / self.reach) ** 2))


class Pattern(NamedTuple):
    """A colour for every point: plane waves about a base colour. Without contrast it is plain."""

    base: AnyFloat  # [3]
    waves: Points  # radians a pixel
    phases: AnyFloat
    contrasts: AnyFloat  # [waves, 3]
    sharpness: float

    def __call__(self, points: Points) -> AnyFloat:
        angles = ((points[..., None] * self.waves.conj()).real + self.phases).astype(np.float32)
        return np.asarray((self.base + np.tanh(self.sharpness * np.cos(angles)) @ self.contrasts).clip(0, WHITE))


@dataclass(frozen=True)
class Contour:
    """Drawn after it is transformed, so that the width of its line says nothing of the transform."""

    points: Points
    stroke: float
    fill: Pattern | None = None
    pieces: int = 1  # one is closed; more are open lines, each with an equal share of the points

    def mapped(self, matrix: AnyFloat) -> Self:
        fill = self.fill and self.fill._replace(waves=apply(np.linalg.inv(matrix).T, self.fill.waves))
        return replace(self, points=apply(matrix, self.points), fill=fill)

    def bumped(self, bump: Bump) -> Self:
        return replace(self, points=self.points + bump(self.points))

    def draw(self, rng: Rng) -> Pixels:
        plane = plane_around(self.points, self.stroke / 2, rng)
        path = (self.points - plane[0, 0] + 0.5 + 0.5j) * SUPERSAMPLING
        height, width = (SUPERSAMPLING * side for side in plane.shape)
        tile = np.full((*plane.shape, 3), WHITE, np.float32)
        if self.fill:
            inside = Image.new("L", (width, height))
            ImageDraw.Draw(inside).polygon(path.view(float).tolist(), fill=WHITE)
            tile += _coverage(inside) * (self.fill(plane) - tile)
        if self.stroke:
            radius = self.stroke * SUPERSAMPLING / 2
            paths = np.append(path, path[: self.pieces == 1]).reshape(self.pieces, -1)
            line = stamp(paths, (height, width), radius, spacing=radius / 2)
            tile *= _coverage(line)
        return crop_to_ink(tile.round().astype(np.uint8))


@dataclass(frozen=True)
class Picture:
    """Every copy is resampled, changed or not, so that blur says nothing of the transform."""

    tile: Pixels
    matrix: AnyFloat
    bump: Bump | None = None  # in the tile's own coordinates

    @property
    def points(self) -> Points:
        rows, columns = np.nonzero(ink(self.tile))
        own = columns + 1j * rows
        return apply(self.matrix, own + self.bump(own) if self.bump else own)

    def mapped(self, matrix: AnyFloat) -> Self:
        return replace(self, matrix=matrix @ self.matrix)

    def bumped(self, bump: Bump) -> Self:
        centre, push = apply(np.linalg.inv(self.matrix), np.array([bump.centre, bump.push]))
        return replace(self, bump=Bump(centre, push, bump.reach / abs(np.linalg.det(self.matrix)) ** 0.5))

    def draw(self, rng: Rng) -> Pixels:
        own = apply(np.linalg.inv(self.matrix), plane_around(self.points, 3, rng))
        own = own - self.bump(own - self.bump.push) if self.bump else own
        channels = [
            map_coordinates(channel, [own.imag, own.real], order=1, mode="grid-constant", cval=WHITE)
            for channel in np.moveaxis(self.tile, -1, 0)
        ]
        return crop_to_ink(np.stack(channels, axis=-1))


Figure = Contour | Picture


def apply(matrix: AnyFloat, points: Points) -> Points:
    across, down = matrix[0] + 1j * matrix[1]
    return np.asarray(across * points.real + down * points.imag)


def turn(angle: float) -> AnyFloat:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def extent(points: Points) -> float:
    return float(max(np.ptp(points.real), np.ptp(points.imag), 1))


def plane_around(points: Points, margin: float, rng: Rng) -> Points:
    """The centres of pixels that cover the points. A random offset makes no two drawings equal to the pixel."""
    xs, ys = (
        np.arange(axis.min() - margin - 1 - rng.random(), axis.max() + margin + 2)
        for axis in (points.real, points.imag)
    )
    return np.asarray(xs + 1j * ys[:, None])


def _coverage(supersampled: Image.Image) -> AnyFloat:
    return np.asarray(supersampled.reduce(SUPERSAMPLING), np.float32)[..., None] / WHITE
