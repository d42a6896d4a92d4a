"""The paper's Figure 11: each set's similarity in green, and its AUC in magenta."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from probe.analyses.charts import SimilarityAndAuc

HEIGHT = 3.6
GREEN, MAGENTA = "#007a59", "#c2259c"
MARGIN = 0.06  # above and below the data, as a share of their range
LONGEST_NAME = 22


def draw(axes: Axes, chart: SimilarityAndAuc) -> dict[str, Line2D]:
    names = [name for name, *_ in chart.sets]
    cosine, deviation, auc = np.array([values for _, *values in chart.sets]).T
    x, low, high = np.arange(len(names)), cosine - deviation, np.minimum(cosine + deviation, 1)
    cosine_limits, auc_limits = _padded(low.min(), high.max()), _padded(min(auc.min(), 0.5), 1)
    as_cosine, as_auc = (
        np.polynomial.Polynomial.fit(given, wanted, 1)
        for given, wanted in ((auc_limits, cosine_limits), (cosine_limits, auc_limits))
    )

    axes.vlines(x, low, high, GREEN, linewidth=1, alpha=0.6)
    keys = {}
    [keys["Cosine"]] = axes.plot(x, cosine, "o-", color=GREEN, markersize=3.5)
    [keys["AUC"]] = axes.plot(x, as_cosine(auc), "s-", color=MAGENTA, markersize=3.5)
    if chart.starred in names:
        at = names.index(chart.starred)
        [keys["Training set"]] = axes.plot(at, cosine[at], "*", color=GREEN, markersize=13, markeredgecolor="white")
    if chart.dashed_cosine is not None:
        axes.axhline(chart.dashed_cosine, color=GREEN, linestyle="--", linewidth=1)

    axes.set_ylim(*cosine_limits)
    axes.set_ylabel("Cosine between objects", color=GREEN)
    axes.ticklabel_format(axis="y", useOffset=False)
    both_ways: Any = (as_auc, as_cosine)
    axes.secondary_yaxis("right", functions=both_ways).set_ylabel("AUC", color=MAGENTA)
    shown = [name if len(name) <= LONGEST_NAME else f"…{name[1 - LONGEST_NAME :]}" for name in names]
    axes.set_xticks(x, shown, rotation=60, ha="right", rotation_mode="anchor", size=7)
    axes.grid(axis="x")
    return keys


def _padded(low: float, high: float) -> tuple[float, float]:
    margin = MARGIN * max(high - low, 1e-3)
    return low - margin, high + margin
