"""What an architecture's name says of a file: `--model NAME`, or the name in timm's saved settings."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from msgspec.structs import replace
from timm.models import VisionTransformer
from timm.models.vision_transformer import Block
from torch import nn
from torch.overrides import TorchFunctionMode
lazy import open_clip

from probe.errors import ProbeError, unknown
from probe.models.loading import backbones
from probe.models.loading.importers import saved_configs, sources
from probe.models.loading.importers.key_maps import Layout
from probe.models.loading.importers.settings import Facts
from probe.models.loading.names import MODELS, RANDOM
from probe.models.metadata import Architecture

ACTIVATIONS = {"GELU": "gelu", "QuickGELU": "quick_gelu", "GELUTanh": "gelu_tanh", "ReLU": "relu", "SiLU": "silu"}


@dataclass(frozen=True)
class Named:
    name: str
    architecture: Architecture
    network: Any  # without weights, and with a classifier

    @property
    def layout(self) -> Layout:
        classifier = self.network.get_classifier()
        top = next((path for path, module in self.network.named_modules() if module is classifier), "head")
        return Layout("timm", "ViT" if isinstance(self.network, VisionTransformer) else "other", top=top)

    @property
    def is_plain(self) -> bool:
        """Whether it has nothing that a network read from tensors would lack."""
        if not isinstance(self.network, VisionTransformer):
            return re.fullmatch(r"(wide_)?resne(t|xt)\d+(_\d+|_\d+x\d+d)?", self.architecture.name) is not None
        block = self.network.blocks[0]
        return type(block) is Block and type(block.mlp.act).__name__ in ACTIVATIONS

    @property
    def marks(self) -> list[str]:
        keys = [key for key, _ in self.network.named_parameters() if not key.startswith(f"{self.layout.top}.")]
        return keys[:: max(1, len(keys) // 16)]


class _Undrawn(TorchFunctionMode):
    """Tensors without values need no initialising, and torch is slow to go through the motions."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_filling = func.__name__ in ("normal_", "uniform_", "erfinv_", "mul_", "add_", "clamp_")
        return args[0] if is_filling and args and args[0].is_meta else func(*args, **kwargs or {})


def skeleton(architecture: Architecture) -> nn.Module:
    """The network's keys and shapes, at no cost in memory."""
    with torch.device("meta"), _Undrawn():
        return backbones.build(architecture)


def learn_from_name(facts: Facts, name: str) -> Named | None:
    """A short name, a name of timm or open_clip, or a saved folder or repository. The first two give a network."""
    folder, source = Path(name).expanduser(), f"From {name}"
    is_timms = (
        name.lower().removeprefix(RANDOM) in MODELS
        or name.lower() in MODELS
        or timm.is_model(name.removeprefix(RANDOM).partition(".")[0])
    )
    if not is_timms and (folder.is_dir() or sources.is_repository(name)):
        folder = folder if folder.is_dir() else sources.download(name, weights=False)
        if not saved_configs.learn_from_folder(facts, folder, saved_configs.files_in(folder)):
            raise ProbeError(f"{name} holds no config.json. Give --model an architecture's name.")
        return None
    if not is_timms and (found := _open_clip_settings(name)):
        facts.learn(saved_configs.checked(saved_configs.from_open_clip, found, name), source)
        return None
    if not is_timms:
        raise unknown("architecture", name, MODELS, "Give --model a name from `probe list`, timm or open_clip.")
    architecture, images, _ = backbones.resolve(RANDOM + name.removeprefix(RANDOM))
    facts.learn({"normalization": (images.mean, images.std), "usual_size": images.size}, source)
    return learn_from_network(facts, name, architecture)


def learn_from_network(facts: Facts, name: str, architecture: Architecture) -> Named:
    network: Any = skeleton(replace(architecture, outputs=2))
    if isinstance(network, VisionTransformer):
        modules = list(network.blocks[0].modules())
        facts.learn(
            {
                "heads": next((module.num_heads for module in modules if hasattr(module, "num_heads")), None),
                "activation": next(filter(None, (ACTIVATIONS.get(type(module).__name__) for module in modules)), None),
                "named_epsilon": next((module.eps for module in modules if hasattr(module, "eps")), None),
            },
            f"From {name}",
        )
    return Named(name, replace(architecture, outputs=0), network)


def _open_clip_settings(name: str) -> dict[str, Any] | None:
    base, _, tag = name.partition(":")
    if base not in open_clip.list_models():
        return None
    model = open_clip.get_model_config(base)
    if not tag:
        return {"model_cfg": model}
    architecture, images, _ = backbones.resolve(name)
    model["quick_gelu"] = model.get("quick_gelu") or architecture.quick_gelu
    return {"model_cfg": model, "preprocess_cfg": {"mean": images.mean, "std": images.std}}
