"""The design: which objects meet, where they stand, and from where they are seen."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probe.arrays import AnyFloat
from probe.randomness import random_stream
from probe.stimuli.scenes.meshes import RADIUS, Solid, rotation
from probe.stimuli.scenes.surfaces import TABLES, WALLS

LAYOUTS = 8
STEEPEST = 53  # degrees between the wall and the line through the two objects
ROTATION_BINS = 4
FIELD_OF_VIEW = 30  # degrees
AIM = np.array([0, 0, 0.46])


class Camera(NamedTuple):
    azimuth: float
    elevation: float
    distance: float

    @property
    def axes(self) -> AnyFloat:
        """Its right, up and backward directions, as columns."""
        return rotation("z", self.azimuth) @ rotation("x", 90 - self.elevation)

    @property
    def position(self) -> AnyFloat:
        return AIM + self.distance * self.axes[:, 2]

    def project(self, points: AnyFloat) -> AnyFloat:
        """From [3, points] to [(across, down), points], which run from 0 to 1 within the picture."""
        right, up, nearer = self.axes.T @ (points - AIM[:, None])
        width = 2 * (self.distance - nearer) * np.tan(np.radians(FIELD_OF_VIEW / 2))
        return 0.5 + np.array([right, -up]) / width


CAMERAS = {
    "left": Camera(-19, 24, 5.3),
    "low": Camera(-7, 15, 5.2),
    "high": Camera(7, 34, 5.3),
    "right": Camera(19, 21, 5.4),
}


class Stand(NamedTuple):
    """One object on the table."""

    solid: Solid
    x: float
    y: float
    turn: float  # degrees about its vertical axis


class Shot(NamedTuple):
    """All that one picture shows."""

    stands: tuple[Stand, ...]
    camera: Camera
    table: str
    wall: str
    noise_seed: int
    canvas: int

    def boxes(self) -> Iterator[tuple[int, ...]]:
        """(x, y, width, height) about each whole object, hidden parts included."""
        for stand in self.stands:
            points = rotation("z", stand.turn) @ stand.solid.hull + [[stand.x], [stand.y], [0]]
            outline = self.camera.project(points) * self.canvas
            low, high = np.floor(outline.min(axis=1)).astype(int), np.ceil(outline.max(axis=1)).astype(int)
            yield (*low, *(high - low))


def draw_trials(objects: Sequence[str], same_rotation: bool, seed: int) -> pd.DataFrame:
    """The objects form a ring. Each meets itself and the next one, in the very same 32 scenes.

    So nothing in a scene can tell the label. A `round` shows every pair once.
    """
    ring = random_stream(seed, "ring").permutation(objects).tolist()
    scenes = [list(_scenes(number, same_rotation, seed)) for number in range(len(ring))]
    rows = [
        {"label": label, "object_a": first, "object_b": first if label else second, "round": number, **scene}
        for number, in_round in enumerate(zip(*scenes, strict=True))
        for first, second, scene in zip(ring, [*ring[1:], ring[0]], in_round, strict=True)
        for label in (1, 0)
    ]
    names = pd.DataFrame({"trial": [f"test-{number:05d}" for number in range(len(rows))], "split": "test"})
    return names.join(pd.DataFrame(rows)).assign(transform_a="identity", transform_b="identity")


def _scenes(pair: int, same_rotation: bool, seed: int) -> Iterator[dict[str, Any]]:
    rng = random_stream(seed, "scenes", pair)
    layouts = [_layout(rng, swapped=bool(number % 2)) for number in range(LAYOUTS)]
    views, rooms = list(product(layouts, CAMERAS)), list(product(TABLES, WALLS))
    for number, (view, room) in enumerate(zip(rng.permutation(len(views)), rng.permutation(len(views)), strict=True)):
        (layout, camera), (table, wall) = views[view], rooms[room % len(rooms)]
        # Uniform, but spread evenly over the bins within every pair and every round.
        apart = ((pair + number) % ROTATION_BINS + rng.random()) * 180 / ROTATION_BINS * (not same_rotation)
        turn = rng.uniform(0, 360)
        yield {
            **layout,
            "turn_a": turn,
            "turn_b": (turn + rng.choice([-1, 1]) * apart) % 360,
            "rotation": apart,
            "camera": camera,
            "table": table,
            "wall": wall,
            "noise_seed": int(rng.integers(2**31)),
        }


def _layout(rng: np.random.Generator, swapped: bool) -> dict[str, float]:
    """Two places that cannot collide. Often one is partly behind the other, but never straight behind it."""
    slant = rng.choice([-1, 1]) * STEEPEST * rng.random() ** 0.4
    middle, angle = rng.uniform(-1, 1, 2) * (0.06, 0.15), np.radians(slant + 180 * swapped)
    offset = (RADIUS + rng.uniform(0.01, 0.05)) * np.array([np.cos(angle), np.sin(angle)])
    places = {"a": middle - offset, "b": middle + offset}
    return {f"table_{axis}_{slot}": float(places[slot][i]) for slot in "ab" for i, axis in enumerate("xy")}
