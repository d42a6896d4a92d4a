"""The charts of a comparison of observers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from probe.analyses.charts import Chart, Kappas, Matrix, ShapeBias
from probe.analyses.people import HUMANS, WHOLE, estimates
from probe.analyses.people.experiment import Experiment

MOST_PANELS, MOST_CATEGORIES = 12, 40
LIMITS = ["value", "low", "high"]
MATRIX_CAPTION = (
    " The matrix has each pair’s kappa: red below 0, blue above, and grey where there is none. Its numbers are "
    "hundredths, and pairs.csv has them all."
)


def kappas(experiment: Experiment, summary: pd.DataFrame) -> Iterator[Chart]:
    conditions = [name for name, _ in experiment.parts()]
    for condition in conditions if experiment.people and len(conditions) <= MOST_PANELS else [WHOLE]:
        rows = summary[summary["condition"] == condition]
        kappa = rows[rows["metric"] == "kappa"].set_index("model")[LIMITS]
        table = kappa.join(rows.pivot(index="model", columns="metric", values="value"))
        yield Kappas(
            experiment.name if condition == WHOLE else f"{experiment.name}, {condition}",
            tuple(table.index),
            _plain(table[[*LIMITS, "kappa_min", "kappa_max", "accuracy"]]),
            ceiling=HUMANS if experiment.people else None,
            caption=_kappa_caption(experiment),
        )


def kappa_matrix(experiment: Experiment, pairs: pd.DataFrame) -> Iterator[Chart]:
    if not _has_matrix(experiment):
        return
    names = experiment.observers
    upper = pairs.groupby(["first", "second"])["kappa"].mean().unstack().reindex(index=names, columns=names)
    yield Matrix(
        f"Kappa on {experiment.name}",
        tuple(f"{name}  {number}" for number, name in enumerate(names, start=1)),
        tuple(str(number) for number in range(1, len(names) + 1)),
        _plain(upper.combine_first(upper.T)),
        signed=True,
        caption=_kappa_caption(experiment),
    )


def shape_bias(experiment: Experiment, summary: pd.DataFrame) -> Iterator[Chart]:
    if experiment.texture is not None:
        overall = (summary["metric"] == "shape_bias") & (summary["condition"] == WHOLE)
        rows = pd.concat([summary[overall], summary[summary["metric"] == "class_shape_bias"]])
        series = {str(name): _plain(part[LIMITS]) for name, part in rows.groupby("model", sort=False)}
        classes = ("All", *rows["condition"].unique()[1:])
        yield ShapeBias("Shape bias by class", classes, tuple(series.items()), HUMANS)


def confusions(experiment: Experiment) -> Iterator[Chart]:
    """The people's comes first, so that it is never the one left out."""
    names = sorted(experiment.reported, key=lambda name: name != HUMANS)
    for name in names[:MOST_PANELS] if len(experiment.categories) <= MOST_CATEGORIES else []:
        counts = estimates.confusion(experiment, name)
        yield Matrix(
            name,
            tuple(counts.index),
            tuple(counts.columns),
            _plain(counts.div(counts.sum(axis=1), axis=0)),
            signed=False,
            caption=f"Confusion on {experiment.name}: the percentage of each true class (row) that got each response "
            "(column). “na” is no answer. confusion.csv has the counts for every model.",
        )


def _kappa_caption(experiment: Experiment) -> str:
    caption = "Dots are kappa, with 95% intervals, on a grey bar: the range that the accuracies allow."
    if len(experiment.people) > 1:
        caption += " The green band is the kappa between people, the ceiling."
    if _has_matrix(experiment):
        caption += MATRIX_CAPTION
    return caption


def _has_matrix(experiment: Experiment) -> bool:
    return len(experiment.observers) > 2


def _plain(table: pd.DataFrame) -> Any:
    return tuple(tuple(None if np.isnan(value) else value for value in row) for row in table.to_numpy(float).tolist())
