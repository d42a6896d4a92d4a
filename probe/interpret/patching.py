"""Activation patching between matched images: a "different" pair and its "same" match, or an odd one in two places.

Arrays are [pairs, direction, ...]. Direction 0 runs the first image with activations of the second. A margin is the
logit of the second image's label minus that of the first's.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probe.arrays import AnyFloat, Arrays, Float32, Float64, Indices, Ints
from probe.console import progress
from probe.errors import Unsuitable
from probe.interpret import regions
from probe.interpret.caching import finite, measurement
from probe.models.mean_heads import with_heads
from probe.models.model import Model
from probe.models.running.interventions import Passes
from probe.models.sites import Site
from probe.stimuli import StimulusSet
from probe.tasks import ODD_ONE_OUT

Head = tuple[int, int]  # layer, head
Z, MLP_OUT = "attn.hook_z", "hook_mlp_out"
TOWARDS_SOURCE = np.array([1, -1])  # the sign of a margin's change, by direction


def streams(model: Model) -> list[str]:
    """The sites through which everything passes: a ViT's block inputs, or a CNN's stages."""
    sites = model.sites
    stages = [name for name in regions.sites_ending(model, "hook_out") if sites[name].grid]
    return regions.sites_ending(model, "hook_resid_pre") or stages


def unit_of(model: Model) -> str:
    """What each of its `streams` is called."""
    return "layer" if "resid" in streams(model)[0] else "stage"


def has_heads(model: Model) -> bool:
    return bool(regions.sites_ending(model, Z))


def has_mlps(model: Model) -> bool:
    return bool(regions.sites_ending(model, MLP_OUT))


def shifts(found: Arrays) -> Float64:
    """How far each `patched` margin has moved from the unpatched one, towards that of its source."""
    patched = found["patched"]
    unpatched = np.expand_dims(found["margins"], tuple(range(2, patched.ndim)))
    return _towards_source(patched - unpatched)


def _towards_source(changes: Float32) -> Float64:
    signed: Float64 = np.einsum("pd...,d->pd...", changes, TOWARDS_SOURCE)
    return signed


@measurement
def by_region(model: Model, first: StimulusSet, second: StimulusSet) -> Arrays:
    """`margins` unpatched, and `patched` [..., stream, region]: those of `swap_regions`, or of `trade_regions`."""
    sites = streams(model)

    def measure(passes: Passes, rows: Indices, inputs: Tensor) -> dict[str, Tensor]:
        margins, recorded = passes.record(inputs, sites)
        covered = regions.covered_in(model, rows, first, second)
        patched = []
        for name, activation in recorded.items():
            site = as_run(passes.sites[name], activation)
            pixels = regions.coverage(covered, site).repeat(2, 1, 1)
            if first.task == ODD_ONE_OUT:
                odd = torch.tensor(np.concatenate([_labels(first)[rows], _labels(second)[rows]]), device=pixels.device)
                parts = trade_regions(pixels, odd, site.prefix_tokens)
            else:
                parts = swap_regions(pixels, site.prefix_tokens)
            patch = partial(_patched_at, passes, inputs, margins, name, activation, _sources(activation))
            patched.append(torch.stack([*map(patch, parts)], -1))
        return {"margins": margins, "patched": torch.stack(patched, 1)}

    return _over_pairs("Patching regions", model, first, second, measure)


@measurement
def by_mlp(model: Model, first: StimulusSet, second: StimulusSet) -> Arrays:
    """`margins`, `patched` [..., layer], and `readout` [..., layer]: the head's margin on each block's output."""
    outputs, after = (regions.sites_ending(model, ending) for ending in (MLP_OUT, "hook_resid_post"))

    def measure(passes: Passes, _: Indices, inputs: Tensor) -> dict[str, Tensor]:
        margins, recorded = passes.record(inputs, outputs + after)
        patched = [
            passes.resumed(inputs, site, recorded[site] - recorded[mlp] + _sources(recorded[mlp]))
            for mlp, site in zip(outputs, after, strict=True)
        ]
        readout = [passes.readout(recorded[site]) for site in after]
        return {"margins": margins, "patched": torch.stack(patched, -1), "readout": torch.stack(readout, -1)}

    return _over_pairs("Patching MLPs", model, first, second, measure)


@measurement
def estimate_heads(model: Model, first: StimulusSet, second: StimulusSet) -> Arrays:
    """Attribution patching, from one gradient: the first-order `change` of the margin [..., layer, head].

    `spread` is the root of the sum of squares of its parts at each token.
    """

    def measure(passes: Passes, _: Indices, inputs: Tensor) -> dict[str, Tensor]:
        run = traced(passes, inputs)
        by_token = run.changes_by_token({site: _sources(outputs) for site, outputs in run.activations.items()})
        return {"change": by_token.sum(2), "spread": by_token.norm(dim=2)}

    return _over_pairs("Ranking heads", model, first, second, measure)


class Traced(NamedTuple):
    """One pass there and back."""

    margins: Tensor
    activations: dict[str, Tensor]  # by site
    gradients: dict[str, Tensor]  # of the margins, at the heads' outputs in every layer

    def changes_by_token(self, sources: Mapping[str, Tensor]) -> Tensor:
        """[batch, layer, token, head]: the margin's first-order change, if a head gave the sources' outputs."""
        changes = [
            ((sources[site].float() - self.activations[site].float()) * gradient).sum(-1)
            for site, gradient in self.gradients.items()
        ]
        return torch.stack(changes, 1)


def traced(passes: Passes, inputs: Tensor, other_sites: Sequence[str] = ()) -> Traced:
    """Records the heads' outputs and any other sites. A model without heads runs forwards only."""
    outputs = [name for name in passes.sites if name.endswith(Z)]
    if not outputs:
        return Traced(*passes.record(inputs, other_sites), {})
    margins, recorded = passes.record(inputs.detach().requires_grad_(), [*other_sites, *outputs])
    # A user's hook may have made a layer's outputs constant, or cut them off from the margin.
    varying = {site: recorded[site] for site in outputs if recorded[site].requires_grad}
    if not (varying and margins.requires_grad):
        raise Unsuitable(f"{passes.model.name} gives no gradients at its heads, which patching needs to rank them.")
    found = torch.autograd.grad(margins.sum(), list(varying.values()), materialize_grads=True)
    gradients = {site: margins.new_zeros(()) for site in outputs} | dict(zip(varying, found, strict=True))
    return Traced(margins.detach(), {site: each.detach() for site, each in recorded.items()}, gradients)


def in_turn(scores: Sequence[AnyFloat]) -> list[Head]:
    """The heads from the best down, by each of these [layer, head] in turn."""
    rankings = [np.argsort(-each, axis=None, kind="stable") for each in scores]
    return [divmod(index, scores[0].shape[1]) for index in dict.fromkeys(np.column_stack(rankings).ravel().tolist())]


@measurement
def by_head(model: Model, first: StimulusSet, second: StimulusSet, heads: Sequence[Head]) -> Arrays:
    """`margins`, `patched` [..., head], and `mean_outputs` [layer, token, head, width] over all the images."""
    before, outputs = streams(model), regions.sites_ending(model, Z)
    total = torch.zeros((), device=model.runtime.device)

    def measure(passes: Passes, _: Indices, inputs: Tensor) -> dict[str, Tensor]:
        nonlocal total
        margins, recorded = passes.record(inputs, before + outputs)
        total = total + torch.stack([recorded[site].float().sum(0) for site in outputs])
        patched = []
        for layer, head in heads:
            swap = {outputs[layer]: partial(with_heads, [head], _sources(recorded[outputs[layer]]))}
            patched.append(passes.resumed(inputs, before[layer], recorded[before[layer]], swap))
        return {"margins": margins, "patched": torch.stack(patched, -1)}

    found = _over_pairs("Patching heads", model, first, second, measure)
    return found | {"mean_outputs": finite(model, total / (2 * len(second)))}


class RankedHeads(NamedTuple):
    heads: list[Head]  # the candidates, from the strongest down
    margins: Float32  # [..., candidate], when it is patched
    shifts: Float64  # [..., candidate]
    estimated_shifts: Float64  # [..., layer, head]
    mean_outputs: Float32


def rank_heads(model: Model, first: StimulusSet, second: StimulusSet, candidates: int) -> RankedHeads:
    """One gradient picks the candidates, and patching each of them ranks them."""
    estimated = estimate_heads(model, first, second)
    by_change = np.tensordot(TOWARDS_SOURCE, estimated["change"].mean(axis=0), 1)
    # A match is spoilt by a change of either sign, which a gradient's sum cancels. Its spread over tokens does not.
    by_spread = estimated["spread"][:, 1].mean(axis=0)
    heads = in_turn([by_change, by_spread])[:candidates]

    exact = by_head(model, first, second, heads)
    order = np.argsort(-TOWARDS_SOURCE @ exact["patched"].mean(axis=0), kind="stable")
    return RankedHeads(
        [heads[place] for place in order],
        exact["patched"][..., order],
        shifts(exact)[..., order],
        _towards_source(estimated["change"]),
        exact["mean_outputs"],
    )


@measurement
def ablated(model: Model, stimuli: StimulusSet, heads: Sequence[Head], mean_outputs: np.ndarray) -> Arrays:
    """The model's `scores` when these heads give their mean output."""
    sites, means = regions.sites_ending(model, Z), torch.tensor(mean_outputs, device=model.runtime.device)

    def ablate(layer: int, outputs: Tensor, _: Indices) -> Tensor:
        return with_heads([head for its_layer, head in heads if its_layer == layer], means[layer], outputs)

    with model.patching({sites[layer]: partial(ablate, layer) for layer, _ in heads}):
        return {"scores": model.scores(stimuli)}


def _over_pairs(
    title: str,
    model: Model,
    first: StimulusSet,
    second: StimulusSet,
    measure: Callable[[Passes, Indices, Tensor], dict[str, Tensor]],
) -> Arrays:
    """A batch holds some first images and then their matches, so each is the other's source."""
    passes, batches = Passes(model), []
    with progress(title, len(second)) as advance:
        for rows in passes.batches(len(second), images_each=2):
            of_batch = passes
            if first.task == ODD_ONE_OUT:
                of_batch = passes.between(np.tile(_labels(first)[rows], 2), np.tile(_labels(second)[rows], 2))
            found = measure(of_batch, rows, passes.inputs_of(rows, first, second))
            batches.append({name: finite(model, torch.stack(both.chunk(2), 1)) for name, both in found.items()})
            advance(len(rows))
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _labels(stimuli: StimulusSet) -> Ints:
    return stimuli.trials["label"].to_numpy(np.int64)


def _sources(activation: Tensor) -> Tensor:
    return activation.roll(len(activation) // 2, 0)


def swap_regions(pixels: Tensor, prefix_tokens: int) -> Iterator[Tensor]:
    """The swapped object, its partner, the background, and any prefix tokens."""
    partner, swapped = (pixels > 0).unbind(1)
    yield swapped
    yield from _unswapped_regions(swapped, partner, prefix_tokens)


def trade_regions(pixels: Tensor, odd: Tensor, prefix_tokens: int) -> Iterator[Tensor]:
    """Both traded places, the odd one's, the traded copy's, the other copies, the background, and any prefix tokens.

    `odd` is the slot of the odd one in each image of a batch.
    """
    shown, images = pixels > 0, torch.arange(len(odd), device=odd.device)
    own, traded = shown[images, odd], shown[images, _sources(odd)]
    yield from (own | traded, own, traded)
    yield from _unswapped_regions(own | traded, shown.any(1), prefix_tokens)


def _unswapped_regions(swapped: Tensor, objects: Tensor, prefix_tokens: int) -> Iterator[Tensor]:
    """A position that also shows a swapped object changes with the swap, so it counts as that one's."""
    prefix = (torch.arange(swapped.shape[-1], device=swapped.device) < prefix_tokens).expand_as(swapped)
    yield from (objects & ~swapped, ~(objects | swapped | prefix))
    if prefix_tokens:
        yield prefix


def as_run(site: Site, activation: Tensor) -> Site:
    """With the grid of this activation, since networks differ in how they round an odd size."""
    return replace(site, grid=(activation.shape[2], activation.shape[3])) if activation.dim() == 4 else site


def _patched_at(
    passes: Passes, inputs: Tensor, margins: Tensor, site: str, activation: Tensor, source: Tensor, region: Tensor
) -> Tensor:
    """The margins when the activation gives way to the source at the positions of `region`."""
    mixed = mixed_at(region, source, activation)
    return margins if mixed.equal(activation) else passes.resumed(inputs, site, mixed)


def mixed_at(region: Tensor, source: Tensor, activation: Tensor) -> Tensor:
    """The source at the positions of `region`, and the activation elsewhere."""
    where = region[..., None] if activation.dim() == 3 else region.view(-1, 1, *activation.shape[2:])
    return torch.where(where, source, activation)
