"""Estimates with 95% intervals that resample objects, not images.

Thousands of images come from a hundred objects, so the object is the unit. The object bootstrap gives each
object a random weight, and each trial the product of its objects' weights. To first order an estimate then moves
by a weighted sum of per-trial influences, whose variance has a closed form. We use that form: it has no
simulation noise, it pairs conditions and models by construction, and it can count the noise of a pair once,
where the product of two weights counts it three times. See docs/statistics.md.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from probe.arrays import Float64, Indices, Mask
from probe.metrics import Metric
from probe.trial_table import unit_ids

TAIL = 0.025
LEAST_FOR_STUDENT = 10  # independent trials in each cell of an interaction
INTERACTION_FLOOR = 0.6  # by simulation: with 1, the intervals for two dozen objects cover 99%
ROUNDING = 1e-20  # a variance that is this small, beside that of independent trials, is zero


class Units:
    """Which trials share a unit, and so are not independent."""

    def __init__(self, trials: pd.DataFrame) -> None:
        shown = unit_ids(trials)
        codes = np.sort(pd.factorize(shown.to_numpy().ravel())[0].reshape(shown.shape), axis=1)
        first = np.diff(codes, axis=1, prepend=-1) != 0  # a "same" trial shows one object, not two
        self.size = len(trials)
        self._trial, self._unit = np.nonzero(first)[0], codes[first]
        casts, cast = np.unique(np.sort(np.where(first, codes, -1), axis=1), axis=0, return_inverse=True)
        self._cast, self._cast_size = cast.ravel(), (casts >= 0).sum(axis=1)

    def count(self, rows: Mask) -> int:
        return int(np.count_nonzero(np.bincount(self._unit[rows[self._trial]])))

    def combinations(self, rows: Mask) -> int:
        """Of units, such as distinct pairs of objects."""
        return int(np.count_nonzero(np.bincount(self._cast[rows])))

    def independent(self, rows: Mask) -> int:
        """At most this many of the trials are: a pair shows two units, but is one observation."""
        return min(self.count(rows), self.combinations(rows))

    def degrees_of_freedom(self, influence: Float64, rows: Mask) -> float:
        """Satterthwaite's: fewer than the units, when a handful of them carry all the variance."""
        by_unit = np.bincount(self._unit, influence[self._trial]) ** 2
        return float(np.clip(3 * by_unit.sum() ** 2 / max((by_unit**2).sum(), 1e-300), 1, self.count(rows) - 1))

    def variance(self, influence: Float64, rows: Mask, floor: float = 1) -> float:
        """At least `floor` times what it would be if different pairs of objects were independent."""
        by_unit = np.bincount(self._unit, influence[self._trial]) ** 2
        by_cast = np.bincount(self._cast, influence) ** 2
        variance = np.maximum(by_unit.sum() - (self._cast_size - 1) @ by_cast, floor * by_cast.sum())
        if variance < ROUNDING * (influence @ influence):  # each unit's trials cancel, as if all get 2 of 5 right
            return 0
        # Centring on the sample's own mean hides a share of the variance that grows as the units get fewer.
        units, per_trial = self.count(rows), self._cast_size[self._cast[rows]].mean()
        return float(variance * units / max(units - per_trial**2, 1))


@dataclass(frozen=True, eq=False)
class Estimate:
    value: float
    low: float
    high: float
    units: Units
    rows: Mask  # the trials that it rests on
    influence: Float64  # how far each of them moves it
    metric: Metric | None = None  # what it estimates, where that should follow it into a result

    @property
    def n(self) -> int:
        return int(self.rows.sum())

    @property
    def variance(self) -> float:
        return self.units.variance(self.influence, self.rows)

    def scaled(self, factor: float, shift: float = 0) -> Estimate:
        low, high = sorted([factor * self.low + shift, factor * self.high + shift])
        return Estimate(factor * self.value + shift, low, high, self.units, self.rows, factor * self.influence)

    def within(self, least: float, most: float) -> Estimate:
        value, low, high = np.clip([self.value, self.low, self.high], least, most).round(12).tolist()
        return Estimate(value, low, high, self.units, self.rows, self.influence)

    def __add__(self, other: Estimate) -> Estimate:
        """Combines the two intervals (Zou and Donner's MOVER), so each keeps its skew near 0 and 1."""
        rows, influence = self.rows | other.rows, self.influence + other.influence
        mine, theirs, joint = (self.units.variance(part, rows) for part in (self.influence, other.influence, influence))
        if mine and theirs:
            correlation = float(np.clip((joint - mine - theirs) / (2 * np.sqrt(mine * theirs)), -1, 1))
        else:  # a part without variance has only its bound; if both are such, the bounds add up
            correlation = float(mine == theirs)

        def reach(a: float, b: float) -> float:
            return float(np.sqrt(max(a**2 + b**2 + 2 * correlation * a * b, 0)))

        value = self.value + other.value
        low = value - reach(self.value - self.low, other.value - other.low)
        high = value + reach(self.high - self.value, other.high - other.value)
        return Estimate(value, low, high, self.units, rows, influence)


Estimates = dict[str, dict[str, Estimate]]  # of one set, by condition and metric


def share(units: Units, outcomes: ArrayLike, rows: Mask) -> Estimate:
    """The mean, over `rows`, of per-trial outcomes in 0..1."""
    values = np.asarray(outcomes, float)
    mean = values[rows].mean()
    return _bounded(units, rows, mean, np.where(rows, values - mean, 0) / rows.sum())


def weighted_share(units: Units, outcomes: ArrayLike, strata: Indices, weights: Float64, rows: Mask) -> Estimate:
    """The mean of each stratum's share, with these weights. The design fixes the strata, so they add no variance.

    `rows` must hold some trials of every stratum that has a weight, and none of any other.
    """
    values, own = np.asarray(outcomes, float)[rows], strata[rows]
    trials = np.bincount(own)[own]
    value = float(np.clip((weights[own] * values / trials).sum(), 0, 1))
    # A stratum's own mean soaks up some of its noise, and all that of a lone trial.
    centred = (values - np.bincount(own, values)[own] / trials) * np.sqrt(trials / np.maximum(trials - 1, 1))
    residuals = np.where(trials > 1, centred, values - value) * np.sqrt(1 - 1 / len(values))
    influence = np.zeros(units.size)
    influence[rows] = weights[own] * residuals / trials
    return _bounded(units, rows, value, influence)


def contrast(
    units: Units, outcomes: ArrayLike, cells: Sequence[Mask], signs: Sequence[int], strata: Indices
) -> Estimate | None:
    """The signed sum of the cells' shares, as if each had the same mix of `strata`. None if they share no stratum."""
    counts = np.array([np.bincount(strata[cell], minlength=strata.max() + 1) for cell in cells])
    shared = counts.all(axis=0)
    if not shared.any():
        return None
    weights = np.where(shared, 1 / (1 / counts.clip(1)).sum(axis=0), 0)  # Cochran's: a stratum counts as it is known
    shares = [weighted_share(units, outcomes, strata, weights / weights.sum(), cell & shared[strata]) for cell in cells]
    total = weighted_sum(shares, signs)
    most = len(cells) / 2  # that it can be
    # An object's difficulty cancels in an interaction, which can so vary less than if the pairs were independent.
    variance = units.variance(total.influence, total.rows, INTERACTION_FLOOR)
    fewest = min(units.independent(each.rows) for each in shares)
    if variance == 0:
        # Every unit changed alike. The shares' own intervals then cancel, though other units might do otherwise.
        low, high = _if_all_alike(units, total.rows, total.value, -most, most)
        total = replace(total, low=min(total.low, low), high=max(total.high, high))
    elif len(cells) > 2 and fewest >= LEAST_FOR_STUDENT:
        # A sum of four shares is nearly normal, and their own bounds would add up to too much.
        reach = special.stdtrit(units.independent(total.rows) - 1, 1 - TAIL) * np.sqrt(variance)
        total = replace(total, low=total.value - reach, high=total.value + reach)
    return total.within(-most, most)


def difference(units: Units, first: ArrayLike, second: ArrayLike, rows: Mask) -> Estimate:
    """The mean of `first` minus `second`, two outcomes in 0..1 of the same trials."""
    return share(units, (np.asarray(first, float) - np.asarray(second, float) + 1) / 2, rows).scaled(2, -1)


def mean(units: Units, values: ArrayLike, rows: Mask) -> Estimate:
    """The mean, over `rows`, of per-trial values that have no bounds, with Student's interval."""
    values = np.asarray(values, float)
    centre = float(values[rows].mean())
    influence = np.where(rows, values - centre, 0) / rows.sum()
    # Trials of one pair of objects say nothing of how pairs differ.
    freedom = units.independent(rows) - 1
    reach = special.stdtrit(freedom, 1 - TAIL) * np.sqrt(units.variance(influence, rows)) if freedom else np.inf
    return Estimate(centre, centre - reach, centre + reach, units, rows, influence)


def ratio(units: Units, numerators: ArrayLike, denominators: ArrayLike, rows: Mask) -> Estimate:
    """The ratio of two means over `rows`, which unlike a mean of ratios is calm where one denominator is near zero."""
    above, below = np.asarray(numerators, float), np.asarray(denominators, float)
    value = float(above[rows].sum() / below[rows].sum())
    return mean(units, value + (above - value * below) / below[rows].mean(), rows)


def weighted_sum(estimates: Iterable[Estimate], weights: Iterable[float], shift: float = 0) -> Estimate:
    first, *rest = (estimate.scaled(weight) for estimate, weight in zip(estimates, weights, strict=True))
    return sum(rest, first).scaled(1, shift)


def auc(units: Units, margins: Float64, same: Mask, different: Mask) -> Estimate:
    """The chance that a "same" trial has a larger margin than a "different" one. Ties count half."""
    outranked = np.zeros(units.size)
    for mine, theirs in ((same, different), (different, same)):
        ranked = np.sort(margins[theirs])
        below = np.searchsorted(ranked, margins[mine], "left") + np.searchsorted(ranked, margins[mine], "right")
        outranked[mine] = below / (2 * len(ranked))
    value = outranked[same].mean()
    influence = same * (outranked - value) / same.sum() + different * (1 - outranked - value) / different.sum()
    # Near 1, a sample shows too few inversions to tell its own variance. Hanley and McNeil's is the floor.
    n_same, n_different = same.sum(), different.sum()
    spread = 1 + ((n_same + n_different) / 2 - 1) * ((1 - value) / (2 - value) + value / (1 + value))
    return _bounded(units, same | different, value, influence, worth_at_most=n_same * n_different / spread)


def wilson(value: float, spread: float) -> tuple[float, float]:
    """The limits of a share. `spread` is the squared critical value, over the number of independent trials."""
    half_width = np.sqrt(spread * value * (1 - value) + spread**2 / 4)
    centre = value + spread / 2
    return (centre - half_width) / (1 + spread), (centre + half_width) / (1 + spread)


def _if_all_alike(units: Units, rows: Mask, value: float, least: float, most: float) -> tuple[float, float]:
    """Every unit gave this value. The exact binomial bound says what share of all units might give any other."""
    unmet = 1 - TAIL ** (1 / units.independent(rows))
    return value - (value - least) * unmet, value + (most - value) * unmet


def _bounded(units: Units, rows: Mask, value: float, influence: Float64, worth_at_most: float = np.inf) -> Estimate:
    """Wilson's interval, at the number of independent trials that would give this variance."""
    influence = np.where(abs(influence) > 1e-14, influence, 0)
    count, variance = units.count(rows), units.variance(influence, rows)
    if variance == 0 or count < 3:
        low, high = _if_all_alike(units, rows, value, 0, 1)
    else:
        t = special.stdtrit(units.degrees_of_freedom(influence, rows), 1 - TAIL)
        spread = max(t**2 * variance / (value * (1 - value)), special.ndtri(TAIL) ** 2 / worth_at_most)
        low, high = wilson(value, spread)
    return Estimate(float(value), float(low), float(high), units, rows, influence)
