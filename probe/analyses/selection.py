"""Choosing the sets that a look inside a model takes, and the few trials that a slow analysis can afford."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from probe.analyses.held_out import HeldOut, SetOptions, Stimuli
from probe.errors import Unsuitable
from probe.observers import Observer
from probe.stats.folds import object_folds
from probe.stimuli import StimulusSet
from probe.stimuli.folders.class_set import ClassSet
from probe.stimuli.options import TRIALS, Options
from probe.tasks import CLASSIFY, DIFFERENT, SAME_DIFFERENT, TASKS, Task, class_names, classify
from probe.trial_table import labels_in_turn, unit_ids
lazy from probe.models.model import Model

DEFAULT_SETS = ("SQU",)


def require_a_set(model: Observer, stimuli: Stimuli) -> None:
    if stimuli is None and model.task not in TASKS.values():
        raise Unsuitable(
            f"{model.name} has {model.task.describe()}, which has no default set. Pass a folder of its stimuli."
        )


def whatever_the_head(model: Model, stimuli: Stimuli, options: SetOptions) -> HeldOut:
    """Still empty. For a suite that uses no answers, so that a folder may have other classes than the model's head."""
    require_a_set(model, stimuli)
    held_out = HeldOut.of(model, options)
    if model.task.classifies and held_out.options["task"] == model.task and not isinstance(options.get("task"), Task):
        held_out.options["task"] = CLASSIFY
    return held_out


def gathered(model: Model, stimuli: Stimuli, defaults: Sequence[str], trials: int, options: SetOptions) -> HeldOut:
    """As `HeldOut.gather`, `whatever_the_head`."""
    held_out = whatever_the_head(model, stimuli, options)
    held_out.add(defaults if stimuli is None else stimuli, trials, optional=stimuli is None)
    held_out.sets = with_joint_classes(held_out.sets)
    return held_out.checked()


def with_joint_classes(sets: list[StimulusSet]) -> list[StimulusSet]:
    """Several folders of classes get one task, which has the classes of them all."""
    tasks = [each.task for each in sets if isinstance(each, ClassSet)]
    if len(set(tasks)) < 2:
        return sets
    joint = classify(dict.fromkeys(class_names(choice for task in tasks for choice in task.choices).values()))
    return [each.under(joint) if isinstance(each, ClassSet) else each for each in sets]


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
