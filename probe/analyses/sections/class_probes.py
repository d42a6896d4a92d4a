"""Linear probes for any classes: a task's labels, or the values of another column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from probe.analyses import scoring
from probe.analyses.charts import Chart, Curves, Heatmap
from probe.analyses.held_out import HeldOut
from probe.analyses.result import Result, stack, summary_rows
from probe.analyses.sections import probe_fitting as probing
from probe.analyses.sections import probe_targets
from probe.analyses.sections.probe_fitting import BASELINES, ByProbe, Key, trained_on
from probe.analyses.wording import extremes, listing, percent
from probe.arrays import Float32
from probe.metrics import Metric
from probe.observers import Answers
from probe.randomness import random_stream
from probe.stats.evidence import beats_chance
from probe.stats.intervals import Estimate
from probe.stats.logistic import predict
from probe.stimuli import StimulusSet
lazy from probe.models.model import Model

# Both bound the features that are held at once. Only `trials` raises the first.
MOST_FITTED, TESTED_AT_ONCE = 6400, 4096
BALANCED = "balanced_accuracy"
SHOWN_METRICS = (BALANCED, "accuracy", "auc")

METRICS = {BALANCED: Metric("Balanced accuracy", "The mean of each class’s accuracy.", "%")}
METHOD = [
    "Each probe is a logistic regression, multinomial for more than two classes, that names a picture’s class from "
    "its frozen features. It is fitted on a set’s training split, with the classes weighted equally, and tested on "
    f"held-out pictures. {probing.FITTING_METHOD}",
    "Balanced accuracy is the mean of each class’s accuracy. Answers that ignore the picture score at most one over "
    "the number of classes tested, however common each class is.",
    probing.BASELINE_METHOD,
    scoring.INTERVAL_METHOD + " They leave out the variation between training samples.",
]


class Plan(NamedTuple):
    target: str
    layer: str  # that the matrix and the baselines read
    training: dict[str, StimulusSet]
    tests: dict[str, StimulusSet]
    left_out: list[str]
    sizes: list[str]  # of the training sets, in words


def run(
    model: Model, held_out: HeldOut, wholes: list[StimulusSet], trials: int, target: str, layer: str, baselines: bool
) -> Result:
    plan = _plan(held_out, wholes, trials, target, layer)
    scored = measure(model, held_out, plan, baselines)
    return present(model, held_out, plan, scored, summarise(scored, plan))


def _plan(held_out: HeldOut, wholes: list[StimulusSet], trials: int, target: str, layer: str) -> Plan:
    """The test sets go into `held_out`, without any object that a probe is fitted on."""
    usable = []
    for whole in wholes:
        with held_out.skipping(whole.name, optional=False):
            if target == probe_targets.LABEL:
                wholes[0].task.require(whole.task, whole.name)
            probe_targets.check(whole, target)
            usable.append(whole)
    if not usable:
        held_out.checked()  # says why each was skipped
    training, sizes = [], []
    for part in probing.training_parts(usable, "Put its pictures in train and test folders, or add a split column."):
        count = min(held_out.count(part, trials), max(trials, MOST_FITTED))
        training.append(part.sample(count, random_stream(held_out.seed, "fitting")))
        of_all = "" if part.is_design or count >= len(part) else f" of the {len(part):,}"
        sizes.append(f"{len(training[-1]):,}{of_all} training pictures of {part.name}")
    held_out.seen = frozenset(held_out.seen).union(*(part.keys() for part in training))
    held_out.add(usable, max(2, trials // 4))
    tests = held_out.checked().by_name()
    sets = probe_targets.relabelled([each for each in training if each.name in tests], held_out.sets, target)
    return Plan(target, layer, _by_name(sets.training), _by_name(sets.tests), sets.left_out, sizes)


def _by_name(sets: Sequence[StimulusSet]) -> dict[str, StimulusSet]:
    return {each.name: each for each in sets}


class Probe(NamedTuple):
    layer: str
    weights: Float32


def measure(model: Model, held_out: HeldOut, plan: Plan, baselines: bool) -> dict[Key, pd.DataFrame]:
    """Fits every probe, and scores it on the held-out trials."""
    fitted = {name: _fitted(model, fitting, plan.layer, baselines) for name, fitting in plan.training.items()}
    across = {trained_on(name): probes[plan.layer] for name, probes in fitted.items()}
    scored: dict[Key, pd.DataFrame] = {}
    for name, test in plan.tests.items():
        # With one set, the matrix would only repeat that layer's probe.
        probes = (across if len(plan.tests) > 1 else {}) | fitted.get(name, {})
        for condition, answers in _answers(model, test, probes).items():
            judged = probing.permuted(test) if condition == "permuted_labels" else test
            scored[name, condition] = scoring.with_answers(judged, answers)
    for name, fitting in plan.training.items() if baselines else ():
        test = plan.tests[name]
        scored[name, "raw_pixels"] = scoring.with_answers(test, _kept(probing.from_pixels(model, fitting, test)))
        with held_out.skipping("The random-backbone baseline"):
            random = probing.random_backbone(model)
            [features] = probing.features_of(random, fitting, [plan.layer]).values()
            [answers] = _answers(random, test, {"": Probe(plan.layer, probing.fit(model, fitting, features))}).values()
            scored[name, "random_backbone"] = scoring.with_answers(test, answers)
    return {key: table.assign(condition=key[1]) for key, table in scored.items()}


def _fitted(model: Model, fitting: StimulusSet, layer: str, baselines: bool) -> dict[str, Probe]:
    """By condition."""
    features = probing.features_of(model, fitting, model.layers)
    probes = {name: Probe(name, probing.fit(model, fitting, values)) for name, values in features.items()}
    if baselines:
        probes["permuted_labels"] = Probe(layer, probing.fit(model, probing.permuted(fitting), features[layer]))
    return probes


def _answers(model: Model, test: StimulusSet, probes: Mapping[str, Probe]) -> dict[str, Answers]:
    layers = list(dict.fromkeys(probe.layer for probe in probes.values()))
    part_of_row = np.arange(len(test)) // TESTED_AT_ONCE
    parts: dict[str, list[Answers]] = {condition: [] for condition in probes}
    for part in np.unique(part_of_row):
        features = probing.features_of(model, test.where(part_of_row == part), layers)
        for condition, probe in probes.items():
            parts[condition].append(_kept(predict(probe.weights, features[probe.layer])))
    return {condition: _joined(each) for condition, each in parts.items()}


def _kept(scores: Float32) -> Answers:
    """Margins are kept, for the AUC. A score for each of many classes, at every layer, would swamp the trials."""
    return Answers.from_scores(scores) if scores.ndim == 1 else Answers(scores.argmax(axis=1))


def _joined(parts: Sequence[Answers]) -> Answers:
    scores = [each.scores for each in parts if each.scores is not None]
    return Answers(np.concatenate([each.labels for each in parts]), np.concatenate(scores) if scores else None)


def summarise(scored: Mapping[Key, pd.DataFrame], plan: Plan) -> ByProbe:
    estimates = {}
    for (name, condition), table in scored.items():
        metrics, chance = scoring.measure(table, plan.tests[name].task), _chance(plan.tests[name])
        balanced = metrics["adjusted_accuracy"].scaled(1 - chance, shift=chance).within(0, 1)
        estimates[name, condition] = metrics | {BALANCED: replace(balanced, metric=METRICS[BALANCED])}
    return estimates


def _chance(test: StimulusSet) -> float:
    return 1 / test.trials["label"].nunique()


def present(
    model: Model, held_out: HeldOut, plan: Plan, scored: Mapping[Key, pd.DataFrame], estimates: ByProbe
) -> Result:
    names, tests = list(plan.training), list(plan.tests.values())
    cautions = [*plan.left_out, *probing.memorising_in_words(tests)]
    return Result(
        title="Probes",
        finding=" ".join([*_finding(model.name, plan, estimates), *cautions]),
        details=[
            *(probing.by_layer_in_words(name, model.layers, estimates, BALANCED) for name in names),
            *_lone_examples(plan),
        ],
        summary=stack(summary_rows(*key, _shown(metrics)) for key, metrics in estimates.items()),
        trials=stack(scored.values()),
        method=METHOD,
        notes=[
            f"The finding and the baselines read the layer “{plan.layer}”; for CLIP, “embedding” follows the "
            f"projection. Probes were fitted on {listing(plan.sizes)}."
        ],
        skipped=held_out.skipped,
        labels=BASELINES | {trained_on(name): f"Trained on {name}" for name in names},
        task=tests[0].task,
        paired={"accuracy": "correct"},
        charts=list(_charts(model.layers, plan, estimates)),
        tables={"stimuli": held_out.table()},
    )


def _shown(metrics: Mapping[str, Estimate]) -> dict[str, Estimate]:
    return {metric: metrics[metric] for metric in SHOWN_METRICS if metric in metrics}


def _finding(model: str, plan: Plan, estimates: ByProbe) -> Iterator[str]:
    names, classes = list(plan.training), len(next(iter(plan.tests.values())).task.choices)
    what = f"the {classes:,} classes" if plan.target == probe_targets.LABEL else f"{classes:,} values of {plan.target}"
    own = [
        f"{percent(estimates[name, plan.layer][BALANCED])} on {name}, where chance is {_chance(plan.tests[name]):.1%}"
        for name in names
    ]
    yield (
        f"At telling {what} apart, a linear probe on {plan.layer} of {model} has a balanced accuracy of "
        f"{'; '.join(own)}."
    )
    if unproven := [name for name in names if not beats_chance(estimates[name, plan.layer], among=len(names))]:
        yield f"It is not reliably above chance on {listing(unproven)}."
    if across := probing.across_sets(names, estimates, BALANCED):
        yield f"On sets that it was not fitted on, that {extremes(across)}."
    for name, test in plan.tests.items():
        if (tested := test.trials["label"].nunique()) < classes:
            yield f"Only {tested:,} of the {classes:,} occur in the test pictures of {name}."


def _lone_examples(plan: Plan) -> Iterator[str]:
    for name, fitting in plan.training.items():
        counts = fitting.trials["label"].value_counts(sort=False)
        if lone := [f"“{fitting.task.words[label]}”" for label in counts.index[counts == 1]]:
            yield f"{name}: a probe has only one picture to learn from for {listing(lone, probe_targets.MOST_NAMED)}."


def _charts(layers: list[str], plan: Plan, estimates: ByProbe) -> Iterator[Chart]:
    if len(plan.tests) > 1:
        cells = [[estimates[test, trained_on(name)][BALANCED] for test in plan.tests] for name in plan.training]
        yield Heatmap(
            "Balanced accuracy (%)",
            "Trained on",
            "Tested on",
            tuple(plan.training),
            tuple(plan.tests),
            values=tuple(tuple(cell.value for cell in row) for row in cells),
            texts=tuple(tuple(map(probing.accuracy_cell, row)) for row in cells),
            caption="Every cell is tested on trials that no probe was fitted on, and has its 95% interval below it.",
        )
    caption = "Held-out balanced accuracy, with its 95% interval as a band. The last point is the embedding."
    for name in plan.training:
        yield Curves(name, "Layer", probing.layer_curves(name, layers, estimates, BALANCED), caption, floor=0)
