"""What the attention of pairs and that of other pictures share: the objects' metrics, the onset, and the examples."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probe.analyses import selection
from probe.analyses.held_out import HeldOut
from probe.analyses.result import Result
from probe.arrays import AnyFloat, Float32
from probe.metrics import Metric
from probe.stats.evidence import reliably_above
from probe.stats.intervals import Estimate
from probe.stimuli import StimulusSet
lazy from probe.interpret.attention import patch_grid, patterns, weights_per_picture
lazy from probe.models.model import Model

LEAD = 0.05  # by which another object must outdraw the object itself, and the corresponding patch its uniform share
EXAMPLES, EXAMPLE_WEIGHTS = 4, 25e6  # the most pictures to show, and attention weights to keep for them
ROUNDING = 1e-6  # of a share in fp32

Head = tuple[int, int]  # layer, head
ByHead = dict[Head, dict[str, Estimate]]

METRICS = {
    "within": Metric("Own object", "The share of an object’s attention that stays on its own patches.", "%"),
    "background": Metric("Background", "The share of an object’s attention that goes to patches of no object.", "%"),
    "prefix": Metric("Prefix tokens", "The share of an object’s attention on the class and register tokens.", "%"),
    "rollout_objects": Metric("Rollout: objects", "The share of the output’s rollout that ends on the objects.", "%"),
    "rollout_background": Metric("Background", "The share of the output’s rollout that ends on the background.", "%"),
    "rollout_prefix": Metric("Prefix tokens", "The share of the output’s rollout that ends on prefix tokens.", "%"),
}
SHARES_METHOD = (
    "A patch belongs to the object that has the most pixels in it. Each share is the attention that an object’s "
    "patches give to a kind of token, averaged over those patches and then over the objects. Prefix tokens are the "
    "class and register tokens. Layers and heads count from 0."
)
ROLLOUT_METHOD = (
    "Rollout (Abnar and Zuidema, 2020) multiplies the layers’ mean attention, each averaged with the identity."
)


class Examples(NamedTuple):
    """The whole attention of a few trials, to show."""

    stimuli: StimulusSet
    grid: tuple[int, int]  # of patches
    patterns: AnyFloat  # [trials, layers, heads, query, key]
    rollout: Float32  # [trials, tokens]
    owners: Float32 | None = None  # [trials, slots + 2, tokens], if there are boxes

    @classmethod
    def of(cls, model: Model, stimuli: StimulusSet, held_out: HeldOut) -> Examples:
        that_fit = min(EXAMPLES, int(EXAMPLE_WEIGHTS / weights_per_picture(model)))
        shown = selection.some(stimuli, max(1, that_fit // len(held_out.sets)), held_out.seed)
        return cls(shown, patch_grid(model), **patterns(model, shown, selection.has_boxes(shown)))

    def from_first_object(self, head: Head) -> Float32:
        assert self.owners is not None
        return np.einsum("nq,nqk->nk", self.owners[:, 0], self.patterns[:, *head].astype(np.float32))


def illustrate(
    result: Result, number: int, examples: Examples, head: Head, from_head: AnyFloat, sources: list[str]
) -> None:
    """`from_head` is [trials, tokens], and `sources` says whose attention that is in each picture."""
    shown, grid = examples.stimuli, examples.grid
    patches = slice(-grid[0] * grid[1], None)  # the prefix tokens come first
    pictures, labels = shown.images(), [shown.task.words[label] for label in shown.trials["label"]]
    plain = [label[0].upper() + label[1:] for label in labels]
    sourced = [f"{label}, from {source}" for label, source in zip(plain, sources, strict=True)]
    for key, title, captions, maps in (
        ("head", f"head {head[0]}.{head[1]}", sourced, from_head),
        ("rollout", "rollout", plain, examples.rollout),
    ):
        on_grid = maps[:, patches].reshape(-1, *grid)
        result.add_gallery(f"{shown.name}: {title}", f"{key}_{number}", pictures, captions, on_grid)
    result.add_viewer([f"{shown.name}, {label}" for label in labels], pictures, examples.patterns[..., patches], head)


def onset(by_head: ByHead, metric: str) -> Estimate | None:
    """The first layer with a head that leads by `LEAD`, between the first that may and the first that reliably does."""
    leads = [(layer, found[metric]) for (layer, _), found in by_head.items()]
    sure = [layer for layer, lead in leads if reliably_above(lead, LEAD, among=len(leads))]
    if not sure:
        return None
    first = min(layer for layer, lead in leads if lead.value >= LEAD)
    earliest = min(layer for layer, lead in leads if lead.high >= LEAD)
    _, any_lead = leads[0]  # for the trials that it rests on
    return replace(any_lead.scaled(0), value=first, low=earliest, high=min(sure))


def exact_if_constant(uniform: dict[str, Estimate]) -> dict[str, Estimate]:
    """What uniform attention gives in every trial alike follows from counting tokens, so it has no binomial bound."""
    return {
        name: replace(each, low=each.value, high=each.value) if each.n * abs(each.influence).max() < ROUNDING else each
        for name, each in uniform.items()
    }


def highest(by_head: ByHead, metric: str) -> Head:
    return max((head for head in by_head if metric in by_head[head]), key=lambda head: by_head[head][metric].value)
