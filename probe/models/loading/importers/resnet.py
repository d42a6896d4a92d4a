"""The architecture of a ResNet, from its tensors."""

import math

from probe.errors import ProbeError
from probe.models.loading.importers.settings import Facts
from probe.models.loading.importers.weights import Weights
from probe.models.metadata import Architecture, ClipResNetShape, ResNetShape


def resnet(weights: Weights, facts: Facts) -> Architecture:
    stages = range(1, 1 + min(4, weights.count("layer{}.0.conv1.weight", "layer{}.0.conv2.weight", start=1)))
    bottleneck = weights.has("layer1.0.conv3.weight", "layer1.0.bn3.weight")
    widths = tuple(weights.shape(f"layer{stage}.0.conv{2 + bottleneck}.weight", 4)[0] for stage in stages)
    inner, group = weights.shape("layer1.0.conv2.weight", 4)[:2]
    if bottleneck and (inner % group or any(width % 4 for width in widths)):
        raise ProbeError(f"The blocks of {weights.name} are not a ResNet's. Pass the module itself to probe.load.")
    if facts.get("strides_first") is None:
        facts.state("torchvision's strides, ReLU and BatchNorm epsilon")
    shape = ResNetShape(
        stem=weights.shape("conv1.weight", 4)[0],
        depths=tuple(weights.count(f"layer{n}.{{}}.conv1.weight", f"layer{n}.{{}}.conv2.weight") for n in stages),
        widths=widths,
        bottleneck=bottleneck,
        groups=inner // group if bottleneck else 1,
        group_width=math.ceil(256 * group / widths[0]) if bottleneck else 64,
        strides_first=facts.get("strides_first", False),
        first_stage_strides=facts.get("first_stage_strides", False),
    )
    return Architecture("timm", "ResNet", shape=shape)


def clip_resnet(weights: Weights, facts: Facts) -> Architecture:
    blocks = [[f"stages.{stage}.{{}}.conv{n}_1x1.conv.weight" for n in (1, 3)] for stage in range(4)]
    depths = tuple(max(1, weights.count(*keys)) for keys in blocks)
    width = weights.shape("stem.conv3.conv.weight", 4)[0]
    if width % 2:
        raise weights.misshapen("stem.conv3.conv.weight", weights["stem.conv3.conv.weight"], "an even width")
    facts.state("OpenAI's strides, ReLU, BatchNorm epsilon and attention heads of width 64")
    return Architecture("timm", "CLIP ResNet", shape=ClipResNetShape(width, depths))


def clip_resnet_size(weights: Weights) -> int:
    """Its attention pool has a position for each cell of 32 pixels, and one for their mean."""
    return 32 * max(1, round((weights.shape("head.pos_embed", 2)[0] - 1) ** 0.5))
