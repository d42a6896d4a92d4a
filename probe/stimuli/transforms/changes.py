"""The ways in which a training object is changed, each by a random amount that is plain to see."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from probe.stimuli.transforms.appearance import log_uniform
from probe.stimuli.transforms.geometry import Bump, Contour, Figure, Rng, extent, turn

LEFT_RIGHT_SHARE = 0.7
LEAST_TURN = np.radians(20)
STRETCHES, RESIZINGS = (1.15, 1.8), (1.15, 1.6)
PUSHES, REACHES = (0.22, 0.4), (0.15, 0.25)  # of the object's extent


def mirrored(figure: Figure, rng: Rng) -> Figure:
    return figure.mapped(np.diag([-1.0, 1] if rng.random() < LEFT_RIGHT_SHARE else [1, -1.0]))


def rotated(figure: Figure, rng: Rng) -> Figure:
    """Half are quarter and half turns, which keep the box and the directions of the edges."""
    any_angle = rng.uniform(LEAST_TURN, 2 * np.pi - LEAST_TURN)
    return figure.mapped(turn(any_angle if rng.random() < 0.5 else np.pi / 2 * rng.choice([1, 2, 2, 3])))


def stretched(figure: Figure, rng: Rng) -> Figure:
    return figure.mapped(np.diag(rng.permutation([1, _up_or_down(rng, STRETCHES)])))


def resized(figure: Figure, rng: Rng) -> Figure:
    return figure.mapped(np.eye(2) * _up_or_down(rng, RESIZINGS))


def edited(figure: Figure, rng: Rng) -> Figure:
    """One part is pushed inward or outward."""
    points = figure.points
    centre, size = rng.choice(points), extent(points)
    direction = np.exp(1j * np.angle(centre - points.mean())) * rng.choice([-1, 1])
    return figure.bumped(Bump(centre, size * rng.uniform(*PUSHES) * direction, size * rng.uniform(*REACHES)))


def rearranged(figure: Figure, rng: Rng) -> Figure:
    """The places of its pieces are mirrored, rotated, stretched or resized, while each piece stays as it is."""
    assert isinstance(figure, Contour)
    pieces = figure.points.reshape(figure.pieces, -1)
    places = pieces.mean(axis=1)
    change = (mirrored, mirrored, rotated, stretched, resized)[rng.integers(5)]
    moves = change(replace(figure, points=places), rng).points - places
    return replace(figure, points=(pieces + moves[:, None]).ravel())


TRANSFORMS: dict[str, Callable[[Figure, Rng], Figure]] = {
    "mirrored": mirrored,
    "rotated": rotated,
    "stretched": stretched,
    "resized": resized,
    "edited": edited,
    "rearranged": rearranged,
}


def _up_or_down(rng: Rng, factors: tuple[float, float]) -> float:
    return float(log_uniform(rng, factors) ** rng.choice([-1, 1]))
