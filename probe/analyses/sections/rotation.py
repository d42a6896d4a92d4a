"""Generalization to rendered scenes, against the rotation between the two objects. (A.11, and further.)"""

from itertools import pairwise

import numpy as np
import pandas as pd

from probe.analyses import scoring
from probe.analyses.charts import Curve, Curves, Dots
from probe.analyses.result import Result, stack
from probe.analyses.wording import percent
from probe.stats.intervals import Estimates, Units
from probe.stimuli.scenes.layout import ROTATION_BINS

BINS = {f"rotation_{low}_{high}": (low, high) for low, high in pairwise(range(0, 181, 180 // ROTATION_BINS))}
WORDS = {key: f"{low}–{high}° apart" for key, (low, high) in BINS.items()}
IN_SUMMARY = ("accuracy", "auc", "hit_rate", "false_same_rate", "unanswered")

METHOD = (
    "In a rendered scene, the rotation is the angle between the two objects about their vertical axes. Every scene is "
    "shown under both labels, so each range of angles is a balanced task. Objects that look alike from every side, as "
    "five of the sixteen built-in ones do, flatten the curve."
)


def summarise(scored: pd.DataFrame) -> Estimates:
    """By range of angles, for the trials of a rendered set. Empty if its objects are turned alike."""
    if not scored["rotation"].any():
        return {}
    units = Units(scored)
    ranges = {key: scored["rotation"].between(low, high, "left").to_numpy() for key, (low, high) in BINS.items()}
    return {key: scoring.measure(scored, units=units, rows=rows) for key, rows in ranges.items() if rows.any()}


def present(result: Result, estimates: dict[str, Estimates]) -> None:
    """Adds to the result. A set whose objects are turned alike is a level to compare with."""
    turned = {name: ranges for name, ranges in estimates.items() if ranges}
    if not turned:
        return
    result.summary = stack([result.summary, scoring.summary_of(turned, only=IN_SUMMARY)])
    result.labels |= WORDS
    result.method.insert(-1, METHOD)
    curves = []
    for name, ranges in turned.items():
        result.details += _in_words(name, ranges)
        rows = tuple((name, key, WORDS[key]) for key in ranges)
        result.charts.append(Dots(f"{name}: rotation", scoring.charted(result.trials), rows))
        curves.append(Curve(name, name, tuple((key, float(np.mean(BINS[key]))) for key in ranges)))
    levels = [Curve(name, name, (("all", 0),)) for name in estimates if name not in turned]
    caption = "Accuracy, with its 95% interval as a band, at the middle of each range of angles."
    result.charts.append(
        Curves("Accuracy against rotation", "Rotation between the objects (°)", (*curves, *levels), caption)
    )


def _in_words(name: str, ranges: Estimates) -> list[str]:
    hits = [
        f"{percent(metrics['hit_rate'])} of the time at {WORDS[key]}"
        for key, metrics in ranges.items()
        if "hit_rate" in metrics
    ]
    return [f"{name}: a “same” pair is called “same” {hits[0]}, and {hits[-1]}."] if len(hits) > 1 else []
