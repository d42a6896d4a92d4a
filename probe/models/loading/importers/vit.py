"""The architecture of a ViT, from its tensors and from what they cannot show."""

import math
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from timm.layers import resample_abs_pos_embed
from torch import Tensor

from probe.errors import ProbeError
from probe.models.loading.backbones import STIMULUS_SIZE
from probe.models.loading.importers.head import Top
from probe.models.loading.importers.key_maps import HUGGING_FACE
from probe.models.loading.importers.settings import Facts
from probe.models.loading.importers.weights import Weights
from probe.models.metadata import Architecture, ViTShape

# (width, depth) -> the heads and the letter of the published models
STANDARD = {
    (192, 12): (3, "tiny"),
    (384, 12): (6, "small"),
    (768, 12): (12, "base"),
    (1024, 24): (16, "large"),
    (1280, 32): (16, "huge"),
    (1536, 40): (24, "giant"),
}
DINOV2_SIZE = 518
# The signs of the first 256 patch weights of google/vit-base-patch16-224-in21k, which fine-tuning leaves much as
# they are. An unrelated model shares 7 in 8 of them by chance less than once in 10^30.
GOOGLE_VIT_SIGNS = bytes.fromhex("8e1af36b602ab69cf5f16793f0c8c9c7a539aebf6df5c60a2632a72c942cb362")


def outline(weights: Weights, facts: Facts) -> Architecture:
    """All that the tensors show. `complete` fills in the rest."""
    width, _, patch, _ = weights.shape("patch_embed.proj.weight", 4)
    hidden = weights.shape("blocks.0.mlp.fc1.weight", 2)[0]
    registers = weights.shape("reg_token", 3)[1] if weights.has("reg_token") else facts.get("registers", 0)
    pre_norm = weights.has("norm_pre.weight", "norm_pre.bias")
    shape = ViTShape(
        width=width,
        depth=weights.count("blocks.{}.norm1.weight", "blocks.{}.mlp.fc1.weight"),
        patch=patch,
        hidden=hidden,
        gated=hidden == 2 * weights.shape("blocks.0.mlp.fc2.weight", 2)[1],
        qkv_bias=weights.has("blocks.0.attn.qkv.bias", "blocks.1.attn.qkv.bias"),
        layer_scale=weights.has("blocks.0.ls1.gamma", "blocks.0.ls2.gamma"),
        registers=registers,
        prefix_positions=_grid(weights, 1 + registers)[1] > 0,
        pre_norm=pre_norm,
        final_norm="after_pooling" if weights.has("fc_norm.weight", "fc_norm.bias") else "before_pooling",
        epsilon=weights.layout.epsilon or (1e-5 if pre_norm else 1e-6),
    )
    if not (shape.prefix_positions or shape.layer_scale or registers):  # more likely 12 × 14 patches and a token
        raise weights.misshapen("pos_embed", weights["pos_embed"], "a square grid of patches")
    is_dinov2 = shape.layer_scale and (patch == 14 or weights.layout.library == HUGGING_FACE)
    return Architecture("timm", "CLIP ViT" if pre_norm else "DINOv2" if is_dinov2 else "ViT", 0, patch, shape=shape)


def complete(architecture: Architecture, weights: Weights, top: Top, facts: Facts) -> Architecture:
    shape = architecture.shape
    assert isinstance(shape, ViTShape)
    usual_heads, letter = STANDARD.get((shape.width, shape.depth), (None, None))
    question = "its activation: pass --activation quick_gelu (as OpenAI's CLIP) or gelu (as LAION's)"
    if letter in ("base", "large") and shape.patch in (14, 16, 32):
        quick, plain = (f"vit_{letter}_patch{shape.patch}_clip{kind}_224" for kind in ("_quickgelu", ""))
        short = f"clip-vit-b{shape.patch}" if letter == "base" else quick
        question = (
            f"whether it is {quick} (QuickGELU, as OpenAI's CLIP) or {plain} (GELU, as LAION's): "
            f"pass --model {short} or --model {plain}"
        )
    activation = "silu" if shape.gated else facts.settle("activation", None if shape.pre_norm else "gelu", question)
    if shape.gated:
        facts.state("its gated MLPs are SwiGLU")
    heads = facts.settle("heads", usual_heads, "the number of its attention heads: pass --heads N")
    if heads and shape.width % heads:
        raise ProbeError(f"{weights.name} has width {shape.width}, which {heads} heads cannot share. Correct --heads.")
    pooling = facts.settle(
        "pooling",
        _usual_pooling(shape, weights, top),
        f"what its head reads: pass --pooling token, mean or {'pooler' if has_pooler(weights) else 'token+mean'}",
    )
    if shape.pre_norm and pooling == "mean" and weights.layout.library == HUGGING_FACE:
        shape = replace(shape, final_norm="none")  # there the last LayerNorm sees only the class token
    if not weights.layout.spellings and "named_epsilon" in facts.known:  # a name gives timm's, and no other library's
        epsilon, source = facts.known["named_epsilon"]
        facts.learn({"epsilon": epsilon}, source)
    shape = replace(shape, epsilon=facts.settle("epsilon", shape.epsilon))
    shape = replace(shape, activation=activation or "gelu", heads=heads or 1, pooling=pooling or "token")
    return replace(architecture, shape=shape)


def has_pooler(weights: Weights) -> bool:
    return weights.has("attn_pool.weight")


def usual_normalization(architecture: Architecture, weights: Weights) -> str | None:
    """Plain ViTs are published with several, so only their descent can tell."""
    if architecture.name != "ViT":
        return {"CLIP ViT": "clip", "DINOv2": "imagenet"}.get(architecture.name)
    if any("decoder_pred" in key for key in weights.decoder()):  # MAE
        return "imagenet"
    signs = (weights["patch_embed.proj.weight"][:256, 0, 0, 0] > 0).numpy()
    googles = np.unpackbits(np.frombuffer(GOOGLE_VIT_SIGNS, np.uint8))
    return "half" if len(signs) == len(googles) and (signs == googles).mean() >= 7 / 8 else None


def input_size(weights: Weights, facts: Facts, network: Any, has_head: bool) -> int:
    patch = network.patch_embed.patch_size[0]
    size = patch * _grid(weights, network.num_prefix_tokens)[0]
    # Hugging Face's DINOv2 takes any size, and its processor gives it 224 px.
    if size == DINOV2_SIZE and (weights.layout.library == HUGGING_FACE or not has_head):
        size = STIMULUS_SIZE
    size = facts.settle("size", size)
    if size % patch:
        raise ProbeError(f"{weights.name} has patches of {patch} px, which do not tile {size} px. Pass another --size.")
    return size


def positions(weights: Weights, network: Any) -> Tensor:
    """The position embedding at the network's size, resampled as the file's own library does."""
    side, leading = _grid(weights, network.num_prefix_tokens)
    table = weights["pos_embed"]
    table = table.reshape(1, -1, table.shape[-1])
    is_hugging_faces = weights.layout.library == HUGGING_FACE
    antialias = not is_hugging_faces or network.num_reg_tokens > 0
    table = resample_abs_pos_embed(table, network.patch_embed.grid_size, (side, side), leading, antialias=antialias)
    if is_hugging_faces:  # whose registers get no position
        table = torch.cat([table[:, :1], table.new_zeros(1, network.num_reg_tokens, table.shape[2]), table[:, 1:]], 1)
    return table


def _grid(weights: Weights, prefix_tokens: int) -> tuple[int, int]:
    """The patches along a side, and the positions that come before theirs."""
    table = weights["pos_embed"]
    count = table.shape[-2] if table.dim() in (2, 3) and table.numel() else 0
    for leading in (1,) if weights.layout.spellings else (0, prefix_tokens):
        if count > leading and (side := math.isqrt(count - leading)) ** 2 == count - leading:
            return side, leading
    raise weights.misshapen("pos_embed", table, "a square grid of patches")


def _usual_pooling(shape: ViTShape, weights: Weights, top: Top) -> str | None:
    if shape.final_norm == "after_pooling":
        return "mean"
    if not top.head or top.projection:
        return "token"
    if shape.pre_norm and [top.head] == weights.keys("head.weight"):  # in the place of CLIP's projection
        return "token"
    if top.reads == 2 * shape.width:
        return "token+mean" if shape.layer_scale else None
    # Hugging Face's CLIP classifier reads the mean and users' own read the token, under the same keys.
    return None if has_pooler(weights) or (shape.pre_norm and weights.layout.library == HUGGING_FACE) else "token"
