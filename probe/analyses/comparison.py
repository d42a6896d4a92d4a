"""Differences between models, paired on the trials that both were given."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd

from probe.analyses.naming import told_apart
from probe.analyses.result import Result, stack
from probe.stats.intervals import Units, difference, mean
from probe.trial_table import identity_columns

COLUMNS = ["model", "minus", "analysis", "stimuli", "condition", "metric", "value", "low", "high", "n"]


def compare(results: Sequence[Result]) -> pd.DataFrame:
    """Each model minus the first, for every analysis and task that several of them have."""
    results = told_apart(list(results))
    paired = [result for result in results if result.paired]
    first = {(result.analysis, result.task): result.model for result in reversed(paired)}
    # The first model may have a result for each set.
    references = [result for result in paired if result.model == first[result.analysis, result.task]]
    rows = []
    for result, reference in product(paired, references):
        is_alike = result.analysis == reference.analysis and result.task == reference.task
        if is_alike and result.model != reference.model:
            rows += [(result.model, reference.model, result.analysis, *row) for row in _differences(result, reference)]
    own = [table for result in results for table in result.tables_with_role("differences").values()]
    return stack([pd.DataFrame(rows, columns=COLUMNS), *own])


def _differences(result: Result, reference: Result) -> list[tuple[object, ...]]:
    keys = [name for name in identity_columns(result.trials) if name in reference.trials]
    shared = result.trials_as_summarised.merge(reference.trials_as_summarised, on=keys, suffixes=("", "_reference"))
    rows: list[tuple[object, ...]] = []
    for (stimuli, condition), trials in shared.groupby(["stimuli", "condition"], sort=False):
        units = Units(trials.dropna(axis=1, how="all"))
        for metric, column in result.paired.items():
            if reference.paired.get(metric) != column:  # one of them was saved by another release
                continue
            ours, theirs = trials[column].astype(float), trials[f"{column}_reference"].astype(float)
            if (known := (ours.notna() & theirs.notna()).to_numpy()).any():
                binary = np.isin([ours[known], theirs[known]], [0, 1]).all()
                gap = difference(units, ours, theirs, known) if binary else mean(units, ours - theirs, known)
                rows.append((stimuli, condition, metric, gap.value, gap.low, gap.high, gap.n))
    return rows
