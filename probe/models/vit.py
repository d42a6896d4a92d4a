"""Work that a class-token ViT can be spared."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from timm.layers import Attention, PatchEmbed
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn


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
