"""How the parts of an explanation word and record their figures."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from scipy import special

from probe.analyses.charts import Curve, Curves
from probe.analyses.result import SUMMARY_COLUMNS, Result, stack
from probe.arrays import AnyFloat
from probe.tasks import SAME_DIFFERENT, Task

SURE = 0.999  # beyond it, a rounded probability would read as certainty


def answer_in_words(task: Task, scores: AnyFloat) -> str:
    label = int(scores.argmax())
    words = percent(special.softmax(scores.astype(float))[label])
    if task == SAME_DIFFERENT:
        words += f", margin {signed(scores[1] - scores[0])}"
    return f"“{task.choices[label]}” ({words})"


def percent(chance: float) -> str:
    if chance > SURE:
        return f"over {SURE:.1%}"
    return f"under {1 - SURE:.1%}" if chance < 1 - SURE else f"{chance:.1%}"


def signed(value: float) -> str:
    return f"{value:+z.1f}".replace("-", "−")


def add_figures(result: Result, rows: Iterable[tuple[str, str, Mapping[str, float]]]) -> None:
    """Each row is a condition, its words, and its figures by metric."""
    figures = []
    for condition, words, values in rows:
        result.labels[condition] = words
        figures += [
            (result.title, condition, metric, float(value), np.nan, np.nan, 1) for metric, value in values.items()
        ]
    result.summary = stack([result.summary, pd.DataFrame(figures, columns=SUMMARY_COLUMNS[2:])])


def log_odds_chart(title: str, unit: str, curves: list[Curve], caption: str, choice: str) -> Curves:
    return Curves(title, unit, tuple(curves), caption, 0, f"Log-odds of “{choice}”", shares=False)
