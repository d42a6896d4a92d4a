"""A checkpoint, a name or the user's own module becomes a model."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import nn

from probe.console import say
from probe.errors import ProbeError, Unavailable
from probe.files import StrPath
from probe.models import ablation
from probe.models.ablation_sample import Source
from probe.models.loading import backbones, checkpoint, trial_run
from probe.models.loading.importers import from_transformers, importing, sources
from probe.models.loading.importers.settings import as_hints
from probe.models.loading.tensor_files import check_archive, read_tensor_file
from probe.models.metadata import Architecture, Hints, Preprocessing
from probe.models.model import Model
from probe.models.running.runtime import Runtime
from probe.tasks import Task, as_task


def load(
    source: StrPath | nn.Module,
    *,
    device: str | torch.device = "auto",
    precision: str = "auto",
    cache: bool = True,
    preprocessing: Preprocessing | None = None,
    head: nn.Module | None = None,
    task: Task | str | None = None,
    name: str | None = None,
    seed: int = 0,
    headless: bool = False,
    ablate: ablation.Heads | None = None,
    ablate_over: Source | None = None,
    **hints: Any,
) -> Model:
    """As `probe.load`, for a model."""
    heads = ablation.heads_asked(ablate, ablate_over)
    runtime = Runtime.choose(device, precision)
    if isinstance(source, nn.Module):
        model = _wrap(source, head, preprocessing, runtime)
    elif preprocessing or head is not None:
        raise ProbeError(
            "Only a module takes a preprocessing or a head. For a checkpoint from elsewhere, pass normalization=."
        )
    else:
        model = open_model(source, runtime, as_hints(hints), headless, seed)
    model.cache = cache
    if not heads:
        model.name = name or model.name
    if task is not None:
        _give_task(model, as_task(task))
    announce([model], [hints])
    if heads:
        model = ablation.ablate(model, heads, ablate_over)
        model.name = name or model.name
    return model


def open_model(source: StrPath, runtime: Runtime, hints: Hints, headless: bool, seed: int = 0) -> Model:
    """Any source but a module. Only a checkpoint from elsewhere looks at the hints."""
    if not is_checkpoint(source):
        model = _by_name(str(source), runtime, seed)
        trial_run.check_edges(model)
        return model.marked_as_loaded()
    if sources.is_repository(source):
        name = str(source)
        from_transformers.check_settings(sources.download(name, weights=False), name)
        path = sources.weights_in(sources.download(name), repository=name)
    else:
        source = place = Path(source).expanduser()
        name = place.resolve().name if place.is_dir() else place.stem
        path = sources.weights_in(place) if place.is_dir() else place
    files = {file: read_tensor_file(file) for file in sources.shards(path)}
    if checkpoint.is_ours(files.get(path)):
        return checkpoint.restore(files[path], path, runtime)
    sources.refuse_adapter(path.parent, str(source))
    for file in files:
        check_archive(file)
    content = files[path] if path in files else {key: part[key] for part in files.values() for key in part}
    imported = from_transformers.imported if from_transformers.reads(path) else importing.imported
    model = replace(imported(str(source), path, content, hints, headless, runtime), name=name)
    trial_run.check_edges(model)
    return model


def _by_name(name: str, runtime: Runtime, seed: int, trained_as: Architecture | None = None) -> Model:
    architecture, preprocessing, weights = backbones.resolve(name)
    if trained_as and trained_as.name == backbones.without_quick_gelu(architecture.name):
        architecture = msgspec.structs.replace(architecture, name=trained_as.name)  # it keeps the activation it had
    with backbones.seeded(seed):
        backbone = backbones.build(architecture, weights)
    return Model(name, backbone.eval().to(runtime.device), None, preprocessing, runtime, architecture)


def announce(models: Sequence[Model], hints: Sequence[Mapping[str, Any]]) -> None:
    """Say how each checkpoint from elsewhere was read. A hint that reached no such checkpoint is a mistake."""
    used = [pair for model, given in zip(models, hints, strict=True) if model.origin for pair in given.items()]
    for model, given in zip(models, hints, strict=True):
        if idle := [flag for flag, value in given.items() if value is not None and (flag, value) not in used]:
            raise ProbeError(f"--{idle[0]} is for checkpoints from elsewhere, and {model.name} is none. Leave it out.")
    for model in models:
        if model.origin:
            say(f"{model.name}: {' '.join(model.origin.notes)}")


def identity(model: Model) -> str:
    """Of a checkpoint. The same tensors from elsewhere can be read as different models."""
    if not model.origin:
        return model.fingerprint()
    return model.fingerprint() + msgspec.json.encode([model.architecture, model.preprocessing]).decode()


def before_tuning(model: Model) -> Model:
    """The model that a checkpoint started from, with all its heads."""
    training = model.training
    assert training
    if not training.origin:
        if is_checkpoint(training.model):
            start = open_model(training.model, model.runtime, Hints(), headless=True)
        else:
            start = _by_name(
                training.model, model.runtime, training.weights_seed, model.architecture
            ).marked_as_loaded()
        return replace(start, cache=model.cache)
    try:
        start = open_model(training.origin.source, model.runtime, training.origin.hints, headless=True)
    except ProbeError as error:
        raise Unavailable(str(error)) from error
    if identity(start) != training.origin_weights:
        raise Unavailable(
            f"{training.origin.source} has changed since training started from it, or the settings beside it have. "
            "Put the old one back, or train again."
        )
    return replace(start, cache=model.cache)


def untrained(model: Model) -> Model | None:
    """The same architecture with random weights and all its heads; None for the user's own module."""
    if model.architecture is None:
        return None
    with backbones.seeded(0):
        backbone = backbones.build(model.architecture).eval().to(model.runtime.device)
    name = f"untrained {model.intact_name}"
    return replace(model, name=name, backbone=backbone, head=None, training=None, origin=None, ablation=None)


def is_checkpoint(source: StrPath, beside: Path = Path()) -> bool:
    """Whether this is meant as a file, a saved folder or a repository, even one that is missing."""
    path = beside / source
    if not isinstance(source, str) or path.suffix.lower() in sources.SUFFIXES or {os.sep, "/"} & set(source):
        return True
    return bool(sources.weight_files(path)) if path.is_dir() else path.is_file()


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
    model = Model(type(module).__name__, *parts, preprocessing, runtime)
    trial_run.check_module(model)
    return model


def _give_task(model: Model, task: Task) -> None:
    """A head from a file has its meaning already. Only the user can say what a module's logits mean."""
    if model.architecture and model.head is not None and task != model.task:
        raise ProbeError(
            f"The head of {model.name} is not for {task.describe()}. Train it on that task, or pass it as a module."
        )
    model.task = task
    if model.architecture is None and not model.can_answer:
        raise ProbeError(f"The head of {model.name} must give one logit for each choice of {task.describe()}.")


def _placed(module: nn.Module, runtime: Runtime) -> nn.Module:
    """The module itself if it is ready to run, and otherwise a copy, so that the user's stays as it is."""
    if all((weight.device, weight.dtype) == (runtime.device, torch.float32) for weight in module.parameters()):
        return module
    return copy.deepcopy(module).to(runtime.device, torch.float32)
