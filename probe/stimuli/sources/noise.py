"""NOISE: squares of Gaussian noise."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from probe.randomness import random_stream
from probe.stimuli.objects import Object
from probe.stimuli.options import Options
from probe.stimuli.pictures.pixels import WHITE, Pixels

MEAN, DEVIATION = 127, 42  # three deviations span the range of a pixel


def noise_squares(options: Options, size: int) -> Iterator[Object]:
    for number in count(options.first):
        name = f"noise-{options.seed}-{number:04d}"
        yield Object(name, noise_square(random_stream(options.seed, "noise", number), size), name)


def noise_square(rng: np.random.Generator, size: int) -> Pixels:
    values = MEAN + DEVIATION * rng.standard_normal((size, size, 3), np.float32)
    return values.round().clip(0, WHITE - 1).astype(np.uint8)
