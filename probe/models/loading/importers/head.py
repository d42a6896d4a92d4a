"""Finds the linear layers that follow the backbone, and puts the logits in the order (different, same)."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import nn

from probe.errors import ProbeError
from probe.models.loading.importers.saved_configs import label_order
from probe.models.loading.importers.settings import LABELS, Facts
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
    others, [own] = weights.others(backbone_keys), weights.keys(f"{weights.layout.top}.weight")
    linear = [key for key in others if weights.tensors[key].dim() == 2 and f".{key}".endswith(".weight") and key != own]
    rows = len(top_weight(weights)) if own in weights.tensors else 0
    # Only timm keeps a projection and a classifier under one key.
    projects = is_clip and rows > 2 and (bool(linear) or rows not in IMAGENET_CLASSES or bool(weights.layout.spellings))
    reads = weights.tensors[linear[0]].shape[1] if linear else 0
    if len(linear) > 1 or (linear and rows and not projects and (rows <= 2 or reads == rows)):
        raise ProbeError(
            f"{weights.name} has several layers beyond its backbone ({some([own] * bool(rows) + linear)}), and tensors "
            "cannot show what joins them. Name its timm architecture with --model, or pass the module to probe.load."
        )
    if projects and (not linear or reads == rows):
        return Top(rows, linear[0] if linear else None, reads)
    if linear:
        return Top(0, linear[0], reads, (own, _bias(own)) if rows else ())
    return Top(0, own, top_weight(weights).shape[1]) if rows else Top()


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
    if len(weight) <= 2:
        if len(weight) == 1:  # its two-logit twin has the same margins, and can be trained and saved like any other
            weight, bias = (torch.cat([torch.zeros_like(tensor), tensor]) for tensor in (weight, bias))
            facts.state("its one logit speaks for label 1")
        if _labels(facts) != LABELS:
            weight, bias = weight.flip(0), bias.flip(0)
    head = nn.Linear(weight.shape[1], len(weight), device="meta")
    head.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return head


def _labels(facts: Facts) -> tuple[str, ...] | None:
    names, source = facts.known.get("label_names", ((), ""))
    facts.learn({"labels": label_order(names)}, source)
    question = f"which of its labels, {some(names)}, is “same”: pass --labels different,same or same,different"
    return facts.settle("labels", None if names else LABELS, question)


def _bias(key: str) -> str:
    return key.removesuffix("weight") + "bias" if key.endswith("weight") else f"{key}_bias"
