"""Decisions that half precision might have turned are made again in fp32."""

from collections.abc import Callable

import numpy as np

from probe.arrays import Float32, Indices

# Rounding errors are heavy-tailed, and largest where the model is least sure. So the CHECKED margins nearest
# to zero are scored again in fp32, and then all within a band (a share of the margins' own scale), held between
# two multiples of the largest error that has been met.
CHECKED, SAFETY = 16, (4, 16)


def settle(margins: Float32, exactly: Callable[[Indices], Float32], band: float = 0.3) -> None:
    """Replaces the doubtful margins with `exactly(rows)`."""
    distance = np.nan_to_num(abs(margins), posinf=0)  # one that overflowed counts as zero, so it is scored again too
    width, doubtful, error = band * np.quantile(distance, 0.95), np.argsort(distance)[:CHECKED], 0.0
    while len(doubtful):
        exact = exactly(doubtful)
        error = max(error, np.nan_to_num(abs(exact - margins[doubtful]), posinf=0).max())
        margins[doubtful], distance[doubtful] = exact, np.inf
        doubtful = np.flatnonzero(distance <= np.clip(width, *np.multiply(SAFETY, error)))
