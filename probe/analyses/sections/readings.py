"""An untuned observer answers each trial in several ways: by layer, by wording, or with a baseline in its place."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from probe.analyses import scoring
from probe.analyses.charts import Curve, Curves, Dots
from probe.analyses.result import WHOLE_SET, Result, stack, summary_rows
from probe.analyses.sections import threshold_transfer, wordings
from probe.analyses.sections.wordings import Found, Place
from probe.analyses.wording import listing, percent
from probe.observers.cosine import BASELINES, Cosine
from probe.observers.prompted import Prompted
from probe.observers.untuned import Untuned
from probe.stats.evidence import beats_chance, reliably_above, reliably_below
from probe.stats.intervals import Estimate, Units, difference
from probe.tasks import Task

LAYER = "layer_"
OF_A_READING = ("accuracy", "auc", "unanswered")
LAYER_CAPTION = "Each layer has a fit of its own, and the last is the embedding. Bands are 95% intervals."
LAYER_METHOD = (
    "The layers are shown for description. To report the best of them, name it with --layer and test it on other "
    "objects. The random encoder has the same architecture and layer; raw pixels are compared by their correlation."
)


def add(result: Result, observer: Untuned) -> None:
    """To whichever suite's result, wherever it gives an accuracy."""
    result.method += observer.method()
    names = {
        key: words
        for key, words in observer.reading_names.items()
        if scoring.of_reading("decision", key) in result.trials
    }
    places = _scored_places(result)
    found = {place: _measured(trials, list(names), result) for place, trials in places.items()}
    rows = [summary_rows(name, _named(key, condition), metrics)
            for (name, condition), each in found.items() for key, metrics in each.items()]  # fmt: skip
    result.summary = stack([result.summary, *rows])
    for _, condition in found:
        under = "" if condition == WHOLE_SET else f", {result.labels.get(condition, condition)}"
        result.labels = result.labels | {_named(key, condition): f"{words}{under}" for key, words in names.items()}
    if keys := [key for key in names if key.startswith(LAYER)]:
        result.folded = result.folded | {LAYER: "By layer"}
        _layers(result, found, keys)
    if isinstance(observer, Prompted):
        wordings.add(result, observer, found, list(_plain(found)), _named)
    if baselines := [key for key in BASELINES if key in names]:
        _baselines(result, found, places, baselines)
    if isinstance(observer, Cosine):
        threshold_transfer.add(result, _plain(places))
    result.gather_descriptions()
    result.summary = result.summary.fillna({"model": result.model, "analysis": result.analysis})


def _named(reading: str, condition: str) -> str:
    return reading if condition == WHOLE_SET else f"{reading},{condition}"


def _scored_places(result: Result) -> dict[Place, pd.DataFrame]:
    trials, summary = result.trials_as_summarised, result.summary
    if not {"stimuli", "condition", "label", "decision"} <= set(trials):
        return {}
    scored = set(summary[summary["metric"] == "accuracy"][["stimuli", "condition"]].itertuples(index=False, name=None))
    is_users = {"layout", "given_layout"} <= set(trials) and trials["given_layout"].equals(trials["layout"])
    if "layout" in trials and not is_users:  # without object ids, the images of one layout still show one object
        trials = trials.assign(trial=trials["layout"])
    parts = trials.groupby(["stimuli", "condition"], sort=False)
    return {
        (str(name), str(key)): part.dropna(axis=1, how="all") for (name, key), part in parts if (name, key) in scored
    }


def _plain[T](by_place: Mapping[Place, T]) -> dict[Place, T]:
    """A set's first condition is its plain one."""
    firsts: dict[str, Place] = {}
    for place in by_place:
        firsts.setdefault(place[0], place)
    return {place: by_place[place] for place in firsts.values()}


def _measured(trials: pd.DataFrame, readings: list[str], result: Result) -> dict[str, dict[str, Estimate]]:
    units, found = Units(trials), {}
    for reading in readings:
        metrics = scoring.measure(scoring.as_read(trials, reading), result.task, units)
        found[reading] = {name: each for name, each in metrics.items() if name in OF_A_READING}
    return found


def _layers(result: Result, found: Found, keys: list[str]) -> None:
    """A chart for each condition, with a curve for each set."""
    for condition in dict.fromkeys(condition for _, condition in found):
        sets = [name for name, other in found if other == condition]
        has_auc = all("auc" in found[name, condition][keys[0]] for name in sets)
        metric, words = ("auc", "AUC") if has_auc else ("accuracy", "Accuracy")
        points = tuple((_named(key, condition), float(number)) for number, key in enumerate(keys))
        curves = tuple(Curve(name, name, points, metric) for name in sets)
        title = f"{words} by layer" + ("" if condition == WHOLE_SET else f": {result.labels.get(condition, condition)}")
        floor = result.task.chance - 0.05
        result.charts.append(Curves(title, "Layer", curves, LAYER_CAPTION, floor, words, shares=not has_auc))
    if found:
        result.method.append(LAYER_METHOD)


def _baselines(result: Result, found: Found, places: Mapping[Place, pd.DataFrame], keys: list[str]) -> None:
    rows = []
    for name, condition in _plain(found):
        rows.append((name, condition, f"{name}, the encoder"))
        rows += [(name, _named(key, condition), f"{name}, {BASELINES[key].lower()}") for key in keys]
        where = result.place_in_words(name, condition)
        sentences = _against_baselines(where, places[name, condition], found[name, condition], keys, result.task)
        result.details.append(" ".join(sentences))
    if rows:
        result.charts.append(
            Dots("Beside the baselines", scoring.charted(result.trials), tuple(rows), result.task.chance)
        )
    result.folded = result.folded | {f"{key},": "Baselines" for key in keys}


def _against_baselines(
    name: str, trials: pd.DataFrame, found: Mapping[str, Mapping[str, Estimate]], keys: list[str], task: Task
) -> Iterator[str]:
    scores = [f"{BASELINES[key].lower()} {percent(found[key]['accuracy'])}" for key in keys]
    yield f"On {name}, the baselines’ accuracies are: {listing(scores)}."
    units, rows = Units(trials), np.ones(len(trials), bool)
    read = {key: scoring.as_read(trials, key) for key in keys}
    leads = {key: difference(units, trials["correct"], each["correct"], rows) for key, each in read.items()}

    def follows_labels(scored: pd.DataFrame) -> bool:
        """With one label, or unbalanced ones, a mere leaning to one answer can lead."""
        return beats_chance(scoring.measure(scored, task, units))

    if all(reliably_above(lead, 0) for lead in leads.values()) and follows_labels(trials):
        yield "The encoder reliably beats them."
    elif better := [key for key in keys if reliably_below(leads[key], 0, len(keys)) and follows_labels(read[key])]:
        yield f"The encoder is reliably worse than the {listing([BASELINES[key].lower() for key in better])}."
    else:
        yield f"The encoder is not shown to tell the labels apart better than {'both' if len(keys) > 1 else 'they do'}."
