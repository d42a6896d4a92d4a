"""What is phased in. Shown the hardest trials from its first step, a network is slow to start comparing at all."""

import numpy as np

EASY_STEPS, LONE_STEPS = 200, 70
MOST_EASY_SHARE = 1 / 3  # of a short run


def easy_share(step: int, steps: int) -> float:
    """Of the "different" trials, those that are kept for another object."""
    return float(np.interp(_progress(step, steps), [0.2, 1], [1, 0]))


def sketch_share(step: int, steps: int) -> float:
    """Of the sketch task's weight."""
    return float(np.interp(_progress(step, steps), [0.75, 1.5], [0, 1]))


def lone_share(step: int, steps: int) -> float:
    """Of the odd-one-out trials, those that show the odd one alone.

    Finding the odd one and saying where an object lies are each useless without the other, so the second comes first.
    """
    return float(np.interp(_progress(step, steps, LONE_STEPS), [0.55, 1], [1, 0]))


def _progress(step: int, steps: int, length: int = EASY_STEPS) -> float:
    return step / min(length, MOST_EASY_SHARE * steps)
