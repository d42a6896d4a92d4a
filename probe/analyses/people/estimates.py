"""An experiment's measures as tidy tables."""

from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from probe.analyses import comparison
from probe.analyses.people import HUMANS, NO_ANSWER
from probe.analyses.people.experiment import PAIR_METRICS, Experiment, Share
from probe.analyses.result import SUMMARY_COLUMNS
from probe.arrays import Float64, Mask
from probe.stats.agreement import LARGEST_DISTANCE
from probe.stats.intervals import Units, share
from probe.stats.resampling import interval
from probe.trial_table import unit_ids

Figure = tuple[float, float, float, int]  # value, low, high, n


def summary(experiment: Experiment) -> pd.DataFrame:
    rows = [(name, experiment.name, *row) for name in experiment.reported for row in _figures(experiment, name)]
    return pd.DataFrame(rows, columns=[column for column in SUMMARY_COLUMNS if column != "analysis"])


def _figures(experiment: Experiment, name: str) -> Iterator[tuple[object, ...]]:
    covered, units = experiment.coverage(name), unit_ids(experiment.trials)
    own = covered | (name == HUMANS)  # a person alone still has an accuracy

    def of_share(answers: Share) -> Figure:
        if not len(answers.trials):
            return np.nan, np.nan, np.nan, 0
        estimate = share(Units(units.iloc[answers.trials]), answers.hits, np.ones_like(answers.hits))
        return estimate.value, estimate.low, estimate.high, estimate.n

    for condition, within in experiment.parts():
        if (within & own).any():
            shares = {metric: of_share(answers) for metric, answers in experiment.shares(name, within & own).items()}
            yield condition, "accuracy", *shares.pop("accuracy")
            trials = (within & covered).sum()
            for metric, values in zip(PAIR_METRICS, experiment.consistency(name, within), strict=True):
                limits = (0, LARGEST_DISTANCE) if metric.startswith("js") else (-1, 1)
                yield condition, metric, values[0], *np.clip(_interval(metric, values), *limits), trials
            yield from ((condition, metric, *figure) for metric, figure in shares.items())
    if experiment.texture is not None:
        for code in np.unique(experiment.truth):
            answers = experiment.shares(name, own & (experiment.truth == code))["shape_bias"]
            yield experiment.categories[code], "class_shape_bias", *of_share(answers)


def differences(experiment: Experiment, tuned_from: Mapping[str, str]) -> pd.DataFrame:
    """Each observer minus what it was before tuning, minus the first, and minus the people."""
    first, *others = [name for name in experiment.tested if name not in tuned_from.values()]
    contrasts = [*tuned_from.items(), *((name, first) for name in others)]
    contrasts += [(name, HUMANS) for name in [first, *others]]
    rows = []
    for name, minus in contrasts:
        shared = experiment.coverage(name) & experiment.coverage(minus)
        for condition, within in experiment.parts():
            if (mask := within & shared).any():
                rows += [
                    (name, minus, experiment.name, condition, metric, gap[0], *_interval(metric, gap), mask.sum())
                    for metric, gap in _gaps(experiment, name, minus, mask).items()
                ]
    return pd.DataFrame(rows, columns=[column for column in comparison.COLUMNS if column != "analysis"])


def _gaps(experiment: Experiment, name: str, minus: str, within: Mask) -> dict[str, Float64]:
    """Resamples get half a trial that favours each side. Without it, two changed answers could be significant."""
    count, halves = experiment.resampler.count, experiment.resampler.half_trials[:2]

    def of_share(answers: Share, extra_hit: Float64) -> Float64:
        total = count(answers.trials) + halves.sum(axis=0) if len(answers.trials) else np.nan
        return (count(answers.trials[answers.hits]) + extra_hit) / total

    ours, theirs = experiment.shares(name, within), experiment.shares(minus, within)
    shares = {metric: of_share(ours[metric], halves[0]) - of_share(theirs[metric], halves[1]) for metric in ours}
    gaps = experiment.consistency(name, within) - experiment.consistency(minus, within)
    if minus != HUMANS:  # here a trial counts for as much as the changed ones do on average
        changed = max(1, (experiment.wrong(name) != experiment.wrong(minus))[within].sum())
        gaps += (halves[0] - halves[1]) * gaps[:, 1:].std(axis=1, keepdims=True) / np.sqrt(changed)
    paired = {metric: gap for metric, gap in zip(PAIR_METRICS, gaps, strict=True) if not metric.startswith("kappa_")}
    return {"accuracy": shares.pop("accuracy"), **paired, **shares}


def pairs(experiment: Experiment) -> pd.DataFrame:
    """Every two observers, in every condition that they share."""
    rows = []
    for condition, within in experiment.conditions.items():
        for a, b in combinations(experiment.observers, 2):
            if (shared := within & experiment.shown[a] & experiment.shown[b]).any():
                values = experiment.agreement(a, b, within)
                accuracies = ((~experiment.wrong(name)[shared]).mean() for name in (a, b))
                limits = interval(values[0])
                rows.append((experiment.name, condition, a, b, shared.sum(), *accuracies, *values[:, 0], *limits))
    leading = ["stimuli", "condition", "first", "second", "n", "first_accuracy", "second_accuracy"]
    return pd.DataFrame(rows, columns=[*leading, *PAIR_METRICS, "kappa_low", "kappa_high"])


def confusion(experiment: Experiment, name: str) -> pd.DataFrame:
    """Counts of truth by response, over all conditions."""
    counts = np.zeros((len(experiment.categories), len(experiment.categories) + 1), int)
    for member in experiment.members(name):
        shown = experiment.shown[member]
        np.add.at(counts, (experiment.truth[shown], experiment.responses[member][shown]), 1)
    truths = pd.Index(experiment.categories, name="truth")
    return pd.DataFrame(counts, truths, pd.Index([*experiment.categories, NO_ANSWER], name="response"))


def _interval(metric: str, values: Float64) -> tuple[float, float]:
    return interval(values, centred=metric.startswith("js"))
