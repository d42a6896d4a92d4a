"""Fitting on some objects and testing on others."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from probe.randomness import random_stream
from probe.trial_table import unit_ids

THRESHOLD_FOLDS = 5


def object_folds(trials: pd.DataFrame, count: int) -> NDArray[np.bool_]:
    """[trials, folds]: whether the trial shows an object of that fold. Without ids, each image is an object."""
    shown = unit_ids(trials)
    codes, objects = pd.factorize(shown.to_numpy().ravel(), sort=True)
    fold = (random_stream(0, "folds").permutation(len(objects)) % count)[codes].reshape(shown.shape)
    return (fold[..., None] == np.arange(count)).any(axis=1)


def class_folds(trials: pd.DataFrame, count: int) -> NDArray[np.bool_]:
    """As `object_folds`, but each label's objects are dealt out in turn, so that a few still reach every fold."""
    shown = unit_ids(trials)
    if shown.shape[1] > 1:
        return object_folds(trials, count)
    codes, _ = pd.factorize(shown.iloc[:, 0], sort=True)
    fold = dealt_in_turn(trials["label"].groupby(codes).first().to_numpy(), count)
    return fold[codes, None] == np.arange(count)


def dealt_in_turn(labels: NDArray[np.int64], count: int) -> NDArray[np.intp]:
    """A fold for each thing, so that each label is spread evenly."""
    return np.lexsort((random_stream(0, "folds").permutation(len(labels)), labels)).argsort() % count


def best_threshold(scores: ArrayLike, targets: ArrayLike, balanced: bool = False) -> float:
    """The cut with the most targets above it and non-targets below: the middle one, if several are as good.

    If `balanced`, the targets together weigh as much as the non-targets.
    """
    values, position = np.unique(scores, return_inverse=True)
    count = np.count_nonzero(targets)
    of_target, of_other = (len(position) - count, count) if balanced else (1, 1)
    wrong_below = np.cumsum([0, *np.bincount(position, np.where(targets, of_target, -of_other))])
    beyond_finite = 2 * np.abs(values[np.isfinite(values)]).max(initial=0) + 1
    values = values.clip(-beyond_finite, beyond_finite)  # so that a cut can lie between an infinite score and the next
    cuts = np.array([-np.inf, *(values[1:] + values[:-1]) / 2, np.inf])
    best = np.flatnonzero(wrong_below == wrong_below.min())
    return float(cuts[best[len(best) // 2]])


def thresholds_from_other_objects(trials: pd.DataFrame, scores: ArrayLike, targets: ArrayLike) -> NDArray[np.float64]:
    """For each trial, the best threshold among the trials that share no object with it; NaN if there are none."""
    scores, targets, folds = np.asarray(scores), np.asarray(targets), object_folds(trials, THRESHOLD_FOLDS)
    thresholds = np.full(len(trials), np.nan)
    for pattern in np.unique(folds, axis=0):
        if (others := ~folds[:, pattern].any(axis=1)).any():
            thresholds[(folds == pattern).all(axis=1)] = best_threshold(scores[others], targets[others])
    return thresholds
