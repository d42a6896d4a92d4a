"""Finds the linear layers that follow the backbone, and puts the logits in the order (different, same)."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import nn

from probe.errors import ProbeError
from probe.models.loading.importers.saved_configs import label_order
from probe.models.loading.importers.settings import CLASSES, LABELS, Facts
from probe.models.loading.importers.weights import Weights, some

IMAGENET_CLASSES = (1000, 11821, 21841, 21843)
# Without a bias, a matrix could also be a table of embeddings or a loss's prototypes. Only its name tells.
HEAD_NAMES = re.compile(r"(?i)(^|[.])(\d+|\w*(head|fc|classif|linear|probe|proj|out|logit)\w*)[.]weight$|(^|[.])proj$")


@dataclass(frozen=True)
class Top:
    projection: int = 0  # its outputs, if CLIP's projection is part of the embedding
    head: str | None = None  # the file's key of the head's weight
    reads: int = 0  # the head's inputs
    unread: tuple[str, ...] = ()  # keys of a last layer that the head goes around

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.head, _bias(self.head), *self.unread) if self.head else self.unread


def find_top(weights: Weights, backbone_keys: Collection[str], is_clip: bool) -> Top:
    """A file may have the library's own last layer, one layer that was added to it, both or neither."""
    [own] = weights.keys(f"{weights.layout.top}.weight")
    own_outputs = len(top_weight(weights)) if own in weights.tensors else 0
    added = [key for key in weights.others(backbone_keys) if key != own and _is_linear(weights, key)]
    if len(added) > 1:
        raise _several_layers(weights, [own, *added] if own_outputs else added)
    may_project = is_clip and own_outputs > 2

    if not added:
        # Only timm keeps a projection and a classifier under one key.
        may_classify = own_outputs in IMAGENET_CLASSES and not weights.layout.spellings
        if may_project and not may_classify:
            return Top(projection=own_outputs)
        return Top(head=own, reads=top_weight(weights).shape[1]) if own_outputs else Top()

    [head] = added
    reads = weights.tensors[head].shape[1]
    if not own_outputs:
        return Top(head=head, reads=reads)
    follows_own = reads == own_outputs
    if may_project and follows_own:
        return Top(projection=own_outputs, head=head, reads=reads)
    if follows_own or own_outputs <= 2:  # a head of two layers, or two heads
        raise _several_layers(weights, [own, head])
    return Top(head=head, reads=reads, unread=(own, _bias(own)))


def _is_linear(weights: Weights, key: str) -> bool:
    return weights.tensors[key].dim() == 2 and key.split(".")[-1] == "weight"


def _several_layers(weights: Weights, keys: list[str]) -> ProbeError:
    return ProbeError(
        f"{weights.name} has several layers beyond its backbone ({some(keys)}), and tensors cannot show what joins "
        "them. Name its timm architecture with --model, or pass the module to probe.load."
    )


def top_weight(weights: Weights) -> torch.Tensor:
    """[outputs, inputs]. OpenAI's ViT keeps it as a bare matrix, the other way round."""
    key = f"{weights.layout.top}.weight"
    weights.shape(key, 2)
    return weights[key] if weights.keys(key)[0].endswith("weight") else weights[key].T.contiguous()


def head_weight(weights: Weights, key: str) -> torch.Tensor:
    return weights.take([key])[0] if key.endswith("weight") else top_weight(weights)


def usual_keys(weights: Weights, is_clip: bool) -> list[str]:
    """Where the head of such a file would be."""
    if weights.prefix.split(".")[-2:] == ["0", ""]:
        key = f"{weights.parent}1.weight"
    else:
        key = f"{weights.parent}classifier.weight" if is_clip else weights.keys(f"{weights.layout.top}.weight")[0]
    return [key, _bias(key)]


def read_head(weights: Weights, key: str, facts: Facts) -> nn.Linear:
    weight = head_weight(weights, key)
    if _bias(key) in weights.tensors:
        [bias] = weights.take([_bias(key)])
    elif facts.get("head_has_bias") or not HEAD_NAMES.search(key):
        raise weights.lacking([_bias(key)], "Save the whole model again, or pass the module to probe.load")
    else:
        bias = torch.zeros(len(weight))
        facts.state(f"the head never had a bias (the file has no {_bias(key)})")
    if bias.shape != weight.shape[:1] or not weight.numel():
        raise ProbeError(f"In {weights.name}, {key} and {_bias(key)} do not fit each other. Save the model again.")
    return as_head(weight, bias, facts)


def as_head(weight: torch.Tensor, bias: torch.Tensor, facts: Facts) -> nn.Linear:
    if len(weight) <= 2:
        if len(weight) == 1:  # its two-logit twin has the same margins, and can be trained and saved like any other
            weight, bias = (torch.cat([torch.zeros_like(tensor), tensor]) for tensor in (weight, bias))
            facts.state("its one logit speaks for label 1")
        if facts.get("labels") != CLASSES and _labels(facts) != LABELS:
            weight, bias = weight.flip(0), bias.flip(0)
    head = nn.Linear(weight.shape[1], len(weight), device="meta")
    head.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return head


def _labels(facts: Facts) -> tuple[str, ...] | None:
    names, source = facts.known.get("label_names", ((), ""))
    facts.learn({"labels": label_order(names)}, source)
    question = f"which of its labels, {some(names)}, is “same”: pass --labels different,same or same,different"
    question += ", or --labels classes if neither is"
    return facts.settle("labels", None if names else LABELS, question)


def _bias(key: str) -> str:
    return key.removesuffix("weight") + "bias" if key.endswith("weight") else f"{key}_bias"
