"""The four tables and the four walls. Each is a colour for every point (u, v) of the surface, in scene units."""

from collections.abc import Callable
from functools import partial

import numpy as np

from probe.arrays import AnyFloat
from probe.stimuli.scenes.meshes import Finish
from probe.stimuli.scenes.paint import mix, noise

Surface = tuple[Callable[[AnyFloat, AnyFloat], AnyFloat], Finish]


def _planks(light: str, dark: str, u: AnyFloat, v: AnyFloat) -> AnyFloat:
    plank, across = np.divmod(v / 0.85, 1)
    u = u + 7.3 * plank
    # A plank is a slanting cut through the rings of a trunk.
    rings = 15 * np.hypot(across - 0.5 + 0.1 * noise(u / 4, plank), 0.3 + 0.12 * noise(u / 4, v, plank + 9))
    late_wood = ((rings + 0.12 * noise(u * 2, v * 14)) % 1) ** 2
    tone = 0.22 + 0.42 * late_wood + 0.13 * noise(u * 1.5, v * 45, 3) + 0.13 * noise(u / 3, v * 2, plank * 3, 3)
    return mix(mix(light, dark, tone), "#20140c", 0.8 - _to_edge(across) * 45)


def _marble(u: AnyFloat, v: AnyFloat) -> AnyFloat:
    stone = mix("#cbc9c4", "#97989a", 0.25 + 0.2 * noise(u, v * 1.4, 5, 5))
    for scale, strength in ((0.55, 0.75), (1.3, 0.4)):
        vein = np.abs(np.sin(scale * (2.2 * u + 3 * v) + 1.1 * noise(u * scale * 0.6, v * scale * 0.6, scale, 5)))
        stone = mix(stone, "#55565b", strength * np.exp(-9 * vein) * (0.8 + 0.3 * noise(u, v, 11)))
    return stone


def _gingham(u: AnyFloat, v: AnyFloat) -> AnyFloat:
    u, v = u + 0.25 * v + 0.008 * noise(u, v), v - 0.25 * u + 0.008 * noise(u, v, 7)
    dye = sum(np.clip(0.5 + 6 * np.sin(axis * 17), 0, 1) for axis in (u, v)) / 2
    threads = 0.05 * (noise(u * 55, v * 7) + noise(u * 7, v * 55, 4))
    creases = 0.035 * noise(u * 1.2, v * 2.5, 8, 2)
    return mix("#d2cfc6", "#56708c", dye**0.7) * (1 + threads + creases)[..., None]


def _plaster(u: AnyFloat, v: AnyFloat) -> AnyFloat:
    return mix("#c9bda9", "#a89a85", 0.4 + 0.12 * noise(u, v, 2, 4)) * _relief(0.025 * noise(u * 9, v * 9, 6, 3))


def _bricks(u: AnyFloat, v: AnyFloat) -> AnyFloat:
    number, inset = _bond(u, v, 0.86, 0.3)
    face = np.clip((inset - 0.016 + 0.004 * noise(u * 14, v * 14, 1, 2)) / 0.014, 0, 1)
    clay = mix("#a47560", "#68463c", 0.45 + 0.22 * noise(number, 0) + 0.16 * noise(u * 4, v * 7, number, 4))
    clay = mix(clay, "#b9a897", 0.12 * noise(u * 2, v * 3, 20, 5))
    return mix("#a39b8e", clay, face) * _relief(0.45 * face + 0.06 * noise(u * 18, v * 18, 3, 2))


def _tiles(u: AnyFloat, v: AnyFloat) -> AnyFloat:
    number, inset = _bond(u, v, 0.8, 0.4)
    glaze = mix("#a9c0b8", "#7f9f98", 0.45 + 0.2 * noise(number, 0) + 0.1 * noise(u * 2, v * 2, number, 2))
    return mix("#d5d2c8", glaze, (inset - 0.008) / 0.008) * _relief(0.5 * np.clip(inset / 0.035, 0.3, 1))


def _wallpaper(u: AnyFloat, v: AnyFloat) -> AnyFloat:
    phase = _to_edge(u / 0.55 % 1)
    paper = mix("#d8d3c5", "#8793a3", np.maximum((0.17 - phase) * 50, 1 - np.abs(phase - 0.25) * 45))
    return paper * (1 + 0.025 * noise(u * 30, v * 12) + 0.02 * noise(u, v, 4, 3))[..., None]


def _bond(u: AnyFloat, v: AnyFloat, length: float, height: float) -> tuple[AnyFloat, AnyFloat]:
    """For blocks laid in staggered courses: a number for each, and the distance to the nearest joint."""
    course, up = np.divmod(v / height + 0.3, 1)
    block, along = np.divmod(u / length + course / 2, 1)
    return 1.7 * block + 9.1 * course, np.minimum(_to_edge(along) * length, _to_edge(up) * height)


def _to_edge(share: AnyFloat) -> AnyFloat:
    return np.minimum(share, 1 - share)


def _relief(height: AnyFloat) -> AnyFloat:
    """The shading of small bumps under light from the upper left. Painting it on is cheaper than tracing it."""
    upwards, rightwards = np.gradient(height)
    return np.atleast_3d(np.clip(1 + 0.7 * rightwards - 1.3 * upwards, 0.4, 1.3))


TABLES: dict[str, Surface] = {
    "oak": (partial(_planks, "#c2a580", "#86664a"), "satin"),
    "walnut": (partial(_planks, "#85624a", "#3f2a1e"), "satin"),
    "marble": (_marble, "gloss"),
    "gingham": (_gingham, "matte"),
}
WALLS: dict[str, Surface] = {
    "plaster": (_plaster, "matte"),
    "bricks": (_bricks, "matte"),
    "tiles": (_tiles, "matte"),
    "wallpaper": (_wallpaper, "matte"),
}
