"""Linear probes for any classes: a task's labels, or the values of another column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from probe.analyses import scoring
from probe.analyses.charts import Chart, Curves, Heatmap
from probe.analyses.held_out import HeldOut
from probe.analyses.result import Result, stack, summary_rows
from probe.analyses.sections import probe_fitting as probing
from probe.analyses.sections import probe_targets
from probe.analyses.sections.probe_fitting import BASELINES, ByProbe, Key, trained_on
from probe.analyses.sections.probe_scoring import score_probes
from probe.analyses.wording import extremes, listing, percent
from probe.metrics import Metric
from probe.randomness import random_stream
from probe.stats.evidence import beats_chance
from probe.stats.intervals import Estimate
from probe.stimuli import StimulusSet
lazy from probe.models.model import Model

MOST_FITTED = 6400  # bounds the features that are held at once, unless `trials` is more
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
    # With one set, the matrix would only repeat that layer's probe.
    scored = score_probes(model, held_out, plan.training, plan.tests, layer, baselines, matrix=len(plan.tests) > 1)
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
