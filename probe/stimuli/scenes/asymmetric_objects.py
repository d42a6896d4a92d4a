"""The eleven objects that look different from each side. Each faces along x, in units of its own."""

from collections.abc import Iterator

import numpy as np

from probe.arrays import AnyFloat
from probe.stimuli.scenes.meshes import Part, ball, box, disc, lathe, rectangle, rod, slab, tube
from probe.stimuli.scenes.paint import mix, noise

BLACK, WHITE, STEEL = "#18181a", "#eeece6", "#cfd1d4"
SIDES = (-1, 1)


def mug() -> Iterator[Part]:
    def glaze(x: AnyFloat, y: AnyFloat, z: AnyFloat) -> AnyFloat:
        row, up = np.divmod(z / 0.2 - 0.35, 1)
        around = (np.arctan2(y, x) * 10 / (2 * np.pi) + row / 2) % 1
        dots = (0.048 - np.hypot((around - 0.5) * 0.24, (up - 0.5) * 0.2)) * 70 * (row >= 0)
        return mix("#274a8c", WHITE, np.maximum(dots, (z - 0.885) * 80))

    yield lathe([(0.28, 0), (0.375, 0.03), (0.385, 0.9), (0.37, 0.925), (0.355, 0.9)], 0.012, 110).painted(
        glaze, "gloss"
    )
    yield lathe([(0.357, 0.905), (0.345, 0.1), (0, 0.07)]).painted(WHITE, "gloss")
    handle = [(0.37, 0, 0.72, 0.05), (0.7, 0, 0.82, 0.04), (0.7, 0, 0.36, 0.04), (0.37, 0, 0.2, 0.05)]
    yield tube(handle, 0.09, 36).scaled((1, 1.5, 1)).painted("#274a8c", "gloss")


def chair() -> Iterator[Part]:
    def wood(x: AnyFloat, y: AnyFloat, z: AnyFloat) -> AnyFloat:
        return mix("#b98450", "#6e4020", 0.4 + 0.22 * noise(x * 22, y * 5, z * 4, 2))

    parts = [slab(rectangle(0.62, 0.62), 0.06, 0.015, 32).at(z=0.56)]
    for side in SIDES:
        y = 0.26 * side
        parts.append(tube([(0.27, y, 0, 0.028), (0.25, y, 0.4, 0.043), (0.25, y, 0.55, 0.04)]))
        parts.append(tube([(-0.33, y, 0, 0.03), (-0.25, y, 0.56, 0.043), (-0.37, y, 1.22, 0.03)], 0.12))
        parts += [rod((-0.29, y, 0.22), (0.26, y, 0.22), 0.02), rod((y, -0.26, 0.33), (y, 0.26, 0.33), 0.02)]
    for z, height in ((0.78, 0.08), (0.95, 0.08), (1.14, 0.14)):
        slat = slab(rectangle(0.035, 0.54), height, 0.008, 24).warped(lambda x, y, z: (x + 0.7 * y**2, y, z))
        parts.append(slat.at(-0.21 - 0.17 * z, 0, z))
    yield from (part.painted(wood, "satin") for part in parts)
    yield slab(rectangle(0.52, 0.54), 0.1, 0.05, 24).at(0.03, 0, 0.61).painted("#55684f", "matte")


def duck() -> Iterator[Part]:
    def with_tail(x: AnyFloat, y: AnyFloat, z: AnyFloat) -> tuple[AnyFloat, AnyFloat, AnyFloat]:
        behind = np.maximum(-x, 0)
        return x, y * (1 - 1.1 * behind**2), np.maximum(z + 2.6 * behind**3.3, -0.25)

    rubber = [ball((0.53, 0.39, 0.32), 48).warped(with_tail).at(z=0.25), ball(0.255, 36).at(0.22, 0, 0.7)]
    rubber.append(lathe([(0.3, 0.36), (0.14, 0.52), (0.22, 0.66)], 0.05).at(0.19))
    for side in SIDES:
        rubber.append(ball((0.27, 0.09, 0.15)).turned("y", 18).turned("z", 6 * side).at(-0.05, 0.315 * side, 0.32))
        yield ball((0.04, 0.04, 0.05)).at(0.385, 0.14 * side, 0.77).painted(BLACK, "gloss")
    yield from (part.painted("#f4c414", "gloss") for part in rubber)
    yield ball((0.16, 0.135, 0.045)).turned("y", -12).at(0.47, 0, 0.675).painted("#e85a14", "gloss")
    yield ball((0.13, 0.11, 0.035)).turned("y", 10).at(0.45, 0, 0.62).painted("#d84c10", "gloss")


def teapot() -> Iterator[Part]:
    def porcelain(x: AnyFloat, y: AnyFloat, z: AnyFloat) -> AnyFloat:
        around, up = (np.arctan2(y, x) * 6 / (2 * np.pi) % 1 - 0.5) * 0.42, z - 0.34
        reach = np.hypot(around, up)
        flower = np.minimum(0.11 + 0.045 * np.cos(6 * np.arctan2(up, around)) - reach, reach - 0.03)
        bands = 0.016 - np.abs(np.abs(up) - 0.225)
        return mix(WHITE, "#24418f", np.maximum(flower, bands) * 90)

    body = [(0.25, 0), (0.24, 0.04), (0.42, 0.16), (0.45, 0.4), (0.33, 0.61), (0.18, 0.66)]
    yield lathe(body, 0.05, 130).painted(porcelain, "gloss")
    yield lathe([(0.21, 0.65), (0.235, 0.67), (0.14, 0.74), (0.02, 0.76), (0.03, 0.8)]).painted(WHITE, "gloss")
    yield ball(0.055).at(z=0.82).painted("#24418f", "gloss")
    spout = [(0.33, 0, 0.24, 0.12), (0.54, 0, 0.28, 0.075), (0.54, 0, 0.55, 0.055), (0.64, 0, 0.67, 0.038)]
    handle = [
        (-0.33, 0, 0.53, 0.04),
        (-0.58, 0, 0.7, 0.035),
        (-0.69, 0, 0.48, 0.035),
        (-0.58, 0, 0.28, 0.035),
        (-0.36, 0, 0.18, 0.04),
    ]
    yield from (tube(path, 0.08, 36).painted(WHITE, "gloss") for path in (spout, handle))


def car() -> Iterator[Part]:
    red = "#b3161c"

    def cabin(x: AnyFloat, y: AnyFloat, z: AnyFloat) -> AnyFloat:
        slope = 0.5 * (z - 0.42)
        side = np.minimum(np.minimum(0.15 - slope - x, x + 0.35 - slope), np.abs(x + 0.08) - 0.016)
        glass = np.minimum(np.maximum(side, 0.165 - np.abs(y)), 0.075 - np.abs(z - 0.52))
        return mix(red, "#26343e", glass * 120)

    def from_the_side(outline: list[tuple[float, float]], width: float) -> Part:
        bulging = slab(outline, width, 0.06, 72).turned("x", 90)
        return bulging.warped(lambda x, y, z: (x, y * (1 - 0.45 * x**2 - 0.5 * (z - 0.25) ** 2), z - 0.35 * y**2))

    body = [(-0.62, 0.1), (0.63, 0.1), (0.59, 0.36), (0.24, 0.46), (-0.48, 0.46)]
    yield from_the_side(body, 0.54).painted(red, "gloss")
    yield from_the_side([(-0.52, 0.3), (0.3, 0.3), (0.12, 0.68), (-0.31, 0.69)], 0.5).painted(cabin, "gloss")
    yield ball((0.03, 0.1, 0.075)).at(0.59, 0, 0.25).painted(STEEL, "metal")
    for side in SIDES:
        yield ball((0.04, 0.05, 0.05)).at(0.515, 0.2 * side, 0.29).painted("#fff4d0", "gloss")
        yield box(0.05, 0.52, 0.045, 0.02).at(0.6 * side, 0, 0.14).painted(STEEL, "metal")
        for x in (-0.33, 0.34):
            fender = ball((0.225, 0.11, 0.18), 32).warped(lambda x, y, z: (x, y, np.maximum(z, -0.05)))
            yield fender.at(x, 0.21 * side, 0.17).painted(red, "gloss")
            yield disc(0.135, 0.11, 0.025).turned("x", -90 * side).at(x, 0.22 * side, 0.135).painted(BLACK, "satin")
            yield ball((0.075, 0.025, 0.075)).at(x, 0.325 * side, 0.135).painted(STEEL, "metal")


def teddy() -> Iterator[Part]:
    def plush(part: Part, light: str = "#b8946a", dark: str = "#7d5a3a") -> Part:
        tufted = part.warped(lambda *p: [axis + 0.003 * noise(*np.multiply(p, 32) + i) for i, axis in enumerate(p)])
        return tufted.painted(lambda *p: mix(light, dark, 0.45 + 0.17 * noise(*np.multiply(p, 36))), "matte")

    yield plush(ball((0.27, 0.3, 0.36), 64).at(z=0.34))
    yield plush(ball((0.25, 0.28, 0.24), 64).at(0.03, 0, 0.85))
    yield plush(ball((0.11, 0.115, 0.09)).at(0.23, 0, 0.8), "#e4cba2", "#c2a274")
    yield ball((0.03, 0.042, 0.03)).at(0.33, 0, 0.83).painted(BLACK, "gloss")
    for side in SIDES:
        yield plush(ball((0.05, 0.1, 0.1)).at(0.01, 0.22 * side, 1.05))
        yield plush(ball((0.25, 0.095, 0.1), 40).turned("y", 38).turned("z", 28 * side).at(0.1, 0.31 * side, 0.46))
        yield plush(ball((0.27, 0.12, 0.115), 40).turned("z", 25 * side).at(0.22, 0.22 * side, 0.115))
        yield plush(ball((0.085, 0.11, 0.145), 32).turned("z", 25 * side).at(0.42, 0.31 * side, 0.145))
        yield plush(ball((0.03, 0.07, 0.095)).turned("z", 25 * side).at(0.48, 0.338 * side, 0.145), "#e4cba2")
        yield ball(0.027).at(0.245, 0.105 * side, 0.915).painted(BLACK, "gloss")
        yield ball((0.035, 0.08, 0.05)).at(0.2, 0.07 * side, 0.625).painted("#a51826", "satin")
    yield disc(0.19, 0.05, 0.02).at(0.015, 0, 0.615).painted("#a51826", "satin")


def watering_can() -> Iterator[Part]:
    def zinc(x: AnyFloat, y: AnyFloat, z: AnyFloat) -> AnyFloat:
        return mix("#c4c9cc", "#8e969b", 0.4 + 0.25 * noise(x * 12, y * 12, z * 12, 2))

    parts = [
        lathe([(0, 0), (0.31, 0), (0.28, 0.68), (0.17, 0.75), (0.17, 0.79), (0.155, 0.79), (0.15, 0.4)], 0.008, 90),
        *(disc(0.322 - 0.044 * z, 0.03).at(z=z) for z in (0, 0.2, 0.46, 0.65)),
        tube([(0.25, 0, 0.13, 0.07), (0.54, 0, 0.68, 0.035)]),
        lathe([(0.035, 0), (0.115, 0.12), (0, 0.15)], 0.008).turned("y", 38).at(0.525, 0, 0.655),
        tube([(-0.27, 0, 0.6, 0.026), (-0.5, 0, 0.66, 0.026), (-0.5, 0, 0.3, 0.026), (-0.29, 0, 0.14, 0.026)], 0.08),
        tube([(0, -0.27, 0.64, 0.024), (0, -0.25, 1.05, 0.024), (0, 0.25, 1.05, 0.024), (0, 0.27, 0.64, 0.024)], 0.12),
    ]
    yield from (part.painted(zinc, "metal") for part in parts)


def camera() -> Iterator[Part]:
    def lens(radius: float, start: float, length: float) -> Part:
        return disc(radius, length, 0.008).turned("y", 90).at(start, 0, 0.28)

    yield box(0.3, 0.96, 0.56, 0.05).at(z=0.28).painted(STEEL, "metal")
    leather = slab(rectangle(0.315, 0.975), 0.39, 0.025, 48).at(z=0.245)
    yield leather.painted(lambda *p: mix(BLACK, "#333336", 0.4 + 0.3 * noise(*np.multiply(p, 40))), "satin")
    prism = slab([(-0.19, 0.5), (0.19, 0.5), (0.09, 0.71), (-0.09, 0.71)], 0.33, 0.012, 32)
    yield prism.turned("x", 90).turned("z", 90).painted(STEEL, "metal")
    yield from (lens(*ring).painted(STEEL, "metal") for ring in ((0.235, 0.14, 0.07), (0.212, 0.34, 0.03)))
    yield lens(0.205, 0.2, 0.25).painted(BLACK, "satin")
    yield ball((0.04, 0.15, 0.15)).at(0.445, 0, 0.28).painted("#1c2c48", "gloss")
    yield box(0.03, 0.14, 0.09).at(-0.165, 0, 0.6).painted(BLACK, "gloss")
    for y, radius, colour in ((-0.35, 0.075, BLACK), (0.26, 0.065, BLACK), (0.4, 0.03, "#c02020")):
        yield disc(radius, 0.06).at(0, y, 0.555).painted(colour, "satin")


def alarm_clock() -> Iterator[Part]:
    def upright(part: Part, x: float = 0) -> Part:
        return part.turned("y", 90).at(x, 0, 0.47)

    def on_dial(hour: float, start: float, end: float, width: float) -> Part:
        return rod((0.15, 0, start), (0.15, 0, end), width).turned("x", -30 * hour).at(z=0.47).painted(BLACK, "satin")

    yield upright(disc(0.4, 0.29, 0.025), -0.15).painted("#2a8784", "gloss")
    yield upright(disc(0.35, 0.02), 0.128).painted(WHITE, "satin")
    yield upright(lathe([(0.34, 0), (0.35, 0.05), (0.39, 0.05), (0.405, 0)], 0.012), 0.125).painted(STEEL, "metal")
    yield from (on_dial(hour, 0.25, 0.31, 0.012) for hour in range(12))
    yield from (on_dial(10.15, -0.03, 0.18, 0.017), on_dial(1.8, -0.04, 0.26, 0.012))
    arch = [(0, -0.29, 0.98, 0.016), (0, -0.2, 1.17, 0.016), (0, 0.2, 1.17, 0.016), (0, 0.29, 0.98, 0.016)]
    yield tube(arch, 0.07).painted(STEEL, "metal")
    for side in SIDES:
        bell = lathe([(0.02, 0.38), (0.02, 0.46), (0.18, 0.44), (0.15, 0.57), (0, 0.59)], 0.02)
        yield bell.turned("x", 30 * side).at(z=0.47).painted("#dcb868", "metal")
        yield rod((0.04, 0.18 * side, 0.16), (0.08, 0.3 * side, 0), 0.026).painted(STEEL, "metal")
        yield box(0.09, 0.02, 0.11).at(-0.19, 0.13 * side, 0.5).painted("#dcb868", "metal")
    yield rod((-0.08, 0, 0.14), (-0.2, 0, 0), 0.026).painted(STEEL, "metal")


def cactus() -> Iterator[Part]:
    def skin(x: AnyFloat, y: AnyFloat, z: AnyFloat) -> AnyFloat:
        green = mix("#668a52", "#35593a", 0.5 + 0.2 * noise(x * 9, y * 9, z * 4))
        return mix(green, "#ded8a8", noise(x * 45, y * 45, z * 45) - 1.5)

    def clay(x: AnyFloat, y: AnyFloat, z: AnyFloat) -> AnyFloat:
        return mix("#ad6644", "#cf9a7c", 0.15 + 0.13 * noise(x * 6, y * 6, z * 14, 3))

    pot = [(0, 0), (0.22, 0), (0.3, 0.33), (0.335, 0.33), (0.345, 0.44), (0.3, 0.44), (0.29, 0.36)]
    yield lathe(pot, 0.007, 80).painted(clay, "matte")
    yield (
        disc(0.295, 0.04).at(z=0.35).painted(lambda x, y, _: mix("#241810", "#6a5846", noise(x * 30, y * 30)), "matte")
    )
    for path in (
        [(0, 0, 0.36, 0.11), (0, 0, 0.9, 0.135), (0, 0, 1.19, 0.115), (0, 0, 1.24, 0.01)],
        [(0.05, 0, 0.62, 0.06), (0.32, 0, 0.62, 0.08), (0.33, 0, 1, 0.08), (0.33, 0, 1.03, 0.01)],
        [(-0.05, 0, 0.78, 0.05), (-0.28, 0, 0.78, 0.07), (-0.29, 0, 1.02, 0.07), (-0.29, 0, 1.05, 0.01)],
    ):
        yield tube(path, 0.04, 56, ribs=9).painted(skin, "satin")


def books() -> Iterator[Part]:
    def paper(x: AnyFloat, y: AnyFloat, z: AnyFloat) -> AnyFloat:
        return mix("#e9e0c8", "#b5a888", 0.3 + 0.25 * noise(x, y, z * 70))

    z = 0.0
    for width, length, thickness, turn, colour in (
        (0.72, 0.98, 0.2, 0, "#3b2f55"),
        (0.64, 0.9, 0.15, 16, "#6b2a30"),
        (0.56, 0.8, 0.18, -12, "#57406e"),
    ):
        spine = box(0.07, length, thickness, 0.034).at(width / 2 - 0.02)
        boards = (box(width, length, 0.025, 0.006).at(z=side * (thickness - 0.025) / 2) for side in SIDES)
        gilt = [box(0.05, 0.025, thickness - 0.03).at(width / 2 - 0.007, y * length) for y in (-0.36, -0.28, 0.36)]
        gilt.append(box(0.05, 0.5 * length, 0.01, 0.004).at(-0.1, 0, thickness / 2 - 0.003))
        parts = [
            slab(rectangle(width - 0.05, length - 0.05), thickness - 0.03, 0.005, 48).painted(paper, "matte"),
            *(part.painted(colour, "satin") for part in (spine, *boards)),
            *(part.painted("#d2ac52", "satin") for part in gilt),
        ]
        yield from (part.turned("z", turn).at(z=z + thickness / 2) for part in parts)
        z += thickness


MAKERS = (mug, chair, duck, teapot, car, teddy, watering_can, camera, alarm_clock, cactus, books)
