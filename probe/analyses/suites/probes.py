"""Can a linear probe read the relation, or any classes, from frozen features, and from which layer on?

Pairs follow A.7 and Table 12.
"""

from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple, Unpack

import pandas as pd

from probe.analyses import paper, scoring, selection
from probe.analyses.charts import Chart, Curves, Heatmap
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli
from probe.analyses.registry import analysis
from probe.analyses.result import PAPER_STYLE, Result, stack, summary_rows
from probe.analyses.scoring import MAIN_SETS
from probe.analyses.sections import class_probes, probe_targets
from probe.analyses.sections import probe_fitting as probing
from probe.analyses.sections.probe_fitting import BASELINES, ByProbe, Key, trained_on
from probe.analyses.sections.probe_scoring import score_probes
from probe.analyses.wording import extremes, listing, percent
from probe.errors import unknown
from probe.randomness import random_stream
from probe.stats.evidence import beats_chance
from probe.stats.intervals import Estimate
from probe.stimuli import StimulusSet
from probe.stimuli.options import Options
from probe.tasks import SAME_DIFFERENT
lazy from probe.models.model import Model

SHOWN_METRICS = ("accuracy", "auc")

METHOD = [
    "Each probe is a logistic regression that tells “same” pairs from “different” ones by a picture’s frozen features. "
    "It is fitted on a set’s training objects and tested on other objects. " + probing.FITTING_METHOD,
    probing.BASELINE_METHOD,
    scoring.INTERVAL_METHOD + " They leave out the variation between training samples.",
]


class Measurement(NamedTuple):
    layer: str  # that the matrix and the baselines read
    fitted_on: dict[str, int]  # the number of trials, by set
    scored: dict[Key, pd.DataFrame]


@analysis(needs=["embeddings"])
def probes(
    model: Model,
    stimuli: Stimuli = None,
    *,
    trials: int = 1024,
    layer: str = "embedding",
    target: str = probe_targets.LABEL,
    baselines: bool = True,
    **options: Unpack[SetOptions],
) -> Result:
    """Linear probes on frozen features: training set by test set, and layer by layer.

    `trials` is the number that each probe is fitted on. The matrix reads `layer`, one of `model.layers`. `target` is
    the column of the trials that a probe reads.
    """
    if layer not in model.layers:
        raise unknown("layer", layer, model.layers)
    Options(trials=trials)  # refuses what is out of range
    held_out, target = selection.whatever_the_head(model, stimuli, options), probe_targets.column_name(target)
    wholes = held_out.load(MAIN_SETS if stimuli is None else stimuli, optional=stimuli is None)
    if target != probe_targets.LABEL or not selection.has_pairs(wholes):
        return class_probes.run(model, held_out, selection.with_joint_classes(wholes), trials, target, layer, baselines)
    training = _split(held_out, wholes, trials)
    scored = score_probes(model, held_out, training, held_out.by_name(), layer, baselines)
    measured = Measurement(layer, {name: len(fitting) for name, fitting in training.items()}, scored)
    return present(model, held_out, measured, summarise(measured))


def _split(held_out: HeldOut, given: list[StimulusSet], trials: int) -> dict[str, StimulusSet]:
    """The trials to fit on. The test sets go into `held_out`, without any object that a probe is fitted on."""
    wholes = []
    for whole in given:
        with held_out.skipping(whole.name, optional=False):
            SAME_DIFFERENT.require(whole.task, whole.name)
            wholes.append(whole)
    parts = probing.training_parts(wholes, "Add one, such as SQU.")
    held_out.seen = frozenset(held_out.seen).union(*(part.keys() for part in parts))
    held_out.add(wholes, max(2, trials // 4))
    held_out.checked()
    return {
        part.name: part.sample(held_out.count(part, trials), random_stream(held_out.seed, "fitting")) for part in parts
    }


def summarise(measured: Measurement) -> ByProbe:
    return {key: scoring.measure(table) for key, table in measured.scored.items()}


def present(model: Model, held_out: HeldOut, measured: Measurement, estimates: ByProbe) -> Result:
    layer, names, tests = measured.layer, list(measured.fitted_on), held_out.by_name()
    accuracy = {key: metrics["accuracy"] for key, metrics in estimates.items()}
    is_like_the_paper = model.training is None and layer == "embedding"
    published = _published(model, names, held_out.sets if is_like_the_paper else [])
    sizes = listing([f"{count:,} trials of {name}" for name, count in measured.fitted_on.items()])
    return Result(
        title="Probes",
        finding=" ".join([_finding(model.name, layer, names, estimates), *_caveats(tests)]),
        details=[probing.by_layer_in_words(name, model.layers, estimates) for name in names],
        summary=stack(summary_rows(*key, _shown(metrics)) for key, metrics in estimates.items()),
        trials=stack(measured.scored.values()),
        method=METHOD,
        notes=[
            f"The matrix and the baselines read the layer “{layer}”; for CLIP, “embedding” follows the projection. "
            f"Probes were fitted on {sizes}; the paper used 6,400."
        ],
        skipped=held_out.skipped,
        labels=BASELINES | {trained_on(name): f"Trained on {name}" for name in names},
        task=SAME_DIFFERENT,
        paired={"accuracy": "correct"},
        charts=[
            _matrix(names, list(tests), accuracy, published),
            *(_by_layer(name, model.layers, estimates) for name in names),
        ],
        tables={"stimuli": held_out.table(), "paper": published},
        table_styles={"paper": PAPER_STYLE},
    )


def _published(model: Model, fitted_on: list[str], tests: list[StimulusSet]) -> pd.DataFrame:
    metrics = {"accuracy": "probe_accuracy"}
    return stack(paper.beside(model, tests, trained_on(name), metrics=metrics, trained_on=name) for name in fitted_on)


def _shown(metrics: dict[str, Estimate]) -> dict[str, Estimate]:
    return {metric: metrics[metric] for metric in SHOWN_METRICS if metric in metrics}


def _matrix(rows: list[str], columns: list[str], accuracy: Mapping[Key, Estimate], published: pd.DataFrame) -> Chart:
    theirs = published.set_index(["stimuli", "condition"])["value"].to_dict()
    cells = [[(column, trained_on(row)) for column in columns] for row in rows]
    return Heatmap(
        "Probe accuracy (%)",
        "Trained on",
        "Tested on",
        tuple(rows),
        tuple(columns),
        values=tuple(tuple(accuracy[cell].value for cell in row) for row in cells),
        texts=tuple(tuple(_cell_text(accuracy[cell], theirs.get(cell)) for cell in row) for row in cells),
        caption="Every cell is tested on trials that no probe was fitted on, and has its 95% interval below it.",
        palest=0.45,
    )


def _cell_text(accuracy: Estimate, published: float | None) -> str:
    ours = probing.accuracy_cell(accuracy)
    return ours if published is None else f"{ours}\npaper {100 * published:.1f}"


def _by_layer(name: str, layers: list[str], estimates: ByProbe) -> Chart:
    caption = "Held-out accuracy, with its 95% interval as a band. The last point is the embedding."
    return Curves(name, "Layer", probing.layer_curves(name, layers, estimates), caption)


def _caveats(tests: Mapping[str, StimulusSet]) -> Iterator[str]:
    if folders := [name for name, each in tests.items() if _is_from_a_folder(each)]:
        yield f"The pairs are made from the pictures of {listing(folders)}; subfolders are not treated as classes."
    yield from probing.memorising_in_words(list(tests.values()))


def _is_from_a_folder(stimuli: StimulusSet) -> bool:
    """A folder's objects are named by their files, and no source is credited for them."""
    return not stimuli.credit and any(PurePosixPath(name).suffix for name in stimuli.object_ids)


def _finding(model: str, layer: str, names: list[str], estimates: ByProbe) -> str:
    own = listing([f"{percent(estimates[name, layer]['accuracy'])} on {name}" for name in names])
    words = f"At telling “same” pairs from “different” ones, a linear probe on {layer} of {model} scores {own}."
    if unproven := [name for name in names if not beats_chance(estimates[name, layer], among=len(names))]:
        words += f" It is not reliably above chance on {listing(unproven)}."
    across = probing.across_sets(names, estimates)
    return f"{words} On sets that it was not fitted on, accuracy {extremes(across)}." if across else words
