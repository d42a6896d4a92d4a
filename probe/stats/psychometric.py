"""A psychometric curve: the logistic, between two free plateaus, of binary outcomes against a number.

    p(x) = left + (right - left) / (1 + exp(-|slope| * (x - threshold)))

A model's answers often jump between two levels, where no standard error exists. So the intervals are those of the
profile likelihood, scaled by how much sharing objects inflates each estimate's variance (Rao and Scott), and a sheer
step is always among the candidates. See docs/statistics.md.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from probe.arrays import Float64, Indices, Mask
from probe.stats.evidence import LEAST_TRIALS, reliably_below
from probe.stats.intervals import TAIL, Estimate, Units, share
from probe.stats.logistic_curves import TINY, Grid, Levels, Logistic, Steps, gradients_of, neighbours, refined

LEAST_LEVELS = 3
LEAST_GAIN = 16  # in deviance over a flat line, which chance gives about once in a thousand
PARTS = 12  # of the range, that are checked for a reversal
MOST_GRID_LEVELS = 64  # the search pools neighbouring values beyond this; the estimates use them all


class Lack(Enum):
    """Why there is no threshold, or no slope."""

    LEVELS = auto()  # too few values of x
    OBJECTS = auto()  # too few on one side of the midpoint
    FLAT = auto()  # the outcomes do not reliably rise or fall
    ONE_SIDED = auto()  # they do, but the midpoint may lie beyond the values tested
    REVERSES = auto()  # they cross the middle, and then cross back
    STEP = auto()  # there is a threshold, but a sheer step fits as well as any slope


@dataclass(frozen=True)
class Fit:
    threshold: Estimate | None = None  # the midpoint, in the units of x
    slope: Estimate | None = None  # in log-odds per unit of x, and negative for a falling curve
    curve: Logistic | None = None  # given with a threshold
    lack: Lack | None = None


def fit(
    units: Units,
    x: ArrayLike,
    outcomes: ArrayLike,
    rows: Mask,
    crossing: float = 0.5,
    strata: ArrayLike | None = None,
) -> Fit:
    """The curve of `outcomes`, each 0 or 1, over `rows`.

    There is a threshold only if the curve passes the height `crossing` within the values tested. `strata` are
    kinds of trial, such as labels, whose mix the design fixes at each x, so that it adds no variance.
    """
    x, outcomes = np.asarray(x, float), np.asarray(outcomes, float)
    rows = rows & np.isfinite(x)
    levels = Levels.of(x[rows], outcomes[rows])
    if len(levels.x) < LEAST_LEVELS:
        return Fit(lack=Lack.LEVELS)
    if units.independent(rows) < LEAST_TRIALS:
        return Fit(lack=Lack.OBJECTS)
    flat = float(levels.deviance(np.full(len(levels.x), outcomes[rows].mean())))
    pooled = levels.pooled(MOST_GRID_LEVELS)
    coarse, steps = Grid.over_all(pooled), Steps.of(levels)
    smooth = refined(coarse.best(), levels)
    smooth_deviance = float(levels.deviance(smooth.at(levels.x)))
    least = min(smooth_deviance, steps.deviance.min())
    curve = smooth if smooth_deviance < steps.deviance.min() - 0.01 else steps.best()

    spread = _Spread(units, rows, x[rows], outcomes[rows], smooth, None if strata is None else np.asarray(strata)[rows])
    if flat - least < LEAST_GAIN * max(spread.inflation("rise"), 1):
        return Fit(lack=Lack.FLAT)
    if _reverses(units, x, outcomes, rows, curve):
        return Fit(lack=Lack.REVERSES)
    lowest, highest = sorted(curve.at(levels.x[[0, -1]]))
    if not lowest < crossing < highest:
        return Fit(lack=Lack.ONE_SIDED)

    # How far the deviance may exceed its least value within each interval.
    for_midpoint, for_steepness = spread.allowance("midpoint"), spread.allowance("steepness")
    grid = coarse.zoomed(max(for_midpoint, for_steepness), smooth)
    least_pooled = least + float(pooled.deviance(smooth.at(pooled.x))) - smooth_deviance
    excess = grid.deviance - min(least_pooled, float(grid.deviance.min()))
    steps_allowed = steps.deviance - least < for_midpoint
    ends = [curve.midpoint, *_limits(grid.midpoints, excess.min(axis=1), for_midpoint)]
    ends += [*steps.low[steps_allowed], *steps.high[steps_allowed]]
    # The first and the last step stand at the ends of the range, so they stand for any midpoint beyond it too.
    if steps_allowed[[0, -1]].any() or (excess[np.isin(grid.midpoints, pooled.x[[0, -1]])] < for_midpoint).any():
        return Fit(lack=Lack.ONE_SIDED)
    step_rises = (steps.right > steps.left)[steps_allowed]
    if step_rises.any() and not step_rises.all():  # either flank of a peak would do
        return Fit(lack=Lack.REVERSES)
    if min(units.independent(rows & side) for side in (x <= curve.midpoint, x >= curve.midpoint)) < LEAST_TRIALS:
        return Fit(lack=Lack.OBJECTS)
    threshold = Estimate(curve.midpoint, float(min(ends)), float(max(ends)), units, rows, spread.influence("midpoint"))

    if steps.deviance.min() - least < for_steepness or excess[:, -1].min() < for_steepness:
        return Fit(threshold, None, curve, Lack.STEP)
    limits = [curve.steepness, *np.exp(_limits(grid.log_steepness, excess.min(axis=0), for_steepness))]
    slope = Estimate(
        curve.steepness, float(min(limits)), float(max(limits)), units, rows, spread.influence("steepness")
    )
    return Fit(threshold, slope.scaled(1 if curve.right > curve.left else -1), curve)


class _Spread:
    """Each trial's influence on a curve, and how much the sharing of objects adds to the variance."""

    def __init__(
        self, units: Units, rows: Mask, x: Float64, outcomes: Float64, curve: Logistic, strata: Indices | None
    ) -> None:
        self.units, self.rows = units, rows
        p = curve.at(x).clip(1e-3, 1 - 1e-3)
        self.residuals = self.within_strata = np.where(abs(outcomes - p) > 0.01, outcomes - p, 0)
        if strata is not None:
            cell = np.unique(np.column_stack([x, strata]), axis=0, return_inverse=True)[1].ravel()
            trials = np.bincount(cell)[cell]
            if trials.min() >= LEAST_TRIALS:  # or a cell's own mean would soak up its noise
                centred = outcomes - np.bincount(cell, outcomes)[cell] / trials
                self.within_strata = centred * np.sqrt(trials / (trials - 1))

        in_own_units = np.array([np.ptp(x), curve.steepness, 1, 1])
        gradients = gradients_of(curve, x) * [np.ptp(x), 1, 1, 1]
        weighted = gradients / (p * (1 - p))[:, None]
        leverage = weighted @ np.linalg.inv(gradients.T @ weighted + TINY * np.eye(4)) * in_own_units
        progress = curve.progress(x)
        self._leverage = {"midpoint": leverage[:, 0], "steepness": leverage[:, 1], "rise": progress - progress.mean()}

    def influence(self, on: str) -> Float64:
        influence = np.zeros(self.units.size)
        influence[self.rows] = self._leverage[on] * self.within_strata
        return influence

    def inflation(self, on: str) -> float:
        """The variance, over what it would be if the trials were independent."""
        independent = ((self._leverage[on] * self.residuals) ** 2).sum()
        clustered = self.units.variance(self.influence(on), self.rows)
        return max(clustered / independent, 0.25) if independent and clustered else 1

    def allowance(self, on: str) -> float:
        return float(special.stdtrit(self.units.independent(self.rows) - 1, 1 - TAIL) ** 2 * self.inflation(on))


def _reverses(units: Units, x: Float64, outcomes: Float64, rows: Mask, curve: Logistic) -> bool:
    """Whether some part of the range lies on the wrong side of the curve's middle, and reliably off the curve."""
    group = np.full(units.size, -1)
    group[rows] = neighbours(x[rows], PARTS)
    middle, groups = (curve.left + curve.right) / 2, int(group.max()) + 1
    for part in (group == number for number in range(groups)):
        expected = float(curve.at(x[part]).mean())
        side = np.sign(expected - middle)
        is_on_a_plateau = abs(curve.progress(x[part]).mean() - 0.5) > 0.25
        is_astray = is_on_a_plateau and side * (outcomes[part].mean() - middle) < 0
        if is_astray and reliably_below(share(units, outcomes, part).scaled(side), side * expected, groups):
            return True
    return False


def _limits(axis: Float64, excess: Float64, allowance: float) -> list[float]:
    """The outermost places where a profile stays within the allowance. Its square root is nearly straight."""
    inside = np.flatnonzero(excess < allowance)
    if not len(inside):
        return []
    root, limits = np.sqrt(excess), []
    for last, beyond in ((inside[0], max(inside[0] - 1, 0)), (inside[-1], min(inside[-1] + 1, len(axis) - 1))):
        limits.append(float(np.interp(np.sqrt(allowance), root[[last, beyond]], axis[[last, beyond]])))
    return limits
