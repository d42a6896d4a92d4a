"""Kappa and the Jensen-Shannon distance. The last axis of every array runs over resamples."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from probe.arrays import Float64

LARGEST_DISTANCE = float(np.sqrt(np.log(2)))


def kappa_with_bounds(outcomes: Float64) -> Float64:
    """Cohen's kappa, and the least and the most that these two accuracies allow; NaN if chance agreement is 1.

    `outcomes` counts the trials on which both err, only the first does, only the second, and neither.
    """
    both, only_first, only_second, neither = outcomes
    first, second, trials = both + only_first, both + only_second, outcomes.sum(axis=0)
    overlaps = np.array([both, np.maximum(both - neither, 0), np.minimum(first, second)])
    with np.errstate(invalid="ignore"):
        return 2 * (trials * overlaps - first * second) / (first * (trials - second) + second * (trials - first))


class Errors(NamedTuple):
    """How an observer's errors are shared among the cells that hold any."""

    cells: NDArray[np.intp]
    shares: Float64
    entropies: Float64  # each cell's term, kept because every pair needs it

    @classmethod
    def of(cls, cells: NDArray[np.intp], counts: Float64) -> Errors:
        shares = counts / counts.sum(axis=0)
        return cls(cells, shares, _entropies(shares))


def js_distance(first: Errors, second: Errors) -> Float64:
    """With the natural logarithm and no smoothing; NaN if either has no errors."""
    if not (len(first.cells) and len(second.cells)):
        return np.full(first.shares.shape[1], np.nan)
    # The divergence is log 2 less a term for each cell, which is zero unless both observers fill that cell.
    _, mine, theirs = np.intersect1d(first.cells, second.cells, assume_unique=True, return_indices=True)
    overlap = first.entropies[mine] + second.entropies[theirs] - _entropies(first.shares[mine] + second.shares[theirs])
    divergence = np.log(2) - overlap.sum(axis=0) / 2
    return np.sqrt(np.where(divergence > 1e-14, divergence, 0))


def _entropies(shares: Float64) -> Float64:
    return -shares * np.log(shares)
