"""Small folders of classes."""

from pathlib import Path

import numpy as np
from PIL import Image

COLOURS = ("red", "green", "blue")


def texture(channel, seed, size=(32, 24)):
    """Random, and brightest in one channel."""
    cells = np.random.default_rng([channel, seed]).integers(0, 90, (6, 6, 3), np.uint8)
    cells[..., channel] += 160
    return Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)


def save(image, *path, **options):
    Path(*path).parent.mkdir(parents=True, exist_ok=True)
    image.save(Path(*path), **options)


def draw_classes(folder, names=COLOURS, count=10, first=0):
    """Pictures of several sizes and shapes. The classes take the channels in turn."""
    for label, name in enumerate(names):
        for number in range(first, first + count):
            size = (32 + 8 * (number % 3), 40 - 8 * (number % 2))
            save(texture(label % 3, 1000 * label + number, size), folder, name, f"{number}.png")
    return Path(folder)


def draw_table(folder, header, rows):
    """Each row gets a picture of its own, and is written after that file's name."""
    for number in range(len(rows)):
        save(texture(number % 3, number), folder, f"{number}.png")
    separator = ";" if ";" in header else ","
    lines = [f"file{separator}{header}", *(f"{number}.png{separator}{row}" for number, row in enumerate(rows))]
    Path(folder, "list.csv").write_text("\n".join(lines), encoding="utf-8")
    return Path(folder)


def draw_left_of(folder):
    """Four squares, each of its own colour, recur in every pairing. The label says on which side the first lies."""
    rng, lines = np.random.default_rng(0), ["file,label,object_a,object_b"]
    paints = [(255, 0, 0), (0, 160, 0), (0, 0, 255), (0, 0, 0)]
    for number in range(60):
        picture, pair = np.full((48, 48, 3), 255, np.uint8), rng.permutation(4)[:2]
        lefts = (rng.integers(0, 12), rng.integers(24, 36))
        for member, side, x in zip(pair, (12, 6), lefts if number % 2 else lefts[::-1], strict=True):
            y = rng.integers(0, 36)
            picture[y : y + side, x : x + side] = paints[member]
        save(Image.fromarray(picture), folder, f"{number}.png")
        lines.append(f"{number}.png,{'left' if number % 2 else 'right'},o{pair[0]},o{pair[1]}")
    Path(folder, "trials.csv").write_text("\n".join(lines))
    return Path(folder)
