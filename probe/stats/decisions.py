"""What a set of decisions says of the observer that made them."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from probe.arrays import Mask
from probe.stats.intervals import Estimate, Units, auc, share, weighted_sum
from probe.tasks import DIFFERENT, SAME


def share_by_label(units: Units, outcomes: ArrayLike, labels: ArrayLike, rows: Mask) -> Estimate:
    """A share that is combined from each label's, so that their balance, which the design fixes, adds no variance."""
    parts = [rows & (np.asarray(labels) == label) for label in np.unique(np.asarray(labels)[rows])[::-1]]
    shares = [share(units, outcomes, part) for part in parts]
    if len(shares) == 1:
        return shares[0]
    return weighted_sum(shares, [part.sum() / rows.sum() for part in parts]).within(0, 1)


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
    z_hits, z_false = _probit(hits), _probit(false_same)
    return metrics | {
        "hit_rate": hits,
        "false_same_rate": false_same,
        "d_prime": weighted_sum([z_hits, z_false], [1, -1]),
        "criterion": weighted_sum([z_hits, z_false], [-0.5, -0.5]),
    }


def _probit(rate: Estimate) -> Estimate:
    """With half a trial added to either outcome, so that a perfect rate stays finite."""
    corrected = (rate.value * rate.n + 0.5) / (rate.n + 1)
    limits = np.clip([min(rate.low, corrected), max(rate.high, corrected)], 0.05 / rate.n, 1 - 0.05 / rate.n)
    value, low, high = special.ndtri([corrected, *limits])
    slope = np.sqrt(2 * np.pi) * np.exp(value**2 / 2)
    return Estimate(float(value), float(low), float(high), rate.units, rate.rows, slope * rate.influence)
