"""Finds the layers of a network whose structure probe does not know, by watching one pass."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from torch import Tensor, nn

from probe.models.sites import CHANNELS_FIRST, CHANNELS_LAST, Site

type Shape = tuple[int, ...]  # of an activation, after the batch

CLASS_TOKEN = re.compile(r"cls_token|class_embedding")
OTHER_PREFIX_TOKENS = re.compile(r"register_tokens|distillation_token")


@contextmanager
def watching_layers(network: nn.Module) -> Iterator[dict[str, list[Shape]]]:
    """Yields a dict that fills, by path, with the shape of each output of each layer."""
    shapes: dict[str, list[Shape]] = {path: [] for path in _layer_paths(network)}

    def note(path: str, _: nn.Module, __: object, output: object) -> None:
        activation = output[0] if isinstance(output, tuple) else output
        if isinstance(activation, Tensor):
            shapes[path].append(tuple(activation.shape[1:]))

    with ExitStack() as stack:
        for path in shapes:
            stack.enter_context(network.get_submodule(path).register_forward_hook(partial(note, path)))
        yield shapes


def layer_sites(network: nn.Module, watched: Mapping[str, Sequence[Shape]], input_size: int) -> dict[str, Site]:
    """Named as timm's are. A layer that runs twice, or whose output has no known layout, is left out."""
    shapes = {path: outputs[0] for path, outputs in watched.items() if len(outputs) == 1}
    is_plain_vit = len(set(shapes.values())) == 1 and all(len(shape) == 2 for shape in shapes.values())
    sites = {}
    for number, path in enumerate(watched):
        if path not in shapes or not (site := site_of(network, path, shapes[path], list(shapes.values()))):
            continue
        # The tokens of a stage need not be in the picture's order. Hiera's are not.
        if is_plain_vit or site.axes == CHANNELS_FIRST:
            side = math.isqrt(shapes[path][0] - site.prefix_tokens) if is_plain_vit else shapes[path][-1]
            site = _on_grid(site, side, input_size)
        sites[f"blocks.{number}.hook_resid_post" if is_plain_vit else f"stages.{number}.hook_out"] = site
    return sites


def site_of(network: nn.Module, path: str, shape: Shape, others: Sequence[Shape]) -> Site | None:
    """How to pool an activation of a square picture. `others` decide where a map has as many channels as rows."""
    if len(shape) == 3:
        maps = [each for each in (shape, *others) if len(each) == 3 and len(set(each)) > 1]
        if maps and maps[0][1] == maps[0][2]:
            return Site(path, CHANNELS_FIRST, pooling="mean")
        if maps and maps[0][0] == maps[0][1]:
            return Site(path, CHANNELS_LAST, pooling="mean")
    if len(shape) == 2:
        class_tokens = _count_tokens(network, CLASS_TOKEN)
        prefix_tokens = class_tokens + _count_tokens(network, OTHER_PREFIX_TOKENS)
        if class_tokens == 1 and _is_square(shape[0] - prefix_tokens):
            return Site(path, ("token", "width"), prefix_tokens=prefix_tokens, pooling="first")
        if _is_square(shape[0]):
            return Site(path, ("token", "width"), pooling="mean")
    return None


def _layer_paths(network: nn.Module) -> list[str]:
    """The members of the list that holds most of the weights. A member that is a list ends with its own last."""
    lists = [(path, part) for path, part in network.named_modules() if isinstance(part, nn.ModuleList | nn.Sequential)]
    if not lists:
        return []
    outer, members = max(lists, key=lambda pair: sum(weight.numel() for weight in pair[1].parameters()))
    return [
        f"{outer}.{name}.{len(member) - 1}" if isinstance(member, nn.ModuleList) else f"{outer}.{name}"
        for name, member in members.named_children()
    ]


def _on_grid(site: Site, side: int, input_size: int) -> Site:
    """Only where the sizes show the stride. A CNN's is a power of two, and any other ratio comes from rounding."""
    stride, rest = divmod(input_size, side)
    if rest or (site.axes == CHANNELS_FIRST and stride.bit_count() != 1):
        return site
    return replace(site, grid=(side, side), stride=stride)


def _count_tokens(network: nn.Module, names: re.Pattern[str]) -> int:
    tokens = (weight for key, weight in network.named_parameters() if names.fullmatch(key.rpartition(".")[2]))
    return sum(weight.numel() // weight.shape[-1] for weight in tokens)


def _is_square(count: int) -> bool:
    return count > 0 and math.isqrt(count) ** 2 == count
