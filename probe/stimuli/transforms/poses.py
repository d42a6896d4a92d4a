"""An object turned, resized, mirrored and edited by stated amounts, and drawn alike whatever they are."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter, map_coordinates

from probe.randomness import random_stream
from probe.stimuli.objects import Object, Points
from probe.stimuli.pictures.pixels import WHITE, Pixels, crop_to_ink, is_grey, look_alike
from probe.stimuli.transforms.geometry import Bump, Contour, Picture, Rng, apply, extent, plane_around, turn

EDIT_REACH = 0.2  # of the object's extent
STEEPEST_EDIT = 1.5  # push over reach; beyond √e, the object would fold over itself
HALVINGS = 10  # find where a pixel was before the edit, to a thousandth of the push
# The quadratic B-spline blurs as much on a pixel as between two. Other filters leave quarter turns sharper.
SPLINE_ORDER, SPLINE_REACH, SPLINE_DEVIATION = 2, 1.5, 0.5


class Pose(NamedTuple):
    """The object is edited, mirrored left to right, turned and resized, in that order."""

    angle: float = 0  # degrees, anticlockwise
    scale: float = 1
    mirrored: float = 0  # or 1
    edit: float = 0  # how far one part is pushed, as a share of the object's extent


@dataclass(frozen=True)
class PosedContour(Contour):
    @property
    def margin(self) -> float:
        """How far its ink can lie beyond its points."""
        return self.stroke / 2 + 0.75


@dataclass(frozen=True)
class PosedPicture(Picture):
    """Unlike a training picture, it is as sharp at every angle and offset, and shrinks without aliasing."""

    @property
    def smoothing(self) -> float:
        """In its own pixels: what leaves a shrunk picture as soft as one of full size."""
        return SPLINE_DEVIATION * math.sqrt(max(1 / abs(np.linalg.det(self.matrix)) - 1, 0))

    @property
    def padding(self) -> int:
        return round(3 * self.smoothing)

    @property
    def margin(self) -> float:
        own = SPLINE_REACH + self.padding
        if self.bump:  # which stretches the blur along with the ink
            own *= 1 + abs(self.bump.push) / self.bump.reach
        return float(own * abs(self.matrix).sum(axis=1).max())

    def draw(self, rng: Rng) -> Pixels:
        own = apply(np.linalg.inv(self.matrix), plane_around(self.points, self.margin, rng))
        if self.bump:
            own = before_bump(self.bump, own)
        places = [own.imag + self.padding, own.real + self.padding]
        drawn = np.empty((*own.shape, 1 if is_grey(self.tile) else 3), np.float32)
        for channel in range(drawn.shape[-1]):
            darkness = np.pad(WHITE - self.tile[..., channel].astype(np.float32), self.padding)
            darkness = gaussian_filter(darkness, self.smoothing, mode="constant", radius=self.padding)
            drawn[..., channel] = map_coordinates(
                darkness, places, order=SPLINE_ORDER, mode="grid-constant", prefilter=False
            )
        return crop_to_ink(np.broadcast_to((WHITE - drawn).round().astype(np.uint8), (*own.shape, 3)))


type Posed = PosedContour | PosedPicture


def posed(member: Object, pose: Pose, seed: int) -> Posed:
    """With one seed, an object is always edited at the same place and in the same direction."""
    figure = _figure_of(member)
    if pose.edit:
        figure = figure.bumped(random_edit(figure.points, pose.edit, random_stream(seed, "edit", member.origin)))
    mirror = np.diag([-1.0 if pose.mirrored else 1.0, 1.0])
    return figure.mapped(pose.scale * turn(-math.radians(pose.angle)) @ mirror)  # y runs down the canvas


def side_for(figure: Posed) -> int:
    """Of a square that holds any drawing of it. It is even, so that its centre lies between pixels."""
    return 2 * math.ceil(extent(figure.points) / 2 + figure.margin)


def is_symmetric_under(member: Object, pose: Pose) -> bool:
    """Whether the pose's turn and mirror, if it has any, give the same object back."""
    if not (pose.mirrored or pose.angle % 360):
        return False
    picture = Image.fromarray(member.tile[:, ::-1] if pose.mirrored else member.tile)
    turned = picture.rotate(pose.angle, Image.Resampling.BICUBIC, expand=True, fillcolor="white")
    return look_alike(member.tile, np.asarray(turned))


def _figure_of(member: Object) -> Posed:
    if not member.outline:
        return PosedPicture(member.tile, np.eye(2))
    points, stroke = member.outline
    return PosedContour(points * (max(member.tile.shape[:2]) - stroke) / extent(points), stroke)


def random_edit(points: Points, size: float, rng: Rng) -> Bump:
    """Pushes an outermost point out or in. Inside a plain object, a push would not show."""
    outward = np.exp(2j * np.pi * rng.random())
    centre = points[(points / outward).real.argmax()]
    push = size * extent(points) * outward * rng.choice([-1, 1])
    return Bump(centre, push, max(EDIT_REACH * extent(points), abs(push) / STEEPEST_EDIT))


def before_bump(bump: Bump, points: Points) -> Points:
    """The points that the bump moves to these. Each has come a share of the push, which bisection finds."""
    share, step = np.full(points.shape, 0.5, np.float32), 0.25
    # In units of the reach, with the push along the real axis.
    offsets = ((points - bump.centre) * abs(bump.push) / bump.push / bump.reach).astype(np.complex64)
    length = np.float32(abs(bump.push) / bump.reach)
    for _ in range(HALVINGS):
        moved = np.exp(-0.5 * ((offsets.real - share * length) ** 2 + offsets.imag**2))
        share += np.where(moved > share, step, -step)
        step /= 2
    return np.asarray(points - share * bump.push)
