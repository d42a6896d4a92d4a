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
    ink = _ink_of_objects(pictures, boxes)
    ink_in_patch, owner = F.avg_pool2d(ink, patch).flatten(2).max(1)  # a patch belongs to the object with the most
    has_ink, owner = ink_in_patch.gather(1, positions) > 0, owner.gather(1, positions)
    centre, spread, sketch = _describe_objects(ink, patch)

    side = pictures.shape[1] // patch
    image = torch.arange(len(pictures), device=pictures.device)[:, None]
    patch_centres = torch.stack([positions % side, positions // side], dim=2) + 0.5
    offset = (patch_centres - centre[image, owner]) / OFFSET_SPREAD
    size = (spread.log() - LOG_SIZE_MEAN) / LOG_SIZE_SPREAD
    values = torch.cat([offset, size[image, owner], sketch[image, owner]], dim=2)
    return Targets(values, shares=has_ink / has_ink.sum(1, keepdim=True).clamp(min=1))


def _ink_of_objects(pictures: Tensor, boxes: Tensor) -> Tensor:
    """[batch, slots, y, x]: how dark each pixel is, inside each object's box."""
    red, green, blue = pictures.unbind(3)
    darkness = (255 - red.minimum(green).minimum(blue)).float()
    pixels = torch.arange(pictures.shape[1], device=pictures.device) + 0.5
    starts, sizes = boxes[..., :2, None], boxes[..., 2:, None]
    in_columns, in_rows = ((pixels > starts) & (pixels < starts + sizes)).unbind(2)
    return (darkness[:, None] * in_columns[:, :, None, :]).mul_(in_rows[:, :, :, None])


def _describe_objects(ink: Tensor, patch: int) -> tuple[Tensor, Tensor, Tensor]:
    """The centre and the spread of each object's ink, [batch, slots, (x, y)], and its sketch, [batch, slots, cells].

    It scales `ink` in place, to a sum of 1 for each object.
    """
    ink /= ink.sum((2, 3), keepdim=True).clamp(min=1)
    places = (torch.arange(ink.shape[2], device=ink.device) + 0.5) / patch
    profiles = torch.stack([ink.sum(2), ink.sum(3)], dim=2)  # [batch, slots, (x, y), pixels]
    centre = profiles @ places
    distances = places - centre[..., None]
    spread = ((profiles * distances.square()).sum(3) + LEAST_VARIANCE).sqrt()

    # Each cell takes in the ink under a Gaussian window, on a grid that is scaled to the object.
    cells = torch.linspace(-REACH, REACH, CELLS, device=ink.device)[:, None]
    from_cells = (distances / spread[..., None])[..., None, :] - cells  # [batch, slots, (x, y), cells, pixels]
    windows = torch.exp(-(from_cells / BLUR).square() / 2)
    across, down = windows.unbind(2)
    sketch = (down @ ink @ across.mT).flatten(2)
    deviation = sketch.std((0, 1)).mean().clamp(min=1e-3)
    return centre, spread, (sketch - sketch.mean((0, 1))) / deviation
