"""What a probe reads: the label, or any other column of the trials, as classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from probe.analyses.own_columns import PREFIX
from probe.analyses.wording import listing
from probe.errors import ProbeError, Unsuitable, unknown
from probe.stimuli import StimulusSet
from probe.tasks import Task, class_names

LABEL = "label"
MOST_LEVELS = 12  # a column of more numbers is continuous, unless they only number its classes
NO_NUMBER = ("na", "n/a", "#n/a", "nan", "-")  # among numbers, these are empty cells
MOST_NAMED = 5


class Relabelled(NamedTuple):
    """Sets whose task and labels are the target's."""

    training: list[StimulusSet]
    tests: list[StimulusSet]
    left_out: list[str]  # a sentence for each set that lost trials


def column_name(target: str) -> str:
    """As the table reader spells it."""
    return "_".join(target.lower().split())


def check(stimuli: StimulusSet, target: str) -> None:
    """Refuses a column that does not sort the pictures into classes."""
    if target == LABEL:
        return
    cells, where = _cells(stimuli, target), f"The column {target} of {stimuli.name}"
    if (is_empty := cells == "").any():
        raise ProbeError(
            f"{where} is empty for {is_empty.sum():,} of {len(cells):,} pictures, such as "
            f"{stimuli.trials['trial'][is_empty].iloc[0]}. Fill those cells, or remove their rows."
        )
    values = cells.map(class_names(cells)).drop_duplicates()
    if len(values) == 1:
        raise Unsuitable(f"{where} is “{values.iloc[0]}” throughout. Choose a column with two values or more.")
    if _is_continuous(values):
        raise Unsuitable(
            f"{where} holds {len(values):,} different numbers, and a probe tells classes apart. Group them into at "
            f"most {MOST_LEVELS} ranges in another column, or, if they are classes, give them names."
        )
    if len(values) == len(cells):
        raise Unsuitable(f"{where} has another value for every picture. Choose a column whose values recur.")


def relabelled(training: Sequence[StimulusSet], tests: Sequence[StimulusSet], target: str) -> Relabelled:
    """The classes are the values that every probe meets in training, since it can give no other answer."""
    names = class_names(cell for each in (*training, *tests) for cell in _cells(each, target))
    met = set.intersection(*(set(_cells(each, target).map(names)) for each in training))
    if len(met) < 2:
        sets = listing([each.name for each in training])
        raise Unsuitable(f"A probe needs two values of {target} to fit on, in each of its sets: {sets}. Add some.")
    task = training[0].task
    if target == LABEL:
        task = replace(task, choices=tuple(choice for choice in task.choices if names.get(choice) in met))
    else:
        values = tuple(value for value in dict.fromkeys(names.values()) if value in met)
        task = Task(target, f"What is the picture’s {target}?", values)
    left_out = []

    def under_task(stimuli: StimulusSet, split: str) -> StimulusSet:
        cells = _cells(stimuli, target)
        labels = cells.map({cell: task.label_named(cell) for cell in cells.unique()})
        if (is_unmet := labels.isna()).any():
            values = listing([f"“{value}”" for value in cells[is_unmet].unique()], MOST_NAMED)
            left_out.append(
                f"{is_unmet.sum():,} of the {len(cells):,} {split} pictures of {stimuli.name} are left out, since "
                f"{'a' if len(training) > 1 else 'the'} probe never met their {target} in training: {values}."
            )
        if labels.nunique() < 2:
            raise Unsuitable(
                f"Fewer than two values of {target} occur both in training and in the {split} pictures of "
                f"{stimuli.name}, so a probe cannot be tested. Put pictures of each value in both splits."
            )
        kept = stimuli.where(~is_unmet)
        own_labels = {} if target == LABEL else {f"{PREFIX}label": kept.trials["label"].map(kept.task.words)}
        trials = kept.trials.assign(label=labels[~is_unmet].astype(np.int64), **own_labels)
        return replace(kept, trials=trials, task=task)

    return Relabelled(
        [under_task(each, "training") for each in training], [under_task(each, "test") for each in tests], left_out
    )


def _cells(stimuli: StimulusSet, target: str) -> pd.Series[str]:
    """As text, with "" for no value."""
    trials = stimuli.trials
    if target == LABEL:
        return trials["label"].map(stimuli.task.words)
    columns = {column_name(str(name)): name for name in trials}
    name = columns.get(target, columns.get(f"{PREFIX}{target}"))
    if name is None:
        raise unknown(f"column of {stimuli.name}", target, [each for each in columns if not each.startswith(PREFIX)])
    cells = trials[name].astype(object).fillna("").astype(str).str.strip()
    is_blank = cells.str.lower().isin(["", *NO_NUMBER])
    return cells.mask(is_blank, "") if _numbers(cells[~is_blank]).notna().all() else cells


def _numbers(cells: pd.Series[str]) -> pd.Series[float]:
    return pd.to_numeric(cells.str.replace(",", "."), errors="coerce").astype(float)


def _is_continuous(values: pd.Series[str]) -> bool:
    numbers = _numbers(values).sort_values()
    if len(values) <= MOST_LEVELS or numbers.isna().any():
        return False
    only_count = numbers.iloc[0] in (0, 1) and (numbers.diff().iloc[1:] == 1).all()
    return not only_count
