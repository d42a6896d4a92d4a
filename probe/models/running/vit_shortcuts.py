"""Work that a ViT can be spared, with its output unchanged."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch.nn.functional as F
from timm.layers import Attention, Mlp, PatchEmbed
from timm.layers.activations import QuickGELU
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

QUICK_GELU_SLOPE = 1.702


def is_plain(backbone: nn.Module) -> bool:
    """Whether its forward pass is timm's own, which `from_block` can finish."""
    steps = ("forward", "forward_features")
    return all(getattr(type(backbone), step, None) is getattr(VisionTransformer, step) for step in steps)


def block_reading(site: str) -> int | None:
    """The block whose input this site is; one past the last for the final tokens."""
    found = re.fullmatch(r"blocks\.(\d+)\.hook_resid_(pre|post)", site)
    return int(found[1]) + (found[2] == "post") if found else None


def from_block(vit: Any, first: int, tokens: Tensor, log_weights: Tensor | None = None) -> Tensor:
    for block in vit.blocks[first:]:
        tokens = block(tokens) if log_weights is None else block(tokens, attn_mask=log_weights[:, None, None])
    return vit.forward_head(vit.norm(tokens))


def needs_last_tokens(backbone: Any, sites: Iterable[str]) -> bool:
    """Whether `skipping_unread_tokens` would spoil any of these sites."""
    last = len(getattr(backbone, "blocks", ())) - 1
    return any(re.fullmatch(rf"blocks\.{last}\.hook_(attn_out|mlp_out|resid_post)", site) for site in sites)


def reads_class_token(backbone: nn.Module) -> bool:
    """A plain ViT, in which tokens meet only in attention and only the class token is read out."""
    vit: Any = backbone
    return (
        type(vit) is VisionTransformer
        and vit.global_pool == "token"
        and type(vit.patch_embed) is PatchEmbed
        and not vit.patch_embed.dynamic_img_pad
        and all(type(block) is Block and type(block.attn) is Attention for block in vit.blocks)
    )


@contextmanager
def skipping_unread_tokens(backbone: nn.Module) -> Iterator[None]:
    """Run the last block's projection and MLP on the class token alone, which leaves the output as it is.

    The other tokens come out of that block wrong, so this must not be used while anything records them.
    """
    if not reads_class_token(backbone):
        yield
        return

    def class_token(_: nn.Module, args: tuple[Tensor]) -> Tensor:
        return args[0][:, :1]

    vit: Any = backbone
    last = vit.blocks[-1]
    with (
        last.attn.proj.register_forward_pre_hook(class_token),
        last.norm2.register_forward_pre_hook(class_token),
    ):
        yield


@contextmanager
def lean_activations(backbone: nn.Module) -> Iterator[None]:
    """QuickGELU is silu(1.702 x) / 1.702. Scaling outside the MLP turns three passes over its wide layer into one.

    This bypasses the MLP's parts, so it is not for a network that has hooks on them, or is trained with dropout.
    """

    def forward(mlp: Any, tokens: Tensor) -> Tensor:
        hidden = F.linear(tokens * QUICK_GELU_SLOPE, mlp.fc1.weight, mlp.fc1.bias * QUICK_GELU_SLOPE)
        return F.linear(F.silu(hidden), mlp.fc2.weight, mlp.fc2.bias * QUICK_GELU_SLOPE).float() / QUICK_GELU_SLOPE

    with ExitStack() as stack:
        for mlp in filter(_is_quick_gelu_mlp, backbone.modules()):
            vars(mlp)["forward"] = partial(forward, mlp)
            stack.callback(vars(mlp).pop, "forward")
        yield


@contextmanager
def plain_attention(vit: Any) -> Iterator[None]:
    """Two products and a softmax. Unlike torch's own fallback, they stay in half precision."""
    with ExitStack() as stack:
        for attention in (block.attn for block in vit.blocks):
            stack.callback(setattr, attention, "fused_attn", attention.fused_attn)
            attention.fused_attn = False
        yield


def _is_quick_gelu_mlp(module: Any) -> bool:
    parts = [Mlp, nn.Linear, QuickGELU, nn.Dropout, nn.Identity, nn.Linear, nn.Dropout]
    if type(module) is not Mlp or [*map(type, module.modules())] != parts:
        return False
    return module.fc1.bias is not None and module.fc2.bias is not None
