"""What each head does that needs no pairs: how far and how widely it looks, and at which objects if there are boxes."""

import math
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from probe.arrays import Arrays, Indices, Ints
from probe.interpret import regions
from probe.interpret.attention import PATTERN, Tally
from probe.interpret.caching import finite, measurement
from probe.models.model import Model
from probe.models.sites import Site
from probe.stimuli import StimulusSet


@measurement
def reach(model: Model, stimuli: StimulusSet, frames: Ints, with_objects: bool, odd: Ints | None = None) -> Arrays:
    """By trial. `head_NAME` is [trials, layers, heads], and `even_NAME` is what uniform attention would give.

    The names are `distance`, `entropy`, `to_prefix` and `to_padding`, over the patches that show the picture, and
    `with_objects`, `within`, `other_objects`, `other_lead`, `background` and `prefix`, over the objects' patches.
    `rollout_NAME` is the share of the output's attention that ends at `prefix` tokens, on the `padding`, and on the
    `picture`, or else on the `background` and on each slot's object.

    `odd` is the slot of each trial's odd one. It adds `to_odd` and `to_copy` (one other copy), over the copies'
    patches, and `prefix_to_odd` and `prefix_to_copy`, over the prefix tokens.
    """
    sites = regions.sites_ending(model, PATTERN)
    tally = _ReachTally(model, stimuli, frames, with_objects, odd, len(sites), model.sites[sites[0]])
    with model.patching({site: partial(tally.add, layer) for layer, site in enumerate(sites)}):
        model.embeddings(stimuli)
    return tally.found


class _ReachTally(Tally):
    def __init__(
        self,
        model: Model,
        stimuli: StimulusSet,
        frames: Ints,
        with_objects: bool,
        odd: Ints | None,
        layers: int,
        site: Site,
    ) -> None:
        super().__init__(model, stimuli, layers, site)
        self.frames, self.with_objects, self.odd = frames, with_objects, odd
        self.distances = _distances(site).to(model.runtime.device)

    def _keep_layer(self, layer: int, pattern: Tensor, rows: Indices) -> None:
        for name, values in self._reduce(pattern).items():
            self._kept(f"head_{name}", self.layers, values.shape[1])[rows, layer] = finite(self.model, values)

    def _keep_rollout(self, flow: Tensor, rows: Indices) -> None:
        for name, tokens in self.ends.items():
            self._kept(f"rollout_{name}")[rows] = finite(self.model, (flow * tokens).sum(1))

    def _start(self, rows: Indices) -> None:
        inside = regions.in_frames(self.model, self.frames[rows])
        self.picture, self.padding, self.prefix = regions.owners(inside, self.site).unbind(1)  # each [batch, tokens]
        self.ends = {"prefix": self.prefix, "padding": self.padding}
        if self.with_objects:
            owners = regions.owners(regions.covered_in(self.model, rows, self.stimuli), self.site)
            self.objects, self.background = owners[:, :-2], owners[:, -2]
            self.ends["background"] = self.background * self.picture
            self.ends |= dict(zip(self.stimuli.slots, self.objects.unbind(1), strict=True))
            if self.odd is not None:
                self.is_odd = F.one_hot(torch.tensor(self.odd[rows]), len(self.stimuli.slots)).to(self.objects)
        else:
            self.ends["picture"] = self.picture
        tokens = self.picture.shape[-1]
        for name, values in self._reduce(self.picture.new_full((len(rows), 1, tokens, tokens), 1 / tokens)).items():
            self._kept(f"even_{name}")[rows] = finite(self.model, values[:, 0])

    def _reduce(self, pattern: Tensor) -> dict[str, Tensor]:
        """Each is [batch, heads]."""

        def sent(weights: Tensor, keys: Tensor) -> Tensor:
            return torch.einsum("bhqk,bk->bhq", weights, keys)

        def over_patches(values: Tensor) -> Tensor:
            return torch.einsum("bhq,bq->bh", values, self.picture) / self.picture.sum(1, keepdim=True)

        # A ratio of means, so that a patch that sends the picture nearly nothing has nearly no say.
        to_picture = over_patches(sent(pattern, self.picture)).clamp(min=1e-30)
        found = {
            "distance": over_patches(sent(pattern * self.distances, self.picture)) / to_picture,
            "entropy": over_patches(torch.special.entr(pattern).sum(-1)) / math.log(pattern.shape[-1]),
            "to_prefix": over_patches(sent(pattern, self.prefix)),
            "to_padding": over_patches(sent(pattern, self.padding)),
        }
        if self.with_objects:
            found |= self._of_objects(pattern)
        return found if self.odd is None else found | self._of_odd_one(pattern)

    def _of_odd_one(self, pattern: Tensor) -> dict[str, Tensor]:
        sources = torch.cat([self.objects, self.prefix[:, None]], dim=1)
        queries = sources / sources.sum(-1, keepdim=True).clamp(min=1)
        sent = queries[:, None] @ pattern @ self.objects[:, None].mT  # [batch, heads, from a source, to an object]
        from_objects, from_prefix = sent[:, :, :-1], sent[:, :, -1]
        count = self.is_odd.shape[1] - 1
        copies = (1 - self.is_odd) / count  # weights that average over them
        not_itself = 1 - torch.eye(count + 1, device=pattern.device)
        between_copies = torch.einsum("bhst,bs,bt->bh", from_objects * not_itself, copies, 1 - self.is_odd)
        return {
            "to_odd": torch.einsum("bhst,bs,bt->bh", from_objects, copies, self.is_odd),
            "to_copy": between_copies / (count - 1),
            "prefix_to_odd": torch.einsum("bht,bt->bh", from_prefix, self.is_odd),
            "prefix_to_copy": torch.einsum("bht,bt->bh", from_prefix, copies),
        }

    def _of_objects(self, pattern: Tensor) -> dict[str, Tensor]:
        # Objects count equally, whatever their size. One that is wholly hidden does not count.
        shown = self.objects.any(-1).sum(1, keepdim=True)
        queries = self.objects / self.objects.sum(-1, keepdim=True).clamp(min=1) / shown[..., None].clamp(min=1)
        sent = queries[:, None] @ pattern  # [batch, heads, slots, key]
        within = torch.einsum("bhsk,bsk->bh", sent, self.objects)
        others = torch.einsum("bhsk,bsk->bh", sent, self.objects.sum(1, keepdim=True) - self.objects)
        return {
            "within": within,
            "other_objects": others,
            "other_lead": others / (shown - 1).clamp(min=1) - within,
            "background": torch.einsum("bhsk,bk->bh", sent, self.background),
            "prefix": torch.einsum("bhsk,bk->bh", sent, self.prefix),
        }

    def _kept(self, name: str, *shape: int) -> np.ndarray:
        if name not in self.found:
            self.found[name] = np.empty((len(self.stimuli), *shape), np.float32)
        return self.found[name]


def _distances(site: Site) -> Tensor:
    """[tokens, tokens]: between the centres of patches, in pixels of the input; 0 for a prefix token."""
    assert site.grid
    assert site.stride
    centres = site.stride * np.indices(site.grid).reshape(2, -1).T
    between = np.linalg.norm(centres[:, None] - centres, axis=-1)
    return torch.from_numpy(np.pad(between, (site.prefix_tokens, 0)).astype(np.float32))
