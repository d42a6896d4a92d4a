"""Triangle meshes, and the few ways of making them that the objects need. The z axis points up."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import Any, Literal, Self

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from probe.arrays import AnyFloat
from probe.stimuli.scenes.paint import linear

# Every object is scaled to fit an upright cylinder, so any of them can stand in any other's place.
RADIUS, HEIGHT = 0.56, 1.2

Finish = Literal["gloss", "satin", "matte", "metal"]
Paint = str | Callable[[AnyFloat, AnyFloat, AnyFloat], AnyFloat]
"""A colour such as "#ff8800", or a function from the vertices' x, y and z to linear RGB."""


@dataclass(frozen=True, eq=False)
class Part:
    """A mesh of one material. Its `colours` are linear RGB: one for each vertex, or a picture if it has `uv`."""

    vertices: AnyFloat
    faces: NDArray[np.integer]
    colours: AnyFloat | None = None
    finish: Finish = "satin"
    uv: AnyFloat | None = None
    normals: AnyFloat | None = None  # `joined` works them out

    def painted(self, paint: Paint, finish: Finish) -> Self:
        colours = linear(paint) if isinstance(paint, str) else paint(*self.vertices.T)
        return replace(self, colours=np.broadcast_to(colours, self.vertices.shape).clip(0, 0.9), finish=finish)

    def at(self, x: float = 0, y: float = 0, z: float = 0) -> Self:
        return replace(self, vertices=self.vertices + np.array([x, y, z]))

    def scaled(self, factors: ArrayLike) -> Self:
        return replace(self, vertices=self.vertices * np.asarray(factors))

    def turned(self, axis: str, degrees: float) -> Self:
        matrix = rotation(axis, degrees)
        normals = None if self.normals is None else self.normals @ matrix.T
        return replace(self, vertices=self.vertices @ matrix.T, normals=normals)

    def warped(self, warp: Callable[[AnyFloat, AnyFloat, AnyFloat], Sequence[AnyFloat]]) -> Self:
        return replace(self, vertices=np.stack(warp(*self.vertices.T), axis=1))


@dataclass(frozen=True, eq=False)
class Solid:
    """An object that stands on the table, about the origin."""

    parts: tuple[Part, ...]

    @classmethod
    def of(cls, parts: Iterable[Part], size: float = 1) -> Self:
        """Scaled to this share of the largest size that fits."""
        parts = list(parts)
        points = np.concatenate([part.vertices for part in parts])
        low, high = points.min(axis=0), points.max(axis=0)
        foot = np.array([*(low + high)[:2] / 2, low[2]])
        excess = max(np.hypot(*(points - foot)[:, :2].T).max() / RADIUS, (high - low)[2] / HEIGHT)
        return cls(tuple(part.at(*-foot).scaled(size / excess) for part in parts))

    @cached_property
    def hull(self) -> AnyFloat:
        """[3, points]: the vertices that can lie on the edge of its box in a picture."""
        points = np.concatenate([part.vertices for part in self.parts])
        return points[ConvexHull(points, qhull_options="QJ").vertices].T.copy()

    @cached_property
    def digest(self) -> str:
        digest = xxhash.xxh3_128()
        for part in self.parts:
            for value in vars(part).values():
                digest.update(value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode())
        return digest.hexdigest()


def joined(parts: Iterable[Part]) -> Iterator[Part]:
    """One smooth mesh for each finish, which is quicker to trace than many."""
    for finish, group in groupby(sorted(parts, key=attrgetter("finish")), attrgetter("finish")):
        alike = list(group)
        starts = np.cumsum([0, *(len(part.vertices) for part in alike)])
        vertices, colours = (np.concatenate([getattr(part, key) for part in alike]) for key in ("vertices", "colours"))
        faces = np.concatenate([part.faces + start for part, start in zip(alike, starts, strict=False)])
        yield Part(vertices, faces, colours, finish, normals=smooth_normals(vertices, faces))


def smooth_normals(vertices: AnyFloat, faces: NDArray[np.integer]) -> AnyFloat:
    """At each vertex, the mean of its triangles' normals, weighted by area."""
    first, second, third = vertices[faces.T]
    by_face = np.cross(second - first, third - first)
    sums = np.column_stack([np.bincount(faces.ravel(), axis.repeat(3), len(vertices)) for axis in by_face.T]) + 1e-30
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def rotation(axis: str, degrees: float) -> AnyFloat:
    return Rotation.from_euler(axis, degrees, degrees=True).as_matrix()


def curve(points: ArrayLike, softness: float, count: int, closed: bool = False) -> AnyFloat:
    """`count` even steps along the lines through the points, with corners rounded over the length `softness`."""
    corners = np.array(points, float)
    corners = np.vstack([corners, corners[:1]]) if closed else corners
    along = np.append(0, np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum())
    steps = np.linspace(0, along[-1], count, endpoint=not closed)
    path = np.column_stack([np.interp(steps, along, column) for column in corners.T])
    # Continuing an open curve straight on keeps its ends where they are.
    padding: dict[str, Any] = {"mode": "wrap"} if closed else {"mode": "reflect", "reflect_type": "odd"}
    padded = np.pad(path, ((count, count), (0, 0)), **padding)
    return ndimage.gaussian_filter1d(padded, softness / steps[1], axis=0)[count:-count]


def lathe(profile: ArrayLike, softness: float = 0.02, detail: int = 48, section: AnyFloat | None = None) -> Part:
    """The (radius, z) profile, swept about the z axis along a circle or another closed section."""
    radius, z = curve(profile, softness, detail).T[..., None]
    x, y = (_circle(detail) if section is None else section).T
    return _skin(np.stack(np.broadcast_arrays(radius * x, radius * y, z), axis=-1))


def ball(radii: ArrayLike, detail: int = 24) -> Part:
    return lathe(_circle(48)[:25, ::-1], 0.02, detail).scaled(radii)


def disc(radius: float, height: float, softness: float = 0.01) -> Part:
    return lathe([(0, 0), (radius, 0), (radius, height), (0, height)], softness, 36)


def slab(outline: ArrayLike, thickness: float, softness: float = 0.01, detail: int = 64) -> Part:
    """An (x, y) outline, all in sight of its middle, given a thickness about z = 0 and rounded edges."""
    section = curve(outline, softness, 2 * detail, closed=True)
    middle = section.mean(axis=0)
    reach = np.abs(section - middle).max()
    profile = np.array([(0, -1), (1, -1), (1, 1), (0, 1)]) * (reach, thickness / 2)
    return lathe(profile, softness, detail, (section - middle) / reach).at(*middle)


def rectangle(width: float, depth: float) -> AnyFloat:
    return np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (width / 2, depth / 2)


def box(width: float, depth: float, height: float, rounding: float = 0.01) -> Part:
    """A ball pulled apart. It has too few vertices to carry a pattern; a slab has enough."""
    corners = ball(rounding, 12)
    reach = np.array([width, depth, height]) / 2 - rounding
    return replace(corners, vertices=corners.vertices + np.sign(corners.vertices.round(9)) * reach)


def tube(path: ArrayLike, softness: float = 0.05, detail: int = 24, ribs: int = 0) -> Part:
    """Along (x, y, z, radius) points, which must lie roughly in a plane, with its ends closed."""
    points = curve(path, softness, detail)
    centres, radii = points[:, :3], points[:, 3]
    ahead = np.gradient(centres, axis=0)
    ahead /= np.linalg.norm(ahead, axis=1, keepdims=True)
    sideways = np.cross(ahead, np.linalg.svd(ahead)[2][-1])
    sideways /= np.linalg.norm(sideways, axis=1, keepdims=True)
    count = max(12, detail // 2, 8 * ribs)
    ring = _circle(count) * (1 + 0.07 * np.sin(2 * np.pi * ribs * np.arange(count) / count))[:, None]
    rings = centres[:, None] + radii[:, None, None] * (ring @ np.stack([sideways, np.cross(ahead, sideways)], axis=1))
    first, last = (np.broadcast_to(centre, rings.shape[1:]) for centre in centres[[0, -1]])
    return _skin(np.stack([first, rings[0], *rings, rings[-1], last]))


def rod(start: Sequence[float], end: Sequence[float], radius: float) -> Part:
    return tube([(*start, radius), (*end, radius)], detail=4)


def _circle(count: int) -> AnyFloat:
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _skin(rings: AnyFloat) -> Part:
    """Triangles between neighbouring rings of points, [rings, points, 3]."""
    here = np.arange(rings.size // 3).reshape(rings.shape[:2])
    beside = np.roll(here, -1, axis=1)
    faces = np.stack([here[:-1], beside[:-1], beside[1:], here[:-1], beside[1:], here[1:]], axis=-1)
    return Part(rings.reshape(-1, 3), faces.reshape(-1, 3))
