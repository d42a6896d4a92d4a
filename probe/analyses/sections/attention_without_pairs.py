"""Attention in pictures that show no pair: how far and how widely each head looks, and at which objects."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from probe.analyses import scoring, selection, wording
from probe.analyses.charts import Chart, Curve, Curves, HeadGrid
from probe.analyses.held_out import HeldOut
from probe.analyses.result import PLACES, Result, head_name, layer_name, stack, summary_rows
from probe.analyses.sections import attention_heads as heads
from probe.analyses.sections import odd_attention as odd
from probe.analyses.sections.attention_heads import LEAD, ByHead, Examples
from probe.arrays import AnyFloat, Arrays
from probe.metrics import Metric
from probe.stats.intervals import Estimate, Estimates, Units, mean, share
from probe.stimuli import StimulusSet
from probe.tasks import ODD_ONE_OUT
lazy from probe.interpret.attention_reach import reach
lazy from probe.interpret.regions import frames_of
lazy from probe.models.model import Model

OF_PATCHES = {"entropy": "Entropy", "to_prefix": "To prefix tokens", "to_padding": "To the padding"}
OF_OBJECTS = {
    "within": "Its own object",
    "other_objects": "Other objects",
    "background": "Background",
    "prefix": "Prefix tokens",
}
OTHER_LEAD = "other_lead"
GRIDS = {
    "distance": "distance in pixels",
    "entropy": "entropy",
    "to_prefix": "to prefix tokens",
    "within": "to its own object",
    OTHER_LEAD: "another object minus its own",
    **odd.GRIDS,
}
LEADS = (OTHER_LEAD, *odd.LEADS, odd.ROLLOUT_LEAD)  # each is a difference of two shares
CAVEAT = "Attention shows where information can flow, and not what the answer depends on."

METRICS = heads.METRICS | {
    "distance": Metric("Distance", "How far a patch’s attention reaches, in pixels of the model’s input.", decimals=1),
    "entropy": Metric("Entropy", "That of a patch’s attention, as a share of that of uniform attention.", "%"),
    "to_prefix": Metric("To prefix tokens", "The share of a patch’s attention on the class and register tokens.", "%"),
    "to_padding": Metric("To the padding", "The share of a patch’s attention on patches beyond the picture.", "%"),
    "other_objects": Metric("Other objects", "The share of an object’s attention that goes to all other objects.", "%"),
    OTHER_LEAD: Metric("Another minus own", "The mean share of one other object, minus the object’s own.", "points"),
    "rollout_picture": Metric("Rollout: picture", "The share of the output’s rollout that ends on the picture.", "%"),
    "rollout_padding": Metric("Padding", "The share of the output’s rollout that ends beyond the picture.", "%"),
    "onset_layer": Metric(
        "First layer to favour other objects",
        f"The first layer with a head that gives another object {100 * LEAD:.0f} points more than the object itself.",
        decimals=0,
    ),
}
METHOD = (
    "Distance is the mean attention distance of Dosovitskiy et al. (2021): how far apart the centres of two patches "
    "lie, weighted by the attention between them. Entropy is 0% for a patch that attends to one token, and 100% for "
    "one that attends to all alike. A picture that is not square is padded; patches that hold only padding are not "
    "averaged over, and have no part in the distance. Layers and heads count from 0."
)


def run(model: Model, held_out: HeldOut) -> Result:
    measured = [measure(model, each, Examples.of(model, each, held_out)) for each in held_out.sets]
    return present(model.name, held_out, measured, [summarise(each) for each in measured])


class Measured(NamedTuple):
    """By metric, of those that these pictures and this model have."""

    stimuli: StimulusSet
    examples: Examples
    by_head: Arrays  # [trials, layers, heads]
    even: Arrays  # [trials], under uniform attention
    rollout: Arrays  # [trials]
    rollout_by_slot: Arrays

    @property
    def layers(self) -> range:
        return range(self.by_head["distance"].shape[1])

    @property
    def heads(self) -> list[heads.Head]:
        return [(layer, head) for layer in self.layers for head in range(self.by_head["distance"].shape[2])]


def measure(model: Model, stimuli: StimulusSet, examples: Examples) -> Measured:
    slots = stimuli.slots if selection.has_boxes(stimuli) else ""
    odd_slots = stimuli.trials["label"].to_numpy(np.int64) if slots and stimuli.task == ODD_ONE_OUT else None
    found = reach(model, stimuli, frames_of(model, stimuli), bool(slots), odd_slots)
    # What even attention gives nothing is not there to attend to.
    shares = OF_PATCHES | OF_OBJECTS | odd.FROM_COPIES | odd.FROM_PREFIX
    names = ["distance", *(name for name in shares if np.any(found.get(f"even_{name}", 0)))]
    if "other_objects" in names:
        names.append(OTHER_LEAD)
    by_slot = {f"rollout_{slot}": found[f"rollout_{slot}"] for slot in slots}
    rollout: Arrays = {"rollout_objects": np.sum([*by_slot.values()], axis=0)} if slots else {}
    ends = ["background" if slots else "picture", *(end for end in ("padding", "prefix") if f"to_{end}" in names)]
    rollout |= {f"rollout_{end}": found[f"rollout_{end}"] for end in ends}
    by_head, even = ({name: found[f"{kind}_{name}"] for name in names} for kind in ("head", "even"))
    for lead, (to_odd, to_copy) in odd.LEADS.items():
        if to_odd in names and to_copy in names:
            by_head[lead], even[lead] = by_head[to_odd] - by_head[to_copy], even[to_odd] - even[to_copy]
    if odd_slots is not None:
        on_odd = np.choose(odd_slots, list(by_slot.values()))
        on_copy = (rollout["rollout_objects"] - on_odd) / (len(slots) - 1)
        rollout |= {"rollout_odd": on_odd, "rollout_copy": on_copy, odd.ROLLOUT_LEAD: on_odd - on_copy}
    return Measured(stimuli, examples, by_head, even, rollout, by_slot)


def summarise(measured: Measured) -> Estimates:
    units, every = Units(measured.stimuli.trials), np.ones(len(measured.stimuli), bool)

    def estimate(name: str, values: AnyFloat) -> Estimate:
        if name == "distance":
            return mean(units, values, every).within(0, np.inf)
        if name in LEADS:
            return share(units, (values.clip(-1, 1) + 1) / 2, every).scaled(2, -1)
        return share(units, values.clip(0, 1), every)

    values = {"all": measured.rollout, "uniform": measured.even}
    for layer in measured.layers:
        values[layer_name(layer)] = {name: each[:, layer].mean(axis=1) for name, each in measured.by_head.items()}
    for head in measured.heads:
        values[head_name(*head)] = {name: each[:, *head] for name, each in measured.by_head.items()}
    estimates = {key: {name: estimate(name, each) for name, each in found.items()} for key, found in values.items()}
    estimates["uniform"] = heads.exact_if_constant(estimates["uniform"])
    if OTHER_LEAD in measured.by_head and (onset := heads.onset(_by_head(measured, estimates), OTHER_LEAD)):
        estimates["all"]["onset_layer"] = onset
    return estimates


def _by_head(measured: Measured, estimates: Estimates) -> ByHead:
    return {head: estimates[head_name(*head)] for head in measured.heads}


def present(model: str, held_out: HeldOut, measured: list[Measured], estimates: list[Estimates]) -> Result:
    sets = list(zip(measured, estimates, strict=True))
    of_objects = [heads.SHARES_METHOD] if any("within" in each.by_head for each in measured) else []
    if any("to_odd" in each.by_head for each in measured):
        of_objects.append(odd.METHOD)
    result = Result(
        title="Attention",
        finding=" ".join([*(line for each, found in sets for line in _in_words(model, each, found)), CAVEAT]),
        summary=stack(summary_rows(each.stimuli.name, *item) for each, found in sets for item in found.items()),
        trials=stack(map(_trials, measured)),
        method=[METHOD, *of_objects, heads.ROLLOUT_METHOD, scoring.INTERVAL_METHOD],
        skipped=held_out.skipped,
        labels={"uniform": "Uniform attention"} | {layer_name(layer): f"Layer {layer}" for layer in measured[0].layers},
        task=measured[0].stimuli.task,
        metrics=METRICS | odd.METRICS,
        folded=PLACES,
        tables={"stimuli": held_out.table()},
    )
    for number, (each, found) in enumerate(sets):
        result.charts += _charts(each, _by_head(each, found))
        _illustrate(result, number, each, _by_head(each, found))
    return result


def _in_words(model: str, measured: Measured, estimates: Estimates) -> Iterator[str]:
    name, last = measured.stimuli.name, measured.layers[-1]
    first_reach, last_reach = (wording.number(estimates[layer_name(layer)]["distance"], 1) for layer in (0, last))
    yield (
        f"On {name}, the mean attention distance of {model}, in pixels, is {first_reach} in layer 0 and {last_reach} "
        f"in layer {last}; uniform attention gives {estimates['uniform']['distance'].value:.1f}."
    )
    if OTHER_LEAD in measured.by_head:
        lead = f"reliably gives another object, on average, {100 * LEAD:.0f} points more attention than its own"
        onset = estimates["all"].get("onset_layer")
        yield f"There, a head first {lead} in layer {onset.high:.0f}." if onset else f"There, no head {lead}."
    if "odd_lead" in measured.by_head:
        yield from odd.in_words(_by_head(measured, estimates), estimates, measured.stimuli.trials["label"].to_numpy())


def _trials(measured: Measured) -> pd.DataFrame:
    columns = {
        f"{name}_{layer}": values[:, layer].mean(axis=1, dtype=float)
        for name, values in measured.by_head.items()
        for layer in measured.layers
    }
    columns |= {name: values.astype(float) for name, values in (measured.rollout | measured.rollout_by_slot).items()}
    trials = measured.stimuli.trials.assign(stimuli=measured.stimuli.name, condition="all")
    return trials.drop(columns=list(columns), errors="ignore").join(pd.DataFrame(columns, index=trials.index))


def _charts(measured: Measured, by_head: ByHead) -> Iterator[Chart]:
    name, layers = measured.stimuli.name, tuple((layer_name(layer), layer) for layer in measured.layers)
    caption = "The mean over a layer’s heads, with its 95% interval as a band."
    reaches = Curve("Attention", name, layers, "distance"), Curve("Uniform", name, (("uniform", 0),), "distance")
    yield Curves(f"{name}: distance", "Layer", reaches, caption, floor=0, y_label="Pixels", shares=False)
    for title, metrics in (
        ("a patch’s attention", OF_PATCHES),
        ("an object’s attention", OF_OBJECTS),
        *odd.CURVES.items(),
    ):
        curves = [Curve(words, name, layers, key) for key, words in metrics.items() if key in measured.by_head]
        if curves:
            y_label = curves[0].words if len(curves) == 1 else ""  # one curve gets no legend
            yield Curves(f"{name}: {title}", "Layer", tuple(curves), caption, floor=0, y_label=y_label)
    for metric, title in GRIDS.items():
        if metric in measured.by_head:
            values = np.reshape([found[metric].value for found in by_head.values()], (len(layers), -1))
            yield HeadGrid.of(f"{name}: {title}", values, "The mean of each head.", shares=metric != "distance")


def _illustrate(result: Result, number: int, measured: Measured, by_head: ByHead) -> None:
    """With the head that most favours other objects, or else the one whose attention is least spread."""
    examples = measured.examples
    if OTHER_LEAD in measured.by_head:
        head = heads.highest(by_head, OTHER_LEAD)
        from_head, source = examples.from_first_object(head), "object a"
    else:
        head = min(by_head, key=lambda head: by_head[head]["entropy"].value)
        (rows, columns), tokens = examples.grid, examples.patterns.shape[-1]
        middle = tokens - rows * columns + rows // 2 * columns + columns // 2
        from_head, source = examples.patterns[:, *head, middle].astype(np.float32), "the middle patch"
    heads.illustrate(result, number, examples, head, from_head, [source] * len(from_head))
