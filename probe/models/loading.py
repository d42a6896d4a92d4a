"""`probe.load`: a checkpoint, a name or the user's own module becomes a model."""

import copy
import os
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
    name: str | None = None,
    seed: int = 0,
) -> Model:
    """Load a checkpoint file, a short name (`clip-vit-b16`), a timm or open_clip name, or a module.

    A module maps normalised images to the logits (different, same), or to one logit for "same". It needs
    its `preprocessing`, unless it is from timm. `seed` draws the weights of a `random-` model.
    """
    runtime = Runtime.choose(device, precision)
    if isinstance(source, nn.Module):
        model = _wrap(source, preprocessing, runtime)
    elif preprocessing:
        raise ProbeError("Checkpoints and named models bring their own preprocessing. Leave that argument out.")
    elif is_checkpoint(source):
        model = checkpoint.load(Path(source).expanduser(), runtime)
    else:
        architecture, preprocessing, weights = backbones.resolve(str(source))
        with backbones.seeded(seed):
            backbone = backbones.build(architecture, weights)
        model = Model(str(source), backbone.eval().to(runtime.device), None, preprocessing, runtime, architecture)
    model.name, model.cache = name or model.name, cache
    return model


def is_checkpoint(source: StrPath) -> bool:
    """Whether this is meant as a file, even one that is missing."""
    path = Path(source)
    looks_like_file = path.suffix.lower() in CHECKPOINT_SUFFIXES or os.sep in str(source)
    return not isinstance(source, str) or looks_like_file or path.is_file()


def _wrap(module: nn.Module, preprocessing: Preprocessing | None, runtime: Runtime) -> Model:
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
    if any((weight.device, weight.dtype) != (runtime.device, torch.float32) for weight in module.parameters()):
        module = copy.deepcopy(module).to(runtime.device, torch.float32)  # theirs stays as it is
    return Model(type(module).__name__, module, nn.Identity(), preprocessing, runtime)
