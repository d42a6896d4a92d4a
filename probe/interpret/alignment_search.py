"""Distributed alignment search: the subspace of an object's tokens that holds one of its features."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from probe.interpret.token_bank import TokenBank
from probe.models.running.interventions import Passes
from probe.stimuli import ComposedSet
from probe.stimuli.feature_pairs import FEATURES

BATCH, MOST_AXES = 12, 128
TURNING_RATE, MASK_RATE, SPARSITY = 0.06, 0.03, 0.1


def swap(base: Tensor, source: Tensor, axes: Tensor, mask: Tensor | float = 1) -> Tensor:
    """`base`, with the source's coordinates along these orthonormal [width, axes]."""
    return base + ((source - base) @ axes * mask) @ axes.T


def sharing(feature: np.ndarray, related: np.ndarray) -> np.ndarray:
    """What a source must share with the partner to turn the relation through `feature`, and through nothing else.

    To make a pair the same, it shares that feature alone. To part one, it shares just the other.
    """
    return (feature[:, None] == np.arange(len(FEATURES))) != related[:, None].astype(bool)


def search(
    passes: Passes, bank: TokenBank, stimuli: ComposedSet, layer: int, site: str, feature: int, steps: int, seed: int
) -> Tensor:
    """Learns the first axes of a rotation, and a mask over them. Returns those that the mask keeps."""
    rng, trials = np.random.default_rng([seed, layer, feature]), stimuli.trials
    related, turned = trials["related"].to_numpy(), 1.0 - torch.tensor(trials["label"].to_numpy())
    eligible = np.flatnonzero(trials["feature"] == FEATURES[feature])
    start, logits = _start(bank, layer, feature)
    turning, logits = torch.zeros_like(start, requires_grad=True), logits.requires_grad_()
    rates = [{"params": [turning], "lr": TURNING_RATE / len(start) ** 0.5}, {"params": [logits], "lr": MASK_RATE}]
    optimizer = torch.optim.Adam(rates, betas=(0.8, 0.95))
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, steps)

    for step in range(steps):
        rows, side = rng.choice(eligible, BATCH), rng.integers(2)
        target, partner = -1 - side, side - 2
        sources = bank.draw(bank.features[rows, partner], sharing(np.full(BATCH, feature), related[rows]), rng)
        rows, sources = rows[sources >= 0], sources[sources >= 0]
        # The mask hardens, so that the search ends on what is then tested.
        mask, axes = torch.sigmoid(logits * (1 + 9 * step / steps)), torch.linalg.qr(start + turning).Q
        tokens, places = bank.tokens[layer][rows], bank.places[target]
        tokens[:, places] = swap(tokens[:, places], bank.objects(layer, sources), axes, mask)
        margins = bank.margins(passes, site, tokens)
        loss = F.binary_cross_entropy_with_logits(margins, turned[rows].to(margins)) + SPARSITY * mask.mean()
        turning.grad, logits.grad = torch.autograd.grad(loss, [turning, logits])
        optimizer.step()
        schedule.step()
    return torch.linalg.qr((start + turning).detach()).Q[:, logits > 0]


def _start(bank: TokenBank, layer: int, feature: int) -> tuple[Tensor, Tensor]:
    """The axes along which the feature's values differ most, against all else that varies. They start unmasked."""
    values = bank.features[..., feature].ravel()
    objects = bank.objects(layer, np.arange(len(values)))
    objects, groups = objects - objects.mean(0), F.one_hot(torch.from_numpy(values)).to(objects)
    means = torch.einsum("ng,ntw->gtw", groups / groups.sum(0).clamp(min=1), objects)
    between, within = means.flatten(0, 1), (objects - means[values]).flatten(0, 1)
    scatter = between.T @ between / len(between) - within.T @ within / len(within)
    axes = torch.linalg.eigh(scatter).eigenvectors.flip(1)[:, :MOST_AXES]
    return axes, torch.where(torch.arange(axes.shape[1]) < min(len(between), len(axes) // 2), 0.5, -0.5).to(axes)
