"""The five objects that look much the same from every side."""

from collections.abc import Iterator

import numpy as np

from probe.arrays import AnyFloat
from probe.randomness import random_stream
from probe.stimuli.scenes.meshes import Part, ball, lathe, rod, tube
from probe.stimuli.scenes.paint import mix, noise


def apple() -> Iterator[Part]:
    def peel(x: AnyFloat, y: AnyFloat, z: AnyFloat) -> AnyFloat:
        green = mix("#adbb4c", "#6f932e", 0.2 + 0.5 * z + 0.16 * noise(x * 9, y * 9, z * 1.5, 3))
        return mix(mix(green, "#dfe3a0", 0.5 * noise(x * 50, y * 50, z * 50) - 0.9), "#5c5a1c", 1 - np.hypot(x, y) * 8)

    profile = [(0, 0.08), (0.2, -0.04), (0.42, 0.18), (0.51, 0.52), (0.41, 0.79), (0.19, 0.92), (0, 0.7)]
    flesh = lathe(profile, 0.07, 90).warped(lambda x, y, z: (x, y, z + 0.012 * noise(x * 2.5, y * 2.5) * z))
    yield flesh.painted(peel, "gloss")
    yield tube([(0, 0, 0.68, 0.014), (0, 0, 0.9, 0.014), (0.05, 0, 1.02, 0.022)]).painted("#4d3319", "matte")


def pumpkin() -> Iterator[Part]:
    def groove(x: AnyFloat, y: AnyFloat) -> AnyFloat:
        return (1 - np.abs(np.sin(5.5 * np.arctan2(y, x) + 0.25 * noise(x * 2, y * 2)))) ** 2

    def rind(x: AnyFloat, y: AnyFloat, z: AnyFloat) -> AnyFloat:
        return mix("#e67c18", "#9c4210", 0.1 + 0.7 * groove(x, y) + 0.1 * noise(x * 14, y * 14, z * 5, 2))

    def lobed(x: AnyFloat, y: AnyFloat, z: AnyFloat) -> tuple[AnyFloat, AnyFloat, AnyFloat]:
        swell, dimple = 1 - 0.075 * groove(x, y), 1 - 0.3 * np.exp(-(x**2 + y**2) * 25)
        return x * swell, y * swell, z * swell * dimple

    yield ball((0.52, 0.52, 0.4), 120).painted(rind, "satin").warped(lobed)
    stalk = tube([(0, 0, 0.26, 0.11), (0, 0, 0.36, 0.05), (0.01, 0, 0.48, 0.04), (0.06, 0, 0.55, 0.04)], 0.03, ribs=6)
    yield stalk.painted(lambda *p: mix("#7d7442", "#3f3c1e", 0.5 + 0.3 * noise(*np.multiply(p, 30))), "matte")


def doughnut() -> Iterator[Part]:
    def ring(thickness: float, start: float, end: float) -> Part:
        angles = np.radians(np.linspace(start, end, 40))
        return lathe(np.column_stack([0.34 + thickness * np.cos(angles), thickness * np.sin(angles)]), 0.005, 72)

    def dough(x: AnyFloat, y: AnyFloat, z: AnyFloat) -> AnyFloat:
        return mix("#e6bf80", "#b4702c", np.abs(z) * 9 + 0.15 * noise(x * 14, y * 14, z * 14, 2))

    def dripping(x: AnyFloat, y: AnyFloat, z: AnyFloat) -> tuple[AnyFloat, AnyFloat, AnyFloat]:
        sunk = 1 - 0.07 * np.clip((0.075 + 0.025 * noise(x * 6, y * 6) - z) * 50, 0, 1)
        radius = np.hypot(x, y)
        outwards = (0.34 + (radius - 0.34) * sunk**2) / radius
        return x * outwards, y * outwards, z * sunk**2

    yield ring(0.21, -90, 270).painted(dough, "matte")
    yield ring(0.225, 0, 180).warped(dripping).painted("#dc7f9f", "gloss")
    rng = random_stream(0, "sprinkles")
    for number in range(70):
        sprinkle = rod((-0.03, 0, 0.228), (0.03, 0, 0.228), 0.011).turned("z", rng.uniform(0, 180))
        placed = sprinkle.turned("y", rng.uniform(-40, 58)).at(0.34).turned("z", 137.5 * number)
        yield placed.painted(("#f4f0e6", "#f2d040", "#48a8dc", "#62bc58")[number % 4], "satin")


def bottle() -> Iterator[Part]:
    def label(x: AnyFloat, y: AnyFloat, z: AnyFloat) -> AnyFloat:
        lines = (np.abs(z - 0.39) < 0.025) + 0.5 * (np.abs(np.abs(z - 0.285) - 0.025) < 0.008)
        letters = lines * (0.6 + 0.5 * noise(x * 70, y * 70, z * 40))
        return mix(mix("#e8dfc4", "#30281e", letters), "#8c1c24", (np.abs(z - 0.34) - 0.145) * 200)

    glass = [(0, 0), (0.215, 0), (0.215, 0.7), (0.075, 0.86), (0.068, 1.18), (0, 1.18)]
    yield lathe(glass, 0.03, 72).painted("#10280f", "gloss")
    yield lathe([(0.218, 0.16), (0.218, 0.52)], detail=110).painted(label, "matte")
    foil = [(0.077, 0.98), (0.073, 1.12), (0.083, 1.13), (0.083, 1.19), (0, 1.19)]
    yield lathe(foil, 0.005).painted("#8c1c24", "satin")


def vase() -> Iterator[Part]:
    def slip(x: AnyFloat, y: AnyFloat, z: AnyFloat) -> AnyFloat:
        zigzag = np.abs(np.arctan2(y, x) * 10 / (2 * np.pi) % 1 - 0.5) * 0.26
        lines = np.maximum(0.028 - np.abs(z - 0.45 - zigzag), 0.018 - np.abs(np.abs(z - 0.515) - 0.17))
        ground = mix("#2b2422", "#4a3a32", 0.4 + 0.2 * noise(x * 5, y * 5, z * 30, 2))
        return mix(ground, "#e2c995", np.maximum(lines, z - 1.09) * 90)

    profile = [(0.2, 0), (0.17, 0.05), (0.39, 0.42), (0.38, 0.68), (0.11, 0.88), (0.13, 1.02), (0.24, 1.14)]
    yield lathe(profile, 0.05, 120).painted(slip, "satin")


MAKERS = (apple, pumpkin, doughnut, bottle, vase)
