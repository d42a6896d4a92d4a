"""One picture's lead, split by one backward pass into input × gradient and bias × gradient."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from probe.interpret import regions
from probe.interpret.libragrad_rules import LibraRules
from probe.models.model import Model
from probe.models.running.interventions import Passes
from probe.models.running.runtime import Runtime
from probe.models.sites import Site

# What the terms may miss the lead by: a share of it, and for a lead near zero, what rounding the terms can cost.
OF_THE_LEAD, OF_THE_TERMS = 1e-3, 1e-6


class Decomposition(NamedTuple):
    """The maps are [rows, columns] of cells."""

    map: Tensor  # FullGrad+, the sum of the next three; for a CNN, FullGrad, which has no sign
    pixels: Tensor  # input × gradient
    biases: Tensor  # bias × gradient, of those that lie at a place in the picture
    layers: Tensor  # activation × gradient at the input of each of a ViT's blocks, summed over the blocks
    lead: float
    total: float  # input × gradient and every bias × gradient, at a place or not
    magnitude: float  # of those terms

    @property
    def adds_up(self) -> bool:
        """It does unless a part of the network has no rule."""
        allowed = OF_THE_LEAD * abs(self.lead) + OF_THE_TERMS * self.magnitude
        return self.magnitude > 0 and abs(self.total - self.lead) <= allowed


class _TorchProducts(Runtime):
    def products(self) -> AbstractContextManager[object]:
        """oneDNN's would hide each linear layer from the rules."""
        return nullcontext()


def decompose(model: Model, inputs: Tensor, answer: int, cell: int) -> Decomposition:
    """For one picture, in fp32."""
    passes, rules = Passes(model, _TorchProducts(model.runtime.device, "fp32")).towards(answer), LibraRules()
    sites, layers = regions.sites_ending(model, "hook_resid_pre"), list[Tensor]()
    inputs = inputs.clone().requires_grad_()
    with _frozen(model), rules:
        lead = passes.margins(inputs, dict.fromkeys(sites, layers.append))

    layers = [each for each in layers if each.requires_grad]  # a hook may have replaced a whole layer
    sources = [inputs, *layers, *(bias.tap for bias in rules.biases)]
    if lead.requires_grad:
        with passes.runtime.arithmetic():
            of_inputs, *gradients = torch.autograd.grad(lead, sources, materialize_grads=True)
    else:
        of_inputs, *gradients = map(torch.zeros_like, sources)
    of_layers, of_biases = gradients[: len(layers)], gradients[len(layers) :]

    by_pixel = inputs.detach() * of_inputs
    terms = torch.cat([each.flatten() for each in (by_pixel, *of_biases)]).cpu().double()
    pixels = regions.in_cells(by_pixel.sum(1), cell)[0]
    placed = partial(_in_cells, tokens=passes.sites[sites[0]] if sites else None, like=pixels)
    by_bias = [
        each.squeeze(bias.channel_axis)
        for bias, each in zip(rules.biases, of_biases, strict=True)
        if bias.channel_axis is not None
    ]
    by_layer = [(layer.detach() * gradient).sum(-1) for layer, gradient in zip(layers, of_layers, strict=True)]
    biases, of_blocks = placed(by_bias), placed(by_layer)
    whole = pixels + biases + of_blocks
    if not sites and (feature_maps := [each for each in by_bias if each.dim() == 3]):
        # A CNN's terms are huge and nearly cancel, so their signed sum is noise. FullGrad lets each layer count alike.
        magnitudes = [pixels.abs(), *(placed([each.abs()]) for each in feature_maps)]
        whole = torch.stack([each / each.max().clamp_min(1e-30) for each in magnitudes]).sum(0)
    return Decomposition(whole, pixels, biases, of_blocks, lead.item(), terms.sum().item(), terms.abs().sum().item())


def _in_cells(terms: list[Tensor], tokens: Site | None, like: Tensor) -> Tensor:
    """The sum of those terms that are [1, tokens] or [1, rows, columns]. The others lie at no place in the picture."""
    total = torch.zeros(like.shape)
    for term in terms:
        grid = term.cpu()  # MPS cannot resize by every factor
        if tokens and tokens.grid and term.shape == (1, tokens.prefix_tokens + math.prod(tokens.grid)):
            grid = grid[:, tokens.prefix_tokens :].unflatten(1, tokens.grid)
        if grid.dim() == 3 and len(grid) == 1 and grid.shape[1] == grid.shape[2] > 1:
            mode = "area" if grid.numel() >= like.numel() else "bilinear"
            total += F.interpolate(grid[None], like.shape, mode=mode)[0, 0] * grid.numel() / like.numel()
    return total.to(like.device)


@contextmanager
def _frozen(model: Model) -> Iterator[None]:
    weights = [*model.backbone.parameters(), *(model.head.parameters() if model.head else ())]
    with ExitStack() as stack:
        for weight in weights:
            if weight.requires_grad:
                stack.callback(weight.requires_grad_(False).requires_grad_, True)
        yield
