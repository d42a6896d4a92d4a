"""A file's tensors, freed of their wrappers and looked up by timm's keys."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from probe.errors import ProbeError
from probe.models.loading.importers.key_maps import Layout

MERGE_ADAPTER = (
    "probe does not merge adapters: call peft's merge_and_unload(), and save the result in a folder of its own."
)
KEYS_SHOWN, DEEPEST, LEAST_MARKS = 4, 8, 0.6
# DDP, torch.compile, FSDP and activation checkpointing can each wrap any part of a model.
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)[.]")
_BOOKKEEPING = re.compile(r"(?i)(^|[._])(loss\w*|criterion|epoch|step|acc|accuracy|metrics?|n_averaged)([._]|$)")
_OF_A_LAYER = re.compile(r"(^|[.])(bias|running_mean|gamma)$|(^|[.])(blocks|resblocks|layers?\d?)[.]")
# Outside a state dict: what training code records, and the vectors and numbers that act on an answer.
_RECORDS = re.compile(r"(?i)optim|exp_avg|momentum|callbacks|histor|confusion|(^|[._])(val|valid|test|train)[._]")
_CORRECTIONS = re.compile(r"(?i)bias|temperature|threshold|ia3")
_ADAPTER = re.compile(r"(^|[.])(lora_[AB]|ia3_l|base_layer|modules_to_save)([.]|$)")
_DECODER = re.compile(r"(decoder[.])?(mask_token$|decoder_(embed|pos_embed|blocks|layers|encoder|norm|pred)([.]|$))")
_VOCABULARY = ("token_embedding.weight", "word_embeddings.weight")
_UNUSED_BY_IMAGES = re.compile(r"embeddings[.](mask_token|position_ids)$")
_TEXT_TOWER = re.compile(
    r"(text|text_model|text_projection|transformer|token_embedding|positional_embedding|ln_final|attn_mask"
    r"|logit_scale|logit_bias|input_resolution|context_length|vocab_size)([.]|$)"
)


@dataclass(frozen=True)
class Weights:
    name: str  # of the file, for messages
    tensors: dict[str, Tensor]
    layout: Layout
    prefix: str  # of the backbone's keys

    @property
    def parent(self) -> str:
        return re.sub(r"[^.]*[.]$", "", self.prefix)

    def keys(self, key: str) -> list[str]:
        """The file's keys for one of timm's."""
        return [self.parent + own[3:] if own[:3] == "../" else self.prefix + own for own in self.layout.spell(key)]

    def has(self, *keys: str) -> bool:
        """Any of them. Asking for several keeps one lost tensor from passing for another architecture."""
        return any(own in self.tensors for key in keys for own in self.keys(key))

    def count(self, *patterns: str, start: int = 0) -> int:
        """How many numbers in a row fill the {} of one of these keys."""
        number = start
        while self.has(*(pattern.format(number) for pattern in patterns)):
            number += 1
        return number - start

    def shape(self, key: str, dimensions: int) -> tuple[int, ...]:
        tensor = self[key]
        if tensor.dim() != dimensions or not tensor.numel():
            raise self.misshapen(key, tensor, f"{dimensions} dimensions")
        return tuple(tensor.shape)

    def __getitem__(self, key: str) -> Tensor:
        parts = self.take(self.keys(key))
        if len({part.shape for part in parts}) > 1 or (len(parts) > 1 and not parts[0].dim()):
            raise ProbeError(f"In {self.name}, {some(self.keys(key))} differ in shape. Save the model again.")
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def take(self, keys: Sequence[str]) -> list[Tensor]:
        """By the file's own keys, in fp32."""
        if missing := [key for key in keys if key not in self.tensors]:
            raise self.lacking(missing)
        taken = []
        for key in keys:
            tensor = self.tensors[key]
            if not tensor.is_floating_point() or tensor.itemsize < 2 or tensor.is_meta or tensor.is_sparse:
                raise ProbeError(f"In {self.name}, {key} holds no plain weights. Save them in fp32, fp16 or bf16.")
            taken.append(tensor.detach().to(torch.float32, copy=True, memory_format=torch.contiguous_format))
            if not taken[-1].sum().isfinite():
                raise ProbeError(f"In {self.name}, {key} holds NaN or infinity. Use an earlier checkpoint.")
        return taken

    def text_tower(self) -> set[str]:
        beside = (key for key in self.tensors if key.startswith(self.parent) and not key.startswith(self.prefix))
        tower = {key for key in beside if _TEXT_TOWER.match(key, len(self.parent))}
        # Without a vocabulary, a `transformer` or a `logit_scale` is the user's own, and acts on the image.
        return tower if any(key.endswith(_VOCABULARY) for key in tower) else set()

    def decoder(self) -> set[str]:
        """What a masked autoencoder needs only to rebuild the patches that it hides in pretraining."""
        if self.has("blocks.0.ls1.gamma"):  # DINOv2's own code, which resamples positions unlike timm
            return set()
        keys = {key for key in self.tensors if _DECODER.match(key.removeprefix(self.prefix).removeprefix(self.parent))}
        is_head = any(key.endswith("pred.weight") and self.tensors[key].shape[:1] <= (2,) for key in keys)
        return set() if is_head else keys

    def others(self, keys: Iterable[str]) -> list[str]:
        """The file's keys beyond these of timm's, less those that cannot affect the answer to an image."""
        known = {own for key in keys for own in self.keys(key)} | self.text_tower() | self.decoder()
        return [
            key
            for key, tensor in self.tensors.items()
            if not (key in known or _UNUSED_BY_IMAGES.search(key) or _is_bookkeeping(key, tensor))
        ]

    def lacking(
        self, keys: Sequence[str], remedy: str = "Save all of it again, or name its architecture with --model"
    ) -> ProbeError:
        return ProbeError(f"{self.name} lacks {some(keys)}. {remedy}.")

    def misshapen(self, key: str, tensor: Tensor, expected: object) -> ProbeError:
        return ProbeError(
            f"In {self.name}, {some(self.keys(key))} has the shape {list(tensor.shape)}, and the architecture needs "
            f"{expected}. Name the right one with --model, or pass the module to probe.load."
        )


def _is_bookkeeping(key: str, tensor: Tensor) -> bool:
    return tensor.dim() < 2 and bool(_BOOKKEEPING.search(key)) and not _OF_A_LAYER.search(key)


def _may_act(key: str, tensor: Tensor) -> bool:
    """Whether a tensor outside any state dict could be part of the model, as a prompt or a head's bare matrix is."""
    if not tensor.is_floating_point() or _BOOKKEEPING.search(key) or _RECORDS.search(key):
        return False
    return tensor.dim() >= 2 or bool(_CORRECTIONS.search(key))


def flatten(content: object, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    """The tensors of every state dict in a file, however it is nested. Optimisers and counters hold no weight."""
    if isinstance(content, list | tuple):
        content = {str(number): part for number, part in enumerate(content) if isinstance(part, Mapping | Tensor)}
    if not isinstance(content, Mapping) or "param_groups" in content or depth > DEEPEST:
        return
    is_state = any(re.search(r"(^|[.])weight$", str(key)) for key in content)
    for key, value in content.items():
        if not isinstance(value, Tensor):
            yield from flatten(value, f"{prefix}{key}.", depth + 1)
        elif is_state or _may_act(f"{prefix}{key}", value):
            yield f"{prefix}{key}", value


def locate(name: str, content: object, marks: Mapping[Layout, Sequence[str]], part: str | None) -> Weights:
    """The backbone among all that a file holds. Of layouts that fit equally well, the first wins."""
    wrapped = dict(flatten(content))
    tensors = {_WRAPPERS.sub("", key): tensor for key, tensor in wrapped.items()}
    if len(tensors) < len(wrapped):  # a wrapper is all that tells two models apart
        tensors = wrapped
    if adapter := [key for key in tensors if _ADAPTER.search(key)]:
        raise ProbeError(f"{name} holds an adapter ({some(adapter[:1])}). {MERGE_ADAPTER}")
    found: dict[str, tuple[float, Layout]] = {}
    for layout, keys in marks.items():
        spelled = [layout.spell(key)[0] for key in keys]
        votes = Counter(key.removesuffix(mark) for mark in spelled for key in tensors if f".{key}".endswith(f".{mark}"))
        for prefix, hits in votes.items():
            if hits / len(keys) > found.get(prefix, (LEAST_MARKS,))[0]:
                found[prefix] = hits / len(keys), layout
    if not found:
        held = f"Its keys begin with {some(list(tensors))}" if tensors else "It holds no state dict"
        raise ProbeError(
            f"{name} is no ViT, CLIP, DINOv2 or ResNet that probe knows. {held}. "
            "Name its timm architecture with --model, or pass the module to probe.load."
        )
    prefix, tensors = _one_model(name, tensors, list(found), part)
    return Weights(name, tensors, found[prefix][1], prefix)


def _one_model(
    name: str, tensors: dict[str, Tensor], prefixes: list[str], part: str | None
) -> tuple[str, dict[str, Tensor]]:
    """Of a model and its moving average, or a student and a teacher, the one that the user chose."""
    if len(prefixes) == 1:
        if part and f".{part}." not in f".{prefixes[0]}":
            raise ProbeError(f"{name} holds one model, and no part '{part}'. Leave --part out.")
        return prefixes[0], tensors
    cuts = ([".".join(prefix.split(".")[:depth]).rstrip(".") for prefix in prefixes] for depth in range(1, DEEPEST))
    roots = next((cut for cut in cuts if len(set(cut)) == len(cut)), prefixes)
    choices = {root or "top": prefix for root, prefix in zip(roots, prefixes, strict=True)}
    if part not in choices:
        raise ProbeError(f"{name} holds {len(choices)} models. Pass --part {' or --part '.join(choices)}.")

    def owner(key: str) -> str:
        return max((root for root in roots if not root or key.startswith(f"{root}.")), key=len, default=part) or "top"

    return choices[part], {key: tensor for key, tensor in tensors.items() if owner(key) == part}


def some(keys: Sequence[str]) -> str:
    more = f" and {len(keys) - KEYS_SHOWN:,} more" if len(keys) > KEYS_SHOWN else ""
    return ", ".join(" ".join(key[:200].split()) for key in keys[:KEYS_SHOWN]) + more
