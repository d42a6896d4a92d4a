"""One bootstrap for all observers and conditions, so that every difference is paired.

Each stimulus, or each object where they are known, gets a random positive weight (Rubin's Bayesian bootstrap).
No trial ever drops out, so a measure that is defined on the data is defined on every resample.
"""

from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from probe.arrays import Float64, Indices
from probe.errors import Unsuitable
from probe.stats.intervals import TAIL
from probe.trial_table import unit_ids

RESAMPLES = 2000
MOST_STIMULI = 50_000
NEXT_TO_NOTHING = np.float32(1e-6)

Weights = NDArray[np.float32]


class Resampler:
    """Counts trials. Column 0 of a count is that of the data themselves, and the others are the resamples'."""

    def __init__(self, trials: pd.DataFrame) -> None:
        shown = unit_ids(trials).to_numpy(str)
        units, codes = np.unique(shown, return_inverse=True)
        casts, cast = np.unique(np.sort(codes.reshape(shown.shape), axis=1), axis=0, return_inverse=True)
        if len(casts) > MOST_STIMULI:
            raise Unsuitable(f"Observers are compared on at most {MOST_STIMULI:,} stimuli. Use fewer.")
        rng = np.random.default_rng(0)
        # Draws of Jeffreys's prior, which the data themselves go without.
        self.half_trials = np.pad(rng.gamma(0.5, size=(3, RESAMPLES)), ((0, 0), (1, 0)))
        weights = rng.standard_exponential((len(units), 1 + RESAMPLES), np.float32) + NEXT_TO_NOTHING
        halves = np.where(weights > np.log(2), np.float32(2), NEXT_TO_NOTHING)
        self._cast, self._weights, self._halves = cast.ravel(), _by_cast(weights, casts), _by_cast(halves, casts)

    def count(self, trials: Indices) -> Float64:
        return self._sum(self._weights, trials, np.zeros_like(trials), 1)[0]

    def spread(self, trials: Indices, cells: Indices) -> tuple[Indices, Float64]:
        """The cells that these trials fill, and the count in each.

        A distance depends on which cells are filled at all, so here each resample doubles one half of the units
        and all but drops the other. With smooth weights, its intervals cover only about 85%.
        """
        filled, rows = np.unique(cells, return_inverse=True)
        return filled, self._sum(self._halves, trials, rows, len(filled))

    def allowing_unmet(self, outcomes: Float64) -> Float64:
        """Otherwise what did not occur, such as a shared error between two good observers, would seem impossible."""
        unmet = outcomes[:, 0] == 0
        outcomes[unmet] = self.half_trials[[0, 1, 1, 2]][unmet]  # the middle two differ only by who is first
        return outcomes

    def _sum(self, weights: Weights, trials: Indices, rows: Indices, height: int) -> Float64:
        ones = sparse.coo_array((np.ones(len(trials), np.float32), (rows, self._cast[trials])), (height, len(weights)))
        return (ones @ weights).astype(float)


def _by_cast(weights: Weights, casts: Indices) -> Weights:
    """The product over the units that a trial shows. A "same" trial shows one object, not two."""
    products = weights[casts[:, 0]]
    for earlier, later in pairwise(casts.T):
        products[later != earlier] *= weights[later[later != earlier]]
    products[:, 0] = 1
    return products


def interval(values: Float64, centred: bool = False) -> tuple[float, float]:
    """Of `values[0]`, from its resamples. There is none if they all agree.

    Resampling inflates a distance between sparse counts, so `centred` keeps only the spread.
    """
    value, (low, middle, high) = values[0], np.quantile(values[1:], [TAIL, 0.5, 1 - TAIL])
    if np.isnan(value) or high - low < 1e-6:
        return np.nan, np.nan
    shift = value - middle if centred else 0
    return float(min(low + shift, value)), float(max(high + shift, value))
