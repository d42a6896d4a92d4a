"""The trials that the cosine observer's rule is fitted on, and which of them may decide a tested trial."""

from collections.abc import Set

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probe.arrays import Mask
from probe.randomness import random_stream
from probe.stimuli import ComposedSet, StimulusSet, catalog
from probe.stimuli.design import Design
from probe.stimuli.pictures.recognition import UNRECORDED
from probe.trial_table import unit_ids

OBJECTS = 64  # of a pool: each is embedded once for each slot, however many pairs show it


def fitted_trials(whole: StimulusSet, seen: Set[str], trials: int) -> StimulusSet:
    """They depend on the whole set alone, so every suite gets the same rule. `seen` is what the encoder has met."""
    if whole.name.startswith("dissociation-") and isinstance(whole, ComposedSet):  # it has one label, and SHA's objects
        whole = catalog.load("SHA", canvas=whole.canvas, object_size=len(whole.tile(0, "a")), trials=2)
    rng = random_stream(0, "fitted trials")
    if isinstance(whole, Design) and whole.is_design:
        pool = whole.unseen_by(seen)
        return Design.of(pool.sample(2 * OBJECTS, rng)).sample(trials, rng)
    if seen - {UNRECORDED}:
        whole = whole.where(~whole.trials_among(seen))
    if "train" in whole.splits:
        whole = whole.split("train")
    return whole.sample(trials, rng)


def shares_an_object(tested: StimulusSet, fitted: StimulusSet) -> Mask:
    """[tested, fitted]. Without ids, an image stands for its objects."""
    ours, theirs = _units(tested.trials), _units(fitted.trials)
    codes, _ = pd.factorize(np.concatenate([ours.ravel(), theirs.ravel()]))
    rows, columns = codes[: ours.size].reshape(ours.shape), codes[ours.size :].reshape(theirs.shape)
    return (rows[:, None, :, None] == columns[None, :, None, :]).any(axis=(2, 3))


def _units(trials: pd.DataFrame) -> NDArray[np.str_]:
    """A counterfactual has a name of its own, and keeps its file."""
    ids = unit_ids(trials)
    return (trials[["file"]] if "trial" in ids and "file" in trials else ids).to_numpy(str)
