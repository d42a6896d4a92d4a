"""Whether an estimate is enough to claim something. Every sentence that claims asks here first."""

from collections.abc import Mapping

from scipy import special

from probe.stats.decisions import rejection_rate
from probe.stats.intervals import TAIL, Estimate

CHANCE = 0.5  # of an AUC, and of two choices
LEAST_TRIALS = 6  # with fewer, chance alone puts them all on one side more than 5% of the time


def widening(trials: int, among: int) -> float:
    """How much wider a 95% interval must be to hold for all of `among` candidates at once (Bonferroni)."""
    return float(special.stdtrit(trials - 1, TAIL / among) / special.stdtrit(trials - 1, TAIL))


def reliably_above(estimate: Estimate, level: float, among: int = 1) -> bool:
    """`among` counts the heads, layers or sets of which this one might have been named."""
    trials = estimate.units.independent(estimate.rows)
    if trials < LEAST_TRIALS:
        return False
    return bool(estimate.value - (estimate.value - estimate.low) * widening(trials, among) > level)


def reliably_below(estimate: Estimate, level: float, among: int = 1) -> bool:
    return reliably_above(estimate.scaled(-1), -level, among)


def beats_chance(metrics: Mapping[str, Estimate], among: int = 1) -> bool:
    """Whether the answers follow the labels. Accuracy cannot say: with unbalanced labels, one answer scores well."""
    if "adjusted_accuracy" in metrics:
        return reliably_above(metrics["adjusted_accuracy"], 0, among)
    if "hit_rate" not in metrics:
        return False
    return reliably_above(metrics["hit_rate"] + rejection_rate(metrics), 1, among)


def ranks_pairs(metrics: Mapping[str, Estimate], among: int = 1) -> bool:
    """Whether the margins follow the labels, wherever the threshold lies."""
    return "auc" in metrics and reliably_above(metrics["auc"], CHANCE, among)
