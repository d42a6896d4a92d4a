"""What a comparison of observers says in sentences."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from probe.analyses.people import HUMANS, NO_ANSWER, WHOLE
from probe.analyses.people.experiment import Experiment
from probe.analyses.people.metrics import METRICS
from probe.analyses.wording import listing
from probe.metrics import Metric
from probe.stats.resampling import RESAMPLES

MOST_LINES = 12
SUBSET = "A subset:"

KAPPA_METHOD = (
    "Kappa is Cohen’s, on right and wrong: 0 is the agreement that two accuracies give by chance, and a trial with no "
    "answer is wrong. A shared leaning towards one answer raises it. Its bounds are the least and the most that those "
    "two accuracies allow. The Jensen-Shannon distances compare how errors are spread over the true classes "
    "(class-wise) and over the pairs of truth and response (inter-class), with the natural logarithm and no "
    "smoothing, and without unanswered trials. They run from 0 to 0.83, and grow as errors get fewer, so compare them "
    "only at like numbers of trials."
)
PEOPLE_METHOD = (
    "An observer’s kappa and distances are means over the people. Those of “humans” are means over all pairs of "
    "people: the ceiling. People’s accuracy and shape bias pool their trials."
)
MODELS_METHOD = "An observer’s kappa and distances are means over the other observers."
CONDITION_METHOD = "Observers are compared within each condition, and “All” is the mean over the conditions."
SHAPE_METHOD = (
    "Accuracy is against the shape. Shape bias is the share of shape answers among those that name the shape or the "
    "texture, on the images where the two differ. Guessing would name one of them 12.5% of the time."
)
INTERVAL_METHOD = (
    f"Intervals are 95%. They resample the stimuli, or their objects where those are known, {RESAMPLES:,} times and "
    "jointly for all observers, so differences are paired. They hold the people fixed. Shares have Wilson’s interval "
    "at the same units. A figure that is the same on every resample has no interval."
)


def method(experiments: Sequence[Experiment]) -> list[str]:
    lines = [KAPPA_METHOD, PEOPLE_METHOD if experiments[0].people else MODELS_METHOD]
    if any(len(each.conditions) > 1 for each in experiments):
        lines.append(CONDITION_METHOD)
    if any(each.texture is not None for each in experiments):
        lines.append(SHAPE_METHOD)
    return [*lines, INTERVAL_METHOD]


def findings(experiment: Experiment, summary: pd.DataFrame, befores: Sequence[str] = ()) -> list[str]:
    """The sentence that leads, and then one for each observer if it could not name them all."""
    whole = summary[summary["condition"] == WHOLE].set_index(["model", "metric"]).sort_index()
    names = [name for name in experiment.tested if name not in befores]
    lead = f"On {_trials_used(experiment, names)}, {_of_kappa(experiment, whole, names)}"
    if experiment.texture is not None:
        lead += f"; {_of_shape_bias(experiment, whole, names)}"
    lines = [" ".join([f"{lead}.", *_without_variety(experiment)])]
    if experiment.people and 1 < len(names) <= MOST_LINES:
        lines += [_of_observer(experiment, whole, name) for name in names]
    return lines


def _trials_used(experiment: Experiment, names: list[str]) -> str:
    used = len(experiment.trials) if len(names) > 1 else int(experiment.coverage(names[0]).sum())
    words = f"{_part(used, experiment.size)} trials of {experiment.name}"
    if len(experiment.conditions) > 1:
        words += f", within {len(experiment.conditions)} conditions"
    return words


def _of_kappa(experiment: Experiment, whole: pd.DataFrame, names: list[str]) -> str:
    people = len(experiment.people)
    with_people = f"with {people} {'people' if people > 1 else 'person'}"
    if not people and len(names) == 2:  # a pair has one kappa
        return f"the kappa of {listing(names)} is {_figure_of(whole, names[0], 'kappa')}"
    if len(names) == 1:
        whom = f"of {names[0]} {with_people}"
    elif people:
        whom = with_people
    else:
        whom = "with the other observers"
    words = f"the kappa {whom} {_spread(experiment, whole, names, 'kappa')}"
    if people > 1:
        words += f", against {_figure_of(whole, HUMANS, 'kappa')} between people"
    return words


def _of_shape_bias(experiment: Experiment, whole: pd.DataFrame, names: list[str]) -> str:
    words = f"shape bias {_spread(experiment, whole, names, 'shape_bias')}"
    if experiment.people:
        words += f", against {_figure_of(whole, HUMANS, 'shape_bias')} for people"
    return words


def _spread(experiment: Experiment, whole: pd.DataFrame, names: list[str], metric: str) -> str:
    """From the lowest observer to the highest, of those for whom it is defined."""
    ranked = whole["value"].xs(metric, level="metric")[names].dropna().sort_values(kind="stable").index
    if ranked.empty:
        return "is undefined"
    lowest, highest = _figure_of(whole, ranked[0], metric), _figure_of(whole, ranked[-1], metric)
    if len(ranked) > 1:
        return f"runs from {lowest} for {ranked[0]} to {highest} for {ranked[-1]}"
    return f"is {lowest} for {ranked[0]}" if experiment.people and len(names) > 1 else f"is {lowest}"


def _of_observer(experiment: Experiment, whole: pd.DataFrame, name: str) -> str:
    shown = ["accuracy", "kappa"] if experiment.texture is None else ["accuracy", "kappa", "shape_bias"]
    figures = ", ".join(f"{METRICS[metric].heading.lower()} {_figure_of(whole, name, metric)}" for metric in shown)
    return f"{name}: {figures}, on {experiment.coverage(name).sum():,} trials."


def _without_variety(experiment: Experiment) -> Iterator[str]:
    """A single answer, or a single truth, gives a kappa and a bias that reflect no more than a leaning."""
    categories, constant = [*experiment.categories, NO_ANSWER], []
    for name in experiment.tested:
        given = {categories[code] for code in set(experiment.responses[name][experiment.shown[name]])}
        if given == {NO_ANSWER}:
            constant.append(f"{name} answers no trial")
        elif len(given) == 1:
            constant.append(f"{name} always answers “{given.pop()}”")
    if constant:
        yield f"{some(constant)}."
    if len(truths := set(experiment.truth)) == 1:
        yield f"The right answer is “{categories[truths.pop()]}” on every trial."


def tuning(name: str, before: str, summary: pd.DataFrame, differences: pd.DataFrame) -> str:
    """Did learning same-different change its shape bias?"""
    whole = summary[summary["condition"] == WHOLE].set_index(["model", "metric"])["value"]
    gaps = differences[(differences["model"] == name) & (differences["minus"] == before)].set_index("metric")
    low, high = gaps["low"]["shape_bias"], gaps["high"]["shape_bias"]
    if pd.isna(gaps["value"]["shape_bias"]):
        return f"The shape bias of {name} cannot be compared with that of {before}, since one is undefined."
    verb = "raised" if low > 0 else "lowered" if high < 0 else "did not measurably change"
    bias, cue = (
        f"{whole[before, metric]:.1%} before and {whole[name, metric]:.1%} after"
        for metric in ("shape_bias", "shape_or_texture")
    )
    change = _figure(gaps.loc["shape_bias"], METRICS["shape_bias"], sign=" points")
    sentence = (
        f"Learning same-different {verb} the shape bias of {name}, under its pretrained readout: {bias}, a change of "
        f"{change}. It named the shape or the texture on {cue}"
    )
    if gaps["high"]["shape_or_texture"] < 0:
        shapes = [whole[each, "shape_bias"] * whole[each, "shape_or_texture"] for each in (before, name)]
        return (
            f"{sentence}, and the shape on {shapes[0]:.1%} and {shapes[1]:.1%}. So the backbone has drifted from that "
            "readout, and guessing alone pulls a shape bias towards 50%."
        )
    return f"{sentence}."


def undefined(experiment: Experiment, summary: pd.DataFrame, pairs: pd.DataFrame) -> Iterator[str]:
    """Why a measure has no value, or none that could have been otherwise."""
    accuracies, lacks_kappa = pairs[["first_accuracy", "second_accuracy"]], pairs["kappa"].isna()
    constant, left_out = accuracies.isin([0, 1]).any(axis=1), "Means leave such pairs out."
    cases = {
        f"Kappa is undefined for {{}}: both are always {outcome}, so chance agreement is 1. {left_out}": (
            lacks_kappa & (pairs["first_accuracy"] == accuracy)
        )
        for outcome, accuracy in (("right", 1), ("wrong", 0))
    }
    cases["Kappa can only be 0 for {}: one of the two is always right or always wrong."] = constant & ~lacks_kappa
    no_errors = f"The distances are undefined for {{}}: one of the two never gives a wrong answer. {left_out}"
    for sentence, rows in (cases | {no_errors: pairs["js_classwise"].isna()}).items():
        if rows.any():
            pair, more = pairs[rows].iloc[0], rows.sum() - 1
            where = experiment.name + ("" if pair["condition"] == WHOLE else f", {pair['condition']}")
            others = f", and {more:,} more in pairs.csv" if more else ""
            yield sentence.format(f"{pair['first']} and {pair['second']} ({where}){others}")
    if experiment.people and not experiment.coverage(HUMANS).any():
        yield f"The ceiling on {experiment.name} is undefined: it takes two people who answered the same trials."
    unbiased = summary[summary["metric"].str.endswith("shape_bias") & summary["value"].isna()]
    if len(unbiased):
        where = some([f"{name} ({part})" for name, part in unbiased[["model", "condition"]].to_numpy()])
        yield f"Shape bias is undefined for {where}: no answer to a conflict names its shape or its texture."


def missing(experiment: Experiment) -> list[str]:
    """Observers who lack the same trials share a line."""
    groups: dict[bytes, list[str]] = {}
    for name, trials in experiment.missing.items():
        groups.setdefault(trials.index.to_numpy().tobytes(), []).append(name)
    lines = []
    for names in list(groups.values())[:MOST_LINES]:
        lacking = experiment.missing[names[0]].to_numpy()
        named = some([trial if condition == WHOLE else f"{trial} ({condition})" for condition, trial in lacking])
        lines.append(
            f"{SUBSET} {some(names)} answered {_part(experiment.size - len(lacking), experiment.size)} trials of "
            f"{experiment.name}. Each comparison uses only shared trials. Missing: {named}."
        )
    if len(groups) > MOST_LINES:
        lines.append(f"{SUBSET} more observers lack trials, as missing.csv shows.")
    return lines


def some(items: Sequence[str], most: int = 5) -> str:
    return listing(items, most)


def _part(used: int, size: int) -> str:
    return f"{used:,}" if used == size else f"{used:,} of the {size:,}"


def _figure_of(whole: pd.DataFrame, name: str, metric: str) -> str:
    return _figure(whole.loc[name, metric], METRICS[metric], sign=METRICS[metric].unit)


def _figure(row: Any, metric: Metric, sign: str) -> str:
    if pd.isna(row["value"]):
        return "undefined"
    value, low, high = (metric.number(row[end]) for end in ("value", "low", "high"))
    return f"{value}{sign} ({low} to {high})" if pd.notna(row["low"]) else f"{value}{sign}"
