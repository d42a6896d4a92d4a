"""Lepori's trials for interventions: pairs that are the same, or differ in just their shape or their colour."""

from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import NDArray

from probe.errors import Unsuitable
from probe.randomness import random_stream
from probe.stimuli import catalog
from probe.stimuli.composed import ComposedSet
from probe.stimuli.design import Design
from probe.stimuli.layouts.placement import grid_pitch

TASKS = ("LEPORI", "RMTS")
FEATURES = ("shape", "colour")


def on_grid(task: str, canvas: int, object_size: int, seed: int) -> Design:
    return cast(Design, catalog.load(task, canvas=canvas, object_size=object_size, trials=2, seed=seed))


def one_feature_apart(whole: ComposedSet, splits: list[str], count: int, seed: int, purpose: str) -> ComposedSet:
    """Trials of these splits' objects. The last two slots are the pair, and `feature` is the one at stake.

    `related` says whether the pair is the same. If not, it differs in that feature alone.
    """
    rng = random_stream(seed, purpose)
    pool = tuple(member for split in splits for group in whole.groups[split] for member in group)
    drawn: ComposedSet = replace(Design.of(whole), groups={purpose: [pool]}).redrawn(count, rng)
    ids, features = (
        np.array([each.id for each in pool]),
        np.array([[each.features[f] for f in FEATURES] for each in pool]),
    )
    differs = features[:, None] != features

    related, at_stake, other_related = (np.arange(count) >> bit & 1 for bit in range(3))
    chosen = np.empty((count, 2), np.int64)
    for feature in range(len(FEATURES)):
        pairs = np.argwhere(differs[..., feature] & ~differs[..., 1 - feature])
        if not len(pairs):
            raise Unsuitable(f"No two objects of {whole.name} differ in {FEATURES[feature]} alone. Try another --seed.")
        chosen[at_stake == feature] = rng.choice(pairs, (at_stake == feature).sum())
    shown = [chosen[:, 0], np.where(related, chosen[:, 0], chosen[:, 1])]
    label = related
    if len(drawn.slots) == 4:
        first = rng.integers(len(pool), size=count)
        second = np.where(other_related, first, (first + rng.integers(1, len(pool), count)) % len(pool))
        shown, label = [first, second, *shown], (related == other_related).astype(int)

    # Placement keeps to a 16 px grid; these objects are whole patches of any size.
    size = int(drawn.boxes[0, 0, 2])
    drawn = drawn.moved(drawn.boxes[..., :2] // grid_pitch(size) * size, "grid")
    objects = {f"object_{slot}": ids[each] for slot, each in zip(drawn.slots, shown, strict=True)}
    trials = drawn.trials.assign(label=label, related=related, feature=np.array(FEATURES)[at_stake], **objects)
    return replace(drawn, trials=trials)


def features_shown(stimuli: ComposedSet) -> NDArray[np.int64]:
    """[trials, slots, feature]"""
    ids = stimuli.trials[[f"object_{slot}" for slot in stimuli.slots]].to_numpy()
    return np.array([[[stimuli.objects[name].features[f] for f in FEATURES] for name in row] for row in ids])
