"""Named places inside a backbone, where activations can be read or replaced. The names are TransformerLens's."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

from timm.layers import Attention
from timm.models import VisionTransformer
from torch import Tensor, nn

from probe.errors import unknown

EMBEDDING = "embedding"  # the backbone's output, which is no site since it needs no hook
CHANNELS_FIRST, CHANNELS_LAST = ("channel", "row", "column"), ("row", "column", "channel")

Hook = Callable[[Tensor], Tensor | None]
"""Gets an activation, and returns its replacement or None."""


@dataclass(frozen=True)
class Site:
    module: str  # its path in the backbone
    axes: tuple[str, ...]  # after the batch
    side: Literal["input", "output"] = "output"
    grid: tuple[int, int] | None = None  # rows and columns of patches or cells
    stride: int | None = None  # input pixels between two of them
    prefix_tokens: int = 0  # class and register tokens, which come before the patches
    pooling: Literal["first", "mean"] | None = None  # how it becomes one vector an image, if it is a layer


def find_sites(backbone: Any, input_size: int, has_projection: bool) -> dict[str, Site]:
    if hasattr(backbone, "traced_sites"):  # a network of transformers
        return dict(backbone.traced_sites)
    find = _transformer_sites if isinstance(backbone, VisionTransformer) else _stage_sites
    sites = find(backbone, input_size)
    if has_projection:
        path = next(path for path, module in backbone.named_modules() if module is backbone.get_classifier())
        sites["before_projection"] = Site(path, ("width",), "input", pooling="first")
    return sites


def pooled(activation: Tensor, site: Site) -> Tensor:
    """[batch, width]"""
    if activation.dim() == 4:
        return activation.float().mean((1, 2) if site.axes == CHANNELS_LAST else (2, 3))
    if activation.dim() == 3:
        return (
            activation[:, 0].float().clone()
            if site.pooling == "first"
            else activation[:, site.prefix_tokens :].float().mean(1)
        )
    return activation.float().clone()


def _stage_sites(backbone: nn.Module, input_size: int) -> dict[str, Site]:
    stages = getattr(backbone, "feature_info", [])
    if getattr(backbone, "output_fmt", "NCHW") != "NCHW" or len({stage["reduction"] for stage in stages}) < 2:
        return {}
    return {
        f"stages.{number}.hook_out": Site(
            stage["module"],
            CHANNELS_FIRST,
            grid=(math.ceil(input_size / stage["reduction"]),) * 2,
            stride=stage["reduction"],
            pooling="mean",
        )
        for number, stage in enumerate(stages)
        if stage["module"]
    }


@contextmanager
def hooked(backbone: nn.Module, sites: Mapping[str, Site], hooks: Mapping[str, Hook]) -> Iterator[None]:
    """Attach the hooks for the length of the block. Whatever happens, only these are removed."""
    with ExitStack() as stack:
        for name, hook in hooks.items():
            if name not in sites:
                raise unknown("site", name, sites, "The model's `sites` lists them.")
            _attach(stack, backbone, sites[name], hook)
        yield


def has_hooks(network: nn.Module) -> bool:
    """Whether anything has been attached to the network, or put in place of a module's own `forward`."""
    return any(part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part) for part in network.modules())


def _transformer_sites(vit: Any, input_size: int) -> dict[str, Site]:
    stride, grid = vit.patch_embed.feat_ratio(), vit.patch_embed.dynamic_feat_size((input_size, input_size))

    def site(module: str, *axes: str, side: Literal["input", "output"] = "output") -> Site:
        return Site(module, axes, side, grid, stride, vit.num_prefix_tokens)

    pooling: Literal["first", "mean"] = "first" if vit.global_pool == "token" else "mean"
    sites = {}
    for number, block in enumerate(vit.blocks):
        path = f"blocks.{number}"
        sites[f"{path}.hook_resid_pre"] = site(path, "token", "width", side="input")
        if isinstance(getattr(block, "attn", None), Attention):
            sites[f"{path}.attn.hook_pattern"] = site(f"{path}.attn.attn_drop", "head", "query", "key")
            sites[f"{path}.attn.hook_z"] = site(f"{path}.attn.proj", "token", "head", "width", side="input")
            # After layer scale, so that the two add up to the change in the residual stream.
            if hasattr(block, "ls2"):
                sites[f"{path}.hook_attn_out"] = site(f"{path}.ls1", "token", "width")
                sites[f"{path}.hook_mlp_out"] = site(f"{path}.ls2", "token", "width")
        sites[f"{path}.hook_resid_post"] = replace(site(path, "token", "width"), pooling=pooling)
    return sites


def _attach(stack: ExitStack, backbone: nn.Module, site: Site, hook: Hook) -> None:
    parent: Any = backbone.get_submodule(site.module.rpartition(".")[0])
    if "key" in site.axes:  # fused attention never forms the weights, so the hook would stay silent
        stack.callback(setattr, parent, "fused_attn", parent.fused_attn)
        parent.fused_attn = False

    def call(activation: Tensor) -> Tensor:
        by_head = site.axes == ("token", "head", "width")
        replacement = hook(activation.unflatten(-1, (parent.num_heads, -1)) if by_head else activation)
        return activation if replacement is None else replacement.to(activation).reshape(activation.shape)

    def after(_: nn.Module, __: object, output: Any) -> Any:
        return (call(output[0]), *output[1:]) if isinstance(output, tuple) else call(output)

    module = backbone.get_submodule(site.module)
    if site.side == "input":
        stack.enter_context(module.register_forward_pre_hook(lambda _, args: (call(args[0]), *args[1:])))
    else:
        stack.enter_context(module.register_forward_hook(after))
