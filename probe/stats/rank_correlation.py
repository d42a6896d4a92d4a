"""Spearman's correlation over a few cases, of which many may tie, with a permutation test."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from probe.arrays import AnyFloat, Float64
from probe.stats.intervals import TAIL

LEAST_CASES = 4  # the interval needs more than three
PERMUTATIONS = 9999
ROUNDING = 1e-9


class RankCorrelation(NamedTuple):
    value: float
    low: float
    high: float
    n: int
    p: float  # two-sided, and corrected for all the candidates that were tested with it


def rank_correlations[Key](candidates: Mapping[Key, Float64], outcome: AnyFloat) -> dict[Key, RankCorrelation]:
    """Of each candidate with the outcome, except where one of the two is constant, or the cases are too few.

    A candidate's `p` is how often, with the outcome shuffled, the strongest of all the candidates is as strong as it
    (Westfall and Young). That is exact under ties, and costs less than Bonferroni's rule where candidates are alike.
    Its interval is its own, and is not corrected.
    """
    varying = {key: values for key, values in candidates.items() if np.ptp(values) > 0}
    if len(outcome) < LEAST_CASES or np.ptp(outcome) == 0 or not varying:
        return {}
    ranks, target = np.array([_unit_ranks(values) for values in varying.values()]), _unit_ranks(outcome)
    # Sorted, so that the same shuffles serve whatever the order of the cases.
    order = np.lexsort([*ranks, target])
    ranks, target = ranks[:, order], target[order]
    shuffled = np.random.default_rng(0).permuted(np.tile(target, (PERMUTATIONS, 1)), axis=1)
    by_chance = abs(ranks @ shuffled.T)
    strongest = by_chance.max(axis=0)

    found = {}
    for key, value, own in zip(varying, (ranks @ target).round(12).tolist(), by_chance, strict=True):
        low, high = _interval(value, len(outcome))
        if _p(value, own) > 2 * TAIL:  # with many ties, the normal approximation is bolder than the exact test
            low, high = min(low, 0), max(high, 0)
        found[key] = RankCorrelation(value, low, high, len(outcome), _p(value, strongest))
    return found


def _unit_ranks(values: AnyFloat) -> Float64:
    centred = stats.rankdata(values) - (len(values) + 1) / 2
    return np.asarray(centred / np.linalg.norm(centred))


def _p(value: float, by_chance: AnyFloat) -> float:
    return float((1 + (by_chance >= abs(value) - ROUNDING).sum()) / (1 + len(by_chance)))


def _interval(value: float, n: int) -> tuple[float, float]:
    """Fisher's, with Bonett and Wright's variance for ranks."""
    # A perfect order would have no width. It gets that of an order in which two neighbours have traded places.
    most = 1 - 12 / (n**3 - n)
    centre = np.clip(value, -most, most)
    reach = special.ndtri(1 - TAIL) * np.sqrt((1 + centre**2 / 2) / (n - 3))
    low, high = np.tanh(np.arctanh(centre) + np.array([-reach, reach])).tolist()
    return min(low, value), max(high, value)
