"""Can a linear probe read the relation from frozen features, and from which layer on? (A.7, Table 12.)"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd

from probe.analyses import paper, scoring
from probe.analyses.charts import Chart, Curve, Curves, Heatmap
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli
from probe.analyses.registry import analysis
from probe.analyses.result import PAPER_STYLE, Result, stack, summary_rows
from probe.analyses.scoring import MAIN_SETS
from probe.analyses.selection import some
from probe.analyses.wording import extremes, listing, percent
from probe.arrays import Float32
from probe.console import say
from probe.errors import Unsuitable, unknown
from probe.models.running.cache import remembered
from probe.randomness import random_stream
from probe.stats.evidence import beats_chance
from probe.stats.folds import object_folds
from probe.stats.intervals import Estimate
from probe.stats.logistic import fit_probe, predict
from probe.stimuli import StimulusSet
from probe.stimuli.options import Options
from probe.tasks import SAME_DIFFERENT
lazy from probe.models.loading.opening import untrained
lazy from probe.models.model import Model

FOLDS = 3
SHOWN_METRICS = ("accuracy", "auc")
PIXEL_SIDE, MOST_PIXEL_TRIALS = 28, 6400
BASELINES = {"permuted_labels": "Permuted labels", "raw_pixels": "Raw pixels", "random_backbone": "Random backbone"}

Key = tuple[str, str]  # a test set and a condition
ByProbe = Mapping[Key, dict[str, Estimate]]

METHOD = [
    "Each probe is a logistic regression that tells “same” pairs from “different” ones by a picture’s frozen features. "
    "It is fitted on a set’s training objects and tested on other objects. Features are standardised, and the penalty "
    "is chosen, inside three folds of the training objects. "
    "A ViT block is read at its class token, and a CNN stage as its mean.",
    f"The baselines are the same probe with all labels permuted, on the raw pixels at {PIXEL_SIDE} px of at most "
    f"{MOST_PIXEL_TRIALS:,} trials, and on the same architecture with random weights.",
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
    baselines: bool = True,
    **options: Unpack[SetOptions],
) -> Result:
    """Linear probes on frozen features: training set by test set, and layer by layer.

    `trials` is the number that each probe is fitted on. The matrix reads `layer`, one of `model.layers`.
    """
    if layer not in model.layers:
        raise unknown("layer", layer, model.layers)
    held_out = HeldOut.of(model, options)
    training = _split(held_out, stimuli, trials)
    measured = measure(model, held_out, training, layer, baselines)
    return present(model, held_out, measured, summarise(measured))


def _split(held_out: HeldOut, stimuli: Stimuli, trials: int) -> dict[str, StimulusSet]:
    """The trials to fit on. The test sets go into `held_out`, without any object that a probe is fitted on."""
    Options(trials=trials)  # refuses what is out of range
    wholes = []
    for whole in held_out.load(MAIN_SETS if stimuli is None else stimuli, optional=stimuli is None):
        with held_out.skipping(whole.name, optional=False):
            SAME_DIFFERENT.require(whole.task, whole.name)
            wholes.append(whole)
    parts = [whole.of_split("train") for whole in wholes if "train" in whole.splits and len(whole.splits) > 1]
    if not wholes:
        held_out.checked()  # says why each was skipped
    if not parts:
        raise Unsuitable("Probes need a set with a training split, and another split to test on. Add one, such as SQU.")
    held_out.seen = frozenset(held_out.seen).union(*(part.keys() for part in parts))
    held_out.add(wholes, max(2, trials // 4))
    held_out.checked()
    return {
        part.name: part.sample(held_out.count(part, trials), random_stream(held_out.seed, "fitting")) for part in parts
    }


def measure(
    model: Model, held_out: HeldOut, training: Mapping[str, StimulusSet], layer: str, baselines: bool
) -> Measurement:
    """Fits every probe, and scores it on the held-out trials."""
    tests = held_out.by_name()
    tested = {
        name: _features(model, each, model.layers if name in training else [layer]) for name, each in tests.items()
    }

    margins: dict[Key, Float32] = {}
    for name, fitting in training.items():
        features = _features(model, fitting, model.layers)
        weights = {key: _fit(model, fitting, values) for key, values in features.items()}
        margins |= {(other, _trained_on(name)): predict(weights[layer], tested[other][layer]) for other in tests}
        margins |= {(name, key): predict(weights[key], tested[name][key]) for key in features}
        if baselines:
            permuted = _fit(model, _permuted(fitting), features[layer])
            margins[name, "permuted_labels"] = predict(permuted, tested[name][layer])
            margins[name, "raw_pixels"] = _from_pixels(model, fitting, tests[name])
    if baselines:
        with held_out.skipping("The random-backbone baseline"):
            margins |= _from_random_backbone(model, training, tests, layer)

    scored = {}
    for (name, condition), values in margins.items():
        test = _permuted(tests[name]) if condition == "permuted_labels" else tests[name]
        scored[name, condition] = scoring.with_answers(test, values).assign(condition=condition)
    return Measurement(layer, {name: len(fitting) for name, fitting in training.items()}, scored)


def _trained_on(name: str) -> str:
    return f"trained_on_{name}"


def _features(model: Model, stimuli: StimulusSet, layers: list[str]) -> dict[str, Float32]:
    stimuli.prepare()
    say(f"Embedding {len(stimuli):,} images of {stimuli.name} with {model.name}.")
    return model.features(stimuli, layers)


def _fit(model: Model, stimuli: StimulusSet, features: Float32) -> Float32:
    labels = stimuli.trials["label"].to_numpy()
    if len(set(labels)) < 2:
        raise Unsuitable(f'A probe needs both "same" and "different" trials of {stimuli.name} to fit on. Add some.')
    return remembered(fit_probe, features, labels, object_folds(stimuli.trials, FOLDS), enabled=model.cache)


def _permuted(stimuli: StimulusSet) -> StimulusSet:
    """For testing too: where the relation dominates the features, any probe scores near 0 or 1 on the true labels."""
    labels = random_stream(0, "permuted", len(stimuli)).permutation(stimuli.trials["label"].to_numpy())
    return replace(stimuli, trials=stimuli.trials.assign(label=labels))


def _from_pixels(model: Model, fitting: StimulusSet, testing: StimulusSet) -> Float32:
    def pixels(stimuli: StimulusSet, start: int = 0) -> Float32:
        thumbnails = stimuli.thumbnails(PIXEL_SIDE, slice(start, start + MOST_PIXEL_TRIALS))
        return thumbnails.reshape(len(thumbnails), -1).astype(np.float32)

    fitting = fitting if len(fitting) <= MOST_PIXEL_TRIALS else some(fitting, MOST_PIXEL_TRIALS, seed=0)
    weights = _fit(model, fitting, pixels(fitting))
    return np.concatenate([predict(weights, pixels(testing, at)) for at in range(0, len(testing), MOST_PIXEL_TRIALS)])


def _from_random_backbone(
    model: Model, training: Mapping[str, StimulusSet], tests: Mapping[str, StimulusSet], layer: str
) -> dict[Key, Float32]:
    if (random := untrained(model)) is None:
        raise Unsuitable("probe cannot draw new weights for a module of your own.")
    margins = {}
    for name, fitting in training.items():
        weights = _fit(model, fitting, _features(random, fitting, [layer])[layer])
        margins[name, "random_backbone"] = predict(weights, random.embeddings(tests[name], layer))
    return margins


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
        details=[_by_layer_in_words(name, model.layers, estimates) for name in names],
        summary=stack(summary_rows(*key, _shown(metrics)) for key, metrics in estimates.items()),
        trials=stack(measured.scored.values()),
        method=METHOD,
        notes=[
            f"The matrix and the baselines read the layer “{layer}”; for CLIP, “embedding” follows the projection. "
            f"Probes were fitted on {sizes}; the paper used 6,400."
        ],
        skipped=held_out.skipped,
        labels=BASELINES | {_trained_on(name): f"Trained on {name}" for name in names},
        task=SAME_DIFFERENT,
        paired={"accuracy": "correct"},
        charts=[
            _matrix(names, list(tests), accuracy, published),
            *(_by_layer(name, model.layers, accuracy) for name in names),
        ],
        tables={"stimuli": held_out.table(), "paper": published},
        table_styles={"paper": PAPER_STYLE},
    )


def _published(model: Model, fitted_on: list[str], tests: list[StimulusSet]) -> pd.DataFrame:
    metrics = {"accuracy": "probe_accuracy"}
    return stack(paper.beside(model, tests, _trained_on(name), metrics=metrics, trained_on=name) for name in fitted_on)


def _shown(metrics: dict[str, Estimate]) -> dict[str, Estimate]:
    return {metric: metrics[metric] for metric in SHOWN_METRICS if metric in metrics}


def _matrix(rows: list[str], columns: list[str], accuracy: Mapping[Key, Estimate], published: pd.DataFrame) -> Chart:
    theirs = published.set_index(["stimuli", "condition"])["value"].to_dict()
    cells = [[(column, _trained_on(row)) for column in columns] for row in rows]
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
    ours = f"{100 * accuracy.value:.1f}\n{100 * accuracy.low:.0f}–{100 * accuracy.high:.0f}"
    return ours if published is None else f"{ours}\npaper {100 * published:.1f}"


def _by_layer(name: str, layers: list[str], accuracy: Mapping[Key, Estimate]) -> Chart:
    curves = [Curve("Probe", name, tuple((layer, depth) for depth, layer in enumerate(layers)))]
    curves += [Curve(words, name, ((key, 0),)) for key, words in BASELINES.items() if (name, key) in accuracy]
    caption = "Held-out accuracy, with its 95% interval as a band. The last point is the embedding."
    return Curves(name, "Layer", tuple(curves), caption)


def _by_layer_in_words(name: str, layers: list[str], estimates: ByProbe) -> str:
    """No layer is called the best: the highest of many is flattered by the trials that it was picked on."""
    if readable := [layer for layer in layers if beats_chance(estimates[name, layer], among=len(layers))]:
        words = (
            f"{name}: a probe is reliably above chance at {len(readable)} of {len(layers)} layers, first at "
            f"{readable[0]} with {percent(estimates[name, readable[0]]['accuracy'])}."
        )
    else:
        words = f"{name}: no layer’s probe is reliably above chance."
    floors = [
        f"{baseline.lower()} {percent(estimates[name, key]['accuracy'])}"
        for key, baseline in BASELINES.items()
        if (name, key) in estimates
    ]
    return f"{words} The baselines are {listing(floors)}." if floors else words


def _caveats(tests: Mapping[str, StimulusSet]) -> Iterator[str]:
    if folders := [name for name, each in tests.items() if _is_from_a_folder(each)]:
        yield f"The pairs are made from the pictures of {listing(folders)}; subfolders are not treated as classes."
    if blind := [name for name, each in tests.items() if not each.object_ids]:
        yield f"The objects of {listing(blind)} are unknown, so a probe may have memorised them."


def _is_from_a_folder(stimuli: StimulusSet) -> bool:
    """A folder's objects are named by their files, and no source is credited for them."""
    return not stimuli.credit and any(PurePosixPath(name).suffix for name in stimuli.object_ids)


def _finding(model: str, layer: str, names: list[str], estimates: ByProbe) -> str:
    own = listing([f"{percent(estimates[name, layer]['accuracy'])} on {name}" for name in names])
    words = f"At telling “same” pairs from “different” ones, a linear probe on {layer} of {model} scores {own}."
    if unproven := [name for name in names if not beats_chance(estimates[name, layer], among=len(names))]:
        words += f" It is not reliably above chance on {listing(unproven)}."
    across = {
        f"on {tested} (fitted on {fitted})": metrics["accuracy"]
        for (tested, key), metrics in estimates.items()
        for fitted in names
        if key == _trained_on(fitted) and fitted != tested
    }
    return f"{words} On sets that it was not fitted on, accuracy {extremes(across)}." if across else words
