"""The likelihood of logistic curves between two free plateaus: the best one, sheer steps, and a grid of the rest."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
lazy from scipy import optimize

from probe.arrays import Float64, Indices, Mask

GRID = 25  # points along each axis
TINY = 1e-6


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


class Levels(NamedTuple):
    x: Float64  # ascending
    trials: Float64
    ones: Float64

    @classmethod
    def of(cls, x: Float64, outcomes: Float64) -> Levels:
        values, level = np.unique(x, return_inverse=True)
        return cls(values, np.bincount(level).astype(float), np.bincount(level, outcomes))

    def pooled(self, most: int) -> Levels:
        if len(self.x) <= most:
            return self
        group = neighbours(self.x, most)
        trials = np.bincount(group, self.trials)
        return Levels(np.bincount(group, self.trials * self.x) / trials, trials, np.bincount(group, self.ones))

    def deviance(self, p: Float64) -> Float64:
        """Of curves whose last axis is the levels."""
        p = p.clip(TINY, 1 - TINY)
        return np.asarray(-2 * (np.log(p) @ self.ones + np.log1p(-p) @ (self.trials - self.ones)))


def neighbours(x: Float64, most: int) -> Indices:
    """Numbers at most this many groups of neighbouring values."""
    values, level = np.unique(x, return_inverse=True)
    return level * min(most, len(values)) // len(values)


class Steps(NamedTuple):
    """Every infinitely steep curve, from left to right: on a level, which then has any height, or in a gap."""

    low: Float64  # the least and the most that its midpoint can be
    high: Float64
    left: Float64
    right: Float64
    deviance: Float64

    @classmethod
    def of(cls, levels: Levels) -> Steps:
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


class Grid:
    """The deviance at each midpoint and steepness, with the plateaus that suit them best."""

    def __init__(self, levels: Levels, midpoints: Float64, log_steepness: Float64) -> None:
        self.levels, self.midpoints, self.log_steepness = levels, midpoints, log_steepness
        progress = special.expit(np.exp(log_steepness)[:, None] * (levels.x - midpoints[:, None, None]))
        self.left, self.right = _plateaus(levels, progress)
        self.deviance = levels.deviance(self.left[..., None] * (1 - progress) + self.right[..., None] * progress)

    @classmethod
    def over_all(cls, levels: Levels) -> Grid:
        places = np.linspace(0, len(levels.x) - 1, GRID)  # by rank, since levels often double
        midpoints = np.interp(places, np.arange(len(levels.x)), levels.x)
        return cls(levels, midpoints, np.linspace(*_log_steepness_range(levels), GRID))

    def best(self) -> Logistic:
        row, column = np.unravel_index(self.deviance.argmin(), self.deviance.shape)
        steepness = np.exp(self.log_steepness[column])
        return Logistic(self.midpoints[row], steepness, self.left[row, column], self.right[row, column])

    def zoomed(self, allowance: float, best: Logistic) -> Grid:
        """Twice, on the part that the intervals can reach."""
        grid = self
        for margin in (4, 2):
            near = grid.deviance < grid.deviance.min() + margin * allowance
            midpoints = _around(grid.midpoints, near.any(axis=1), best.midpoint)
            grid = Grid(self.levels, midpoints, _around(grid.log_steepness, near.any(axis=0), np.log(best.steepness)))
        return grid


def _log_steepness_range(levels: Levels) -> tuple[float, float]:
    """From almost a straight line to almost a step in the narrowest gap."""
    span = np.ptp(levels.x)
    return np.log(0.5 / span), np.log(30 / max(np.diff(levels.x).min(), span / 1000))


def _around(axis: Float64, kept: Mask, best: float) -> Float64:
    places = [*np.flatnonzero(kept), abs(axis - best).argmin()]
    first, last = max(min(places) - 1, 0), min(max(places) + 1, len(axis) - 1)
    return np.interp(np.linspace(first, last, GRID), np.arange(len(axis)), axis)


def _plateaus(levels: Levels, progress: Float64) -> tuple[Float64, Float64]:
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


def gradients_of(curve: Logistic, x: Float64) -> Float64:
    """[values, 4]: of the curve's height, by its midpoint, the logarithm of its steepness, and its plateaus."""
    progress = curve.progress(x)
    bend = (curve.right - curve.left) * progress * (1 - progress) * curve.steepness
    return np.column_stack([-bend, bend * (x - curve.midpoint), 1 - progress, progress])


def refined(start: Logistic, levels: Levels) -> Logistic:
    """The most likely curve near `start`, among those of finite steepness."""
    origin, span = levels.x[0], np.ptp(levels.x)

    def curve_of(point: Float64) -> Logistic:
        return Logistic(float(origin + span * point[0]), float(np.exp(point[1])), float(point[2]), float(point[3]))

    def deviance(point: Float64) -> tuple[float, Float64]:
        curve = curve_of(point)
        p = curve.at(levels.x)
        score = (levels.ones - levels.trials * p) / (p * (1 - p))
        return float(levels.deviance(p)), -2 * score @ gradients_of(curve, levels.x) * [span, 1, 1, 1]

    point = [(start.midpoint - origin) / span, np.log(start.steepness), start.left, start.right]
    bounds = [(0, 1), _log_steepness_range(levels), (TINY, 1 - TINY), (TINY, 1 - TINY)]
    return curve_of(optimize.minimize(deviance, point, jac=True, method="L-BFGS-B", bounds=bounds).x)
