"""Which activations carry the answer, when one object is swapped in place, or the odd one trades places with a copy?"""

from collections.abc import Iterator
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd

from probe.analyses import scoring, selection, wording
from probe.analyses.charts import Chart, Curve, Curves
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli
from probe.analyses.registry import analysis
from probe.analyses.result import PLACES, Result, layer_name, stack, summary_rows
from probe.analyses.sections import important_heads, odd_patching, patching_effects
from probe.analyses.sections.patching_effects import DIRECTIONS, Pairs, effects, has_gap, leading_metric, separation
from probe.analyses.wording import listing
from probe.arrays import Float32, Float64
from probe.errors import Unsuitable
from probe.stats.evidence import CHANCE, ranks_pairs, reliably_above, reliably_below
from probe.stats.intervals import Estimate, Estimates
from probe.stimuli import FinishedSet, StimulusSet
from probe.tasks import DIFFERENT, ODD_ONE_OUT
lazy from probe.interpret import patching as patch
lazy from probe.models.model import Model

REGIONS = {"swapped": "Swapped object", "partner": "Partner", "background": "Background", "prefix": "Prefix tokens"}
OTHER_PARTS = {"mlp": "MLP", "readout": "Readout"}
ELSEWHERE = {
    "partner": "its partner",
    "other_copies": "the other copies",
    "background": "the background",
    "prefix": "the prefix tokens",
}
MATTERS = 0.1  # of the gap
READABLE = 0.75  # of the AUC
PAIRS_SHOWN = 3

METRICS = patching_effects.METRICS | important_heads.METRICS
METHOD = [
    "Each pair is a “different” image and its “same” match, in which one object is replaced in place by a copy of its "
    "partner. One image is run with some activations of the other, in both directions. The shift is how far the margin "
    "moves towards the other image’s. What is recovered is the mean shift over the mean gap between the two images; "
    "it is given only where the AUC is reliably above chance, and that gap above a third of its own estimate.",
    "Regions are patched at a ViT block’s input, or a CNN stage’s output, and count from 0. A position that shows both "
    "objects counts as the swapped one’s, and the class token is a prefix token. A CNN’s cell sees beyond its own "
    "pixels, so there the background soon holds both objects. Heads and MLPs are patched at all positions.",
]
PASTED = "In {}, the match is a pixel copy of the partner’s box, with any noise and ground that it holds."
READOUT_METHOD = "The readout applies the model’s own last norm and head to each block’s output."


@analysis(needs=["comparison", "sites", "answers"])
def patching(model: Model, stimuli: Stimuli = None, *, trials: int = 64, **options: Unpack[SetOptions]) -> Result:
    """Causal patching by layer, region, head and MLP, with the top heads ablated on other objects.

    `trials` counts the images that are patched, in matched pairs. Ablation takes twice as many.
    """
    held_out = selection.to_choose_from(model, stimuli, trials, options)
    held_out.require(model.task)
    # All of them first, to refuse a set at once.
    layouts = held_out.map(lambda each: _lay_out(each, held_out.count(each, trials), held_out.seed))
    measured = [measure(model, layout, held_out.seed) for layout in layouts.values()]
    held_out.sets = [
        selection.narrowed(whole, *each.sets_used, was_drawn=whole.name in held_out.drawn)
        for whole, each in zip(held_out.sets, measured, strict=True)
    ]
    return present(model.name, held_out, measured, [summarise(each) for each in measured])


class Layout(NamedTuple):
    first: StimulusSet  # of pairs, the "different" images
    second: StimulusSet
    others: StimulusSet  # to ablate on


def _lay_out(stimuli: StimulusSet, trials: int, seed: int) -> Layout:
    if stimuli.task != ODD_ONE_OUT:
        stimuli.require_plain_pairs()
    to_patch, to_ablate = selection.halves(stimuli)
    matched = odd_patching.matched if stimuli.task == ODD_ONE_OUT else _matched
    first, second = matched(to_patch, trials // 2, seed)
    labels = len(stimuli.task.choices)
    each_label = min(2 * trials // labels, to_ablate.trials["label"].value_counts().min())  # so one answer is at chance
    return Layout(first, second, selection.some(to_ablate, labels * each_label, seed))


def _matched(stimuli: StimulusSet, count: int, seed: int) -> tuple[StimulusSet, StimulusSet]:
    same = selection.some(stimuli.where(stimuli.trials["label"] == DIFFERENT).with_copy(), count, seed)
    if len(same) < 2:
        raise Unsuitable(
            f'Patching needs two "different" pairs of {stimuli.name} with boxes of one size. Raise --trials.'
        )
    return stimuli.where(stimuli.trials.index.isin(same.trials.index)), same


def _regions(pairs: Pairs) -> dict[str, str]:
    return odd_patching.REGIONS if pairs.are_traded else REGIONS


class Measured(NamedTuple):
    pairs: Pairs
    unit: str  # "layer" or "stage"
    margins: dict[str, Float32]  # by each region or other part that the model has: [pairs, direction, layer]
    shifts: dict[str, Float64]  # likewise, but for the readout, which patches nothing
    heads: important_heads.Measured | None

    @property
    def name(self) -> str:
        return self.pairs.first.name

    @property
    def sets_used(self) -> list[StimulusSet]:
        return [self.pairs.first, self.heads.others] if self.heads else [self.pairs.first]

    def conditions(self, part: str) -> list[str]:
        """By layer."""
        return [f"{layer_name(layer, self.unit)}_{part}" for layer in range(self.margins[part].shape[-1])]


def measure(model: Model, layout: Layout, seed: int) -> Measured:
    first, second, others = layout
    by_region = patch.by_region(model, first, second)
    pairs = Pairs(first, second, by_region["margins"])
    # Not strict: a model without prefix tokens lacks the last region.
    margins = dict(zip(_regions(pairs), np.moveaxis(by_region["patched"], -1, 0), strict=False))
    shifts = dict(zip(_regions(pairs), np.moveaxis(patch.shifts(by_region), -1, 0), strict=False))
    if patch.has_mlps(model):
        by_mlp = patch.by_mlp(model, first, second)
        margins |= {"mlp": by_mlp["patched"], "readout": by_mlp["readout"]}
        shifts["mlp"] = patch.shifts(by_mlp)
    heads = important_heads.measure(model, pairs, others, seed) if patch.has_heads(model) else None
    return Measured(pairs, patch.unit_of(model), margins, shifts, heads)


def summarise(measured: Measured) -> Estimates:
    pairs = measured.pairs
    estimates = {"unpatched": separation(pairs, pairs.margins)}
    leading = leading_metric(estimates["unpatched"])
    for part, shifts in measured.shifts.items():
        for layer, condition in enumerate(measured.conditions(part)):
            estimates[condition] = effects(pairs, shifts[..., layer], leading)
    if "readout" in measured.margins:
        for layer, condition in enumerate(measured.conditions("readout")):
            estimates[condition] = separation(pairs, measured.margins["readout"][..., layer])
    if measured.heads:
        estimates |= important_heads.summarise(measured.heads, pairs, leading)
    return estimates


def present(model: str, held_out: HeldOut, measured: list[Measured], estimates: list[Estimates]) -> Result:
    sets = list(zip(measured, estimates, strict=True))
    summary = stack(summary_rows(each.name, *item) for each, found in sets for item in found.items())
    are_traded = measured[0].pairs.are_traded
    pasted, metrics = (odd_patching.PASTED, METRICS | odd_patching.METRICS) if are_traded else (PASTED, METRICS)
    result = Result(
        title="Patching",
        finding=f"In {model}, {'. Next, '.join(_verdict(*each) for each in sets)}.",
        details=[line for each in sets for line in _in_words(*each)],
        summary=summary[~summary["metric"].isin(important_heads.ONLY_FOR_WORDS)].reset_index(drop=True),
        trials=stack(table for each in measured for table in _tables(each)),
        method=_method(measured[0]),
        notes=[pasted.format(each.name) for each in measured if isinstance(each.pairs.second, FinishedSet)],
        skipped=held_out.skipped,
        labels=_labels(measured[0]),
        task=measured[0].pairs.first.task,
        metrics=scoring.METRICS | metrics,
        folded=PLACES,
        charts=[chart for each in sets for chart in _charts(*each)],
        tables={"stimuli": held_out.table()},
    )
    for number, each in enumerate(measured):
        first, second = each.pairs.first, each.pairs.second
        shown = [(side, row) for row in range(min(PAIRS_SHOWN, len(first))) for side in (first, second)]
        pictures = np.concatenate([side.images([row]) for side, row in shown])
        captions = [side.task.words[side.trials["label"].iloc[row]].capitalize() for side, row in shown]
        result.add_gallery(f"{each.name}: matched pairs", f"pairs_{number}", pictures, captions)
    return result


def _tables(measured: Measured) -> Iterator[pd.DataFrame]:
    pairs = measured.pairs
    yield pairs.table("unpatched", pairs.margins)
    for part, margins in measured.margins.items():
        for layer, condition in enumerate(measured.conditions(part)):
            yield pairs.table(condition, margins[..., layer])
    if measured.heads:
        yield from important_heads.tables(measured.heads, pairs)


def _method(measured: Measured) -> list[str]:
    readout = [READOUT_METHOD] if "readout" in measured.margins else []
    heads = important_heads.method(measured.heads) if measured.heads else []
    of_task = odd_patching.METHOD if measured.pairs.are_traded else METHOD
    return [*of_task, *readout, *heads, scoring.INTERVAL_METHOD]


def _labels(measured: Measured) -> dict[str, str]:
    labels = {"unpatched": "Unpatched"} | (important_heads.LABELS if measured.heads else {})
    words = _regions(measured.pairs) | OTHER_PARTS
    for part in measured.margins:
        for layer, condition in enumerate(measured.conditions(part)):
            labels[condition] = f"{words[part]}, {measured.unit} {layer}"
    return labels


def _verdict(measured: Measured, estimates: Estimates) -> str:
    if not has_gap(estimates["unpatched"]):
        return _without_a_gap(measured, estimates["unpatched"])
    recovered = {
        part: [estimates[condition]["recovered"] for condition in measured.conditions(part)]
        for part in measured.shifts
        if part in ELSEWHERE
    }
    spread = _spread(measured, recovered)
    return f"{spread}. {important_heads.verdict(measured.heads, estimates)}" if measured.heads else spread


def _swapped(measured: Measured) -> str:
    return (
        f"the odd one of {measured.name} with a copy" if measured.pairs.are_traded else f"an object of {measured.name}"
    )


def _without_a_gap(measured: Measured, unpatched: dict[str, Estimate]) -> str:
    name, gap = measured.name, unpatched["gap"]
    swapping, order = f"swapping {_swapped(measured)}", "another" if measured.pairs.are_traded else "the other"
    if reliably_below(gap, 0) and reliably_below(unpatched["auc"], CHANCE):
        return f"{swapping} moves the margin the wrong way, as it would if its logits were in {order} order"
    if ranks_pairs(unpatched):
        return f"{swapping} moves the margin too unevenly to give shares, so there is little to trace"
    return f"the margins are not shown to rank these pairs of {name} above chance, so there is little to trace"


def _spread(measured: Measured, recovered: dict[str, list[Estimate]]) -> str:
    """`recovered` holds each region's share of the gap, by layer."""
    among = sum(map(len, recovered.values()))
    firsts = {part: _first_above(by_layer, MATTERS, among) for part, by_layer in recovered.items()}
    in_order = sorted((layer, part) for part, layer in firsts.items() if layer is not None)
    arrivals = [f"{ELSEWHERE[part]} by {measured.unit} {layer}" for layer, part in in_order]
    spread = f"reaches {listing(arrivals)}" if arrivals else "is not reliably carried by any other one region"
    return f"the swap of {_swapped(measured)} {spread}"


def _first_above(by_layer: list[Estimate], level: float, among: int) -> int | None:
    return next((layer for layer, estimate in enumerate(by_layer) if reliably_above(estimate, level, among)), None)


def _in_words(measured: Measured, estimates: Estimates) -> Iterator[str]:
    yield f"{measured.name}: the swap moves the margin by {wording.number(estimates['unpatched']['gap'])}."
    if has_gap(estimates["unpatched"]):
        where = " at a layer’s input" if measured.unit == "layer" else ""
        yield f"The swap has reached a region once patching it{where} reliably recovers {MATTERS:.0%} of that."
    if "readout" in measured.margins:
        by_layer = [estimates[condition]["auc"] for condition in measured.conditions("readout")]
        layer = _first_above(by_layer, READABLE, among=len(by_layer))
        if layer is not None:
            yield f"{measured.name}: the readout’s AUC is first reliably above {READABLE} after layer {layer}."
    if measured.heads:
        yield from important_heads.in_words(measured.heads, estimates)


def _charts(measured: Measured, estimates: Estimates) -> Iterator[Chart]:
    def curve(words: str, part: str, metric: str) -> Curve:
        points = tuple((condition, layer) for layer, condition in enumerate(measured.conditions(part)))
        return Curve(words, measured.name, points, metric)

    def chart(title: str, curves: list[Curve], caption: str, y_label: str, shares: bool) -> Curves:
        title, x_label = f"{measured.name}: {title}", measured.unit.capitalize()
        return Curves(title, x_label, tuple(curves), caption, floor=0, y_label=y_label, shares=shares)

    metric, in_shares = leading_metric(estimates["unpatched"]), has_gap(estimates["unpatched"])
    y_label = "Gap recovered" if in_shares else "Shift of the margin"
    caption = "The effect of patching one region, or one MLP. Bands are 95% intervals."
    if measured.pairs.are_traded:
        directions, readouts, read = {metric: "regions"}, {"gap": "Gap"}, "gap"
    else:
        directions = {f"{metric}_{direction}": words for direction, words in DIRECTIONS.items()}
        readouts, read = (
            {f"margin_{word}": f"“{word.capitalize()}” images" for word in scoring.LABELS.values()},
            "margin",
        )
    regions = {part: words for part, words in _regions(measured.pairs).items() if part in measured.shifts}
    for key, title in directions.items():
        curves = [curve(words, part, key) for part, words in regions.items()]
        yield chart(title, curves, caption, y_label=y_label, shares=in_shares)
    if "mlp" in measured.shifts:
        curves = [
            curve(words.capitalize() if len(directions) > 1 else "MLP", "mlp", key) for key, words in directions.items()
        ]
        yield chart("MLPs", curves, caption, y_label=y_label, shares=in_shares)
        curves = [curve(words, "readout", key) for key, words in readouts.items()]
        caption = f"The {read} that the head reads from each block’s output."
        yield chart("readout", curves, caption, y_label=read.capitalize(), shares=False)
    if measured.heads:
        yield from important_heads.charts(measured.heads, estimates)
