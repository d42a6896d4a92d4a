"""Gives a model that probe did not train the task that it was published with, so that it answers by name."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import torch
from torch import nn

from probe.console import say
from probe.errors import ProbeError, Unsuitable
from probe.models.loading import backbones, trial_run
from probe.models.loading.class_names import IMAGENET, imagenet_synsets, task_of
from probe.models.mean_heads import MeanHeads
from probe.models.model import Model
from probe.models.readouts import zero_shot
from probe.tasks import SAME_DIFFERENT, Task, classify

type Classes = str | Sequence[str] | None

# timm also lists ImageNet's classes for some weights that never had a head.
TRAINED_ON_IMAGENET = re.compile(r"in(1|12|21|22)k")


@torch.inference_mode(False)  # a head that is made here must be able to give gradients
def as_classifier(model: Model, classes: Classes = None) -> Model:
    """The model itself if it has a task. Otherwise one that names its outputs, or for CLIP, chooses among prompts.

    `classes` are the prompts, or the names of a head's outputs in their order: a list, or a text with commas.
    """
    names = _as_names(classes)
    if model.head is None:
        return _with_published_head(model, names)
    outputs = _count_outputs(model) if model.task == SAME_DIFFERENT else len(model.task.choices)
    if model.task != SAME_DIFFERENT or (outputs <= 2 and (not names or _is_known_for_pairs(model))):
        if names:
            raise ProbeError(f"{model.name} has {model.task.describe()} already. Leave out --classes.")
        return model
    return _named(model, outputs, names)


def has_classes(model: Model) -> bool:
    """Whether it has a head of any kind, or was published with a classifier."""
    return model.head is not None or bool(_published_synsets(model))


def _count_outputs(model: Model) -> int:
    """Of its head. A user's module has to be run to find out."""
    if isinstance(model.head, nn.Linear):
        return model.head.out_features
    return trial_run.count_outputs(model) or len(model.task.choices)


def with_timm_head(model: Model, tag: str, outputs: int) -> Model:
    """timm's whole network, since a head may be more than one layer, or read more than one token."""
    assert model.architecture
    if model.is_hooked:
        raise Unsuitable(
            f"{model.name}'s hooks would not reach its classifier. Hook timm's whole model, and load that."
        )
    architecture = msgspec.structs.replace(model.architecture, outputs=outputs)
    with backbones.seeded(0), backbones.Unread():  # only the head is wanted from the file
        network = backbones.build(architecture, tag)
    if changed := _changed_layers(model.backbone, network):
        raise Unsuitable(
            f"The layer {changed[0]} of {model.name} was changed, and its published classifier would run without that "
            "change. Change timm's whole model, and load that."
        )
    weights = network.state_dict() | model.backbone.state_dict()
    network.load_state_dict({name: weight.clone() for name, weight in weights.items()}, assign=True)
    return replace(model, backbone=network.eval().to(model.runtime.device), head=nn.Identity())


def _changed_layers(backbone: nn.Module, whole: Any) -> list[str]:
    """Where the user has removed, added or exchanged a layer. Weights alone cannot carry that over."""
    classifiers = whole.pretrained_cfg.get("classifier") or ()
    tops = {path.partition(".")[0] for path in ([classifiers] if isinstance(classifiers, str) else classifiers)}

    def layers(network: nn.Module) -> set[tuple[str, type]]:
        return {
            (path, nn.Identity if isinstance(layer, MeanHeads) else type(layer))  # an ablation is applied anew
            for path, layer in network.named_modules()
            if path.partition(".")[0] not in tops
        }

    return sorted(path for path, _ in layers(backbone) ^ layers(whole))


def published_tag(model: Model) -> str | None:
    """Its library's name for its weights; None unless it was loaded as a pretrained model, whatever its name is now."""
    try:
        architecture, _, tag = backbones.resolve(model.as_loaded[0])
    except ProbeError:
        return None
    return tag if architecture == model.architecture else None


def _is_known_for_pairs(model: Model) -> bool:
    """Its labels may then have been put in probe's order, which is not that of its file."""
    return bool(model.training or model.output_names or (model.origin and model.origin.hints.labels))


def _as_names(classes: Classes) -> list[str]:
    if classes is None:
        return []
    names = [str(name).strip() for name in (classes.split(",") if isinstance(classes, str) else classes)]
    return list(classify(names).choices)  # which refuses too few, and repeats


def _with_published_head(model: Model, names: list[str]) -> Model:
    architecture, tag = model.architecture, published_tag(model)
    if architecture is None or tag is None:
        raise model.lacks_head(model.task.name)
    if zero_shot.has_text_tower(architecture):
        if not names:
            advice = 'To use CLIP as it is, give it prompts: --classes "a photo of a cat,a photo of a dog".'
            raise Unsuitable(f"{advice} {model.lacks_head(model.task.name)}")
        weights = zero_shot.prompt_weights(
            zero_shot.towers_of(architecture, tag), [[each] for each in names], model.cache
        )
        return _with_task(replace(model, head=zero_shot.Head(weights).to(model.runtime.device)), classify(names))
    if not (synsets := _published_synsets(model)):
        raise model.lacks_head(model.task.name)
    whole = with_timm_head(model, tag, len(synsets))
    return _named(replace(whole, output_names=tuple(synsets)), len(synsets), names)


def _published_synsets(model: Model) -> list[str] | None:
    """The classes of the ImageNet classifier that timm has for these weights."""
    architecture, tag = model.architecture, published_tag(model)
    if not (architecture and tag and TRAINED_ON_IMAGENET.search(tag)) or zero_shot.has_text_tower(architecture):
        return None
    return imagenet_synsets(backbones.timm_config(architecture.name, tag).num_classes)


def _named(model: Model, outputs: int, names: list[str]) -> Model:
    if names:
        if len(names) != max(outputs, 2):
            raise ProbeError(f"{model.name} gives {outputs:,} outputs, and --classes names {len(names):,}. Name each.")
        return _with_task(model, classify(names))
    if len(model.output_names) == outputs:
        return _with_task(model, task_of(model.output_names))
    saved = len(model.output_names)
    lack = f"has names for {saved:,}" if saved else "does not say what they mean"
    unnamed = f"{model.name} gives {outputs:,} outputs, and {lack}."
    if outputs != IMAGENET:
        raise Unsuitable(f"{unnamed} If they are classes, name them in their order with --classes.")
    say(f"{unnamed} They are taken to be ImageNet's classes (--classes).")
    return _with_task(model, task_of(imagenet_synsets(IMAGENET) or []))


def _with_task(model: Model, task: Task) -> Model:
    if model.ablation and not model.ablation.is_over_classes:
        raise Unsuitable(
            f"{model.name} was ablated before it had its classes, so its means are over pairs made of "
            f"{model.ablation.record.stimuli}. Use probe.ablate(probe.as_classifier(model), heads, folder), or in a "
            "suite, --task classify --ablate-over FOLDER."
        )
    return replace(model, task=task, output_names=task.choices)
