"""What is phased in. Shown near copies from its first step, a network is slow to start comparing at all."""

import numpy as np

EASY_STEPS = 200
MOST_EASY_SHARE = 1 / 3  # of a short run


def easy_share(step: int, steps: int) -> float:
    """Of the "different" trials, those that are kept for another object."""
    return float(np.interp(_progress(step, steps), [0.2, 1], [1, 0]))


def sketch_share(step: int, steps: int) -> float:
    """Of the sketch task's weight."""
    return float(np.interp(_progress(step, steps), [0.75, 1.5], [0, 1]))


def _progress(step: int, steps: int) -> float:
    return step / min(EASY_STEPS, MOST_EASY_SHARE * steps)
