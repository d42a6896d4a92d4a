"""Which of a site's tokens or cells show which object."""

from functools import reduce

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from probe.arrays import Indices, Ints
from probe.models.model import Model
from probe.models.running.resizing import few_at_a_time
from probe.models.sites import Site
from probe.stimuli import StimulusSet
from probe.stimuli.folders.image_folder import FinishedSet
from probe.stimuli.pictures.image_io import place_in_square, read_picture


def sites_ending(model: Model, ending: str) -> list[str]:
    """From the input to the output."""
    return [name for name in model.sites if name.endswith(ending)]


def covered_in(model: Model, rows: Indices, *sets: StimulusSet) -> Tensor:
    """`at_input_size` for these rows. With several matched sets, a slot covers what it covers in any of them."""
    parts = []
    for some in few_at_a_time(sets[0], rows):
        parts.append(at_input_size(model, reduce(np.logical_or, (stimuli.masks(some) for stimuli in sets))))
    return torch.cat(parts)


def at_input_size(model: Model, masks: NDArray[np.bool_]) -> Tensor:
    """[batch, slots, size, size]: how much of each input pixel an object covers."""
    covered, size = torch.from_numpy(masks), model.preprocessing.size
    if covered.shape[-1] != size:  # on the CPU, since MPS can only average over sizes that divide
        covered = torch.cat([F.interpolate(each.float(), (size, size), mode="area") for each in covered.split(1)])
    return covered.to(model.runtime.device).float()


def frames_of(model: Model, stimuli: StimulusSet) -> Ints:
    """[trials, (x, y, width, height)]: where each picture lies in the model's input. The rest is padding."""
    size = model.preprocessing.size
    if not isinstance(stimuli, FinishedSet):
        return np.tile([0, 0, size, size], (len(stimuli), 1))
    sizes = (read_picture(stimuli.folder / file).size for file in stimuli.trials["file"])
    return np.array([place_in_square(each, size) for each in sizes])


def in_frames(model: Model, frames: Ints) -> Tensor:
    """[batch, 1, size, size]: 1 on the picture, and 0 on its padding."""
    size = model.preprocessing.size
    inside = torch.zeros(len(frames), 1, size, size)
    for each, (x, y, width, height) in zip(inside, frames.tolist(), strict=True):
        each[:, y : y + height, x : x + width] = 1
    return inside.to(model.runtime.device)


def in_cells(maps: Tensor, side: int) -> Tensor:
    """The sum over each square of [..., height, width]. The last squares may be cut short."""
    return F.avg_pool2d(maps, side, ceil_mode=True, divisor_override=1)


def coverage(covered: Tensor, site: Site) -> Tensor:
    """[batch, slots, positions]: each object's pixels in each of the site's tokens, or cells row by row."""
    assert site.grid
    assert site.stride
    cells = in_cells(covered, site.stride)[..., : site.grid[0], : site.grid[1]]
    # A convolution that pads its input has cells beyond the picture.
    cells = F.pad(cells, (0, site.grid[1] - cells.shape[-1], 0, site.grid[0] - cells.shape[-2]))
    return F.pad(cells.flatten(2), (site.prefix_tokens, 0))


def owners(covered: Tensor, site: Site) -> Tensor:
    """[batch, slots + 2, positions], one-hot: the object with the most pixels there, background, or prefix token."""
    pixels = coverage(covered, site)
    slots = pixels.shape[1]
    owner = torch.where(pixels.any(1), pixels.argmax(1), slots)
    owner[:, : site.prefix_tokens] = slots + 1
    return F.one_hot(owner, slots + 2).mT.float()
