"""Generalization to rendered scenes, against the rotation between the two objects. (A.11, and further.)"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from probe.analyses import scoring
from probe.analyses.charts import ACCURACY_AND_AUC, Chart, Curve, Curves, Dots
from probe.analyses.result import Result, stack, summary_rows
from probe.analyses.wording import percent
from probe.stats.intervals import Estimate, Units
from probe.stimuli.scenes.layout import ROTATION_BINS

BINS = {f"rotation_{low}_{high}": (low, high) for low, high in pairwise(range(0, 181, 180 // ROTATION_BINS))}
WORDS = {key: f"{low}–{high}° apart" for key, (low, high) in BINS.items()}
METRICS = ("accuracy", "auc", "hit_rate", "false_same_rate")

METHOD = (
    "In a rendered scene, the rotation is the angle between the two objects about their vertical axes. Every scene is "
    "shown under both labels, so each range of angles is a balanced task. Objects that look alike from every side, as "
    "five of the sixteen built-in ones do, flatten the curve."
)


def add_rotation(result: Result, scored: dict[str, pd.DataFrame]) -> None:
    """`scored` holds the trials of the rendered sets. One whose objects are turned alike is a level to compare with."""
    tests = [_Test.of(name, table) for name, table in scored.items() if table["rotation"].any()]
    if not tests:
        return
    levels = [Curve(name, name, (("all", 0),)) for name, table in scored.items() if not table["rotation"].any()]
    rows = (summary_rows(test.name, *item) for test in tests for item in test.estimates.items())
    result.summary = stack([result.summary, *rows])
    result.labels |= WORDS
    result.details += [words for test in tests if (words := test.in_words())]
    result.method.insert(-1, METHOD)
    caption = "Accuracy, with its 95% interval as a band, at the middle of each range of angles."
    curves = (*(test.curve() for test in tests), *levels)
    result.charts += [test.dots() for test in tests]
    result.charts.append(Curves("Accuracy against rotation", "Rotation between the objects (°)", curves, caption))


@dataclass
class _Test:
    name: str
    estimates: dict[str, dict[str, Estimate]]  # by bin

    @classmethod
    def of(cls, name: str, table: pd.DataFrame) -> "_Test":
        units, estimates = Units(table), {}
        for key, (low, high) in BINS.items():
            if (rows := table["rotation"].between(low, high, "left").to_numpy()).any():
                metrics = scoring.measure(table, units=units, rows=rows)
                estimates[key] = {metric: metrics[metric] for metric in METRICS if metric in metrics}
        return cls(name, estimates)

    def in_words(self) -> str:
        hits = [
            f"{percent(metrics['hit_rate'])} of the time at {WORDS[key]}"
            for key, metrics in self.estimates.items()
            if "hit_rate" in metrics
        ]
        return f"{self.name}: a “same” pair is called “same” {hits[0]}, and {hits[-1]}." if len(hits) > 1 else ""

    def dots(self) -> Chart:
        return Dots(
            f"{self.name}: rotation", ACCURACY_AND_AUC, tuple((self.name, key, WORDS[key]) for key in self.estimates)
        )

    def curve(self) -> Curve:
        return Curve(self.name, self.name, tuple((key, float(np.mean(BINS[key]))) for key in self.estimates))
