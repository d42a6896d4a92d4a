"""Are shape and colour held apart in an object's tokens, and is a pair's relation? (Lepori et al., 2024.)"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd

from probe.analyses import scoring
from probe.analyses.charts import Chart, Curve, Curves
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli, as_list
from probe.analyses.registry import analysis
from probe.analyses.result import PLACES, Result, layer_name, stack, summary_rows
from probe.analyses.wording import listing, percent
from probe.arrays import Arrays, Float32, Mask
from probe.errors import ProbeError
from probe.metrics import Metric
from probe.stats.evidence import CHANCE, reliably_above
from probe.stats.intervals import Estimate, Estimates, Units, difference, share
from probe.stimuli import ComposedSet, StimulusSet
from probe.stimuli.feature_pairs import FEATURES, TASKS, on_grid, one_feature_apart
from probe.stimuli.options import CANVAS, Options
from probe.stimuli.sources.built_in import SOURCES
from probe.tasks import SAME_DIFFERENT
from probe.trial_table import objects_shown
lazy from probe.interpret.subspaces import search_and_test
lazy from probe.models.model import Model

SEARCH_TRIALS, SOURCE_TRIALS = 1024, 128
PARTS = {"shape": "Shape", "colour": "Colour", "relation": "Pair probe"}
COMPETENT = 0.75  # the accuracy below which an answer that turns says little
EXAMPLES = 4


METRICS = {
    "turned": Metric("Counterfactual", "The share of trials that get the counterfactual answer.", "%"),
    "turned_control": Metric("Control", "The share that get it under the control intervention.", "%"),
    "over_control": Metric("Over the control", "The counterfactual share, minus that of the control.", "points"),
    "probe_accuracy": Metric("Probe accuracy", "The share of pairs whose relation a linear probe reads rightly.", "%"),
}
METHOD = [
    "Half of the pairs are the same, and the rest differ in shape alone or colour alone. Every intervention aims to "
    "turn the pair’s relation, and so the answer; its score is the share of trials that then get the counterfactual "
    "answer. Layers are block inputs, and count from 0.",
    "Distributed alignment search learns the leading axes of a rotation and a sparse mask over them. The masked part "
    "of one object’s tokens is then taken from a source object in another image. To make a pair the same, the source "
    "matches the partner in that feature only; to part one, it differs in that feature only. The control takes a "
    "source that matches in neither, which should part pairs and never join them, and so score 50%.",
    "The pair probe is a logistic regression on the tokens of both objects. Its intervention adds the probe’s "
    "direction, towards the other relation, at a strength chosen on the search’s trials. The control adds it towards "
    "the pair’s own.",
    "The search uses three quarters of the objects, and for speed runs the model on their tokens and a sample of the "
    "background’s. Every figure comes from whole images of the other objects. A layer that the finding names was "
    "picked on separate trials, those that the sources come from, so it need not be the peak of its curve.",
    scoring.INTERVAL_METHOD + " They leave out the variation between searches.",
]


@analysis(needs=["same-different", "head", "tokens"])
def subspaces(
    model: Model,
    stimuli: Stimuli = None,
    *,
    trials: int = 192,
    steps: int = 200,
    **options: Unpack[SetOptions],
) -> Result:
    """Subspaces for shape and colour, and probes for a pair's relation, each tested by intervening.

    It runs on LEPORI, or on RMTS if that is named or the model was last trained on it. Each search takes `steps`.
    """
    held_out = HeldOut.of(model, options)
    Options(trials=trials, seed=held_out.seed)  # refuses what is out of range
    if steps < 1:
        raise ProbeError(f"A search needs at least one step, not {steps}.")
    measured = [measure(model, whole, trials, steps, held_out.seed) for whole in _sets(model, stimuli, held_out)]
    held_out.sets = [_with_notes(each.stimuli, held_out) for each in measured]
    return present(model.name, held_out, measured, [summarise(each) for each in measured], steps)


def _sets(model: Model, stimuli: Stimuli, held_out: HeldOut) -> Iterator[ComposedSet]:
    """At the model's own input size, with objects of whole patches."""
    given = [each.name if isinstance(each, StimulusSet) else str(each) for each in as_list(stimuli)]
    named = [name.upper() for name in given if name.upper() in TASKS]
    last_tuned_on = model.training.stimuli.rpartition("+")[2] if model.training else ""
    names = list(dict.fromkeys(named)) or ["RMTS" if last_tuned_on.startswith("RMTS") else "LEPORI"]
    as_asked = len(named) == len(given) and not any(isinstance(each, StimulusSet) for each in as_list(stimuli))
    if not as_asked or any(held_out.options.get(option) for option in ("objects", "object_size", "canvas")):
        held_out.skipped.append(
            f"Subspaces need objects of known shape and colour on the patch grid, so they use only {listing(names)}, "
            "made anew at the sizes that suit the model."
        )
    size, patch = model.preprocessing.size, next(site.stride for site in model.sites.values() if site.stride)
    for name in names:
        patches_across = max(1, round(SOURCES[name].object_size * size / CANVAS / patch))
        yield on_grid(name, size, patch * patches_across, held_out.seed)


def _with_notes(tested: ComposedSet, held_out: HeldOut) -> ComposedSet:
    notes = [*tested.notes, *held_out.remarks]
    if met := sum(not tested.objects[name].keys.isdisjoint(held_out.seen) for name in tested.object_ids):
        notes.append(f"{met} of these objects were shown in a model’s training or validation, but none to the search.")
    return replace(tested, notes=tuple(notes))


class Intervention(NamedTuple):
    rows: Mask  # the trials that it applies to
    margins: Float32  # [trials, layers]
    control_margins: Float32
    layer: int  # where it did best, on other trials than these


class Measured(NamedTuple):
    stimuli: ComposedSet
    scored: pd.DataFrame
    swapped_objects: pd.DataFrame  # by trial, the pair and the source, since a swap rests on all three
    interventions: dict[str, Intervention]  # by part; a feature that no source suits has none
    readings: Float32  # [trials, layers]: the pair probe's own margins
    probe_layer: int  # picked as an intervention's is
    axes: Arrays  # of each subspace, as `axes_FEATURE_LAYER`

    @property
    def name(self) -> str:
        return self.stimuli.name

    @property
    def layers(self) -> range:
        return range(self.readings.shape[1])

    @property
    def feature_layers(self) -> dict[str, int]:
        return {part: each.layer for part, each in self.interventions.items() if part in FEATURES}


def measure(model: Model, whole: ComposedSet, trials: int, steps: int, seed: int) -> Measured:
    searching = one_feature_apart(whole, ["train"], SEARCH_TRIALS, seed, "search")
    sources = one_feature_apart(whole, ["val", "test"], SOURCE_TRIALS, seed, "sources")
    testing = one_feature_apart(whole, ["val", "test"], trials, seed, "test")
    found = search_and_test(model, searching, sources, testing, steps, seed)
    [scored] = scoring.score(model, testing)

    interventions, has_sources = {}, (found["source"] >= 0) & (found["wrong_source"] >= 0)
    for feature in FEATURES:
        rows = has_sources & (scored["feature"] == feature).to_numpy()
        if rows.any():
            layer = int(found[f"layer_{feature}"])
            interventions[feature] = Intervention(rows, found["swap"], found["swap_control"], layer)
    every = np.ones(len(scored), bool)
    interventions["relation"] = Intervention(every, found["push"], found["push_control"], int(found["layer_relation"]))

    pair = objects_shown(scored).to_numpy()[:, -2:]
    source = objects_shown(sources.trials).to_numpy().ravel()[found["source"]]
    objects = pd.DataFrame(np.column_stack([pair, source]), columns=["object_a", "object_b", "object_c"])
    axes = {key: values for key, values in found.items() if key.startswith("axes_")}
    return Measured(testing, scored, objects, interventions, found["probe"], int(found["layer_probe"]), axes)


def summarise(measured: Measured) -> Estimates:
    scored, labels = measured.scored, measured.scored["label"]
    of_pairs, of_swaps = Units(scored), Units(measured.swapped_objects)
    estimates = {"unpatched": {"accuracy": scoring.measure(scored, units=of_pairs)["accuracy"]}}
    for part, (rows, margins, control_margins, _) in measured.interventions.items():
        units = of_swaps if part in FEATURES else of_pairs
        for layer in measured.layers:
            turned, control = (margins[:, layer] > 0) != labels, (control_margins[:, layer] > 0) != labels
            estimates[_condition(layer, part)] = {
                "turned": share(units, turned, rows),
                "turned_control": share(units, control, rows),
                "over_control": difference(units, turned, control, rows),
            }
        if part in FEATURES:
            estimates[f"unpatched_{part}"] = {"accuracy": share(units, scored["correct"], rows)}
    for layer in measured.layers:
        right = (measured.readings[:, layer] > 0) == scored["related"]
        estimates[_condition(layer, "relation")]["probe_accuracy"] = share(of_pairs, right, np.ones(len(scored), bool))
    return estimates


def _condition(layer: int, part: str) -> str:
    return f"{layer_name(layer)}_{part}"


def present(model: str, held_out: HeldOut, measured: list[Measured], estimates: list[Estimates], steps: int) -> Result:
    sets = list(zip(measured, estimates, strict=True))
    result = Result(
        title="Subspaces",
        finding=f"In {model}, {'; '.join(_verdict(*each) for each in sets)}.",
        details=[line for each in sets for line in _in_words(*each)],
        summary=stack(summary_rows(each.name, *item) for each, found in sets for item in found.items()),
        trials=stack(table for each in measured for table in _tables(each)),
        method=METHOD,
        notes=[f"Each search took {steps} steps on {SEARCH_TRIALS:,} trials."],
        skipped=held_out.skipped,
        labels={"unpatched": "Unpatched"}
        | {f"unpatched_{feature}": f"Unpatched, the {feature} trials" for feature in FEATURES}
        | {_condition(n, part): f"{words}, layer {n}" for part, words in PARTS.items() for n in measured[0].layers},
        task=SAME_DIFFERENT,
        metrics=scoring.METRICS | METRICS,
        folded=PLACES,
        charts=[chart for each in measured for chart in _charts(each)],
        tables={"stimuli": held_out.table()},
        arrays={f"{each.name}_{key}": axes for each in measured for key, axes in each.axes.items()},
    )
    for each in measured:
        shown, pictures = each.stimuli.trials[:EXAMPLES], each.stimuli.images(slice(EXAMPLES))
        captions = np.where(shown["related"], "The same", "Another " + shown["feature"]).tolist()
        result.add_gallery(f"{each.name}: the pairs", f"example_{each.name}", pictures, captions)
    return result


def _tables(measured: Measured) -> Iterator[pd.DataFrame]:
    yield measured.scored.assign(condition="unpatched")
    trials = measured.scored[["stimuli", "trial", "label", "related", *objects_shown(measured.scored)]]
    for part, each in measured.interventions.items():
        margins, controls = each.margins.astype(float), each.control_margins.astype(float)
        for n in measured.layers:
            table = trials.assign(condition=_condition(n, part), margin=margins[:, n], control_margin=controls[:, n])
            yield table[each.rows]


def _charts(measured: Measured) -> Iterator[Chart]:
    caption = (
        "The share of trials that get the counterfactual answer, and the probe’s accuracy. Bands are 95% intervals."
    )
    for part in measured.interventions:
        metrics = {"turned": "Intervention", "turned_control": "Control"}
        if part == "relation":
            metrics["probe_accuracy"] = "Probe accuracy"
        points = tuple((_condition(layer, part), layer) for layer in measured.layers)
        curves = tuple(Curve(words, measured.name, points, metric) for metric, words in metrics.items())
        yield Curves(f"{measured.name}: {PARTS[part].lower()}", "Layer", curves, caption, floor=0)


def _is_competent(accuracy: Estimate) -> bool:
    return accuracy.value >= COMPETENT and reliably_above(accuracy, CHANCE)


def _is_traced(feature: str, estimates: Estimates, layer: int) -> bool:
    beats_control = reliably_above(estimates[_condition(layer, feature)]["over_control"], 0)
    return beats_control and _is_competent(estimates[f"unpatched_{feature}"]["accuracy"])


def _turning(found: dict[str, Estimate], accuracy: Estimate) -> str:
    return (
        f"gives the counterfactual answer on {percent(found['turned'])} of trials, against "
        f"{found['turned_control'].value:.0%} for the control and {1 - accuracy.value:.0%} unpatched"
    )


def _verdict(measured: Measured, estimates: Estimates) -> str:
    clauses = []
    for feature, layer in measured.feature_layers.items():
        accuracy = estimates[f"unpatched_{feature}"]["accuracy"]
        if _is_traced(feature, estimates, layer):
            turning = _turning(estimates[_condition(layer, feature)], accuracy)
            clauses.append(f"a subspace for {feature} at layer {layer} {turning}")
        elif _is_competent(accuracy):
            clauses.append(f"the subspace found for {feature} does not reliably beat its control")
        else:
            clauses.append(f"{feature} is not shown to be judged well enough to trace, at {percent(accuracy)}")
    return f"on {measured.name}, {'; '.join(clauses) or 'no source suits these few trials'}"


def _in_words(measured: Measured, estimates: Estimates) -> Iterator[str]:
    name, accuracy = measured.name, estimates["unpatched"]["accuracy"]
    yield f"{name}: without intervention, accuracy on these pairs is {percent(accuracy)}."
    for feature, layer in measured.feature_layers.items():
        if _is_traced(feature, estimates, layer):
            width, kept = measured.axes[f"axes_{feature}_{layer}"].shape
            yield f"{name}: the subspace for {feature} at layer {layer} has {kept} of {width} dimensions."

    reading = estimates[_condition(measured.probe_layer, "relation")]["probe_accuracy"]
    if reliably_above(reading, CHANCE):
        yield f"{name}: a probe reads a pair’s relation at layer {measured.probe_layer}, with {percent(reading)}."
    else:
        yield f"{name}: the probe for a pair’s relation is not reliably above chance, at {percent(reading)}."
    layer = measured.interventions["relation"].layer
    pushed = estimates[_condition(layer, "relation")]
    if _is_competent(accuracy) and reliably_above(pushed["over_control"], 0):
        yield f"{name}: adding the probe’s direction at layer {layer} {_turning(pushed, accuracy)}."
    else:
        yield f"{name}: adding the probe’s direction is not shown to turn a same-different judgement."
