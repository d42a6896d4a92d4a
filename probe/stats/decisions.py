"""What a set of decisions says of the observer that made them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from probe.arrays import Ints, Mask
from probe.stats.intervals import TAIL, Estimate, Units, auc, share, weighted_sum, wilson
from probe.tasks import DIFFERENT, NO_ANSWER, SAME


def share_by_label(units: Units, outcomes: ArrayLike, labels: ArrayLike, rows: Mask) -> Estimate:
    """A share that is combined from each label's, so that their balance, which the design fixes, adds no variance."""
    return _pooled(_shares_of_labels(units, outcomes, labels, rows))


def choice_metrics(
    units: Units, decisions: ArrayLike, labels: ArrayLike, rows: Mask, margins: ArrayLike | None = None
) -> dict[str, Estimate]:
    """For any task, whose labels may be many and have a few trials each. `margins` are for two, and favour label 1.

    The trials are taken together. Adding up each class's interval would let 32 right answers of 32, in 16 classes,
    be compatible with an accuracy of 16%.
    """
    labels = np.asarray(labels)
    correct, classes = np.asarray(decisions) == labels, len(np.unique(labels[rows]))
    metrics = {"accuracy": share(units, correct, rows)}
    if classes == 1:
        return metrics
    if margins is not None:
        metrics["auc"] = auc(units, np.asarray(margins, float), rows & (labels == 1), rows & (labels == 0))
    # Answers that ignore the picture give accuracies that add up to 1 at most, however often each label occurs.
    weight = 1 / (classes - 1)
    balanced = _mean_of_classes(units, correct, labels, rows)
    metrics["adjusted_accuracy"] = balanced.scaled(classes * weight, shift=-weight).within(-weight, 1)
    return metrics


def same_different_metrics(
    units: Units, decisions: ArrayLike, labels: ArrayLike, rows: Mask, margins: ArrayLike | None = None
) -> dict[str, Estimate]:
    """All that the trials in `rows` can say. With one label, that is less; without margins, there is no AUC."""
    decisions, labels = np.asarray(decisions), np.asarray(labels)
    says_same, same, different = decisions == SAME, rows & (labels == SAME), rows & (labels == DIFFERENT)
    has_both = same.any() and different.any()

    metrics = {"accuracy": share_by_label(units, decisions == labels, labels, rows)}
    if has_both and margins is not None:
        metrics["auc"] = auc(units, np.asarray(margins, float), same, different)
    metrics["p_same"] = share_by_label(units, says_same, labels, rows)
    if not has_both:
        return metrics

    hits, false_same = share(units, says_same, same), share(units, says_same, different)
    metrics |= {"hit_rate": hits, "false_same_rate": false_same}
    answered = decisions != NO_ANSWER
    if not answered[rows].all():
        metrics["rejection_rate"] = share(units, decisions == DIFFERENT, different)
    metrics["d_prime"] = _probit(hits) + _probit(rejection_rate(metrics))

    # No answer is wrong, but leans neither way.
    if (same & answered).any() and (different & answered).any():
        leanings = [_probit(share(units, says_same, part & answered)) for part in (same, different)]
        metrics["criterion"] = weighted_sum(leanings, [-0.5, -0.5])
    return metrics


def rejection_rate(metrics: Mapping[str, Estimate]) -> Estimate:
    """The share of "different" trials that were called so. It is listed only where some trials have no answer."""
    if "rejection_rate" in metrics:
        return metrics["rejection_rate"]
    return metrics["false_same_rate"].scaled(-1, shift=1)


def _shares_of_labels(units: Units, outcomes: ArrayLike, labels: ArrayLike, rows: Mask) -> list[Estimate]:
    labels = np.asarray(labels)
    return [share(units, outcomes, rows & (labels == label)) for label in reversed(np.unique(labels[rows]))]


def _mean_of_classes(units: Units, correct: Mask, labels: Ints, rows: Mask) -> Estimate:
    """The accuracy if every class counted the same."""
    _, classes, sizes = np.unique(labels[rows], return_inverse=True, return_counts=True)
    value = float(np.mean(np.bincount(classes, correct[rows]) / sizes))
    weights = np.zeros(len(labels))
    weights[rows] = 1 / (len(sizes) * sizes[classes])
    estimate = share(units, value + rows.sum() * weights * (correct - value), rows)
    # A small class that was answered alike shows no variance. Wilson's interval on the trials' worth is the floor.
    low, high = wilson(value, special.ndtri(TAIL) ** 2 * (weights**2).sum())
    return replace(estimate, low=min(estimate.low, low), high=max(estimate.high, high))


def _pooled(shares: list[Estimate]) -> Estimate:
    if len(shares) == 1:
        return shares[0]
    total = sum(each.n for each in shares)
    return weighted_sum(shares, [each.n / total for each in shares]).within(0, 1)


def _probit(rate: Estimate) -> Estimate:
    """With half a trial added to either outcome, so that a perfect rate stays finite."""
    corrected = (rate.value * rate.n + 0.5) / (rate.n + 1)
    limits = np.clip([min(rate.low, corrected), max(rate.high, corrected)], 0.05 / rate.n, 1 - 0.05 / rate.n)
    value, low, high = special.ndtri([corrected, *limits])
    slope = np.sqrt(2 * np.pi) * np.exp(value**2 / 2)
    return Estimate(float(value), float(low), float(high), rate.units, rate.rows, slope * rate.influence)
