"""Reads an object from its own tokens, or from its own positions in a feature map."""

import torch
import torch.nn.functional as F
from torch import Tensor

from probe.arrays import Mask
from probe.models.sites import Site


def own_output(site: str) -> str:
    """The name under which a `Runner` gives the mean of a site's marked cells."""
    return f"{site}:own"


def mean_of_cells(activation: Tensor, site: Site, cells: Mask) -> Tensor:
    """[batch, width], over the cells that are marked in [batch, rows, columns]. Where none is, over all of them."""
    weights = torch.from_numpy(cells).float()
    if activation.dim() == 4:
        grid = activation.movedim(1 + site.axes.index("channel"), -1)
        # Convolutions without padding give fewer cells than their stride promises.
        weights = F.adaptive_max_pool2d(weights, (grid.shape[1], grid.shape[2]))
        values = grid.flatten(1, 2)
    else:
        values = activation[:, site.prefix_tokens :]
    weights = weights.flatten(1)
    weights[weights.sum(1) == 0] = 1
    weights = (weights / weights.sum(1, keepdim=True)).to(activation.device)
    return (values.float() * weights[..., None]).sum(1)  # autocast would round a matrix product to half precision
