"""A second task that makes a ViT represent how an object's parts are arranged.

Same-different labels alone are met by comparing which parts two objects have, wherever those lie. So halfway up
the network, each patch with ink must also tell where it is in its object, how large the object is, and what a
coarse sketch of it looks like. The layer that reads this out is thrown away after training.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CELLS, REACH, BLUR = 6, 1.6, 0.4  # of the sketch; the last two in standard deviations of the object's ink
# These bring each target near a mean of 0 and a deviation of 1. Lengths are in patches.
OFFSET_SPREAD, LOG_SIZE_MEAN, LOG_SIZE_SPREAD = 1.125, -0.27, 0.35
LEAST_VARIANCE = 2 / 16**2
# How much each output counts: the place in all 1, the size 0.5 and the sketch 1.5.
IMPORTANCE = (0.5,) * 2 + (0.25,) * 2 + (1.5 / CELLS**2,) * CELLS**2


class Targets(NamedTuple):
    values: Tensor  # [batch, kept, outputs]
    shares: Tensor  # [batch, kept]: each patch's part of its image's loss; 0 for a blank


class Reader(nn.Linear):
    importance: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width, len(IMPORTANCE))
        self.register_buffer("importance", torch.tensor(IMPORTANCE), persistent=False)

    def reset_parameters(self) -> None:
        """At zero, its first gradients do not disturb the backbone."""
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def loss(self, patch_tokens: Tensor, targets: Targets) -> Tensor:
        """Summed over the images."""
        errors = self(F.layer_norm(patch_tokens.float(), (self.in_features,))) - targets.values
        summed: Tensor = (errors.square() @ self.importance * targets.shares).sum()
        return summed


def targets(pictures: Tensor, boxes: Tensor, positions: Tensor, patch: int) -> Targets:
    """For the patches at `positions`, of uint8 pictures whose objects lie in [batch, slots, (x, y, width, height)]."""
    red, green, blue = pictures.unbind(3)
    darkness = (255 - red.minimum(green).minimum(blue)).float()
    pixels = torch.arange(pictures.shape[1], device=pictures.device) + 0.5
    inside = (pixels > boxes[..., :2, None]) & (pixels < (boxes[..., :2] + boxes[..., 2:])[..., None])
    ink = (darkness[:, None] * inside[:, :, 0, None]).mul_(inside[:, :, 1, :, None])  # [batch, slots, y, x]
    most, owner = (part.gather(1, positions) for part in F.avg_pool2d(ink, patch).flatten(2).max(1))
    ink /= ink.sum((2, 3), keepdim=True).clamp(min=1)

    profiles = torch.stack([ink.sum(2), ink.sum(3)], dim=2)  # [batch, slots, (x, y), pixels]
    centre = profiles @ (pixels / patch)
    distance = pixels / patch - centre[..., None]
    spread = ((profiles * distance.square()).sum(3) + LEAST_VARIANCE).sqrt()
    cells = torch.linspace(-REACH, REACH, CELLS, device=pictures.device)[:, None]
    across, down = (((distance / spread[..., None])[..., None, :] - cells) / BLUR).square().div(-2).exp().unbind(2)
    sketch = (down @ ink @ across.mT).flatten(2)
    sketch = (sketch - sketch.mean((0, 1))) / sketch.std((0, 1)).mean().clamp(min=1e-3)

    side, image = pictures.shape[1] // patch, torch.arange(len(pictures), device=pictures.device)[:, None]
    offset = (torch.stack([positions % side, positions // side], dim=2) + 0.5 - centre[image, owner]) / OFFSET_SPREAD
    whole = torch.cat([(spread.log() - LOG_SIZE_MEAN) / LOG_SIZE_SPREAD, sketch], dim=2)
    has_ink = most > 0
    return Targets(torch.cat([offset, whole[image, owner]], dim=2), has_ink / has_ink.sum(1, keepdim=True).clamp(min=1))
