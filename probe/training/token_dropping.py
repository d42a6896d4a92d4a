"""Training a ViT on the patches that carry ink.

Most patches of a stimulus are blank, and differ only in position. A few of them, drawn at random, stand in for
the rest: each gets the attention of all that it stands for. The network therefore computes nearly what it
computes on the whole image, and its weights stay those of an ordinary ViT.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from typing import Any, NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from probe.models.metadata import Preprocessing
from probe.models.running.inputs import normalise
from probe.models.running.vit_shortcuts import lean_activations, plain_attention, skipping_unread_tokens

LEAST_BLANKS = 2
# A GPU's attention kernels want a multiple of 8 tokens, and few distinct lengths mean few graphs to capture.
GPU_TOKEN_MULTIPLE = 8
CPU_TOKEN_MULTIPLE = 32  # of a whole pass: oneDNN builds, and keeps, a kernel for each length

Reshape = Callable[[Tensor], Tensor]


class Kept(NamedTuple):
    patches: Tensor  # uint8 [batch, kept, patch, patch, 3]
    positions: Tensor  # [batch, kept]
    log_weights: Tensor  # [batch, kept]: the log of how many patches each stands for


def cut(pictures: Tensor, patch: int) -> tuple[Tensor, Tensor]:
    """uint8 [batch, size, size, 3] -> the patches [batch, count, patch, patch, 3], and which have ink."""
    grid = pictures.unfold(1, patch, patch).unfold(2, patch, patch)
    patches = grid.permute(0, 1, 2, 4, 5, 3).flatten(1, 2)
    return patches, patches.flatten(2).amin(2) < 255


def kept_count(most_ink: int, total: int, prefix_tokens: int, device: torch.device) -> int:
    """Enough for the fullest picture of the batch, so ink is never cut."""
    multiple = GPU_TOKEN_MULTIPLE if device.type == "cuda" else 1
    tokens = math.ceil((prefix_tokens + most_ink + LEAST_BLANKS) / multiple) * multiple
    return min(tokens - prefix_tokens, total)


def keep(patches: Tensor, has_ink: Tensor, lots: Tensor, count: int, most_blanks: int | None = None) -> Kept:
    """Every patch with ink, topped up to `count` with the blank ones that drew the highest lots (in 0..1).

    Blanks beyond `most_blanks` are padding: they stand for nothing.
    """
    positions = (2 * has_ink + lots).topk(count).indices
    ink = has_ink.sum(1, keepdim=True)
    blanks = (count - ink).clamp(max=most_blanks or count)
    log_weights = torch.where(has_ink.gather(1, positions), 0, ((has_ink.shape[1] - ink) / blanks).log())
    log_weights.masked_fill_(torch.arange(count, device=ink.device) >= ink + blanks, -torch.inf)
    rows = torch.arange(len(patches), device=patches.device)[:, None]
    return Kept(patches[rows, positions], positions, log_weights)


def embed(
    vit: Any, blocks: Sequence[Callable[..., Tensor]], kept: Kept, preprocessing: Preprocessing
) -> tuple[Tensor, Tensor]:
    """The ViT's output, and the patches' tokens after half of the blocks. `blocks` are its own, perhaps compiled."""
    projection, prefix = vit.patch_embed.proj, vit.num_prefix_tokens
    pixels = normalise(kept.patches, preprocessing).flatten(2)
    content = vit.patch_embed.norm(F.linear(pixels, projection.weight.permute(0, 2, 3, 1).flatten(1), projection.bias))
    # timm's own code, given no content, yields the prefix tokens and each patch's position embedding.
    side = preprocessing.size // vit.patch_embed.patch_size[0]
    grid = (side, side) if vit.dynamic_img_size else (side * side,)
    frame = vit._pos_embed(projection.weight.new_zeros(1, *grid, vit.embed_dim))[0]
    placed = content + F.embedding(kept.positions, frame[prefix:])
    tokens = vit.norm_pre(torch.cat([frame[:prefix].expand(len(placed), -1, -1), placed], dim=1))
    mask = F.pad(kept.log_weights, (prefix, 0))[:, None, None]
    on_cpu = tokens.device.type == "cpu" and blocks[0] is vit.blocks[0]  # compiled code is not to be hooked anew
    with ExitStack() as savings:
        pack = pad = cast(Reshape, nn.Identity())
        if on_cpu:
            savings.enter_context(lean_activations(vit))
            savings.enter_context(plain_attention(vit))
            pack, pad = savings.enter_context(_without_padding(vit.blocks[:-1], mask[:, 0, 0].isfinite()))
        states = list(accumulate(blocks[:-1], lambda state, block: block(state, attn_mask=mask), initial=pack(tokens)))
        with skipping_unread_tokens(vit):
            tokens = blocks[-1](pad(states[-1]), attn_mask=mask)
    return vit.forward_head(vit.norm(tokens[:, :1])), pad(states[len(blocks) // 2])[:, prefix:]


@contextmanager
def _without_padding(blocks: Sequence[Any], used: Tensor) -> Iterator[tuple[Reshape, Reshape]]:
    """Lets the blocks take one list of the tokens that are `used`. Only attention itself sees them padded."""
    if used.all():
        yield nn.Identity(), nn.Identity()
        return
    count = math.ceil(int(used.sum()) / CPU_TOKEN_MULTIPLE) * CPU_TOKEN_MULTIPLE
    rows = used.flatten().argsort(descending=True, stable=True)[:count]
    slots = used.flatten().cumsum(0) - 1  # padding repeats a token, which the mask hides

    def pack(tokens: Tensor) -> Tensor:
        return tokens.flatten(0, 1).index_select(0, rows)

    def pad(tokens: Tensor) -> Tensor:
        return tokens.index_select(0, slots).unflatten(0, used.shape)

    with ExitStack() as hooks:
        for attention in (block.attn for block in blocks):
            hooks.enter_context(attention.register_forward_pre_hook(lambda _, inputs: pad(inputs[0])))
            hooks.enter_context(attention.qkv.register_forward_pre_hook(lambda _, inputs: pack(inputs[0])))
            hooks.enter_context(attention.qkv.register_forward_hook(lambda _, __, output: pad(output)))
            hooks.enter_context(attention.proj.register_forward_pre_hook(lambda _, inputs: pack(inputs[0])))
        yield pack, pad
