"""Reads the facts that Hugging Face, timm and open_clip save beside their weights."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from probe.errors import ProbeError, brief
from probe.models.foreign.facts import LABELS, NORMALIZATIONS, Facts, normalization
from probe.models.foreign.sources import read_settings
from probe.models.records import Activation, Count, Pooling, Positive, Size

Settings = Mapping[str, Any]

ACTIVATIONS = {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh", "gelu_python": "gelu", "swish": "silu"}
MODEL_TYPES = ("vit", "dinov2", "dinov2_with_registers", "clip", "clip_vision_model", "resnet")
LABEL_WORDS = {
    "same": "same|identical|match|1",
    "different": "diff|different|not.?same|mismatch|0",
}
# Arguments that the tensors show, or that matter only in training. Any other could change the network unseen.
TIMM_SHAPE = {"embed_dim", "depth", "patch_size", "mlp_ratio", "qkv_bias", "reg_tokens", "init_values", "fc_norm"}
TIMM_SHAPE |= {"no_embed_class", "pre_norm", "num_heads", "act_layer", "layers", "channels", "base_width"}
TIMM_HARMLESS = r"\w*drop\w*|num_classes|img_size|in_chans|global_pool|dynamic_img_size|zero_init_last"
OPEN_CLIP_KNOWN = {"layers", "width", "head_width", "mlp_ratio", "patch_size", "image_size", "ls_init_value"}
OPEN_CLIP_KNOWN |= {"patch_dropout"}


class _Checked(msgspec.Struct):
    """The facts that settings can give, and their types."""

    architecture: str | None = None  # a timm name
    resized: bool | None = None  # it was built with other sizes than that name's
    activation: Activation | None = None
    heads: Count | None = None
    pooling: Pooling | None = None
    epsilon: Positive | None = None
    depth: Count | tuple[Count, ...] | None = None
    width: Count | None = None  # of a ViT
    registers: int | None = None
    strides_first: bool | None = None
    first_stage_strides: bool | None = None
    has_head: bool | None = None
    label_names: tuple[str, ...] | None = None
    normalization: Any = None
    size: Size | None = None


def learn_from_folder(facts: Facts, folder: Path, open_clip: bool = False) -> bool:
    """Returns whether there were any settings."""
    readers: dict[str, Callable[[Settings], Settings]] = (
        {"open_clip_config.json": from_open_clip}
        if open_clip
        else {"config.json": _from_config, "preprocessor_config.json": _from_processor}
    )
    if not open_clip:
        readers["processor_config.json"] = lambda settings: _from_processor(settings.get("image_processor", {}))
    found = {name: settings for name in readers if (settings := read_settings(folder / name))}
    for name, settings in found.items():
        facts.learn(checked(readers[name], settings, str(folder / name)), f"From {name}")
    return bool(found)


def checked(reader: Callable[[Settings], Settings], settings: Settings, name: str) -> Settings:
    try:
        return msgspec.structs.asdict(msgspec.convert(reader(settings), _Checked))
    except (AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError, msgspec.ValidationError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else brief(error).replace("$.", "")
        raise ProbeError(
            f"probe cannot build the model of {name}: {cause}. Pass the module itself to probe.load."
        ) from error


def label_order(names: tuple[str, ...]) -> tuple[str, ...] | None:
    """From the names of one or two outputs; None if they mean neither "same" nor "different"."""
    meanings = [label for name in names for label in LABELS if re.fullmatch(LABEL_WORDS[label], name.strip().lower())]
    if len(names) == 1 and meanings and not names[0].isdigit():  # one logit speaks for label 1
        return LABELS if meanings == ["same"] else LABELS[::-1]
    return tuple(meanings) if sorted(meanings) == sorted(LABELS) else None


def from_open_clip(settings: Settings) -> Settings:
    model, images = settings["model_cfg"], settings.get("preprocess_cfg", {})
    tower = model["vision_cfg"]
    head_width, is_resnet = tower.get("head_width", 64), isinstance(tower.get("layers"), list | tuple)
    if unknown := set(tower) - OPEN_CLIP_KNOWN | ({"head_width"} if is_resnet and head_width != 64 else set()):
        raise ValueError(f"its image tower sets {min(unknown)}")
    mean, std = NORMALIZATIONS["clip"]
    return {
        "heads": tower.get("width", 768) // head_width,
        "activation": "quick_gelu" if model.get("quick_gelu") else "gelu",
        "pooling": "token",
        "depth": tower.get("layers"),
        "width": tower.get("width"),
        "normalization": normalization(images.get("mean") or mean, images.get("std") or std),
    }


def _from_config(settings: Settings) -> Settings:
    if "architecture" in settings and "pretrained_cfg" in settings:
        return _from_timm(settings)
    if (kind := settings["model_type"]) not in MODEL_TYPES:
        raise ValueError(f"its model_type is '{kind}', and not one of {', '.join(MODEL_TYPES)}")
    tower = (settings.get("vision_config") or {}) if kind == "clip" else settings
    classifies = any(name.endswith("ForImageClassification") for name in settings.get("architectures") or ())
    facts = {"has_head": classifies, "label_names": _in_order(settings.get("id2label"))}
    if kind == "resnet":
        if tower.get("hidden_act", "relu") != "relu":
            raise ValueError("its hidden_act is not relu")
        return facts | {
            "depth": tower.get("depths"),
            "strides_first": tower.get("downsample_in_bottleneck", False),
            "first_stage_strides": tower.get("downsample_in_first_stage", False),
        }
    # A saved configuration may leave out what is at the library's default.
    activation = tower.get("hidden_act", "quick_gelu" if "clip" in kind else "gelu")
    classifier_reads = "mean" if "clip" in kind else "token+mean" if "dinov2" in kind else "token"
    return facts | {
        "heads": tower.get("num_attention_heads", 12),
        "activation": ACTIVATIONS.get(activation, activation),
        "pooling": classifier_reads if classifies else None,
        "epsilon": tower.get("layer_norm_eps"),
        "depth": tower.get("num_hidden_layers"),
        "width": tower.get("hidden_size"),
        "registers": tower.get("num_register_tokens"),
    }


def _from_timm(settings: Settings) -> Settings:
    images, arguments = settings["pretrained_cfg"], settings.get("model_args") or {}
    if unknown := [name for name in arguments if name not in TIMM_SHAPE and not re.fullmatch(TIMM_HARMLESS, name)]:
        raise ValueError(f"its model_args set {unknown[0]}")
    if "act_layer" in arguments and "vit" not in settings["architecture"]:
        raise ValueError("its model_args set act_layer")
    pooling = arguments.get("global_pool") or settings.get("global_pool", "")
    return {
        "architecture": settings["architecture"],
        "resized": not TIMM_SHAPE.isdisjoint(arguments),
        "heads": arguments.get("num_heads"),
        "activation": arguments.get("act_layer"),
        "pooling": {"avg": "mean", "map": None, "": None}.get(pooling, pooling),
        "has_head": bool(settings.get("num_classes")),
        "label_names": _in_order(settings.get("label_names") or settings.get("id2label")),
        "normalization": normalization(images["mean"], images["std"]),
        "size": _side(*images["input_size"][1:]),
    }


def _from_processor(settings: Settings) -> Settings:
    # probe crops nothing, so the size that counts is the one that reaches the network.
    size = (settings.get("do_center_crop", True) and settings.get("crop_size")) or settings.get("size")
    if isinstance(size, dict):
        size = size.get("shortest_edge") or _side(size["height"], size["width"])
    facts = {"size": size}
    # Without rescaling, the range of the pixels is up to the code that called the processor.
    if settings.get("do_rescale", True) and abs(settings.get("rescale_factor", 1 / 255) * 255 - 1) < 1e-6:
        if not settings.get("do_normalize", True):
            return facts | {"normalization": NORMALIZATIONS["none"]}
        if "image_mean" in settings:
            return facts | {"normalization": normalization(settings["image_mean"], settings["image_std"])}
    return facts


def _in_order(names: Any) -> list[str] | None:
    if isinstance(names, dict):
        names = [names[number] for number in sorted(names, key=int)]
    return [str(name) for name in names] if names else None


def _side(height: int, width: int) -> int:
    if height != width:
        raise ValueError("its input is not square")
    return height
