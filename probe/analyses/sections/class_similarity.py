"""Are the embeddings of one class more alike than those of two?"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from probe.analyses import scoring, wording
from probe.analyses.charts import Chart, Heatmap, Histograms, Map
from probe.analyses.held_out import HeldOut
from probe.analyses.result import Result, TableStyle, stack, summary_rows
from probe.analyses.sections import embedding
from probe.analyses.sections.embedding import MAPS, STAGES
from probe.arrays import Arrays, Float32
from probe.errors import Unsuitable
from probe.metrics import Metric
from probe.stats import cosines
from probe.stats.evidence import LEAST_TRIALS, reliably_above, reliably_below
from probe.stats.intervals import Estimate, Units, mean
from probe.stimuli import StimulusSet
from probe.tasks import Task
from probe.trial_table import unit_ids
lazy from probe.models.model import Model

MOST_CLASSES_SHOWN = 20  # the commonest; the saved table has all
KINDS = {"within_cosine": "Within a class", "between_cosine": "Between classes"}
SEPARATION, CHANGE = "separation", "separation_change"
TERMS = {metric: f"{metric}_term" for metric in (*KINDS, SEPARATION)}  # columns of the trials, with these means
REACH = dict.fromkeys(KINDS, 1) | {SEPARATION: 2, CHANGE: 4}  # how far from 0 each can lie

Key = tuple[str, str]  # a set and a stage
Summary = dict[Key, dict[str, Estimate]]

METRICS = {
    "within_cosine": Metric("Within a class", "The mean cosine between two pictures of one class.", decimals=3),
    "between_cosine": Metric("Between classes", "The mean cosine between pictures of two classes.", decimals=3),
    SEPARATION: Metric("Separation", "The cosine within a class, minus that between classes.", decimals=3),
    CHANGE: Metric("Change by tuning", "The separation, minus that before fine-tuning.", decimals=3),
}
METHOD = (
    "Each mean is over every two pictures, so a large class counts for more than a small one. Copies are not compared, "
    "and neither are pictures that share an object’s id, unless images are held out. "
    "The separation also grows when all embeddings spread out, so it does not rank models by how well their classes "
    "can be told apart; the probes suite does."
)


class Measurement(NamedTuple):
    layer: str
    shown: list[int]  # the labels that the charts show
    cosines: dict[Key, cosines.ByClass]
    tables: dict[Key, pd.DataFrame]
    maps: Arrays


def run(model: Model, held_out: HeldOut, layer: str) -> Result:
    task = held_out.sets[0].task
    held_out.map(lambda each: task.require(each.task, each.name))
    measured = measure(model, held_out, layer)
    return present(model.name, held_out, measured, summarise(measured))


def measure(model: Model, held_out: HeldOut, layer: str) -> Measurement:
    stages, embedded, found, tables = embedding.stages(model, held_out), {}, {}, {}

    def measure_set(stimuli: StimulusSet) -> None:
        stimuli.prepare()
        for stage, network in stages.items():
            key = stimuli.name, stage
            embedded[key] = embedding.embed(network, stimuli, stimuli.name, layer)
            found[key] = _by_class(stimuli, embedded[key])
            within, between = map(cosines.terms, found[key].totals, found[key].partners, strict=True)
            terms = dict(zip(TERMS.values(), (within, between, within - between), strict=True))
            tables[key] = stimuli.trials.assign(stimuli=stimuli.name, condition=stage, **terms)

    held_out.map(measure_set)
    counts = pd.concat(each.trials["label"] for each in held_out.sets).value_counts().sort_index()
    shown = sorted(counts.nlargest(MOST_CLASSES_SHOWN).index)
    maps = _maps(held_out, {each.name: embedded[each.name, "all"] for each in held_out.sets}, shown, model.cache)
    return Measurement(layer, shown, found, tables, maps)


def _by_class(stimuli: StimulusSet, embeddings: Float32) -> cosines.ByClass:
    ids = unit_ids(stimuli.trials).to_numpy()
    objects = pd.factorize(ids.ravel())[0].reshape(ids.shape)
    found = cosines.by_class(embeddings, stimuli.trials["label"].to_numpy(), len(stimuli.task.choices), objects)
    if not found.partners.any(axis=1).all():
        raise Unsuitable(
            f"Cosines within and between classes need two classes, and two pictures of one class that share no "
            f"object. The {len(stimuli):,} test pictures of {stimuli.name} lack them. Add some."
        )
    return found


def _maps(held_out: HeldOut, embedded: dict[str, Float32], shown: list[int], cache: bool) -> Arrays:
    """Each class is a group, and so has a colour. All get the mark of the last label, which is a dot."""
    kept = {each.name: each.trials["label"].isin(shown).to_numpy() for each in held_out.sets}
    sets = {each.name: each.where(kept[each.name]) for each in held_out.sets if kept[each.name].any()}
    arrays = embedding.maps(sets, {name: embedded[name][kept[name]] for name in sets}, cache)
    labels, last = arrays["map_labels"], held_out.sets[0].task.labels[-1]
    return arrays | {"map_groups": np.searchsorted(shown, labels), "map_labels": np.full_like(labels, last)}


def summarise(measured: Measurement) -> Summary:
    summary = {}
    for (name, stage), table in measured.tables.items():
        units, every = Units(table), np.ones(len(table), bool)
        found = {metric: mean(units, table[TERMS[metric]], every) for metric in TERMS}
        if stage == "all" and (before := measured.tables.get((name, "before_tuning"))) is not None:
            found[CHANGE] = mean(units, table[TERMS[SEPARATION]] - before[TERMS[SEPARATION]], every)
        # Two pictures of a class give one cosine, which says nothing of how cosines vary.
        if units.independent(measured.cosines[name, stage].partners[0] > 0) < LEAST_TRIALS:
            found = {metric: replace(each, low=-REACH[metric], high=REACH[metric]) for metric, each in found.items()}
        summary[name, stage] = {metric: each.within(-REACH[metric], REACH[metric]) for metric, each in found.items()}
    return summary


def present(model: str, held_out: HeldOut, measured: Measurement, summary: Summary) -> Result:
    task, names = held_out.sets[0].task, list(held_out.by_name())
    charts, histograms = _histograms(measured)
    finding = [line for name in names for line in _in_words(model, name, summary, among=len(names))]
    if recurring := [each.name for each in held_out.sets if each.object_ids and each.hold_out == "images"]:
        finding.append(
            f"Only images of {wording.listing(recurring)} are held out, so pictures that share an object are compared "
            "too, and may account for any likeness."
        )
    return Result(
        title="Similarity",
        finding=" ".join(finding),
        summary=stack(summary_rows(*key, metrics) for key, metrics in summary.items()),
        trials=stack(measured.tables.values()),
        method=[METHOD, scoring.INTERVAL_METHOD],
        notes=[embedding.layer_in_words(measured.layer)],
        skipped=[*held_out.skipped, *embedding.skipped_maps(measured.maps)],
        labels=STAGES,
        task=task,
        metrics=METRICS,
        paired=TERMS,
        charts=[*charts, *_class_charts(measured, task, names)],
        tables={"stimuli": held_out.table(), "cosines": _matrix_table(measured, task)},
        table_styles={"cosines": TableStyle(role="saved")},
        arrays=histograms | measured.maps,
    )


def _in_words(model: str, name: str, summary: Summary, among: int) -> Iterator[str]:
    found = summary[name, "all"]
    within, between, separation = (wording.number(found[metric], 3) for metric in TERMS)
    yield f"On {name}, the mean cosine in {model} is {within} within a class and {between} between classes."
    if reliably_above(found[SEPARATION], 0, among):
        yield f"Pictures of one class are more alike, by {separation}."
    else:
        yield f"The separation, {separation}, is not reliably above zero."
    if change := found.get(CHANGE):
        before = (
            f"Before fine-tuning, the separation was {wording.number(summary[name, 'before_tuning'][SEPARATION], 3)}"
        )
        if reliably_above(change, 0, among) or reliably_below(change, 0, among):
            yield f"{before}, so tuning {'widened' if change.value > 0 else 'narrowed'} it."
        else:
            yield f"{before}, which is not reliably different."


def _title(name: str, stage: str) -> str:
    return name if stage == "all" else f"{name}, {STAGES[stage].lower()}"


def _histograms(measured: Measurement) -> tuple[list[Chart], Arrays]:
    charts: list[Chart] = []
    arrays: Arrays = {}
    caption = "The cosines that the means are taken over. Each curve is scaled to its peak."
    for number, (key, found) in enumerate(measured.cosines.items()):
        names = {f"{metric}_{number}": words for metric, words in KINDS.items()}
        arrays |= dict(zip(names, found.histograms, strict=True))
        charts.append(Histograms(_title(*key), "Cosine", tuple(names.items()), caption))
    return charts, arrays


def _class_charts(measured: Measurement, task: Task, names: list[str]) -> Iterator[Chart]:
    classes, which = tuple(task.words[label] for label in measured.shown), ""
    if len(task.choices) > len(classes) == MOST_CLASSES_SHOWN:
        which = f" Only the {MOST_CLASSES_SHOWN} commonest classes are shown."
    matrices = {key: each.matrix[np.ix_(measured.shown, measured.shown)] for key, each in measured.cosines.items()}
    caption = f"The mean cosine × 100, by class. Each panel is shaded from its own lowest value.{which}"
    for key, matrix in matrices.items():
        if np.isfinite(matrix).any():
            values = tuple(tuple(None if np.isnan(cell) else cell for cell in row) for row in matrix.tolist())
            texts = tuple(tuple("" if cell is None else f"{100 * cell:z.0f}" for cell in row) for row in values)
            palest = min(float(np.nanmin(matrix)), 0.999)
            yield Heatmap(_title(*key), "Class", "Class", classes, classes, values, texts, caption, palest)
    caption = f"Each dot is a picture of {wording.listing(names)}, coloured by its class. Thumbnails show a few.{which}"
    yield from (Map(title, array, classes, caption) for array, title in MAPS.items() if array in measured.maps)


def _matrix_table(measured: Measurement, task: Task) -> pd.DataFrame:
    """A row for every two classes, and for each class with itself."""
    parts, choices = [], np.array(task.choices, object)
    for (name, stage), found in measured.cosines.items():
        rows, columns = np.nonzero(np.triu(np.isfinite(found.matrix)))
        cells = {"class": choices[rows], "other_class": choices[columns], "cosine": found.matrix[rows, columns]}
        parts.append(pd.DataFrame({"stimuli": name, "condition": stage, **cells}))
    return stack(parts)
