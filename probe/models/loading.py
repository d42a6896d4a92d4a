"""`probe.load`: a checkpoint, a name or the user's own module becomes a model."""

import copy
import os
from dataclasses import replace
from pathlib import Path

import msgspec
import torch
from torch import nn

from probe.errors import ProbeError
from probe.files import StrPath
from probe.models import backbones, checkpoint
from probe.models.model import Model
from probe.models.records import Preprocessing
from probe.models.runtime import Runtime

CHECKPOINT_SUFFIXES = {".pt", ".pth", ".ckpt", ".bin", ".safetensors"}


def load(
    source: StrPath | nn.Module,
    *,
    device: str | torch.device = "auto",
    precision: str = "auto",
    cache: bool = True,
    preprocessing: Preprocessing | None = None,
    head: nn.Module | None = None,
    name: str | None = None,
    seed: int = 0,
) -> Model:
    """Load a checkpoint file, a short name (`clip-vit-b16`), a timm or open_clip name, or a module.

    A module maps normalised images to the logits (different, same), or to one logit for "same". With a
    `head`, it maps them to embeddings, and the head gives the logits. It needs its `preprocessing`, unless it is
    from timm. `seed` draws the weights of a `random-` model.
    """
    runtime = Runtime.choose(device, precision)
    if isinstance(source, nn.Module):
        model = _wrap(source, head, preprocessing, runtime)
    elif preprocessing or head is not None:
        raise ProbeError("Checkpoints and named models bring their own preprocessing and head. Leave those out.")
    elif is_checkpoint(source):
        model = checkpoint.load(Path(source).expanduser(), runtime)
    else:
        architecture, preprocessing, weights = backbones.resolve(str(source))
        with backbones.seeded(seed):
            backbone = backbones.build(architecture, weights)
        model = Model(str(source), backbone.eval().to(runtime.device), None, preprocessing, runtime, architecture)
    model.name, model.cache = name or model.name, cache
    return model


def before_tuning(model: Model) -> Model:
    """The model that a checkpoint started from."""
    assert model.training
    device, precision = model.runtime.device, model.runtime.precision
    return load(
        model.training.model, device=device, precision=precision, cache=model.cache, seed=model.training.weights_seed
    )


def untrained(model: Model) -> Model | None:
    """The same architecture with random weights; None for the user's own module."""
    if model.architecture is None:
        return None
    with backbones.seeded(0):
        backbone = backbones.build(model.architecture).eval().to(model.runtime.device)
    return replace(model, name=f"untrained {model.name}", backbone=backbone, head=None, training=None)


def is_checkpoint(source: StrPath) -> bool:
    """Whether this is meant as a file, even one that is missing."""
    path = Path(source)
    looks_like_file = path.suffix.lower() in CHECKPOINT_SUFFIXES or os.sep in str(source)
    return not isinstance(source, str) or looks_like_file or path.is_file()


def _wrap(module: nn.Module, head: nn.Module | None, preprocessing: Preprocessing | None, runtime: Runtime) -> Model:
    if preprocessing is None:
        if not (config := getattr(module, "pretrained_cfg", None)):
            raise ProbeError(
                "A module does not say how its input is normalised. "
                "Pass preprocessing=probe.Preprocessing(mean=(...), std=(...), size=224)."
            )
        size = getattr(getattr(module, "patch_embed", None), "img_size", None) or config["input_size"]
        preprocessing = Preprocessing(config["mean"], config["std"], size[-1])
    try:
        preprocessing = msgspec.convert(msgspec.to_builtins(preprocessing), Preprocessing)
    except msgspec.ValidationError as error:
        raise ProbeError(f"The preprocessing needs three means and three deviations: {error}.") from error
    parts = _placed(module, runtime), _placed(nn.Identity() if head is None else head, runtime)
    return Model(type(module).__name__, *parts, preprocessing, runtime)


def _placed(module: nn.Module, runtime: Runtime) -> nn.Module:
    """The module itself if it is ready to run, and otherwise a copy, so that the user's stays as it is."""
    if all((weight.device, weight.dtype) == (runtime.device, torch.float32) for weight in module.parameters()):
        return module
    return copy.deepcopy(module).to(runtime.device, torch.float32)
