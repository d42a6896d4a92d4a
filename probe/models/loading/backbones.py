"""Builds backbones, unmodified, from timm, open_clip and transformers."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import timm
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
lazy import open_clip

from probe.errors import ProbeError, Unavailable, brief, unknown
from probe.models.loading import custom_backbones, transformers_backbone
from probe.models.loading.names import MODELS, RANDOM
from probe.models.metadata import Architecture, Preprocessing

STIMULUS_SIZE = 224
# open_clip lists these with QuickGELU, and timm lacks its usual note. A test compares the two libraries' tables.
UNNOTED_QUICK_GELU = {"vit_base_patch16_clip_224.dfn2b"}


class Blueprint(NamedTuple):
    architecture: Architecture
    preprocessing: Preprocessing
    weights: str | None  # the library's tag; None leaves the weights random


def resolve(name: str) -> Blueprint:
    """A short name, a timm name, or open_clip's `ARCHITECTURE:TAG`; any of them after `random-`."""
    random = name.lower().startswith(RANDOM)
    bare = name[len(RANDOM) :] if random else name
    entry = MODELS.get(name.lower()) or MODELS.get(bare.lower())
    bare = entry.timm_name if entry else bare
    blueprint = _from_open_clip(bare) if ":" in bare else _from_timm(bare, name, needs_weights=not random)
    return blueprint._replace(weights=None) if random else blueprint


def build(architecture: Architecture, weights: str | None = None) -> nn.Module:
    """The backbone, which maps normalised images to embeddings."""
    if architecture.library == "transformers":
        return transformers_backbone.build(architecture)
    if architecture.shape:
        return custom_backbones.build(architecture)
    try:
        if architecture.library == "timm":
            return _build_timm(architecture, weights)
        return _build_open_clip(architecture, weights)
    except (OSError, RuntimeError) as error:  # open_clip wraps a failed download in a RuntimeError
        if weights is None:
            raise
        raise Unavailable(
            f"Cannot get the '{weights}' weights of {architecture.name}: {brief(error)}. "
            "Connect to huggingface.co, or point HF_HOME at a cache that has them."
        ) from error


def timm_config(name: str, tag: str | None) -> Any:
    """timm lists every CLIP under the name that builds plain GELU, and only some under the other."""
    return timm.get_pretrained_cfg(f"{without_quick_gelu(name)}.{tag}")


def is_quick_gelu(name: str, tag: str | None) -> bool:
    """Whether these weights were published with QuickGELU. With plain GELU they run, and are wrong."""
    listed = f"{without_quick_gelu(name)}.{tag}"
    if "_clip_" not in name or not timm.list_pretrained(listed):
        return False
    return listed in UNNOTED_QUICK_GELU or "quickgelu" in "".join(timm_config(name, tag).notes or ())


def with_quick_gelu(name: str) -> str:
    return without_quick_gelu(name).replace("_clip_", "_clip_quickgelu_")


def without_quick_gelu(name: str) -> str:
    return name.replace("_clip_quickgelu_", "_clip_")


def _from_timm(name: str, typed: str, needs_weights: bool) -> Blueprint:
    base, _, tag = name.partition(".")
    if not timm.is_model(base):
        raise unknown("model or checkpoint", typed, MODELS, "Give a checkpoint file, or a name from `probe list`.")
    tags = [known.partition(".")[2] for known in timm.list_pretrained(f"{base}.*")]
    if (tag or needs_weights) and (tag not in tags if tag else not tags):
        choices = f"Choose from {', '.join(tags)}, or" if tags else "You can"
        raise ProbeError(f"timm has no pretrained weights named '{name}'. {choices} use {RANDOM}{base}.")
    config = timm.get_pretrained_cfg(name)
    tag = config.tag or ""
    if is_quick_gelu(base, tag):
        base = with_quick_gelu(base)
    has_projection = "clip" in f"{base}.{tag}" and "ft_" not in tag
    # DINOv2 is listed at 518 px, but is made for any size; enlarged stimuli would only cost more.
    size = STIMULUS_SIZE if "dinov2" in base else None
    architecture = Architecture("timm", base, config.num_classes if has_projection else 0, size)
    preprocessing = Preprocessing(_three(config.mean), _three(config.std), size or config.input_size[-1])
    return Blueprint(architecture, preprocessing, tag)


def _from_open_clip(name: str) -> Blueprint:
    base, _, tag = name.partition(":")
    if base not in open_clip.list_models():
        raise unknown("open_clip architecture", base, open_clip.list_models(), "See open_clip.list_pretrained().")
    if not (config := open_clip.get_pretrained_cfg(base, tag)):
        raise unknown(f"tag of {base}", tag, open_clip.list_pretrained_tags_by_model(base))
    size = open_clip.get_model_config(base)["vision_cfg"].get("image_size", STIMULUS_SIZE)
    architecture = Architecture("open_clip", base, quick_gelu=config.get("quick_gelu", False))
    return Blueprint(architecture, Preprocessing(_three(config["mean"]), _three(config["std"]), size), tag)


def _build_timm(architecture: Architecture, tag: str | None) -> nn.Module:
    # timm would treat a name such as hf-hub:... from a checkpoint as an address to fetch.
    if ":" in architecture.name or not timm.is_model(architecture.name):
        raise ProbeError(f"timm {timm.__version__} has no architecture '{architecture.name}'. Upgrade timm.")
    options: dict[str, Any] = {"num_classes": architecture.outputs}
    if architecture.image_size:
        options["img_size"] = architecture.image_size
    if tag == "openai":  # these repositories serve open_clip's file, which timm converts
        options["pretrained_cfg_overlay"] = {"hf_hub_filename": "open_clip_model.safetensors"}
    if tag and "quickgelu" in architecture.name:
        options["pretrained_cfg"] = timm_config(architecture.name, tag)
    name = f"{architecture.name}.{tag}" if tag else architecture.name
    backbone: nn.Module = timm.create_model(name, pretrained=tag is not None, **options)
    if tag is None and isinstance(backbone, timm.models.ResNet):
        # timm starts each residual branch at zero; the paper's torchvision network does not.
        for module in backbone.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.reset_parameters()
    return backbone


def _build_open_clip(architecture: Architecture, tag: str | None) -> nn.Module:
    if architecture.name not in open_clip.list_models():
        raise ProbeError(f"open_clip has no architecture '{architecture.name}'. Upgrade open_clip_torch.")
    with _quiet("open_clip"):  # it warns of random weights, which a checkpoint is about to replace
        both_towers = open_clip.create_model(
            architecture.name, tag, force_quick_gelu=architecture.quick_gelu, pretrained_text=False
        )
    visual: nn.Module = both_towers.visual
    return visual


@contextmanager
def _quiet(library: str) -> Iterator[None]:
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator for a while, and leave the caller's random numbers as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class Unfilled(TorchFunctionMode):
    """Networks built in this block get no initial weights, which take a second to draw. Every one must be loaded."""

    FILLS = frozenset({"uniform_", "kaiming_uniform_", "normal_", "trunc_normal_", "erfinv_", "mul_", "add_", "clamp_"})

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        return target if func.__name__ in self.FILLS and type(target) is nn.Parameter else func(*args, **kwargs)


class Unread(Unfilled):
    """Weights that are loaded in this block only point into their mapped file, so those that go unused are not read."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func.__name__ == "copy_" and type(args[0]) is nn.Parameter and args[0].shape == args[1].shape:
            args[0].data = args[1].to(args[0])
            return args[0]
        return super().__torch_function__(func, types, args, kwargs)


def _three(values: Any) -> tuple[float, float, float]:
    red, green, blue = map(float, values)
    return red, green, blue
