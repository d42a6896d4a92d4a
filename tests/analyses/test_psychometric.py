"""Curves and contrasts on arrays, against planted answers."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

from probe.stats.intervals import Units
from probe.stats.psychometric import Lack, fit
from tests.analyses import simulated_observers as simulated


def fitted(shares, levels=None, objects=24):
    """Each object at each level, with exactly these shares."""
    shown = np.tile(np.arange(objects), len(shares))
    x = np.repeat(15 * np.arange(len(shares)) if levels is None else levels, objects)
    units = Units(pd.DataFrame({"object_a": shown, "object_b": shown}))
    return fit(units, x, (shown + 0.5) / objects < np.repeat(shares, objects), np.ones(len(x), bool))


def test_the_curve_is_the_most_likely_one_in_any_units():
    ones, x = np.array([3, 2, 9, 21, 33, 37, 38]), 15 * np.arange(7)

    def misfit(point):
        threshold, slope, low, high = point
        return -stats.binom.logpmf(ones, 40, low + (high - low) * special.expit(slope * (x - threshold))).sum()

    threshold, slope, *_ = optimize.minimize(misfit, [45, 0.1, 0.05, 0.95], method="Nelder-Mead", tol=1e-9).x
    for unit, origin in ((1, 0), (1e-4, 0), (-1000, 1e6)):
        found = fitted(ones / 40, origin + unit * x, objects=40)
        assert (found.threshold.value - origin) / unit == pytest.approx(threshold, rel=1e-3)
        assert found.slope.value * unit == pytest.approx(slope, rel=1e-2)


@pytest.mark.parametrize(
    ("shares", "levels", "gap"),
    [
        ([1, 1, 0, 0], None, (15, 30)),
        ([1, 0, 0, 0], None, (0, 15)),
        ([0, 0, 1], None, (15, 30)),
        ([1, 1, 1, 1, 0, 0], [0, 1, 2, 4, 64, 128], (4, 64)),
        ([1] * 60 + [0] * 90, range(150), (59, 60)),
    ],
)
def test_a_step_has_no_slope_and_a_threshold_that_spans_its_gap(shares, levels, gap):
    found = fitted(shares, levels)
    assert (found.threshold.low, found.threshold.value, found.threshold.high) == (gap[0], np.mean(gap), gap[1])
    assert found.slope is None


@pytest.mark.parametrize(
    ("shares", "objects", "lack"),
    [
        ([1, 0], 24, Lack.LEVELS),
        ([1, 1, 0, 0], 3, Lack.OBJECTS),
        ([1, 1, 1, 1], 24, Lack.FLAT),
        ([0.5, 0.55, 0.45, 0.5], 24, Lack.FLAT),
        ([1, 1, 0.7, 0.7], 100, Lack.ONE_SIDED),
        ([1, 1, 0.9, 0.45], 24, Lack.ONE_SIDED),
        ([0, 0, 1, 1, 1, 0, 0], 24, Lack.REVERSES),
    ],
)
def test_no_threshold_is_given_where_none_is_bracketed(shares, objects, lack):
    found = fitted(shares, objects=objects)
    assert (found.threshold, found.slope, found.lack) == (None, None, lack)


def test_intervals_cover_the_truth_where_objects_differ():
    counts = simulated.curves(simulated.crossed(40, 4), 300)
    assert min(counts["threshold"], counts["slope"]) >= 295
    for name in ("threshold", "slope"):
        assert 0.92 <= counts[f"{name} covered"] / counts[name] <= 0.98
    assert 0.92 <= simulated.interactions(24, 1, 300) <= 0.98


def test_objects_that_differ_do_not_give_a_guesser_a_threshold():
    assert not simulated.curves(simulated.nested(70, 16), 100, lambda x: np.full(len(x), 0.5))
