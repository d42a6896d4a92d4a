"""Seeded random numbers."""

import zlib

import numpy as np


def random_stream(seed: int, *purpose: str | int) -> np.random.Generator:
    """A generator of its own for each purpose, so that no draw depends on which others were made."""
    words = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in purpose]
    return np.random.default_rng([seed, *words])
