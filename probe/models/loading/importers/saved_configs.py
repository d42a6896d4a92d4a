"""Reads the facts that Hugging Face, timm and open_clip save beside their weights."""

import argparse
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from timm.layers import to_2tuple

from probe.errors import ProbeError, brief
from probe.models.loading import backbones
from probe.models.loading.importers.key_maps import HUGGING_FACE
from probe.models.loading.importers.settings import LABELS, NORMALIZATIONS, Facts, normalization
from probe.models.loading.importers.sources import WEIGHTS, read_settings
from probe.models.metadata import Activation, Count, Pooling, Positive, Size

Settings = Mapping[str, Any]

CONFIG, OPEN_CLIP_CONFIG = "config.json", "open_clip_config.json"
PROCESSORS = ("preprocessor_config.json", "processor_config.json")
ACTIVATIONS = {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh", "gelu_python": "gelu", "swish": "silu"}
MODEL_TYPES = ("vit", "vit_mae", "dinov2", "dinov2_with_registers", "clip", "clip_vision_model", "resnet")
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


def files_in(folder: Path) -> list[str]:
    return [OPEN_CLIP_CONFIG] if (folder / OPEN_CLIP_CONFIG).exists() else [CONFIG, *PROCESSORS]


def files_for(weights: Path, library: str) -> list[str]:
    """The settings that belong to a file in this library's layout. Its folder may also hold a script's, or others'."""
    if "open_clip" in library and (weights.parent / OPEN_CLIP_CONFIG).exists():
        return [OPEN_CLIP_CONFIG]
    writer = _writer(_config_in(weights.parent))
    if has_usual_name(weights) or (writer and writer in library):
        return [CONFIG, *PROCESSORS]
    return [*PROCESSORS] if library == HUGGING_FACE else []


def has_usual_name(weights: Path) -> bool:
    """As transformers and timm call the weights that go with a config.json."""
    return weights.name in WEIGHTS and not weights.name.startswith("open_clip")


def model_type(folder: Path) -> str | None:
    """None unless transformers wrote its config.json."""
    config = _config_in(folder)
    return str(config["model_type"]) if _writer(config) == HUGGING_FACE else None


def learn_labels(facts: Facts, weights: Path, content: object, files: Iterable[str]) -> None:
    """From the file itself, from its library's config.json, or from one that a training script wrote."""
    for settings in _dicts_in(content):
        facts.learn({"label_names": _label_names(settings), "output_names": _names(settings)}, f"From {weights.name}")
    is_own = CONFIG in files and (weights.parent / CONFIG).exists()
    # Scripts often keep their checkpoints in a subfolder.
    config = _config_in(weights.parent) or _config_in(weights.absolute().parent.parent)
    is_others = _writer(config) and not is_own and (weights.parent / CONFIG).exists()
    if not is_others and (names := _label_names(config)) and (is_own or label_order(names)):
        facts.learn({"label_names": names}, f"From {CONFIG}")
    if is_own:
        facts.learn({"output_names": _names(config)}, f"From {CONFIG}")


def _dicts_in(content: object, depth: int = 3) -> Iterator[Settings]:
    """From the outside in, as Lightning's `hyper_parameters` or a saved `config` lie beside the weights."""
    settings = vars(content) if isinstance(content, argparse.Namespace) else content
    if isinstance(settings, Mapping) and depth:
        yield settings
        for value in settings.values():
            yield from _dicts_in(value, depth - 1)


def learn_from_folder(facts: Facts, folder: Path, files: Iterable[str]) -> bool:
    """Returns whether there were any settings."""
    readers: dict[str, Callable[[Settings], Settings]] = {
        OPEN_CLIP_CONFIG: from_open_clip,
        CONFIG: _from_config,
        PROCESSORS[0]: _from_processor,
        PROCESSORS[1]: lambda settings: _from_processor(settings.get("image_processor", {})),
    }
    found = {name: settings for name in files if (settings := read_settings(folder / name))}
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


def names_a_classifier(folder: Path) -> bool:
    """Whether its config.json names one of Hugging Face's classifiers."""
    return _classifies(_config_in(folder))


def _config_in(folder: Path) -> Settings:
    """A script's own file may hold anything. It matters only if it names labels."""
    try:
        return read_settings(folder / CONFIG)
    except ProbeError:
        if re.search(rb'"(id2label|label2id|label_names)"', (folder / CONFIG).read_bytes()):
            raise
        return {}


def _writer(config: Settings) -> str | None:
    """The library that wrote a config.json. Training scripts have a `model_type` too."""
    if "architecture" in config and "pretrained_cfg" in config:
        return "timm"
    is_hugging_faces = "model_type" in config and config.keys() & {
        "transformers_version",
        "architectures",
        "hidden_act",
    }
    return HUGGING_FACE if is_hugging_faces else None


def _classifies(config: Settings) -> bool:
    return any(str(name).endswith("ForImageClassification") for name in config.get("architectures") or ())


def _from_config(settings: Settings) -> Settings:
    if _writer(settings) == "timm":
        return _from_timm(settings)
    if (kind := settings["model_type"]) not in MODEL_TYPES:
        raise ValueError(f"its model_type is '{kind}', and not one of {', '.join(MODEL_TYPES)}")
    tower = (settings.get("vision_config") or {}) if kind == "clip" else settings
    if "auto_map" in settings:
        raise ValueError("it runs code of its own (auto_map)")
    if tower.get("pooler_act", "tanh") != "tanh":
        raise ValueError("its pooler_act is not tanh")
    classifies = _classifies(settings)
    facts = {"has_head": classifies, "label_names": _label_names(settings)}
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
    name, tag, classes = settings["architecture"], images.get("tag"), settings.get("num_classes")
    # With a new classifier, it was trained as timm builds it. Otherwise these are the published weights.
    if backbones.is_quick_gelu(name, tag) and classes in (None, 0, backbones.timm_config(name, tag).num_classes):
        name = backbones.with_quick_gelu(name)
    return {
        "architecture": name,
        "resized": not TIMM_SHAPE.isdisjoint(arguments),
        "heads": arguments.get("num_heads"),
        "activation": arguments.get("act_layer"),
        "pooling": {"avg": "mean", "map": None, "": None}.get(pooling, pooling),
        "has_head": bool(classes),
        "label_names": _label_names(settings),
        "normalization": normalization(images["mean"], images["std"]),
        # Before 1.1, timm saved the size of the pretrained model in `input_size`, even beside another `img_size`.
        "size": _side(*to_2tuple(arguments.get("img_size") or images["input_size"][1:])),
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


def _label_names(settings: Settings) -> tuple[str, ...] | None:
    return _names(settings, most=2)


def _names(settings: Settings, most: float = math.inf) -> tuple[str, ...] | None:
    """Those of a head's outputs, in their order, unless they are a library's placeholders."""
    for key in ("label_names", "id2label", "label2id", "class_to_idx"):
        with suppress(AttributeError, TypeError, ValueError):  # it is absent, or is something else
            names = _in_order(settings.get(key), by_name=key in ("label2id", "class_to_idx"))
            is_unnamed = all(name.upper() in (f"LABEL_{number}", "0") for number, name in enumerate(names))
            if len(names) <= most and not is_unnamed:
                return names
    return None


def _in_order(names: Any, by_name: bool) -> tuple[str, ...]:
    if by_name:
        names = {number: name for name, number in names.items()}
    if isinstance(names, dict):
        names = [names[number] for number in sorted(names, key=int)]
    return tuple(map(_plain_name, names))


def _plain_name(name: object) -> str:
    """As one would type it. Names that a script read from a text file often keep their line ends."""
    return "" if name is None else " ".join(unicodedata.normalize("NFC", str(name)).split())


def _side(height: int, width: int) -> int:
    if height != width:
        raise ValueError("its input is not square")
    return height
