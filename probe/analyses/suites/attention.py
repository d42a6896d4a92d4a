"""Where does each head send an object's attention, and from which layer on does it go to the partner?"""

from collections.abc import Iterator
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd

from probe.analyses import scoring, selection
from probe.analyses.charts import Chart, Curve, Curves, HeadGrid
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli
from probe.analyses.registry import analysis
from probe.analyses.result import PLACES, Result, head_name, layer_name, stack, summary_rows
from probe.analyses.sections import attention_heads as heads
from probe.analyses.sections import attention_without_pairs
from probe.analyses.sections.attention_heads import LEAD, SHARES_METHOD, ByHead, Examples, Head
from probe.analyses.wording import listing, percent, points
from probe.arrays import AnyFloat, Float32
from probe.errors import Unsuitable
from probe.metrics import Metric
from probe.stats.evidence import reliably_above
from probe.stats.intervals import Estimate, Estimates, Units, difference, ratio, share
from probe.stimuli import StimulusSet
from probe.tasks import SAME_DIFFERENT
lazy from probe.interpret.attention import shares
lazy from probe.models.model import Model

TARGETS = {
    "within": "Its own object",
    "partner": "Its partner",
    "other_pair": "The other pair",
    "background": "Background",
    "prefix": "Prefix tokens",
}
ROLLOUT = ("rollout_objects", "rollout_background", "rollout_prefix")
GRIDS = {
    "within": "to its own object",
    "partner": "to its partner",
    "partner_lead": "partner minus own object",
    "corresponding_same": "to the corresponding patch",
}
GRID_CAPTION = "Each head’s share of an object’s attention."
CORRESPONDING_CAPTION = "That of the corresponding patch is a share of what goes to the partner, on “same” trials."
CAVEAT = "Attention alone does not show that the objects are compared."

METRICS = heads.METRICS | {
    "partner": Metric("Partner", "The share of an object’s attention that goes to the other one of its pair.", "%"),
    "partner_lead": Metric("Partner minus own", "The partner’s share, minus that of the object itself.", "points"),
    "other_pair": Metric("Other pair", "The share of an object’s attention that goes to objects of another pair.", "%"),
    "corresponding_same": Metric(
        "Corresponding, “same”", "On “same” trials, the corresponding patch’s share of what goes to the partner.", "%"
    ),
    "corresponding_different": Metric(
        "Corresponding, “different”",
        "On “different” trials, the corresponding patch’s share of what goes to the partner.",
        "%",
    ),
    "onset_layer": Metric(
        "First layer to favour the partner",
        f"The first layer with a head that gives the partner {100 * LEAD:.0f} points more than the object itself.",
        decimals=0,
    ),
}
CORRESPONDING_METHOD = (
    "The corresponding patch lies at the same place in the partner’s box, to the nearest patch. Its share is of the "
    "attention that goes to the partner."
)
METHOD = [
    f"The onset is the first layer with a head that gives the partner at least {100 * LEAD:.0f} points more than the "
    "object itself. Its range runs from the first layer that the heads’ intervals allow to the first where the lead is "
    "reliable, and the finding names the latter. Attention shows where information can flow; the patching suite shows "
    "whether the answer depends on it.",
    heads.ROLLOUT_METHOD,
    scoring.INTERVAL_METHOD,
]


@analysis(needs=["attention"])
def attention(model: Model, stimuli: Stimuli = None, *, trials: int = 512, **options: Unpack[SetOptions]) -> Result:
    """Each head's attention within an object, to its partner and elsewhere, and where it turns to the partner.

    Pictures of another task that do not show two objects get each head's reach, and their objects' shares if any.
    """
    held_out = selection.gathered(model, stimuli, selection.DEFAULT_SETS, trials, options)
    task = held_out.sets[0].task
    held_out.map(lambda each: task.require(each.task, each.name))
    if task != SAME_DIFFERENT and not all(selection.has_boxes(each) and len(each.slots) == 2 for each in held_out.sets):
        return attention_without_pairs.run(model, held_out)
    held_out.change(lambda each: each.with_boxes())
    held_out.map(_require_partners)
    measured = [measure(model, each, Examples.of(model, each, held_out)) for each in held_out.sets]
    return present(model.name, held_out, measured, [summarise(each) for each in measured])


def _require_partners(stimuli: StimulusSet) -> None:
    """More than two objects pair up as a with b, and c with d."""
    if len(stimuli.slots) % 2:
        raise Unsuitable(
            "Attention is measured between the two objects of a pair, and a picture of "
            f"{stimuli.name} has {len(stimuli.slots)}. Use a set with two objects in each."
        )


class Measured(NamedTuple):
    stimuli: StimulusSet
    examples: Examples
    shares: Float32  # [trials, layers, heads, TARGETS]
    matched: Float32  # [trials, layers, heads, (to the corresponding patch, to all of the partner)]
    even: Float32  # `shares` under uniform attention, without layers and heads
    matched_even: Float32
    rollout: Float32  # [trials, ROLLOUT]

    @property
    def layers(self) -> range:
        return range(self.shares.shape[1])

    @property
    def heads(self) -> list[Head]:
        return [(layer, head) for layer in self.layers for head in range(self.shares.shape[2])]

    @property
    def targets(self) -> dict[str, int]:
        """The place of each in `shares`. Beyond the pair, those that these pictures and this model have."""
        return {name: at for at, name in enumerate(TARGETS) if at < 2 or self.even[:, at].any()}


def measure(model: Model, stimuli: StimulusSet, examples: Examples) -> Measured:
    return Measured(stimuli, examples, **shares(model, stimuli))


def summarise(measured: Measured) -> Estimates:
    trials, targets = measured.stimuli.trials, measured.targets
    units, every = Units(trials), np.ones(len(trials), bool)
    labels = scoring.LABELS if measured.stimuli.task == SAME_DIFFERENT else {}
    rows_by_label = {word: (trials["label"] == label).to_numpy() for label, word in labels.items()}

    def estimate(shares: AnyFloat, matched: AnyFloat) -> dict[str, Estimate]:
        found = {name: share(units, shares[:, at], every) for name, at in targets.items()}
        found["partner_lead"] = difference(units, shares[:, 1], shares[:, 0], every)
        to_patch, to_partner = matched.T
        for word, rows in rows_by_label.items():
            if to_partner[rows].any():
                found[f"corresponding_{word}"] = ratio(units, to_patch, to_partner, rows).within(0, 1)
        return found

    shares, matched, ends = measured.shares.clip(0, 1), measured.matched, measured.rollout.clip(0, 1)
    by_head = {head: estimate(shares[:, *head], matched[:, *head]) for head in measured.heads}
    estimates = {
        "all": {name: share(units, ends[:, at], every) for at, name in enumerate(ROLLOUT)},
        "uniform": heads.exact_if_constant(estimate(measured.even, measured.matched_even)),
    }
    if onset := heads.onset(by_head, "partner_lead"):
        estimates["all"]["onset_layer"] = onset
    for layer in measured.layers:
        estimates[layer_name(layer)] = estimate(shares[:, layer].mean(axis=1), matched[:, layer].mean(axis=1))
    return estimates | {head_name(*head): found for head, found in by_head.items()}


def present(model: str, held_out: HeldOut, measured: list[Measured], estimates: list[Estimates]) -> Result:
    task = measured[0].stimuli.task
    sets = [(each.stimuli.name, each, found) for each, found in zip(measured, estimates, strict=True)]
    verdicts = [_verdict(name, found["all"].get("onset_layer")) for name, _, found in sets]
    result = Result(
        title="Attention",
        finding=f"In {model}, {listing(verdicts)}. {CAVEAT}",
        summary=stack(summary_rows(name, *item) for name, _, found in sets for item in found.items()),
        trials=stack(map(_trials, measured)),
        method=[SHARES_METHOD, CORRESPONDING_METHOD, *METHOD] if task == SAME_DIFFERENT else [SHARES_METHOD, *METHOD],
        skipped=held_out.skipped,
        labels={"uniform": "Uniform attention"} | {layer_name(layer): f"Layer {layer}" for layer in measured[0].layers},
        task=task,
        metrics=METRICS,
        folded=PLACES,
        tables={"stimuli": held_out.table()},
        arrays={f"shares_{number}": each.shares for number, each in enumerate(measured)},
    )
    for number, (name, each, found) in enumerate(sets):
        by_head = {head: found[head_name(*head)] for head in each.heads}
        result.details += _in_words(name, by_head, found["uniform"])
        result.charts += _charts(each, by_head)
        _illustrate(result, number, each.examples, heads.highest(by_head, "partner_lead"))
    return result


def _trials(measured: Measured) -> pd.DataFrame:
    by_layer = measured.shares.clip(0, 1).mean(axis=2, dtype=float)
    columns = {f"{name}_{n}": by_layer[:, n, at] for name, at in measured.targets.items() for n in measured.layers}
    columns |= dict(zip(ROLLOUT, measured.rollout.T.astype(float), strict=True))
    trials = measured.stimuli.trials.assign(stimuli=measured.stimuli.name, condition="all")
    return trials.drop(columns=list(columns), errors="ignore").join(pd.DataFrame(columns, index=trials.index))


def _charts(measured: Measured, by_head: ByHead) -> Iterator[Chart]:
    name, layers = measured.stimuli.name, tuple((layer_name(layer), layer) for layer in measured.layers)
    curves = tuple(Curve(TARGETS[target], name, layers, target) for target in measured.targets)
    yield Curves(name, "Layer", curves, "Where an object’s attention goes, over all of a layer’s heads.", floor=0)
    caption = f"{GRID_CAPTION} {CORRESPONDING_CAPTION}" if measured.stimuli.task == SAME_DIFFERENT else GRID_CAPTION
    for metric, title in GRIDS.items():
        values = [found[metric].value if metric in found else np.nan for found in by_head.values()]
        if np.isfinite(values).any():
            yield HeadGrid.of(f"{name}: {title}", np.reshape(values, (len(layers), -1)), caption)


def _illustrate(result: Result, number: int, examples: Examples, head: Head) -> None:
    boxes = examples.stimuli.boxes
    sides = np.where(boxes[:, 0, 0] <= boxes[:, 1, 0], "the left object", "the right object")
    heads.illustrate(result, number, examples, head, examples.from_first_object(head), sides.tolist())


def _verdict(name: str, onset: Estimate | None) -> str:
    lead = f"reliably gives the partner {100 * LEAD:.0f} points more attention than its own object"
    return f"a head first {lead} in layer {onset.high:.0f} on {name}" if onset else f"no head {lead} on {name}"


def _in_words(name: str, by_head: ByHead, uniform: dict[str, Estimate]) -> Iterator[str]:
    """Each sentence names the highest cell of one chart, if that cell stands out reliably."""
    layer, head = heads.highest(by_head, "partner_lead")
    found = by_head[layer, head]
    if reliably_above(found["partner_lead"], LEAD, among=len(by_head)):
        yield (
            f"{name}: the partner’s lead over the object itself is largest in head {layer}.{head}, at "
            f"{points(found['partner_lead'])}: {found['partner'].value:.1%} against {found['within'].value:.1%}."
        )
    if not any("corresponding_same" in found for found in by_head.values()):
        return
    layer, head = heads.highest(by_head, "corresponding_same")
    found, even = by_head[layer, head], uniform["corresponding_same"].value
    if reliably_above(found["corresponding_same"], even + LEAD, among=len(by_head)):
        yield (
            f"{name}: on “same” trials, the corresponding patch’s share of what goes to the partner is largest in head "
            f"{layer}.{head}, at {percent(found['corresponding_same'])}; uniform attention gives {even:.1%}. That head "
            f"gives the partner {percent(found['partner'])} of its attention."
        )
    else:
        yield (
            f"{name}: even the largest share on the corresponding patch is not reliably {100 * LEAD:.0f} points above "
            "that of uniform attention."
        )
