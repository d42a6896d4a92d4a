"""Heads that give their mean output. They are layers, not hooks, so the cache and the fast paths stay on."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from probe.models.metadata import AblationRecord

Head = tuple[int, int]  # layer, head


def with_heads(heads: list[int], replacement: Tensor, outputs: Tensor) -> Tensor:
    """`outputs` [..., token, head, width], but for these heads, which give those of `replacement`."""
    outputs = outputs.clone()
    outputs[..., heads, :] = replacement[..., heads, :].to(outputs)
    return outputs


class MeanHeads(nn.Module):
    """Stands between a block's heads and their projection, so the site `hook_z` shows the means."""

    means: Tensor  # [token, head, width]

    def __init__(self, heads: list[int], means: Tensor, prefix_tokens: int) -> None:
        super().__init__()
        self.heads, self.prefix_tokens, self.knows_positions = heads, prefix_tokens, True
        # Not among the weights, which must still fit the library's own network.
        self.register_buffer("means", means, persistent=False)

    def forward(self, outputs: Tensor) -> Tensor:
        means = self.means if self.knows_positions else self._of_any_patch(outputs.shape[1])
        return with_heads(self.heads, means, outputs.unflatten(-1, means.shape[1:])).flatten(-2)

    def _of_any_patch(self, tokens: int) -> Tensor:
        means = self.means[self.prefix_tokens :].mean(0).repeat(tokens, 1, 1)
        means[: self.prefix_tokens] = self.means[: self.prefix_tokens]
        return means


@contextmanager
def positions_unknown(backbone: nn.Module) -> Iterator[None]:
    """For an estimate from the prefix tokens and some patches. Each patch gets the average of all patches' means."""
    with ExitStack() as stack:
        for layer in backbone.modules():
            if isinstance(layer, MeanHeads):
                stack.callback(setattr, layer, "knows_positions", True)
                layer.knows_positions = False
        yield


@dataclass(frozen=True, eq=False)
class Ablation:
    heads: list[Head]
    means: Mapping[int, Tensor]  # by layer, [token, head, width]
    seen: frozenset[str]  # keys of what the sample shows
    record: AblationRecord
    is_over_classes: bool  # the sample's pictures are as they came, and were not put into pairs

    def applied_to(self, vit: Any) -> nn.Module:
        """An ablated copy, or the network itself if it is one already."""
        if all(isinstance(vit.blocks[layer].attn.norm, MeanHeads) for layer in self.means):
            return vit
        vit = copy.deepcopy(vit)
        for layer, means in self.means.items():
            attention = vit.blocks[layer].attn
            heads = [head for its_layer, head in self.heads if its_layer == layer]
            stand_in = MeanHeads(heads, means.to(attention.proj.weight.device), vit.num_prefix_tokens)
            attention.norm = stand_in.train(attention.training)  # in place of timm's Identity
        return vit

    def state(self) -> dict[str, Tensor]:
        """Each ablated head's means, by its name."""
        return {f"mean of {layer}.{head}": self.means[layer][:, head] for layer, head in self.heads}
