"""How alike are the model's embeddings, and does that explain its answers? (A.1.2 and A.8.)"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd

from probe.analyses import paper, scoring, selection, wording
from probe.analyses.charts import Chart, Histograms, Map
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli
from probe.analyses.registry import analysis
from probe.analyses.result import PAPER_STYLE, Result, stack, summary_rows
from probe.analyses.scoring import MAIN_SETS
from probe.analyses.sections import (
    account_by_layer,
    account_by_layer_report,
    class_similarity,
    embedding,
    lone_objects,
    threshold_account,
)
from probe.analyses.sections.embedding import MAPS, STAGES
from probe.analyses.sections.lone_objects import LoneObjects
from probe.analyses.wording import listing
from probe.arrays import Arrays, Indices, Ints
from probe.errors import Unsuitable, unknown
from probe.metrics import Metric
from probe.randomness import random_stream
from probe.stats import cosines
from probe.stats.intervals import Estimate, Units, mean
from probe.stimuli import StimulusSet
from probe.stimuli.options import CANVAS
from probe.stimuli.pictures.pixels import Pixels
from probe.stimuli.sources.noise import noise_square
from probe.stimuli.sources.puebla import FIGURES
from probe.tasks import SAME_DIFFERENT
lazy from probe.models.model import Model

NOISE, NOISE_IMAGES = "pure noise (baseline)", 64
LEAST_ACCOUNT_TRIALS, ACCOUNT_SHARE = 64, 1 / 8

Key = tuple[str, str]  # a set and a stage

METRICS = {"mean_cosine": Metric("Mean cosine", "The mean cosine between the embeddings of two stimuli.", decimals=3)}
METHOD = (
    "The distributions hold the cosines of all pairs of stimuli in a set. The baseline is images that are Gaussian "
    "noise throughout. The paper’s values are for 6,400 training stimuli; ours are for held-out ones."
)


class Measurement(NamedTuple):
    layer: str
    sets: dict[str, StimulusSet]  # without those that only the threshold account takes
    stages: list[str]
    tables: dict[Key, pd.DataFrame]
    histograms: dict[Key, Ints]
    maps: Arrays
    account: threshold_account.Measurement  # empty if it was skipped
    by_layer: dict[str, account_by_layer.Cosines]  # of the account's sets


class Summary(NamedTuple):
    mean_cosines: dict[Key, Estimate]
    account: threshold_account.Summary | None
    by_layer: account_by_layer.Summary | None


@analysis(needs=["embeddings"])
def similarity(
    model: Model,
    stimuli: Stimuli = None,
    *,
    trials: int = 512,
    layer: str = "embedding",
    **options: Unpack[SetOptions],
) -> Result:
    """Cosines before and after fine-tuning, the threshold account of failures at each layer, and maps.

    The threshold account takes an eighth of the `trials` (at least 64), and by default adds Puebla and Bowers' sets.
    Another task has no such account, and gets the cosines within and between its classes.
    """
    if layer not in model.layers:
        raise unknown("layer", layer, model.layers)
    held_out = selection.gathered(model, stimuli, MAIN_SETS, trials, options)
    if not selection.has_pairs(held_out.sets):
        return class_similarity.run(model, held_out, layer)
    held_out.map(lambda each: SAME_DIFFERENT.require(each.task, each.name))
    measured = measure(model, held_out, trials, layer, adds_figures=stimuli is None)
    return present(model, held_out, measured, summarise(measured))


def measure(model: Model, held_out: HeldOut, trials: int, layer: str, adds_figures: bool) -> Measurement:
    """With `adds_figures`, Puebla and Bowers' sets join `held_out`, for the threshold account alone."""
    held_out.map(lambda each: each.prepare())
    sets, stages = held_out.by_name(), embedding.stages(model, held_out)
    shown: dict[str, StimulusSet | _Noise] = {**sets, NOISE: _Noise(held_out.seed, min(trials, NOISE_IMAGES))}
    embedded = {
        (name, stage): embedding.embed(stages[stage], shown[name], name, layer) for name in shown for stage in stages
    }
    tables, histograms = {}, {}
    for (name, stage), embeddings in embedded.items():
        terms = cosines.contributions(embeddings)
        tables[name, stage] = shown[name].trials.assign(stimuli=name, condition=stage, cosine_term=terms)
        histograms[name, stage] = cosines.histogram(embeddings)

    account, by_layer = {}, {}
    with held_out.skipping("The threshold account"):
        for each in _sets_for_account(model, held_out, trials, adds_figures):
            objects = LoneObjects.of(each)
            reading = lone_objects.read(model, objects, layer)
            account[each.name] = threshold_account.measure(model, objects, reading.whole)
            if objects.is_first.sum() > 1:
                by_layer[each.name] = account_by_layer.measure(objects, reading, stages.get("before_tuning"))
    maps = embedding.maps(sets, {name: embedded[name, "all"] for name in sets}, model.cache)
    return Measurement(layer, sets, list(stages), tables, histograms, maps, account, by_layer)


class _Noise:
    """Images that are noise throughout."""

    def __init__(self, seed: int, count: int) -> None:
        self.seed, self.trials = seed, pd.DataFrame({"trial": [f"noise-{number}" for number in range(count)]})

    def __len__(self) -> int:
        return len(self.trials)

    def images(self, rows: Indices) -> Pixels:
        return np.stack([noise_square(random_stream(self.seed, "baseline", int(row)), CANVAS) for row in rows])


def _sets_for_account(model: Model, held_out: HeldOut, trials: int, adds_figures: bool) -> list[StimulusSet]:
    if model.head is None:
        raise Unsuitable(f"It explains answers, and {model.name} has no same-different head.")
    count = min(trials, max(LEAST_ACCOUNT_TRIALS, int(trials * ACCOUNT_SHARE)))
    if adds_figures:
        held_out.add(list(FIGURES), count, objects=None, canvas=None)
    usable = []
    for each in held_out.sets:
        with held_out.skipping(f"In the threshold account, {each.name}"):
            threshold_account.check(each)
            # From the trials above, whose margins the cache already holds. Files may come sorted by condition.
            order = each.trials if each.name in held_out.drawn else each.trials.sample(frac=1, random_state=0)
            place_in_label = order.groupby("label").cumcount().reindex(each.trials.index)
            usable.append(each.where(place_in_label < count / 2))
    return usable


def summarise(measured: Measurement) -> Summary:
    means = {key: _mean_cosine(table) for key, table in measured.tables.items()}
    if not measured.account:
        return Summary(means, None, None)
    account = threshold_account.summarise(measured.account)
    by_layer = account_by_layer.summarise(measured.by_layer, account.sets["auc"]) if measured.by_layer else None
    return Summary(means, account, by_layer)


def _mean_cosine(table: pd.DataFrame) -> Estimate:
    estimate = mean(Units(table), table["cosine_term"], np.ones(len(table), bool)).within(-1, 1)
    # Two images give one cosine, which says nothing of how cosines vary.
    return estimate if len(table) > 2 else replace(estimate, low=-1, high=1)


def present(model: Model, held_out: HeldOut, measured: Measurement, summary: Summary) -> Result:
    estimates = {key: {"mean_cosine": value} for key, value in summary.mean_cosines.items()}
    trials, method = list(measured.tables.values()), [METHOD]
    details: list[str] = []
    charts, histograms = _histograms(measured)
    if summary.account:
        estimates |= summary.account.estimates
        trials += [each.trials for each in measured.account.values()]
        details, scatter = threshold_account.present(summary.account)
        method.append(threshold_account.METHOD)
        charts.append(scatter)
    charts += [Map(title, array, tuple(measured.sets)) for array, title in MAPS.items() if array in measured.maps]
    like_the_papers = list(measured.sets.values()) if measured.layer == "embedding" else []
    result = Result(
        title="Similarity",
        finding=_finding(model.name, list(measured.sets), measured.stages, summary.mean_cosines),
        details=details,
        summary=stack(summary_rows(*key, metrics) for key, metrics in estimates.items()),
        trials=stack(trials),
        method=[*method, scoring.INTERVAL_METHOD],
        notes=[embedding.layer_in_words(measured.layer)],
        skipped=[*held_out.skipped, *embedding.skipped_maps(measured.maps)],
        labels=STAGES | {threshold_account.CONDITION: "Threshold account"},
        task=SAME_DIFFERENT,
        metrics=METRICS | threshold_account.METRICS,
        paired={"mean_cosine": "cosine_term"},
        charts=charts,
        tables={"paper": _published(model, like_the_papers, measured.stages), "stimuli": held_out.table()},
        table_styles={"paper": PAPER_STYLE},
        arrays=histograms | measured.maps,
    )
    if summary.by_layer:
        account_by_layer_report.add_to(result, summary.by_layer, model.training.stimuli if model.training else None)
    return result


def _histograms(measured: Measurement) -> tuple[list[Chart], Arrays]:
    """A chart for each stage, and the arrays that they draw."""
    charts: list[Chart] = []
    arrays: Arrays = {}
    caption = "All pairs of stimuli within each set, each curve scaled to its peak."
    for stage in measured.stages:
        names = {f"cosines_{stage}_{number}": name for number, name in enumerate([*measured.sets, NOISE])}
        arrays |= {key: measured.histograms[name, stage] for key, name in names.items()}
        charts.append(Histograms(STAGES[stage], "Cosine", tuple(names.items()), caption))
    return charts, arrays


def _published(model: Model, sets: list[StimulusSet], stages: list[str]) -> pd.DataFrame:
    metrics = {"mean_cosine": "mean_cosine"}
    # Table 13's NOISE is the baseline, and not the set of that name.
    baseline = [replace(each, name="NOISE", comparable=True) for each in sets[:1]]
    sets = [each for each in sets if each.name != "NOISE"] + baseline
    found = stack(
        paper.beside(model, sets, stage, metrics=metrics, trained_on=None if stage == "all" else "none")
        for stage in stages
    )
    return found.replace({"stimuli": {"NOISE": NOISE}})


def _finding(model: str, names: list[str], stages: list[str], means: Mapping[Key, Estimate]) -> str:
    def cosines_of(stage: str) -> str:
        own = listing([f"{wording.number(means[name, stage], 3)} on {name}" for name in names])
        return f"{own}; for noise, {wording.number(means[NOISE, stage], 3)}"

    words = f"The mean cosine between stimuli in {model} is {cosines_of('all')}."
    return f"{words} Before fine-tuning it was {cosines_of('before_tuning')}." if "before_tuning" in stages else words
