"""The trials that the cosine observer's rule is fitted on, and which of them may decide a tested trial."""

from collections.abc import Set
from typing import TypeGuard

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probe.arrays import Indices, Mask
from probe.randomness import random_stream
from probe.stats.folds import THRESHOLD_FOLDS, dealt_in_turn
from probe.stimuli import FinishedSet, StimulusSet
from probe.stimuli.design import Design
from probe.stimuli.pictures.recognition import UNRECORDED
from probe.trial_table import IMAGE_UNIT, unit_ids

OBJECTS = 64  # of a pool: each is embedded once for each slot, however many pairs show it


def fitted_trials(whole: StimulusSet, seen: Set[str], trials: int) -> StimulusSet:
    """They depend on the whole set alone, so every suite gets the same rule. `seen` is what the encoder has met."""
    rng = random_stream(0, "fitted trials")
    if _is_pool(whole):
        pool = whole.unseen_by(seen)
        return Design.of(pool.sample(2 * OBJECTS, rng)).sample(trials, rng)
    if seen - {UNRECORDED}:
        whole = whole.where(~whole.trials_among(seen))
    if "train" in whole.splits:
        whole = whole.split("train")
    return whole.sample(trials, rng)


def may_decide(tested: StimulusSet, fitted: StimulusSet, whole: StimulusSet) -> Mask:
    """[tested, fitted]: those that share no object.

    A fixed `whole` may be fitted on the very trials that are tested. Left out alone, each would tip a close fit against
    itself, and the accuracy would swing far beyond its interval. So its fold goes too, if the rest has each label.
    """
    ours, theirs = _units(tested), _units(fitted)
    labels = fitted.trials["label"].to_numpy()
    codes, units = pd.factorize(theirs.ravel(), sort=True)
    rows = pd.Index(units).get_indexer(pd.Index(ours.ravel())).reshape(ours.shape)
    columns = codes.reshape(theirs.shape)
    other_objects = _apart(rows, columns)
    if _is_pool(whole):
        return other_objects
    first_labels = labels[np.unique(codes, return_index=True)[1] // theirs.shape[1]]
    folds = np.append(dealt_in_turn(first_labels, THRESHOLD_FOLDS), -1)  # the last is for what was not fitted on
    other_folds = _apart(folds[rows], folds[columns])
    has_each_label = (other_folds @ np.equal.outer(labels, np.unique(labels))).all(axis=1)
    return np.where(has_each_label[:, None], other_folds, other_objects)


def _is_pool(stimuli: StimulusSet) -> TypeGuard[Design]:
    return isinstance(stimuli, Design) and stimuli.is_design


def _apart(rows: Indices, columns: Indices) -> Mask:
    return np.asarray((rows[:, None, :, None] != columns[None, :, None, :]).all(axis=(2, 3)))


def _units(stimuli: StimulusSet) -> NDArray[np.str_]:
    """Without ids, a file's content stands for its objects: a duplicate or a counterfactual has another name."""
    ids = unit_ids(stimuli.trials)
    if isinstance(stimuli, FinishedSet) and ("trial" in ids or IMAGE_UNIT in ids):
        return np.array(stimuli.digests() if IMAGE_UNIT in ids else stimuli.file_digests(), str)[:, None]
    return ids.to_numpy(str)
