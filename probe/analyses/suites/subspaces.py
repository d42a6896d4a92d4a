"""Are shape and colour held apart in an object's tokens, and is a pair's relation? (Lepori et al., 2024.)"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probe.analyses import scoring
from probe.analyses.charts import Chart, Curve, Curves
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli, as_list
from probe.analyses.registry import analysis
from probe.analyses.result import Result, layer_name, stack, summary_rows
from probe.analyses.wording import listing, percent
from probe.errors import ProbeError
from probe.stats.evidence import CHANCE, reliably_above
from probe.stats.intervals import Estimate, Units, difference, share
from probe.stimuli import ComposedSet, StimulusSet
from probe.stimuli.feature_pairs import FEATURES, TASKS, on_grid, one_feature_apart
from probe.stimuli.options import CANVAS, Options
from probe.stimuli.sources.built_in import SOURCES
from probe.trial_table import objects_shown

if TYPE_CHECKING:
    from probe.models.model import Model

SEARCH_TRIALS, SOURCE_TRIALS = 1024, 128
PARTS = {"shape": "Shape", "colour": "Colour", "relation": "Pair probe"}
COMPETENT = 0.75  # the accuracy below which an answer that turns says little

Estimates = dict[str, dict[str, Estimate]]  # by condition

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


@analysis(needs=["head", "tokens"])
def subspaces(
    model: "Model",
    stimuli: Stimuli = None,
    *,
    trials: int = 192,
    steps: int = 200,
    **options: Unpack[SetOptions],
) -> Result:
    """Subspaces for shape and colour, and probes for a pair's relation, each tested by intervening.

    It runs on LEPORI, or on RMTS if that is named or the model was last trained on it. Each search takes `steps`.
    """
    from probe.interpret.subspaces import search_and_test

    held_out = HeldOut.of(model, options)
    Options(trials=trials, seed=held_out.seed)  # refuses what is out of range
    if steps < 1:
        raise ProbeError(f"A search needs at least one step, not {steps}.")
    tests = []
    for whole in _tasks(model, stimuli, held_out):
        searching = one_feature_apart(whole, ["train"], SEARCH_TRIALS, held_out.seed, "search")
        sources = one_feature_apart(whole, ["val", "test"], SOURCE_TRIALS, held_out.seed, "sources")
        testing = one_feature_apart(whole, ["val", "test"], trials, held_out.seed, "test")
        found = search_and_test(model, searching, sources, testing, steps, held_out.seed)
        tests.append(_Test(testing, sources, scoring.score(model, testing)[0], found))
        met = sum(not testing.objects[name].keys.isdisjoint(held_out.seen) for name in testing.object_ids)
        note = f"{met} of these objects were shown in a model’s training or validation, but none to the search."
        held_out.sets.append(replace(testing, notes=(*testing.notes, *held_out.remarks, *[note] * bool(met))))

    result = Result(
        title="Subspaces",
        finding=f"In {model.name}, {'; '.join(_verdict(test.name, test.estimates, test.chosen) for test in tests)}.",
        details=[line for test in tests for line in _in_words(test.name, test.estimates, test.chosen, test.found)],
        summary=stack(summary_rows(test.name, *item) for test in tests for item in test.estimates.items()),
        trials=stack(table for test in tests for table in test.tables),
        method=METHOD,
        notes=[f"Each search took {steps} steps on {SEARCH_TRIALS:,} trials."],
        skipped=held_out.skipped,
        labels={"unpatched": "Unpatched"}
        | {f"unpatched_{feature}": f"Unpatched, the {feature} trials" for feature in FEATURES}
        | {_condition(n, part): f"{words}, layer {n}" for part, words in PARTS.items() for n in range(tests[0].depth)},
        charts=[chart for test in tests for chart in test.charts()],
        tables={"stimuli": held_out.table()},
        arrays={f"{test.name}_{key}": axes for test in tests for key, axes in test.found.items() if "axes" in key},
    )
    for test in tests:
        shown = test.stimuli.trials[:4]
        captions = np.where(shown["related"], "The same", "Another " + shown["feature"]).tolist()
        result.add_gallery(f"{test.name}: the pairs", f"example_{test.name}", test.stimuli.images(slice(4)), captions)
    return result


def _tasks(model: "Model", stimuli: Stimuli, held_out: HeldOut) -> Iterator[ComposedSet]:
    """At the model's own input size, with objects of whole patches."""
    given = [each.name if isinstance(each, StimulusSet) else str(each) for each in as_list(stimuli)]
    named = [name.upper() for name in given if name.upper() in TASKS]
    last_tuned_on = model.training.stimuli.rpartition("+")[2] if model.training else ""
    tasks = list(dict.fromkeys(named)) or ["RMTS" if last_tuned_on.startswith("RMTS") else "LEPORI"]
    as_asked = len(named) == len(given) and not any(isinstance(each, StimulusSet) for each in as_list(stimuli))
    if not as_asked or any(held_out.options.get(option) for option in ("objects", "object_size", "canvas")):
        held_out.skipped.append(
            f"Subspaces need objects of known shape and colour on the patch grid, so they use only {listing(tasks)}, "
            "made anew at the sizes that suit the model."
        )
    size, patch = model.preprocessing.size, next(site.stride for site in model.sites.values() if site.stride)
    for task in tasks:
        yield on_grid(
            task, size, patch * max(1, round(SOURCES[task].object_size * size / CANVAS / patch)), held_out.seed
        )


@dataclass
class _Test:
    stimuli: ComposedSet
    sources: ComposedSet
    scored: pd.DataFrame
    found: dict[str, NDArray[Any]]

    def __post_init__(self) -> None:
        self.name, self.depth, found = self.stimuli.name, self.found["probe"].shape[1], self.found
        self.estimates = {"unpatched": {"accuracy": scoring.measure(self.scored)["accuracy"]}}
        self.tables = [self.scored.assign(condition="unpatched")]
        has_sources = (found["source"] >= 0) & (found["wrong_source"] >= 0)
        # A swap rests on the pair and on its source.
        source = objects_shown(self.sources.trials).to_numpy().ravel()[found["source"]]
        pair = objects_shown(self.scored).to_numpy()[:, -2:]
        units = Units(pd.DataFrame(np.column_stack([pair, source]), columns=["object_a", "object_b", "object_c"]))
        self.parts: list[str] = []
        for feature in FEATURES:
            if (rows := has_sources & (self.scored["feature"] == feature).to_numpy()).any():
                self._add(feature, units, rows, "swap")
                self.estimates[f"unpatched_{feature}"] = {"accuracy": share(units, self.scored["correct"], rows)}
        units, every = Units(self.scored), np.ones(len(self.scored), bool)
        self._add("relation", units, every, "push")
        for layer, reading in enumerate(found["probe"].T):
            right = (reading > 0) == self.scored["related"]
            self.estimates[_condition(layer, "relation")]["probe_accuracy"] = share(units, right, every)
        self.chosen = {part: int(found[f"layer_{part}"]) for part in [*self.parts, "probe"]}

    def _add(self, part: str, units: Units, rows: NDArray[np.bool_], kind: str) -> None:
        self.parts.append(part)
        for layer in range(self.depth):
            margins, controls = (self.found[key][:, layer].astype(float) for key in (kind, f"{kind}_control"))
            turned, control = ((each > 0) != self.scored["label"] for each in (margins, controls))
            self.estimates[_condition(layer, part)] = {
                "turned": share(units, turned, rows),
                "turned_control": share(units, control, rows),
                "over_control": difference(units, turned, control, rows),
            }
            table = self.scored[["stimuli", "trial", "label", "related", *objects_shown(self.scored)]]
            self.tables.append(
                table.assign(condition=_condition(layer, part), margin=margins, control_margin=controls)[rows]
            )

    def charts(self) -> Iterator[Chart]:
        caption = (
            "The share of trials that get the counterfactual answer, and the probe’s accuracy. Bands are 95% intervals."
        )
        for part in self.parts:
            metrics = {"turned": "Intervention", "turned_control": "Control"}
            metrics |= {"probe_accuracy": "Probe accuracy"} if part == "relation" else {}
            points = tuple((_condition(layer, part), layer) for layer in range(self.depth))
            curves = tuple(Curve(words, self.name, points, metric) for metric, words in metrics.items())
            yield Curves(f"{self.name}: {PARTS[part].lower()}", "Layer", curves, caption, floor=0)


def _condition(layer: int, part: str) -> str:
    return f"{layer_name(layer)}_{part}"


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


def _verdict(name: str, estimates: Estimates, chosen: dict[str, int]) -> str:
    """`chosen` holds a layer for each part, picked on other trials than these estimates rest on."""
    clauses = []
    for feature in (part for part in chosen if part in FEATURES):
        layer, accuracy = chosen[feature], estimates[f"unpatched_{feature}"]["accuracy"]
        if _is_traced(feature, estimates, layer):
            turning = _turning(estimates[_condition(layer, feature)], accuracy)
            clauses.append(f"a subspace for {feature} at layer {layer} {turning}")
        elif _is_competent(accuracy):
            clauses.append(f"the subspace found for {feature} does not reliably beat its control")
        else:
            clauses.append(f"{feature} is not shown to be judged well enough to trace, at {percent(accuracy)}")
    return f"on {name}, {'; '.join(clauses) or 'no source suits these few trials'}"


def _in_words(name: str, estimates: Estimates, chosen: dict[str, int], axes: dict[str, NDArray[Any]]) -> Iterator[str]:
    accuracy = estimates["unpatched"]["accuracy"]
    yield f"{name}: without intervention, accuracy on these pairs is {percent(accuracy)}."
    for feature, layer in chosen.items():
        if feature in FEATURES and _is_traced(feature, estimates, layer):
            width, kept = axes[f"axes_{feature}_{layer}"].shape
            yield f"{name}: the subspace for {feature} at layer {layer} has {kept} of {width} dimensions."

    reading = estimates[_condition(chosen["probe"], "relation")]["probe_accuracy"]
    if reliably_above(reading, CHANCE):
        yield f"{name}: a probe reads a pair’s relation at layer {chosen['probe']}, with {percent(reading)}."
    else:
        yield f"{name}: the probe for a pair’s relation is not reliably above chance, at {percent(reading)}."
    pushed = estimates[_condition(chosen["relation"], "relation")]
    if _is_competent(accuracy) and reliably_above(pushed["over_control"], 0):
        yield f"{name}: adding the probe’s direction at layer {chosen['relation']} {_turning(pushed, accuracy)}."
    else:
        yield f"{name}: adding the probe’s direction is not shown to turn a same-different judgement."
