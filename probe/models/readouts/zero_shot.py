"""CLIP as a classifier: its text tower's embeddings of prompts stand in for a head."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn
lazy import open_clip

from probe.arrays import Float32
from probe.console import say
from probe.errors import ProbeError, Unavailable, Unsuitable, brief
from probe.models.loading import backbones
from probe.models.metadata import Architecture
from probe.models.running.cache import remembered
from probe.models.running.runtime import Runtime

WORDS = "zero-shot prompts: each ImageNet class name in OpenAI’s seven templates, at CLIP’s own logit scale"
BATCH = 64


def has_text_tower(architecture: Architecture) -> bool:
    """Of a published model. In timm, only CLIP's projection gives the backbone outputs of its own."""
    return architecture.library == "open_clip" or bool(architecture.outputs)


def towers_of(architecture: Architecture, tag: str) -> tuple[str, str]:
    """open_clip's name and tag for the model whose image tower this is."""
    if architecture.library == "open_clip":
        return architecture.name, tag
    repository = backbones.timm_config(architecture.name, tag).hf_hub_id
    for towers in open_clip.list_pretrained():
        if open_clip.get_pretrained_cfg(*towers).get("hf_hub") == f"{repository}/":
            return towers
    raise Unsuitable(
        f"The text tower of {architecture.name}.{tag} is unknown. Name the model as open_clip does: ARCHITECTURE:TAG."
    )


class Head(nn.Module):
    """From image embeddings to CLIP's logits."""

    weight: Tensor

    def __init__(self, weights: Float32) -> None:
        super().__init__()
        self.out_features = len(weights)
        self.weight = nn.Parameter(torch.tensor(weights), requires_grad=False)

    def forward(self, embeddings: Tensor) -> Tensor:
        return F.linear(F.normalize(embeddings, dim=1), self.weight)


def imagenet_prompts(classes: Sequence[int]) -> list[list[str]]:
    names = [open_clip.IMAGENET_CLASSNAMES[index] for index in classes]
    return [[template(name) for template in open_clip.SIMPLE_IMAGENET_TEMPLATES] for name in names]


def prompt_weights(towers: tuple[str, str], prompts: Sequence[Sequence[str]], cache: bool) -> Float32:
    """[classes, width]: the mean of each class's prompts, as a unit vector times the logit scale.

    Without the scale, all probabilities would be nearly equal.
    """
    return remembered(_embed_prompts, np.array(towers), np.array(prompts), enabled=cache).reshape(len(prompts), -1)


def _embed_prompts(towers: NDArray[np.str_], prompts: NDArray[np.str_]) -> Float32:
    name, tag = towers.tolist()
    say(f"Embedding the prompts with the text tower of {name}:{tag}.")
    quick_gelu = open_clip.get_pretrained_cfg(name, tag).get("quick_gelu", False)
    try:
        with backbones.seeded(0):
            clip, tokenize = (
                open_clip.create_model(name, tag, force_quick_gelu=quick_gelu),
                open_clip.get_tokenizer(name),
            )
    except (OSError, RuntimeError, ImportError) as error:
        raise Unavailable(
            f"Cannot get the text tower of {name}:{tag}: {brief(error)}. Connect to huggingface.co."
        ) from error
    texts = prompts.ravel().tolist()
    tokens = tokenize(texts)
    for text, as_cut, with_more in zip(texts, tokens, tokenize([f"{text} more" for text in texts]), strict=True):
        if as_cut.equal(with_more):  # the tokenizer drops in silence what does not fit
            raise ProbeError(f"The prompt “{text[:40]}…” is too long for the text tower of {name}. Shorten it.")
    order = tokens.count_nonzero(dim=1).argsort()
    with Runtime.choose("cpu", "fp32").inference(clip):
        embeddings = torch.cat([_encode(clip, batch) for batch in tokens[order].split(BATCH)])[order.argsort()]
        means = embeddings.reshape(*prompts.shape, -1).mean(dim=1)
        return (clip.logit_scale.exp() * F.normalize(means, dim=1)).numpy()


def _encode(clip: Any, tokens: torch.Tensor) -> torch.Tensor:
    """Under a causal mask, the padding after a prompt changes nothing, and it is five sixths of the work."""
    mask, positions = getattr(clip, "attn_mask", None), getattr(clip, "positional_embedding", None)
    if mask is None or positions is None or clip.text_pool_type != "argmax":
        return clip.encode_text(tokens, normalize=True)
    length = int(tokens.argmax(dim=1).max()) + 1
    clip.attn_mask, clip.positional_embedding = mask[:length, :length], torch.nn.Parameter(positions[:length])
    embeddings = clip.encode_text(tokens[:, :length], normalize=True)
    clip.attn_mask, clip.positional_embedding = mask, positions
    return embeddings
