"""Builds timm's networks at sizes that have no timm name."""

from functools import partial
from typing import Any

import torch
from timm.layers import LayerNorm, SwiGLUPacked
from timm.models import byobnet, resnet
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from probe.models.metadata import Architecture, ClipResNetShape, ResNetShape, ViTShape


class TokenAndMean(nn.Module):
    """What DINOv2's classifiers read: the class token beside the mean of the patches."""

    def __init__(self, prefix_tokens: int) -> None:
        super().__init__()
        self.prefix_tokens = prefix_tokens

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.cat([tokens[:, 0], tokens[:, self.prefix_tokens :].mean(1)], dim=1)


class Pooler(nn.Linear):
    """Hugging Face's `pooler_output`."""

    def forward(self, tokens: Tensor) -> Tensor:
        return super().forward(tokens[:, 0]).tanh()


def build(architecture: Architecture) -> nn.Module:
    shape, size, outputs = architecture.shape, architecture.image_size or 224, architecture.outputs
    if isinstance(shape, ViTShape):
        return _vit(shape, size, outputs)
    if isinstance(shape, ClipResNetShape):
        return _clip_resnet(shape, size, outputs)
    assert isinstance(shape, ResNetShape)
    return _resnet(shape)


def _vit(shape: ViTShape, size: int, outputs: int) -> nn.Module:
    gated: dict[str, Any] = {"mlp_layer": SwiGLUPacked} if shape.gated else {}
    vit: Any = VisionTransformer(
        img_size=size,
        patch_size=shape.patch,
        num_classes=outputs,
        global_pool="token" if shape.pooling in ("token", "pooler") else "avg",
        embed_dim=shape.width,
        depth=shape.depth,
        num_heads=shape.heads,
        mlp_ratio=(shape.hidden + 0.5) / shape.width,  # timm rounds the product down
        qkv_bias=shape.qkv_bias,
        init_values=1.0 if shape.layer_scale else None,
        no_embed_class=not shape.prefix_positions,
        reg_tokens=shape.registers,
        pre_norm=shape.pre_norm,
        final_norm=shape.final_norm != "none",
        fc_norm=shape.final_norm == "after_pooling",
        pool_include_prefix=shape.pooling in ("token+mean", "pooler"),
        norm_layer=partial(LayerNorm, eps=shape.epsilon),
        act_layer=shape.activation,
        **gated,
    )
    if shape.pooling == "token+mean":
        vit.attn_pool = TokenAndMean(vit.num_prefix_tokens)
    elif shape.pooling == "pooler":
        vit.attn_pool = Pooler(shape.width, shape.width)
    return vit


def _resnet(shape: ResNetShape) -> nn.Module:
    """timm's constructor fixes the stem's width, the four stages and their strides, so its blocks are set by hand."""
    network: Any = resnet.ResNet(resnet.BasicBlock, (1, 1, 1, 1), num_classes=0, channels=(1, 1, 1, 1))
    network.conv1, network.bn1 = nn.Conv2d(3, shape.stem, 7, 2, 3, bias=False), nn.BatchNorm2d(shape.stem)
    network.layer2 = network.layer3 = network.layer4 = nn.Identity()
    network.feature_info = [{"num_chs": shape.stem, "reduction": 2, "module": "act1"}]
    inputs, reduction = shape.stem, 4
    for stage, (depth, width) in enumerate(zip(shape.depths, shape.widths, strict=True), start=1):
        stride = 2 if stage > 1 or shape.first_stage_strides else 1
        blocks = [_block(shape, inputs, width, stride), *(_block(shape, width, width, 1) for _ in range(depth - 1))]
        inputs, reduction = width, reduction * stride
        setattr(network, f"layer{stage}", nn.Sequential(*blocks))
        network.feature_info.append({"num_chs": width, "reduction": reduction, "module": f"layer{stage}"})
    network.num_features = network.head_hidden_size = inputs
    network.init_weights(zero_init_last=False)
    return network


def _block(shape: ResNetShape, inputs: int, width: int, stride: int) -> nn.Module:
    shortcut = resnet.downsample_conv(inputs, width, 1, stride) if stride > 1 or inputs != width else None
    if not shape.bottleneck:
        return resnet.BasicBlock(inputs, width, stride, shortcut)
    block = resnet.Bottleneck(inputs, width // 4, stride, shortcut, shape.groups, shape.group_width)
    if shape.strides_first:
        block.conv1.stride, block.conv2.stride = block.conv2.stride, block.conv1.stride
    return block


def _clip_resnet(shape: ClipResNetShape, size: int, outputs: int) -> nn.Module:
    stages = tuple(
        byobnet.ByoBlockCfg(type="bottle", d=depth, c=4 * shape.width * 2**stage, s=2 if stage else 1, br=0.25)
        for stage, depth in enumerate(shape.depths)
    )
    config = byobnet.ByoModelCfg(
        blocks=stages,
        stem_chs=(shape.width // 2, shape.width // 2, shape.width),
        stem_type="",
        stem_pool="avg2",
        downsample="avg",
        aa_layer="avg",
        head_type="attn_abs",
    )
    return byobnet.ByobNet(config, num_classes=outputs, img_size=size)
