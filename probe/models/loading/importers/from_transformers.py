"""A saved model of a family that has no converter to timm. transformers builds it, from the tensors that probe read."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
lazy import transformers

from probe.errors import ProbeError, brief
from probe.models.loading import backbones
from probe.models.loading import transformers_backbone as library
from probe.models.loading.importers import head as heads
from probe.models.loading.importers import image_processor, saved_configs, sources
from probe.models.loading.importers.importing import HEADLESS, origin_of, task_of_head
from probe.models.loading.importers.saved_configs import CONFIG, PROCESSORS
from probe.models.loading.importers.settings import NORMALIZATIONS, Facts
from probe.models.loading.importers.weights import some
from probe.models.metadata import Architecture, Hints, Preprocessing, TransformersShape
from probe.models.model import Model
from probe.models.running.runtime import Runtime

ASK_NORMALIZATION = f"how its input is normalised: pass --normalization, or save its {PROCESSORS[0]} beside it"
SAVE_AGAIN = f"Save the whole model again, with its own {CONFIG}."


def reads(weights: Path) -> bool:
    """Whether these are the weights of a folder that only transformers can build."""
    if not saved_configs.has_usual_name(weights):
        return False
    return saved_configs.model_type(weights.parent) not in (None, *saved_configs.MODEL_TYPES)


def check_settings(folder: Path, name: str) -> None:
    """Refuses what a repository's settings alone rule out, before its weights are downloaded."""
    kind = saved_configs.model_type(folder)
    if kind is None or (folder / saved_configs.OPEN_CLIP_CONFIG).exists():
        return
    if kind in saved_configs.MODEL_TYPES:
        saved_configs.learn_from_folder(Facts(), folder, [CONFIG])
    else:
        config = library.config_of(sources.read_settings(folder / CONFIG), name)
        image_processor.measured_facts(folder, name, _own_size(config))


def imported(source: str, path: Path, content: object, hints: Hints, headless: bool, runtime: Runtime) -> Model:
    """As `importing.imported`."""
    settings = sources.read_settings(path.parent / CONFIG)
    config, facts = library.config_of(settings, source), _gather(source, path, hints)
    facts.learn(image_processor.measured_facts(path.parent, source, _own_size(config)), "From its image processor")
    facts.learn({"size": _own_size(config)}, f"From {CONFIG}")
    size = facts.settle("size", backbones.STIMULUS_SIZE)
    mean, std = facts.settle("normalization", None, ASK_NORMALIZATION) or NORMALIZATIONS["none"]

    classifies = _has_linear_classifier(config, settings)
    if classifies:
        config.num_labels = len(settings.get("id2label") or ()) or settings.get("num_labels", 2)
    network, missing, unused = _load(source, config, classifies, _checked_tensors(source, content))
    head = _head(source, network, missing, headless, facts) if classifies else None
    pooler = {key for key in network.state_dict() if key.startswith("pooler.")}
    shape = TransformersShape(
        config=json.dumps(library.essential(settings), sort_keys=True),
        classifies=classifies,
        has_pooler=not (pooler and pooler <= missing),
        takes_bgr=facts.get("takes_bgr", False),
    )
    backbone = library.Encoder(network, shape, size)
    _check_whole(source, network, missing, unused)

    architecture = Architecture("transformers", type(network).__name__, image_size=size, shape=shape)
    task = task_of_head(source, head, facts)
    origin = origin_of(source, hints, [*_summary(backbone, shape, head, unused), *facts.close(source)])
    for part in (backbone, head) if head else (backbone,):
        part.eval().to(runtime.device)
    preprocessing = Preprocessing(mean, std, size)  # type: ignore[arg-type]
    names = facts.get("output_names", ()) if head else ()
    return Model(
        source, backbone, head, preprocessing, runtime, architecture, origin=origin, task=task, output_names=names
    )


def _gather(source: str, path: Path, hints: Hints) -> Facts:
    for flag in ("model", "part"):  # `Facts` refuses the other idle ones
        if getattr(hints, flag):
            raise ProbeError(f"--{flag} does not apply to {source}. Leave it out.")
    facts = Facts.given(hints)
    saved_configs.learn_labels(facts, path, None, [CONFIG])
    return facts


def _own_size(config: Any) -> int | None:
    size = getattr(getattr(config, "vision_config", config), "image_size", None)
    return size[0] if isinstance(size, list | tuple) else size


def _has_linear_classifier(config: Any, settings: Mapping[str, Any]) -> bool:
    """Any other head, such as a distilled pair, is left out."""
    if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        return False
    kind = library.network_class(config, True)
    if kind.__name__ not in (settings.get("architectures") or ()) or settings.get("id2label") == {}:
        return False
    with torch.device("meta"), library.quietly():
        return library.classifier_path(kind(config)) is not None


def _checked_tensors(source: str, content: object) -> dict[str, Tensor]:
    if not (isinstance(content, Mapping) and all(isinstance(each, Tensor) for each in content.values())):
        raise ProbeError(f"{source} holds more than a model's tensors. {SAVE_AGAIN}")
    # A NaN or an infinity shows in the sum, which is far quicker to look at.
    if broken := [key for key, tensor in content.items() if not tensor.sum(dtype=torch.float32).isfinite()]:
        raise ProbeError(f"{source} has values that are not finite in {some(broken)}. Use an earlier checkpoint.")
    return dict(content)


def _load(source: str, config: Any, classifies: bool, tensors: dict[str, Tensor]) -> tuple[Any, set[str], set[str]]:
    """The network, the keys that the library filled at random, and those of the file that it had no use for."""
    try:
        with backbones.seeded(0), library.quietly():
            network, report = library.network_class(config, classifies).from_pretrained(
                None,
                config=config,
                state_dict=tensors,
                dtype=torch.float32,
                ignore_mismatched_sizes=True,  # they are named below
                output_loading_info=True,
            )
    except Exception as error:  # such as a package that only this family needs
        raise ProbeError(f"transformers cannot build {source}: {brief(error)}. Pass it as a module.") from error
    if misshapen := sorted(key for key, *_ in report["mismatched_keys"]):
        raise ProbeError(f"In {source}, the shape of {some(misshapen)} is not what {CONFIG} says. {SAVE_AGAIN}")
    return network, set(report["missing_keys"]), set(report["unexpected_keys"])


def _head(source: str, network: nn.Module, missing: set[str], headless: bool, facts: Facts) -> nn.Linear | None:
    path = library.classifier_path(network)
    assert path
    layer = network.get_submodule(path).state_dict()
    lacking = [f"{path}.{key}" for key in layer if f"{path}.{key}" in missing]
    if not lacking:
        return heads.as_head(layer["weight"], layer.get("bias", torch.zeros(len(layer["weight"]))), facts)
    if len(lacking) < len(layer):
        raise ProbeError(f"{source} lacks {some(lacking)}. {SAVE_AGAIN}")
    if not headless:
        raise ProbeError(f"{source} lacks {some(lacking)}. {HEADLESS}.")
    return None


def _check_whole(source: str, network: Any, missing: set[str], unused: set[str]) -> None:
    """Of the network without the parts that were taken out. Tensors beside it, such as a decoder's, do no harm."""
    keys = network.state_dict().keys()
    if lacking := sorted(missing & keys):
        raise ProbeError(f"{source} lacks {some(lacking)}. {SAVE_AGAIN}")

    def part_of(key: str) -> str:
        return key.removeprefix(f"{network.base_model_prefix}.").partition(".")[0]

    parts = set(map(part_of, keys))
    if extra := sorted(key for key in unused if part_of(key) in parts and not key.endswith("mask_token")):
        raise ProbeError(f"{source} has {some(extra)}, for which its {CONFIG} has no place. {SAVE_AGAIN}")


def _summary(
    backbone: library.Encoder, shape: TransformersShape, head: nn.Linear | None, unused: Collection[str]
) -> list[str]:
    top = f"a head of {head.out_features:,} outputs" if head else "no head"
    notes = [
        f"Read as {type(backbone.network).__name__} of transformers {transformers.__version__}, with {top}.",
        f"Its embedding is {backbone.describe_embedding()}.",
    ]
    if not shape.has_pooler:
        notes.append("The file has no pooler.")
    if unused:
        notes.append(f"Left out: {some(sorted(unused))}.")
    if shape.takes_bgr:
        notes.append("It is given its channels as BGR, as by its image processor.")
    return notes
