"""Many passes over a few images: with hooks, with gradients, or resumed from a recorded layer."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from probe.arrays import Indices, Ints
from probe.models.mean_heads import positions_unknown
from probe.models.running import vit_shortcuts
from probe.models.running.network import Network
from probe.models.running.resizing import Images, fitted_images, scaled_batch
from probe.models.running.runner import as_vectors, cpu_batch_size, inputs_for
from probe.models.running.runtime import Runtime, evaluating, is_out_of_memory, smaller_batch
from probe.models.sites import Hook, has_hooks, hooked

GPU_BATCH_SIZE = 32  # small enough for gradients

_largest_batch = ContextVar("largest batch", default=GPU_BATCH_SIZE)


def within_memory[T](work: Callable[[], T], model: str) -> T:
    """Runs `work`, and again with smaller `Passes` for as long as it runs out of memory."""
    size = _largest_batch.get()
    while True:
        token = _largest_batch.set(size)
        try:
            return work()
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            size = smaller_batch(size, model)
        finally:
            _largest_batch.reset(token)


class Passes:
    """Tensors in, margins out. A margin has a gradient if its input asks for one; the weights never get one."""

    def __init__(self, model: Network, runtime: Runtime | None = None) -> None:
        self.model, self.runtime, self.sites = model, runtime or model.runtime, model.sites
        suited = cpu_batch_size(model.backbone) if self.runtime.device.type == "cpu" else GPU_BATCH_SIZE
        self.batch_size = min(scaled_batch(suited, model.preprocessing.size), _largest_batch.get())
        self._products = self.runtime.products()  # keeps its packed weights from pass to pass
        # The user's hooks must meet every layer and every token.
        self._unhooked = not has_hooks(model.backbone)
        self.resumes = self._unhooked and vit_shortcuts.is_plain(model.backbone)
        self._read: Callable[[Tensor], Tensor] = model.margins_from

    def towards(self, label: int) -> Self:
        """The same passes, whose margin is the lead of this choice over all the others."""
        turned = copy.copy(self)
        turned._read = partial(self.model.leads_from, label=label)
        return turned

    def between(self, first: Ints, second: Ints) -> Self:
        """The same passes for one batch, whose margin is each image's logit for `second` minus that for `first`."""
        turned = copy.copy(self)
        labels = torch.tensor(np.column_stack([first, second]), device=self.runtime.device)
        turned._read = lambda outputs: self.model.logits_from(outputs).gather(1, labels).diff()[:, 0]
        return turned

    def without_head(self) -> Self:
        """The same passes, which give the backbone's outputs in place of margins."""
        turned = copy.copy(self)
        turned._read = lambda outputs: outputs
        return turned

    def batches(self, count: int, images_each: int = 1) -> Iterator[Indices]:
        size = max(1, self.batch_size // images_each)
        return (np.arange(start, min(start + size, count)) for start in range(0, count, size))

    def inputs(self, images: NDArray[np.uint8]) -> Tensor:
        return inputs_for(self.model, images)

    def inputs_of(self, rows: Indices, *sets: Images) -> Tensor:
        """These rows of each set in turn."""
        size = self.model.preprocessing.size
        return self.inputs(np.concatenate([fitted_images(stimuli, rows, size) for stimuli in sets]))

    def margins(self, inputs: Tensor, hooks: Mapping[str, Hook] | None = None) -> Tensor:
        return self._run(self.model.backbone, inputs, hooks or {})

    def record(self, inputs: Tensor, sites: Iterable[str]) -> tuple[Tensor, dict[str, Tensor]]:
        """The margins, and the activations that they were computed from."""
        recorded: dict[str, Tensor] = {}

        def keep(site: str, activation: Tensor) -> Tensor:
            # A CNN's next layer may work in place.
            recorded[site] = activation.clone() if "row" in self.sites[site].axes else activation
            return activation

        return self.margins(inputs, {site: partial(keep, site) for site in sites}), recorded

    def resumed(self, inputs: Tensor, site: str, activation: Tensor, hooks: Mapping[str, Hook] | None = None) -> Tensor:
        """The margins of `inputs` when this activation stands at `site`. A ViT skips the blocks before it."""
        if self.resumes and (block := vit_shortcuts.block_reading(site)) is not None:
            return self._run(partial(vit_shortcuts.from_block, self.model.backbone, block), activation, hooks or {})
        inputs = inputs.detach().requires_grad_(activation.requires_grad)
        return self.margins(inputs, {**(hooks or {}), site: lambda _: activation.clone()})

    def from_some_tokens(self, site: str, tokens: Tensor, log_weights: Tensor) -> Tensor:
        """An estimate of `resumed`, from tokens that each stand for `exp(log_weights)` of the image's."""
        rest = partial(
            vit_shortcuts.from_block,
            self.model.backbone,
            vit_shortcuts.block_reading(site) or 0,
            log_weights=log_weights,
        )
        with positions_unknown(self.model.backbone):
            return self._run(rest, tokens, {})

    def readout(self, tokens: Tensor) -> Tensor:
        """The margins that a ViT's last norm and head make of these tokens."""
        backbone: Any = self.model.backbone
        return self._run(partial(vit_shortcuts.from_block, backbone, len(backbone.blocks)), tokens, {})

    def _run(self, forward: Callable[[Tensor], object], given: Tensor, hooks: Mapping[str, Hook]) -> Tensor:
        backbone = self.model.backbone
        spare = self._unhooked and not vit_shortcuts.needs_last_tokens(backbone, hooks)
        with torch.set_grad_enabled(given.requires_grad):
            with (
                evaluating(backbone),
                self.runtime.arithmetic(),
                self._products,
                hooked(backbone, self.sites, hooks),
                vit_shortcuts.skipping_unread_tokens(backbone) if spare else nullcontext(),
                vit_shortcuts.lean_activations(backbone) if self._unhooked else nullcontext(),
            ):
                output = forward(given)
            return self._read(as_vectors(output, len(given), self.model.name))
