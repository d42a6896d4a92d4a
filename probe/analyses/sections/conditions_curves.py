"""The psychometric curve of a numeric column: which trials it is fitted to, and its words and chart."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from probe.analyses.charts import Series
from probe.analyses.sections.conditions_columns import Column
from probe.arrays import Float64, Mask
from probe.metrics import Metric
from probe.stats import psychometric
from probe.stats.intervals import Estimate, Units, share
from probe.stats.psychometric import Fit, Lack
from probe.tasks import DIFFERENT, NO_ANSWER, SAME, SAME_DIFFERENT, Task

LINE_POINTS = 100

METRICS = {
    "threshold": Metric("Threshold", "The midpoint of the psychometric curve, in the column’s own units."),
    "slope": Metric("Slope", "The curve’s steepness, in log-odds per unit of the column. Below 0, it falls."),
}
METHOD = (
    "A numeric column gets a logistic curve between two free plateaus, which allow for lapses and guesses, fitted to "
    "each trial’s own value. The threshold is its midpoint. Its intervals are those of the profile likelihood, scaled "
    "for the trials that share objects."
)
WHY_NONE = {
    Lack.LEVELS: "a curve needs at least three values",
    Lack.OBJECTS: "there are too few objects",
    Lack.FLAT: "it does not reliably rise or fall",
    Lack.ONE_SIDED: "it changes, but too little within the values tested to bracket a midpoint",
    Lack.REVERSES: "it turns back, so that no one curve fits",
}


class Curve(NamedTuple):
    fit: Fit
    label: int | None  # that of all its trials, where the others were set aside
    points: list[tuple[float, Estimate]]  # each level's mean value, and its share
    span: tuple[float, float]
    unanswered: int
    others_change: bool = False  # the answers to the label that was set aside

    @property
    def changes(self) -> bool:
        return self.fit.lack not in (Lack.LEVELS, Lack.OBJECTS, Lack.FLAT)

    @property
    def estimates(self) -> dict[str, Estimate]:
        both = {"threshold": self.fit.threshold, "slope": self.fit.slope}
        return {name: estimate for name, estimate in both.items() if estimate}


def summarise(scored: pd.DataFrame, task: Task, units: Units, column: Column, rows: Mask) -> Curve:
    """Of the share of "same" answers, or for another task of accuracy."""
    rows = rows & ~column.blank
    if task != SAME_DIFFERENT:
        return fitted(scored, task, units, column, rows)
    of_label = {label: rows & (scored["label"] == label).to_numpy() for label in (SAME, DIFFERENT)}
    if not all(each.any() for each in of_label.values()) or _label_is_a_step(_values(column), of_label):
        return fitted(scored, task, units, column, rows)

    # Pooled, the labels' curves would cancel or give a midpoint that is neither's. And where the mix of labels
    # changes with the level, the answers of even a perfect observer would trace that mix.
    curves = [fitted(scored, task, units, column, rows, label) for label in of_label]
    changing = [each for each in curves if each.changes]
    if not changing:
        return max(curves, key=lambda each: len(each.points))
    chosen = next((each for each in changing if each.fit.threshold), changing[0])
    return chosen._replace(others_change=len(changing) == 2)


def fitted(
    scored: pd.DataFrame, task: Task, units: Units, column: Column, rows: Mask, label: int | None = None
) -> Curve:
    """To all the `rows` that have a value, or to those of one label."""
    x, rows = _values(column), rows & ~column.blank
    if label is not None:
        rows = rows & (scored["label"] == label).to_numpy()
    outcomes = scored["decision"] == (SAME if task == SAME_DIFFERENT else scored["label"])
    cells = [rows & column.cell(level) for level in column.filled(rows)]
    points = [(float(x[cell].mean()), share(units, outcomes, cell)) for cell in cells]
    if not points:
        return Curve(Fit(lack=Lack.LEVELS), label, [], (np.nan, np.nan), 0)
    # Accuracy must come half of the way from its best to chance.
    crossing = 0.5 if task == SAME_DIFFERENT else (task.chance + max(each.value for _, each in points)) / 2
    fit = psychometric.fit(units, x, outcomes, rows, crossing, strata=scored["label"])
    unanswered = int((scored["decision"][rows] == NO_ANSWER).sum())
    return Curve(fit, label, points, (float(x[rows].min()), float(x[rows].max())), unanswered)


def _values(column: Column) -> Float64:
    assert column.numbers is not None
    return column.numbers


def _label_is_a_step(x: Float64, of_label: dict[int, Mask]) -> bool:
    """As where a pair is "different" from some size of edit on. One value for all such pairs is only a placeholder."""
    same, different = x[of_label[SAME]], x[of_label[DIFFERENT]]
    return bool((same.max() < different.min() or different.max() < same.min()) and np.ptp(different) > 0)


def pairs_in_words(curve: Curve, task: Task) -> str:
    return "" if curve.label is None else f"“{task.words[curve.label]}” pairs"


def outcome_in_words(curve: Curve, task: Task) -> str:
    if task != SAME_DIFFERENT:
        return "accuracy"
    return "the share of “same” answers" + ("" if curve.label is None else f" to {pairs_in_words(curve, task)}")


def in_words(curve: Curve, name: str, task: Task) -> str:
    """Starts in lower case, to follow the name of a set."""
    words = _fit_in_words(curve, name, task)
    if curve.others_change:
        others = task.words[DIFFERENT if curve.label == SAME else SAME]
        words += f" The answers to “{others}” pairs change with {name} too."
    return words


def _fit_in_words(curve: Curve, name: str, task: Task) -> str:
    outcome, fit = outcome_in_words(curve, task), curve.fit
    if fit.threshold is None or fit.curve is None:
        assert fit.lack
        if fit.lack == Lack.LEVELS:
            return f"{name} gives no threshold: {WHY_NONE[fit.lack]}."
        return f"{name} gives no threshold for {outcome}: {WHY_NONE[fit.lack]}."
    start, end = fit.curve.at(curve.span)
    words = f"{outcome} {'rises' if end > start else 'falls'} with {name} from {start:.0%} to {end:.0%}, "
    if fit.slope:
        words += f"with a threshold of {_number(fit.threshold)} and a slope of {_number(fit.slope)}."
    else:  # the midpoint of a step could lie anywhere in its interval
        _, low, high = _written(fit.threshold)
        words += f"with a threshold between {low} and {high}. A sheer step fits too, so it has no slope."
    if curve.unanswered and task == SAME_DIFFERENT:
        words += f" Its {curve.unanswered:,} trials without an answer count as not “same”."
    return words


def _written(estimate: Estimate) -> list[str]:
    ends = [estimate.value, estimate.low, estimate.high]
    return [METRICS["threshold"].number(end, ends) for end in ends]


def _number(estimate: Estimate) -> str:
    value, low, high = _written(estimate)
    return f"{value} ({low} to {high})"


def series(curve: Curve, words: str) -> Series:
    points = tuple((x, each.value, each.low, each.high) for x, each in curve.points)
    logistic, threshold = curve.fit.curve, curve.fit.threshold
    if logistic is None or threshold is None:
        return Series(words, points)
    x = np.linspace(*curve.span, LINE_POINTS)
    line = tuple(zip(x.tolist(), logistic.at(x).tolist(), strict=True))
    middle = (logistic.left + logistic.right) / 2
    return Series(words, points, line, (middle, threshold.value, threshold.low, threshold.high))
