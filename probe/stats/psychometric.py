"""A psychometric curve: the logistic, between two free plateaus, of binary outcomes against a number.

    p(x) = left + (right - left) / (1 + exp(-|slope| * (x - threshold)))

A model's answers often jump between two levels, where no standard error exists. So the intervals are those of the
profile likelihood, scaled by how much sharing objects inflates each estimate's variance (Rao and Scott), and a sheer
step is always among the candidates. See docs/statistics.md.
"""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
lazy from scipy import optimize

from probe.arrays import Float64, Indices, Mask
from probe.stats.evidence import LEAST_TRIALS, reliably_below
from probe.stats.intervals import TAIL, Estimate, Units, share

LEAST_LEVELS = 3
LEAST_GAIN = 16  # in deviance over a flat line, which chance gives about once in a thousand
MOST_GRID_LEVELS = 64  # the search pools neighbouring values beyond this; the estimates use them all
GRID = 25  # points along each axis
TINY = 1e-6


class Lack(Enum):
    """Why there is no threshold, or no slope."""

    LEVELS = auto()  # too few values of x
    OBJECTS = auto()  # too few on one side of the midpoint
    FLAT = auto()  # the outcomes do not reliably rise or fall
    ONE_SIDED = auto()  # they do, but the midpoint may lie beyond the values tested
    REVERSES = auto()  # they cross the middle, and then reliably cross back
    STEP = auto()  # there is a threshold, but a sheer step fits as well as any slope


class Logistic(NamedTuple):
    midpoint: float
    steepness: float  # positive, and infinite for a step
    left: float
    right: float

    def progress(self, x: ArrayLike) -> Float64:
        """From 0 on the left plateau to 1 on the right."""
        offset = np.asarray(x, float) - self.midpoint
        return (np.sign(offset) + 1) / 2 if np.isinf(self.steepness) else special.expit(self.steepness * offset)

    def at(self, x: ArrayLike) -> Float64:
        return self.left + (self.right - self.left) * self.progress(x)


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
    crossing: Collection[float] = (0.5,),
    strata: ArrayLike | None = None,
) -> Fit:
    """The curve of `outcomes`, each 0 or 1, over `rows`.

    There is a threshold only if the curve passes one of the heights in `crossing` within the values tested. `strata`
    are kinds of trial, such as labels, whose mix the design fixes at each x, so that it adds no variance.
    """
    x, outcomes = np.asarray(x, float), np.asarray(outcomes, float)
    rows = rows & np.isfinite(x)
    levels = _Levels.of(x[rows], outcomes[rows])
    if len(levels.x) < LEAST_LEVELS:
        return Fit(lack=Lack.LEVELS)
    if units.independent(rows) < LEAST_TRIALS:
        return Fit(lack=Lack.OBJECTS)
    flat = float(levels.deviance(np.full(len(levels.x), outcomes[rows].mean())))
    pooled = levels.pooled(MOST_GRID_LEVELS)
    coarse, steps = _Grid.over_all(pooled), _Steps.of(levels)
    smooth = _refined(coarse.best(), levels)
    smooth_deviance = float(levels.deviance(smooth.at(levels.x)))
    least = min(smooth_deviance, steps.deviance.min())
    curve = smooth if smooth_deviance < steps.deviance.min() - 0.01 else steps.best()

    spread = _Spread(units, rows, x[rows], outcomes[rows], smooth, None if strata is None else np.asarray(strata)[rows])
    if flat - least < LEAST_GAIN * max(spread.inflation("rise"), 1):
        return Fit(lack=Lack.FLAT)
    if _reverses(units, x, outcomes, rows, curve):
        return Fit(lack=Lack.REVERSES)
    lowest, highest = sorted(curve.at(levels.x[[0, -1]]))
    if not any(lowest < height < highest for height in crossing):
        return Fit(lack=Lack.ONE_SIDED)

    # How far the deviance may exceed its least value within each interval.
    for_midpoint, for_steepness = spread.allowance("midpoint"), spread.allowance("steepness")
    grid = coarse.zoomed(max(for_midpoint, for_steepness), smooth)
    excess = grid.deviance - min(pooled.deviance(smooth.at(pooled.x)) - smooth_deviance + least, grid.deviance.min())
    steps_allowed = steps.deviance - least < for_midpoint
    ends = [curve.midpoint, *_limits(grid.midpoints, excess.min(axis=1), for_midpoint)]
    ends += [*steps.low[steps_allowed], *steps.high[steps_allowed]]
    # The first and the last step stand at the ends of the range, so they stand for any midpoint beyond it too.
    if steps_allowed[[0, -1]].any() or (excess[np.isin(grid.midpoints, pooled.x[[0, -1]])] < for_midpoint).any():
        return Fit(lack=Lack.ONE_SIDED)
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


class _Levels(NamedTuple):
    x: Float64  # ascending
    trials: Float64
    ones: Float64

    @classmethod
    def of(cls, x: Float64, outcomes: Float64) -> _Levels:
        values, level = np.unique(x, return_inverse=True)
        return cls(values, np.bincount(level).astype(float), np.bincount(level, outcomes))

    def pooled(self, most: int) -> _Levels:
        if len(self.x) <= most:
            return self
        group = _neighbours(self.x, most)
        trials = np.bincount(group, self.trials)
        return _Levels(np.bincount(group, self.trials * self.x) / trials, trials, np.bincount(group, self.ones))

    def deviance(self, p: Float64) -> Float64:
        """Of curves whose last axis is the levels."""
        p = p.clip(TINY, 1 - TINY)
        return np.asarray(-2 * (np.log(p) @ self.ones + np.log1p(-p) @ (self.trials - self.ones)))


def _neighbours(x: Float64, most: int) -> Indices:
    """Numbers at most this many groups of neighbouring values."""
    values, level = np.unique(x, return_inverse=True)
    return level * min(most, len(values)) // len(values)


class _Steps(NamedTuple):
    """Every infinitely steep curve, from left to right: on a level, which then has any height, or in a gap."""

    low: Float64  # the least and the most that its midpoint can be
    high: Float64
    left: Float64
    right: Float64
    deviance: Float64

    @classmethod
    def of(cls, levels: _Levels) -> _Steps:
        place = np.arange(2 * len(levels.x) - 1)
        first, last = place // 2, (place + 1) // 2
        counts = np.array([levels.ones, levels.trials])
        running = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0)))
        before, after = running[:, last], running[:, -1:] - running[:, first + 1]
        parts = np.array([before, running[:, -1:] - before - after, after])
        ones, trials = parts[:, 0], parts[:, 1]
        heights = ones / trials.clip(1)
        deviance = -2 * (special.xlogy(ones, heights) + special.xlogy(trials - ones, 1 - heights)).sum(axis=0)
        left, own, right = heights
        # A level on the step lies between the plateaus. At an end of the range, it is at most half way along.
        is_possible = (first != last) | ((own - left) * (right - own) > 0)
        for end, plateau in ((0, right[0]), (-1, left[-1])):
            height = np.clip(own[end], plateau / 2, (1 + plateau) / 2)
            curve = np.full(len(levels.x), plateau)
            curve[end] = height
            is_possible[end], deviance[end] = True, levels.deviance(curve)
        left[0], right[-1] = np.clip([2 * own[0] - right[0], 2 * own[-1] - left[-1]], 0, 1)
        return cls(levels.x[first], levels.x[last], left, right, np.where(is_possible, deviance, np.inf))

    def best(self) -> Logistic:
        at = self.deviance.argmin()
        return Logistic(float(self.low[at] + self.high[at]) / 2, np.inf, float(self.left[at]), float(self.right[at]))


class _Grid:
    """The deviance at each midpoint and steepness, with the plateaus that suit them best."""

    def __init__(self, levels: _Levels, midpoints: Float64, log_steepness: Float64) -> None:
        self.levels, self.midpoints, self.log_steepness = levels, midpoints, log_steepness
        progress = special.expit(np.exp(log_steepness)[:, None] * (levels.x - midpoints[:, None, None]))
        self.left, self.right = _plateaus(levels, progress)
        self.deviance = levels.deviance(self.left[..., None] * (1 - progress) + self.right[..., None] * progress)

    @classmethod
    def over_all(cls, levels: _Levels) -> _Grid:
        places = np.linspace(0, len(levels.x) - 1, GRID)  # by rank, since levels often double
        midpoints = np.interp(places, np.arange(len(levels.x)), levels.x)
        return cls(levels, midpoints, np.linspace(*_log_steepness_range(levels), GRID))

    def best(self) -> Logistic:
        row, column = np.unravel_index(self.deviance.argmin(), self.deviance.shape)
        steepness = np.exp(self.log_steepness[column])
        return Logistic(self.midpoints[row], steepness, self.left[row, column], self.right[row, column])

    def zoomed(self, allowance: float, best: Logistic) -> _Grid:
        """Twice, on the part that the intervals can reach."""
        grid = self
        for margin in (4, 2):
            near = grid.deviance < grid.deviance.min() + margin * allowance
            midpoints = _around(grid.midpoints, near.any(axis=1), best.midpoint)
            grid = _Grid(self.levels, midpoints, _around(grid.log_steepness, near.any(axis=0), np.log(best.steepness)))
        return grid


def _log_steepness_range(levels: _Levels) -> tuple[float, float]:
    """From almost a straight line to almost a step in the narrowest gap."""
    span = np.ptp(levels.x)
    return np.log(0.5 / span), np.log(30 / max(np.diff(levels.x).min(), span / 1000))


def _around(axis: Float64, kept: Mask, best: float) -> Float64:
    places = [*np.flatnonzero(kept), abs(axis - best).argmin()]
    first, last = max(min(places) - 1, 0), min(max(places) + 1, len(axis) - 1)
    return np.interp(np.linspace(first, last, GRID), np.arange(len(axis)), axis)


def _plateaus(levels: _Levels, progress: Float64) -> tuple[Float64, Float64]:
    """By Newton's method, for many curves at once. No step goes all the way to 0 or 1, from where it is slow back."""
    rest, zeros = 1 - progress, levels.trials - levels.ones
    left = right = np.full(progress.shape[:-1], 0.5)
    for _ in range(8):
        p = left[..., None] * rest + right[..., None] * progress
        up, down = levels.ones / p, zeros / (1 - p)
        score, weight = up - down, up / p + down / (1 - p)
        pull_left, pull_right = np.vecdot(score, rest), np.vecdot(score, progress)
        on_left, on_right = np.vecdot(weight * rest, rest) + TINY, np.vecdot(weight * progress, progress) + TINY
        shared = np.vecdot(weight * rest, progress)
        move_left = _short_of_bounds(
            left, (pull_left * on_right - pull_right * shared) / (on_left * on_right - shared**2)
        )
        move_right = _short_of_bounds(right, (pull_right - shared * move_left) / on_right)
        left, right = left + _short_of_bounds(left, (pull_left - shared * move_right) / on_left), right + move_right
    return left, right


def _short_of_bounds(height: Float64, move: Float64) -> Float64:
    return move.clip(-0.8 * height, 0.8 * (1 - height))


def _gradients(curve: Logistic, x: Float64) -> Float64:
    """[values, 4]: of the curve's height, by its midpoint, the logarithm of its steepness, and its plateaus."""
    progress = curve.progress(x)
    bend = (curve.right - curve.left) * progress * (1 - progress) * curve.steepness
    return np.column_stack([-bend, bend * (x - curve.midpoint), 1 - progress, progress])


def _refined(start: Logistic, levels: _Levels) -> Logistic:
    """The most likely curve near `start`, among those of finite steepness."""
    origin, span = levels.x[0], np.ptp(levels.x)

    def curve_of(point: Float64) -> Logistic:
        return Logistic(float(origin + span * point[0]), float(np.exp(point[1])), float(point[2]), float(point[3]))

    def deviance(point: Float64) -> tuple[float, Float64]:
        curve = curve_of(point)
        p = curve.at(levels.x)
        score = (levels.ones - levels.trials * p) / (p * (1 - p))
        return float(levels.deviance(p)), -2 * score @ _gradients(curve, levels.x) * [span, 1, 1, 1]

    point = [(start.midpoint - origin) / span, np.log(start.steepness), start.left, start.right]
    bounds = [(0, 1), _log_steepness_range(levels), (TINY, 1 - TINY), (TINY, 1 - TINY)]
    return curve_of(optimize.minimize(deviance, point, jac=True, method="L-BFGS-B", bounds=bounds).x)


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
        gradients = _gradients(curve, x) * [np.ptp(x), 1, 1, 1]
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
    """Whether some part of the range lies reliably on the wrong side of the curve's middle height."""
    group = np.full(units.size, -1)
    group[rows] = _neighbours(x[rows], 12)
    middle, groups = (curve.left + curve.right) / 2, int(group.max()) + 1
    for part in (group == number for number in range(groups)):
        side = np.sign(curve.at(x[part]).mean() - middle)
        is_on_a_plateau = abs(curve.progress(x[part]).mean() - 0.5) > 0.25
        if is_on_a_plateau and side * (outcomes[part].mean() - middle) < 0:
            if reliably_below(share(units, outcomes, part).scaled(side), side * middle, groups):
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
