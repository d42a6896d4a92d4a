"""Choosing the few trials that a slow analysis can afford."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from probe.analyses.held_out import HeldOut, SetOptions, Stimuli
from probe.errors import Unsuitable
from probe.stats.folds import object_folds
from probe.stimuli import StimulusSet
from probe.stimuli.options import TRIALS, Options
from probe.tasks import DIFFERENT, SAME_DIFFERENT
from probe.trial_table import labels_in_turn, unit_ids
lazy from probe.models.model import Model

DEFAULT_SETS = ("SQU",)


def require_a_set(model: Model, stimuli: Stimuli) -> None:
    if stimuli is None and model.task != SAME_DIFFERENT:
        raise Unsuitable(
            f"{model.name} has {model.task.describe()}, which has no default set. Pass a folder of its stimuli."
        )


def has_pairs(sets: Sequence[StimulusSet]) -> bool:
    """If any set is same-different, a suite studies the pairs, and the other sets do not suit it."""
    return any(each.task == SAME_DIFFERENT for each in sets)


def has_boxes(stimuli: StimulusSet) -> bool:
    return "x_a" in stimuli.trials


def with_boxes(model: Model, stimuli: Stimuli, trials: int, options: SetOptions) -> HeldOut:
    """Unseen sets, with the boxes of their objects."""
    held_out = HeldOut.gather(model, stimuli, DEFAULT_SETS, trials, options)
    held_out.change(lambda each: each.with_boxes())
    return held_out


def to_choose_from(model: Model, stimuli: Stimuli, trials: int, options: SetOptions) -> HeldOut:
    """Enough of each set for `halves` to fill both its parts."""
    Options(trials=trials)  # refuses what is out of range
    return with_boxes(model, stimuli, min(max(TRIALS, 16 * trials), 1_000_000), options)


def halves(stimuli: StimulusSet) -> tuple[StimulusSet, StimulusSet]:
    """The trials of one half of the objects, and those of the other."""
    shows = object_folds(stimuli.trials, 2)
    first, second = (stimuli.where(~shows[:, other]) for other in (1, 0))
    if not (first.trials["label"] == DIFFERENT).any() or second.trials["label"].nunique() < 2:
        raise Unsuitable(f"{stimuli.name} has too few objects to find heads on some and test them on others. Add some.")
    return first, second


def some(stimuli: StimulusSet, count: int, seed: int) -> StimulusSet:
    """At random, with the labels in turn, and every pair of objects before any pair again."""
    shuffled = stimuli.trials.sample(frac=1, random_state=seed)
    repeats = shuffled.groupby(list(unit_ids(shuffled))).cumcount()
    in_turn = labels_in_turn(shuffled.iloc[np.argsort(repeats.to_numpy(), kind="stable")])
    return stimuli.where(stimuli.trials.index.isin(in_turn.index[:count]))


def narrowed(whole: StimulusSet, *parts: StimulusSet, was_drawn: bool) -> StimulusSet:
    """The set as a report should describe it, once only these parts of it are used."""
    used = whole.where(whole.trials.index.isin(pd.concat(part.trials for part in parts).index))
    if was_drawn or len(used) == len(whole):
        return used
    return used.noting(f"{len(used):,} of these {len(whole):,} trials are used.")
