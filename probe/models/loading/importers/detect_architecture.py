"""Which network a file holds, and what input it takes."""

from typing import Any

import torch
from msgspec.structs import asdict, replace
from timm.models import VisionTransformer
from torch import nn

from probe.errors import ProbeError
from probe.models.loading import backbones
from probe.models.loading.importers import head as heads
from probe.models.loading.importers import resnet, vit
from probe.models.loading.importers.from_name import Named, skeleton
from probe.models.loading.importers.settings import NORMALIZATIONS, Facts
from probe.models.loading.importers.weights import Weights
from probe.models.metadata import Architecture, Preprocessing, ViTShape

ASK_NORMALIZATION = (
    "how its input is normalised: pass --normalization half (0.5, as Google's ViTs), imagenet (as DeiT, DINO and "
    "MAE), clip or MEAN/STD, or name what it was tuned from, as in --model imagenet-vit-b16"
)


def infer(weights: Weights, facts: Facts, named: Named | None) -> tuple[Architecture, Preprocessing, heads.Top]:
    """Where a question stays open, a stand-in takes the answer's place until `facts` is closed."""
    architecture = _outline(weights, facts, named)
    network = skeleton(architecture)
    top = heads.find_top(weights, [*network.state_dict(), "attn_pool.weight"], is_clip(architecture))
    if isinstance(architecture.shape, ViTShape):
        architecture = vit.complete(architecture, weights, top, facts)
    if top.unread:
        facts.state(f"the head goes around {top.unread[0]}")
    if weights.decoder():
        facts.state("no patch is masked, and what serves only to rebuild masked ones is left out")
    if top.head and top.projection:
        facts.state("the head reads CLIP's projection, not scaled to unit length")

    size, built_for, usual = _input(architecture, network, weights, top, facts)
    statistics = facts.settle("normalization", NORMALIZATIONS.get(usual or ""), ASK_NORMALIZATION)
    mean, std = statistics or NORMALIZATIONS["none"]
    preprocessing = Preprocessing(mean, std, size)  # type: ignore[arg-type]
    return replace(architecture, outputs=top.projection, image_size=built_for), preprocessing, top


def is_clip(architecture: Architecture) -> bool:
    return "clip" in architecture.name.lower()


def _outline(weights: Weights, facts: Facts, named: Named | None) -> Architecture:
    """The named network if it is the file's own, and otherwise the one that the tensors show."""
    layout = weights.layout
    if named:
        # Other libraries' ViTs differ from timm's in ways that a name does not cover, such as their epsilon.
        other_pooling = facts.get("pooling") and facts.get("pooling") != _pooling(named.network)
        differs = layout.spellings or other_pooling or facts.is_given("activation", "heads", "pooling", "epsilon")
        differs = differs or weights.has("fc_norm.weight") != ("fc_norm.weight" in named.network.state_dict())
        restrided = facts.get("strides_first") or facts.get("first_stage_strides")
        if not (facts.get("resized") or restrided or (layout.family == "ViT" and differs)):
            return named.architecture
        if not named.is_plain:
            raise ProbeError(f"probe cannot read {weights.name} as a variant of {named.name}. Pass it as a module.")
    if layout.family == "ViT":
        architecture = vit.outline(weights, facts)
    else:
        architecture = (resnet.clip_resnet if layout.family == "CLIP ResNet" else resnet.resnet)(weights, facts)
    shown = asdict(architecture.shape)  # type: ignore[arg-type]
    shown.setdefault("depth", shown.get("depths"))
    others = [
        facts.known[topic][1].replace("From ", "the model of ")
        for topic in ("depth", "width")
        if topic in shown and facts.get(topic, shown[topic]) != shown[topic]
    ]
    if named and not facts.get("resized") and not _alike(architecture, named):
        others.append(named.name)
    if others:
        raise ProbeError(
            f"{weights.name} holds {architecture.describe()}, which is not {others[0]}. "
            "Correct that, or move the file away from another model's settings."
        )
    return architecture


def _pooling(network: Any) -> str:
    pooling = getattr(network, "global_pool", None)
    return "mean" if pooling == "avg" else str(pooling)


def _alike(architecture: Architecture, named: Named) -> bool:
    def body(network: nn.Module) -> dict[str, torch.Size]:
        parts = ("blocks.", "patch_embed.", "layer")
        return {key: tensor.shape for key, tensor in network.state_dict().items() if key.startswith(parts)}

    return body(skeleton(architecture)) == body(named.network)


def _input(
    architecture: Architecture, network: Any, weights: Weights, top: heads.Top, facts: Facts
) -> tuple[int, int | None, str | None]:
    """The input's size, the size that the network is built for if it has one, and its usual normalisation."""
    usual = weights.layout.normalization
    if isinstance(network, VisionTransformer) and network.pos_embed is not None:
        size = vit.input_size(weights, facts, network, top.head is not None)
        return size, size, usual or vit.usual_normalization(architecture, weights)
    if is_clip(architecture) and weights.has("head.pos_embed"):
        built_for = resnet.clip_resnet_size(weights)
        return facts.settle("size") if facts.get("size") else built_for, built_for, usual
    size = facts.settle("size", facts.get("usual_size", backbones.STIMULUS_SIZE))
    return size, size if getattr(network, "pretrained_cfg", {}).get("fixed_input_size") else None, usual
