"""How cosines become answers, in each task."""

from typing import NamedTuple

import numpy as np

from probe.arrays import Float64, Indices, Ints, Mask
from probe.errors import Unsuitable
from probe.observers.observer import Answers
from probe.stats.cosines import unit
from probe.stats.folds import THRESHOLD_FOLDS, best_threshold
from probe.stimuli import StimulusSet
from probe.tasks import ODD_ONE_OUT, SAME_DIFFERENT, Task

COSINE, THRESHOLD = "cosine", "cosine_threshold"  # columns of a scored table


class OtherObjects(NamedTuple):
    """Which of the fitted trials may decide each tested one. Most tested trials may use them all."""

    labels: Ints  # of the fitted trials
    choices: int
    usable: Mask  # [groups, fitted trials]
    groups: Indices  # of each tested trial

    @classmethod
    def of(cls, fitted: StimulusSet, usable: Mask) -> OtherObjects:
        labels, task = fitted.trials["label"].to_numpy(np.int64), fitted.task
        patterns, groups = np.unique(usable, axis=0, return_inverse=True)
        for label, choice in task.words.items():
            if not patterns[:, labels == label].any(axis=1).all():
                remedy = "Add some, or name another set with --fit-on." if task == SAME_DIFFERENT else "Add some."
                raise Unsuitable(
                    f"A cosine observer is fitted on other objects than it is tested on, and {fitted.name} has too "
                    f"few “{choice}” trials for that. {remedy}"
                )
        return cls(labels, len(task.choices), patterns, groups)


def above_threshold(tested: Float64, fitted: Float64, others: OtherObjects) -> Answers:
    """Both are [trials, 2, 2]. The margins share one threshold, so that their AUC is that of the cosines."""
    cosines, known = tested[:, 0, 1], fitted[:, 0, 1]

    def threshold(usable: Mask) -> float:
        return float(np.clip(best_threshold(known[usable], others.labels[usable], balanced=True), -1, 1))

    own = np.array([threshold(usable) for usable in others.usable])[others.groups]
    common = np.full(len(cosines), threshold(np.ones(len(known), bool)))
    scores = np.column_stack([np.zeros_like(cosines), cosines - common])
    return Answers((cosines > own).astype(np.int64), scores, measures={COSINE: cosines, THRESHOLD: common})


def farthest(cosines: Float64) -> Answers:
    """Of [trials, slots, slots], the slot whose mean cosine to the others is the lowest."""
    slots = cosines.shape[1]
    return Answers.from_scores(-(cosines * ~np.eye(slots, dtype=bool)).sum(axis=2) / (slots - 1))


def nearest_class(tested: Float64, fitted: Float64, others: OtherObjects) -> Answers:
    """Both are unit vectors. A class's score is the cosine to the mean of its vectors."""
    members = np.equal.outer(np.arange(others.choices), others.labels).astype(float)
    totals, scores = members @ fitted, np.empty((len(tested), others.choices))
    for group, usable in enumerate(others.usable):
        left_out = ~_evened(usable, others.labels)
        means = unit(totals - members[:, left_out] @ fitted[left_out])
        scores[others.groups == group] = tested[others.groups == group] @ means.T
    return Answers.from_scores(scores)


def _evened(usable: Mask, labels: Ints) -> Mask:
    """Each class loses as many. A mean of fewer lies farther off, which would go against a trial's own class."""
    lost = np.bincount(labels, ~usable).astype(int)
    evened = usable.copy()
    for label, more in enumerate(lost.max() - lost):
        evened[np.flatnonzero(usable & (labels == label))[1:][:more]] = False
    return evened


def in_words(task: Task, layer: str, shift: int, fitted_on: str) -> list[str]:
    moved = f", and then shifted by up to {shift} px of its own, so that equal pixels cannot pass for a relation"
    alone = (
        f"A cosine observer embeds each object alone, at the layer “{layer}”. The object’s box is cut from the picture "
        f"and centred on the ground’s colour{moved if shift else ''}."
    )
    if task == ODD_ONE_OUT:
        return [f"{alone} It picks the object whose mean cosine to the other three is the lowest."]
    if task == SAME_DIFFERENT:
        return [
            f"{alone} It answers “same” if the cosine of the two exceeds a threshold, which is fitted on pairs from "
            f"{fitted_on}. Pairs that share an object’s id with a trial, or are its image if there are no ids, are "
            "left out of that trial’s fit. In a fixed set, such as a folder, so is the rest of their fold (one of "
            f"{THRESHOLD_FOLDS}). The margin is the cosine minus the threshold of all the fitted pairs. The intervals "
            "take that threshold as given."
        ]
    return [
        f"A cosine observer embeds the whole picture at the layer “{layer}”, and picks the class whose mean embedding "
        f"is nearest by cosine. The means are over other objects of {fitted_on}, or other images if those are unknown."
    ]
