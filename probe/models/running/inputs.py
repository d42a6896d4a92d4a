"""From uint8 pictures to what a network expects."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from probe.models.metadata import Preprocessing


def resize(pictures: Tensor, size: int) -> Tensor:
    """uint8 [batch, height, width, 3] in and out. For training, which makes its pictures on the device."""
    if pictures.shape[1:3] == (size, size):
        return pictures
    resized = F.interpolate(pictures.permute(0, 3, 1, 2).float(), (size, size), mode="bicubic", antialias=True)
    return resized.round().clamp(0, 255).to(torch.uint8).permute(0, 2, 3, 1)


def normalise(pixels: Tensor, preprocessing: Preprocessing) -> Tensor:
    """uint8 [..., width, 3] -> float [..., width, 3]"""
    mean, std = _statistics(preprocessing, pixels.device, pixels.shape[-2])
    return pixels.to(mean.dtype, copy=True).div_(255).sub_(mean).div_(std)


def prepare(pictures: Tensor, preprocessing: Preprocessing) -> Tensor:
    """uint8 [batch, height, width, 3] -> float [batch, 3, size, size], channels last in memory."""
    return normalise(resize(pictures, preprocessing.size), preprocessing).permute(0, 3, 1, 2)


@cache
def _statistics(preprocessing: Preprocessing, device: torch.device, width: int) -> tuple[Tensor, Tensor]:
    """For a whole row of pixels, since a CPU is slow to broadcast three numbers.

    They are kept on the device, since a copy from the host would make every batch wait.
    """
    rows = [[preprocessing.mean] * width, [preprocessing.std] * width]
    mean, std = torch.tensor(rows, dtype=torch.float32, device=device)  # they may be whole numbers
    return mean, std
