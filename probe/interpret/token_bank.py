"""Recorded tokens of objects that lie on the patch grid, to search on and to take sources from."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from probe.console import progress
from probe.models.running.interventions import Passes
from probe.models.sites import Site
from probe.stimuli import ComposedSet
from probe.stimuli.feature_pairs import features_shown

# The background's tokens of largest norm are the model's registers. A few random ones stand in for the rest.
REGISTERS, STAND_INS = 2, 3


def object_tokens(stimuli: ComposedSet, site: Site) -> Tensor:
    """[trials, slots, tokens of an object], row by row."""
    assert site.grid
    assert site.stride
    x, y, width, _ = np.moveaxis(stimuli.boxes // site.stride, -1, 0)
    down, across = np.divmod(np.arange(width.max() ** 2), width.max())
    return torch.from_numpy(site.prefix_tokens + (y[..., None] + down) * site.grid[1] + x[..., None] + across)


@dataclass
class TokenBank:
    tokens: Tensor  # [layers, trials, kept, width]: the prefix tokens, each object's, then some of the background's
    log_weights: Tensor  # [kept]: how many of the image's tokens each stands for
    places: Tensor  # [slots, tokens of an object] into `kept`
    features: np.ndarray  # [trials, slots, feature]

    @classmethod
    def record(cls, passes: Passes, stimuli: ComposedSet, sites: list[str]) -> TokenBank:
        site, device = passes.sites[sites[0]], passes.runtime.device
        objects = object_tokens(stimuli, site).to(device)
        fixed = torch.cat(
            [torch.arange(site.prefix_tokens, device=device).expand(len(objects), -1), objects.flatten(1)], 1
        )
        generator, tokens = torch.Generator().manual_seed(0), None
        with progress(f"Recording {stimuli.name}", len(stimuli)) as advance:
            for rows in passes.batches(len(stimuli)):
                recorded = torch.stack(list(passes.record(passes.inputs_of(rows, stimuli), sites)[1].values()))
                norms = recorded.norm(dim=-1).amax(0).scatter(1, fixed[rows], -1)
                spare = norms.shape[1] - fixed.shape[1]
                registers = norms.topk(min(REGISTERS, spare)).indices
                lots = torch.rand(norms.shape, generator=generator).to(device).where(norms >= 0, -1)
                stand_ins = lots.scatter(1, registers, -1).topk(min(STAND_INS, spare - registers.shape[1])).indices
                kept = torch.cat([fixed[rows], registers, stand_ins], 1)
                if tokens is None:
                    tokens = recorded.new_empty(len(sites), len(stimuli), kept.shape[1], recorded.shape[-1])
                tokens[:, rows] = recorded.take_along_dim(kept[None, ..., None], 2)
                advance(len(rows))
        assert tokens is not None
        weights, drawn = torch.ones(kept.shape[1], device=device), stand_ins.shape[1]
        weights[len(weights) - drawn :] = (spare - registers.shape[1]) / max(drawn, 1)
        places = site.prefix_tokens + torch.arange(objects[0].numel(), device=device).view_as(objects[0])
        return cls(tokens, weights.log(), places, features_shown(stimuli))

    def objects(self, layer: int, instances: np.ndarray) -> Tensor:
        """[instances, tokens of an object, width]. An instance is trial × slots + slot."""
        trial, slot = map(torch.from_numpy, np.divmod(instances, len(self.places)))
        return self.tokens[layer][trial[:, None], self.places[slot]]

    def pairs(self, layer: int) -> Tensor:
        """[trials, tokens of the last two objects, width]"""
        return self.tokens[layer][:, self.places[-2:].flatten()]

    def margins(self, passes: Passes, site: str, tokens: Tensor) -> Tensor:
        """Of the model run from `site` on some trials' kept tokens, which may have been edited."""
        return passes.from_some_tokens(site, tokens, self.log_weights.expand(len(tokens), -1))

    def draw(self, partners: np.ndarray, sharing: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each partner's features, an instance that shares just those marked in `sharing`; -1 if there is none."""
        candidates = self.features.reshape(-1, self.features.shape[-1])
        suits = ((candidates == partners[:, None]) == sharing[:, None]).all(-1)
        return np.where(suits.any(1), (suits * (1 + rng.random(suits.shape))).argmax(1), -1)
