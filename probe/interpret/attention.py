"""Where each head sends the attention of the objects' patches."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probe.arrays import Arrays, Indices
from probe.interpret import regions
from probe.interpret.caching import finite, measurement
from probe.models.model import Model
from probe.models.sites import Site
from probe.stimuli import StimulusSet

PATTERN = "attn.hook_pattern"


@measurement
def shares(model: Model, stimuli: StimulusSet) -> Arrays:
    """By trial. The last axis of `shares` and `even` is within, partner, other pair, background and prefix.

    `shares` is [trials, layers, heads, 5], and `even` is what uniform attention would give. `matched` is the attention
    to the corresponding patch of the partner and to all of the partner, and `matched_even` likewise. `rollout` is the
    share of the output's attention that ends at objects, background and prefix tokens.
    """
    sites = regions.sites_ending(model, PATTERN)
    tally = _PairTally(model, stimuli, len(sites), model.sites[sites[0]])
    with model.patching({site: partial(tally.add, layer) for layer, site in enumerate(sites)}):
        model.embeddings(stimuli)
    return tally.found


@measurement
def patterns(model: Model, stimuli: StimulusSet, with_objects: bool) -> Arrays:
    """For a few trials: `patterns` [trials, layers, heads, query, key], `rollout` [trials, tokens] and `owners`."""
    sites = regions.sites_ending(model, PATTERN)
    recorded = torch.stack([torch.from_numpy(each) for each in model.record(stimuli, sites).values()], dim=1)
    found: Arrays = {
        "patterns": finite(model, recorded).astype(np.float16),
        "rollout": finite(model, rollout(model, list(with_skip(recorded.mean(2)).unbind(1)))),
    }
    if with_objects:
        covered = regions.covered_in(model, np.arange(len(stimuli)), stimuli)
        found["owners"] = finite(model, regions.owners(covered, model.sites[sites[0]]))
    return found


def patch_grid(model: Model) -> tuple[int, int]:
    grid = model.sites[regions.sites_ending(model, PATTERN)[0]].grid
    assert grid
    return grid


def weights_per_picture(model: Model) -> int:
    """How many numbers `patterns` keeps for each trial."""
    sites = [model.sites[name] for name in regions.sites_ending(model, PATTERN)]
    attentions: list[Any] = [model.backbone.get_submodule(site.module.rpartition(".")[0]) for site in sites]
    rows, columns = patch_grid(model)
    tokens = sites[0].prefix_tokens + rows * columns
    return sum(int(each.num_heads) for each in attentions) * tokens**2


def rollout(model: Model, steps: Sequence[Tensor]) -> Tensor:
    """[batch, tokens]: what the tokens that the head reads draw from each input token, through [batch, query, key]."""
    site = model.sites[regions.sites_ending(model, "hook_resid_post")[-1]]
    flow = torch.zeros_like(steps[0][:, :1])
    class_tokens = 2 if hasattr(model.backbone, "dist_token") else 1  # a distilled DeiT reads both
    flow[..., slice(class_tokens) if site.pooling == "first" else slice(site.prefix_tokens, None)] = 1
    flow = flow / flow.sum(-1, keepdim=True)
    for step in reversed(steps):
        flow = flow @ step
    return flow[:, 0]


def with_skip(pattern: Tensor) -> Tensor:
    return (pattern + torch.eye(pattern.shape[-1], device=pattern.device)) / 2


class Tally(ABC):
    """Reduces each layer's pattern as it passes, so that none is kept."""

    def __init__(self, model: Model, stimuli: StimulusSet, layers: int, site: Site) -> None:
        self.model, self.stimuli, self.layers, self.site = model, stimuli, layers, site
        self.found: Arrays = {}
        self._steps: list[Tensor] = []

    def add(self, layer: int, pattern: Tensor, rows: Indices) -> None:
        with torch.autocast(pattern.device.type, enabled=False):
            pattern = pattern.float()
            if layer == 0:
                self._steps = []
                self._start(rows)
            self._keep_layer(layer, pattern, rows)
            self._steps.append(with_skip(pattern.mean(1)))
            if layer == self.layers - 1:
                self._keep_rollout(rollout(self.model, self._steps), rows)

    @abstractmethod
    def _start(self, rows: Indices) -> None:
        """Before the first layer of a batch."""

    @abstractmethod
    def _keep_layer(self, layer: int, pattern: Tensor, rows: Indices) -> None: ...

    @abstractmethod
    def _keep_rollout(self, flow: Tensor, rows: Indices) -> None: ...


class _PairTally(Tally):
    def _keep_layer(self, layer: int, pattern: Tensor, rows: Indices) -> None:
        for name, values in self._reduce(pattern).items():
            self._keep(name, (rows, layer), values, (self.layers,))

    def _keep_rollout(self, flow: Tensor, rows: Indices) -> None:
        ends = (self.owners @ flow[..., None])[..., 0]
        self._keep("rollout", rows, torch.cat([ends[:, :-2].sum(1, keepdim=True), ends[:, -2:]], 1))

    def _start(self, rows: Indices) -> None:
        self.owners = regions.owners(regions.covered_in(self.model, rows, self.stimuli), self.site)
        objects, (background, prefix) = self.owners[:, :-2], self.owners[:, -2:, None].unbind(1)
        partners = [slot ^ 1 for slot in range(objects.shape[1])]
        others = objects.sum(1, keepdim=True) - objects - objects[:, partners]
        self.keys = torch.stack(torch.broadcast_tensors(objects, objects[:, partners], others, background, prefix), -1)
        # Objects count equally, whatever their size. One that is wholly hidden does not count.
        shown = objects.any(-1, keepdim=True)
        self.queries = objects / objects.sum(-1, keepdim=True).clamp(min=1) / shown.sum(1, keepdim=True).clamp(min=1)

        self.counterparts, inside = self._counterparts(rows, partners)
        self.matching = self.queries * inside * objects[:, partners].gather(2, self.counterparts)
        tokens = objects.shape[-1]
        even = self._reduce(objects.new_full((len(rows), 1, tokens, tokens), 1 / tokens))
        self._keep("even", rows, even["shares"][:, 0])
        self._keep("matched_even", rows, even["matched"][:, 0])

    def _counterparts(self, rows: Indices, partners: list[int]) -> tuple[Tensor, Tensor]:
        """[batch, slots, tokens]: the token at the same place in the partner's box, and whether there is one."""
        site, boxes = self.site, self.stimuli.boxes[rows]
        assert site.grid
        assert site.stride
        centres = (boxes[..., :2] + boxes[..., 2:] / 2) * self.model.preprocessing.size / self.stimuli.canvas
        shift = np.rint((centres[:, partners] - centres) / site.stride).astype(np.int64)
        y, x = np.divmod(np.arange(self.owners.shape[-1]) - site.prefix_tokens, site.grid[1])
        y, x = y + shift[..., 1:], x + shift[..., :1]
        inside = (y >= 0) & (y < site.grid[0]) & (x >= 0) & (x < site.grid[1])
        token = (site.prefix_tokens + y * site.grid[1] + x) * inside
        return torch.from_numpy(token).to(self.owners.device), torch.from_numpy(inside).to(self.owners.device)

    def _reduce(self, pattern: Tensor) -> dict[str, Tensor]:
        slots = self.queries.shape[1]
        sent = torch.cat([self.queries, self.matching], 1)[:, None] @ pattern  # [batch, heads, 2 × slots, key]
        at_counterpart = pattern.take_along_dim(self.counterparts.mT[:, None], dim=3)
        matched = (
            torch.einsum("bhqs,bsq->bh", at_counterpart, self.matching),
            torch.einsum("bhsk,bsk->bh", sent[:, :, slots:], self.keys[..., 1]),
        )
        return {
            "shares": torch.einsum("bhsk,bskr->bhr", sent[:, :, :slots], self.keys),
            "matched": torch.stack(matched, -1),
        }

    def _keep(self, name: str, place: Any, values: Tensor, between: tuple[int, ...] = ()) -> None:
        if name not in self.found:
            self.found[name] = np.empty((len(self.stimuli), *between, *values.shape[1:]), np.float32)
        self.found[name][place] = finite(self.model, values)
