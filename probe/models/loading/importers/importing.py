"""From the content of a foreign file to a model: exactly, or not at all."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from timm.models import VisionTransformer
from torch import Tensor, nn

from probe.errors import ProbeError
from probe.models.loading import backbones
from probe.models.loading.class_names import task_of
from probe.models.loading.importers import head as heads
from probe.models.loading.importers import saved_configs, sources, vit
from probe.models.loading.importers.detect_architecture import infer, is_clip
from probe.models.loading.importers.from_name import Named, learn_from_name, learn_from_network, skeleton
from probe.models.loading.importers.key_maps import LAYOUTS, MARKS, Layout
from probe.models.loading.importers.settings import CLASSES, GIVEN, Facts
from probe.models.loading.importers.weights import Weights, locate, some
from probe.models.metadata import Architecture, Hints, Origin, ViTShape
from probe.models.model import Model
from probe.models.running.runtime import Runtime
from probe.tasks import SAME_DIFFERENT, Task

HEADLESS = "Without a head it suits `probe train`, probes and similarity (in Python, pass headless=True)"
_MARKS: dict[Layout, Sequence[str]] = {layout: MARKS[layout.family] for layout in LAYOUTS}


def imported(source: str, path: Path, content: object, hints: Hints, headless: bool, runtime: Runtime) -> Model:
    """`source` is what the user named, and `path` the file of weights that it led to."""
    facts, named = _gather(path, content, hints)
    marks: dict[Layout, Sequence[str]] = {named.layout: named.marks} if named else {}
    weights = locate(source, content, marks | _MARKS, hints.part)
    architecture, preprocessing, top = infer(weights, facts, named)

    # A file that is not whole is refused before the user is asked anything.
    backbone = skeleton(architecture)
    state = _state(weights, backbone, architecture, top)
    head = heads.read_head(weights, top.head, facts) if top.head else None
    # timm's settings count CLIP's projection as a head.
    is_backbone = facts.get("has_head") is False or (facts.get("has_head") and top.projection)
    if not (head or headless or is_backbone or weights.text_tower() or weights.decoder()):
        raise weights.lacking(heads.usual_keys(weights, is_clip(architecture)), HEADLESS)
    task = task_of_head(source, head, facts)
    notes = [_summary(weights, architecture, top), *facts.close(source)]
    _check_head_fits(weights, backbone, architecture, top)

    if any(name not in state for name, _ in backbone.named_buffers()):  # it computes those for itself
        with backbones.seeded(0):
            backbone = backbones.build(architecture)
    backbone.load_state_dict(state, assign=True)
    for part in (backbone, head) if head else (backbone,):
        part.eval().to(runtime.device)
    origin, names = origin_of(source, hints, notes), facts.get("output_names", ())
    return Model(
        source, backbone, head, preprocessing, runtime, architecture, origin=origin, task=task, output_names=names
    )


def origin_of(source: str, hints: Hints, notes: list[str]) -> Origin:
    return Origin(source if sources.is_repository(source) else str(Path(source).absolute()), hints, notes)


def task_of_head(source: str, head: nn.Linear | None, facts: Facts) -> Task:
    if facts.get("labels") != CLASSES:
        return SAME_DIFFERENT
    names = facts.get("output_names", ())
    if len(names) == 1:  # its one logit speaks for that class
        names = (f"not {names[0]}", *names)
    if head is None or len(names) != head.out_features:
        raise ProbeError(f"{source} does not name the outputs of a head. Leave out --labels, and pass --classes.")
    facts.settled.add("labels")
    facts.state("its outputs are the classes that it names", GIVEN)
    return task_of(names)


def _summary(weights: Weights, architecture: Architecture, top: heads.Top) -> str:
    head = "no head"
    if top.head:
        outputs = len(heads.head_weight(weights, top.head))
        noun = "outputs" if outputs > 1 else "output"
        head = f"a head of {outputs:,} {noun} ({top.head})"
    return f"Read as {architecture.describe()}, in the layout of {weights.layout.library}, with {head}."


def _gather(path: Path, content: object, hints: Hints) -> tuple[Facts, Named | None]:
    """Flags come first, then --model, then the settings that were saved with these weights."""
    facts, files = Facts.given(hints), saved_configs.files_for(path, _library(content, hints))
    saved_configs.learn_labels(facts, path, content, files)  # before --model, whose labels are another head's
    named = learn_from_name(facts, hints.model) if hints.model else None
    saved_configs.learn_from_folder(facts, path.parent, files)
    if saved_configs.CONFIG in files:
        facts.learn({"head_has_bias": saved_configs.names_a_classifier(path.parent)}, f"From {saved_configs.CONFIG}")
    if not named and (name := facts.get("architecture")):
        named = learn_from_network(facts, name, Architecture("timm", name))
    return facts, named


def _library(content: object, hints: Hints) -> str:
    try:
        return locate("", content, _MARKS, hints.part).layout.library
    except ProbeError:  # only timm's other architectures can still be read, by their name
        return "timm"


def _state(weights: Weights, network: Any, architecture: Architecture, top: heads.Top) -> dict[str, Tensor]:
    """The network's every tensor, from a file that holds nothing else."""
    expected: dict[str, Tensor] = network.state_dict()
    # Neither a count of batches nor a bias that the library's projection never had is a loss.
    zeros = [key for key in expected if key.endswith("num_batches_tracked")]
    if top.projection and weights.layout.family == "ViT" and weights.layout.spellings:
        zeros.append("head.bias")
    needed = [key for key in expected if key not in zeros]
    unread = ["attn_pool.weight", "attn_pool.bias"]
    if isinstance(architecture.shape, ViTShape) and architecture.shape.final_norm == "none":
        unread += ["norm.weight", "norm.bias"]
    extra = [key for key in weights.others([*expected, *unread]) if key not in top.keys]
    if not top.head:  # there are no logits to scale
        extra = [key for key in extra if not key.endswith(("logit_scale", "logit_bias"))]
    missing = [own for key in needed for own in weights.keys(key) if own not in weights.tensors]
    if not missing and len(extra) == 1 and extra[0].endswith(".bias"):
        weight = extra[0].removesuffix("bias") + "weight"
        missing, extra = ([], extra) if weight in weights.tensors else ([weight], [])
    if extra:
        lacks = f"lacks {some(missing)}, and " if missing else ""
        raise ProbeError(
            f"{weights.name} {lacks}has {some(extra)}, for which {architecture.name} has no place. "
            "Name its timm architecture with --model, pass the module to probe.load, or save it without what is unused."
        )
    if missing:
        raise weights.lacking(missing)

    state = {key: torch.zeros(expected[key].shape, dtype=expected[key].dtype) for key in zeros}
    for key in needed:
        if key == "pos_embed" and isinstance(network, VisionTransformer):
            state[key] = vit.positions(weights, network)
        elif key == f"{weights.layout.top}.weight":
            state[key] = heads.top_weight(weights)
        else:
            state[key] = weights[key].reshape(1, 1, -1) if key == "cls_token" else weights[key]
        if state[key].shape != expected[key].shape:
            raise weights.misshapen(key, weights[key], list(expected[key].shape))
    return state


def _check_head_fits(weights: Weights, network: Any, architecture: Architecture, top: heads.Top) -> None:
    doubled = isinstance(architecture.shape, ViTShape) and architecture.shape.pooling == "token+mean"
    width = getattr(network, "head_hidden_size", network.num_features) * (2 if doubled else 1)
    if top.projection and doubled:
        raise ProbeError(f"The projection of {weights.name} cannot read token+mean. Correct --pooling.")
    if top.head and not top.projection and top.reads != width:
        [projection] = weights.keys(f"{weights.layout.top}.weight")
        raise ProbeError(
            f"In {weights.name}, {top.head} reads {top.reads:,} features, and the backbone gives {width:,}. "
            f"Check --pooling and that {projection} is not missing, or pass the module to probe.load."
        )
