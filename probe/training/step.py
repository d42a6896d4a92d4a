"""One optimisation step: mixed precision, accumulation, DDP and CUDA graphs."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import psutil
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.parallel import DistributedDataParallel

from probe.console import say
from probe.errors import ProbeError
from probe.models.model import Model
from probe.models.running.full_precision import unrounded_fp32
from probe.models.running.inputs import prepare
from probe.models.running.runtime import evaluating, is_out_of_memory, smaller_batch
from probe.training import sketch, token_dropping
from probe.training.batches import Batch
from probe.training.distributed import Team
from probe.training.recipe import Recipe

OPTIMIZERS = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "sgd": torch.optim.SGD}
MEMORY_SHARE = 0.5
CPU_ACTIVATION_BYTES = 1.5e9  # a CPU gains nothing from larger passes
EAGER_STEPS_BEFORE_CAPTURE = 2
LEAST_MICRO_BATCH = 2  # batch normalisation needs two


class Classifier(nn.Module):
    """A batch's inputs -> its logits, and its weighted sketch loss."""

    def __init__(self, model: Model, recipe: Recipe, compiled: bool) -> None:
        super().__init__()
        assert model.head
        self.backbone, self.head = model.backbone, model.head
        self.preprocessing, self.runtime = model.preprocessing, model.runtime
        self.on_ink, self.sketch_weight = recipe.drop_blank_patches, recipe.sketch_weight
        # Compiling wraps the modules, so validation and the checkpoint still see the plain ones. A ViT's
        # blocks share one compilation; the last has hooks, and stays as it is.
        wrap: Callable[[Any], Any] = torch.compile if compiled else lambda module: module
        vit: Any = model.backbone
        self.stages = (*map(wrap, vit.blocks[:-1]), vit.blocks[-1]) if self.on_ink else (wrap(model.backbone),)
        self.reader = sketch.Reader(vit.embed_dim).to(self.runtime.device) if self.sketch_weight else None

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor | float]:
        # On a CPU, the backward pass of fused attention is several times slower than plain products.
        attention = sdpa_kernel(SDPBackend.MATH) if self.runtime.device.type == "cpu" else nullcontext()
        with self.runtime.arithmetic(), attention:
            if self.on_ink:
                embeddings, halfway = token_dropping.embed(
                    self.backbone, self.stages, token_dropping.Kept(*inputs[:3]), self.preprocessing
                )
            else:
                embeddings = self.stages[0](prepare(inputs[0], self.preprocessing))
        sketch_loss = self.sketch_weight * self.reader.loss(halfway, sketch.Targets(*inputs[3:])) if self.reader else 0
        return self.head(embeddings.float()), sketch_loss


class Learner:
    def __init__(self, model: Model, recipe: Recipe, team: Team, micro_batch: int, compiled: bool) -> None:
        self.recipe, self.team, self.micro_batch = recipe, team, micro_batch
        device = model.runtime.device
        self.classifier = Classifier(model, recipe, compiled).train()
        model.backbone.requires_grad_(not recipe.frozen).train(not recipe.frozen)
        if device.type == "cuda" and not recipe.drop_blank_patches:
            model.backbone.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.network = DistributedDataParallel(self.classifier) if team.size > 1 else self.classifier
        self.scaler = torch.GradScaler(device.type, enabled=model.runtime.precision == "fp16")

        # So few tokens leave a GPU waiting for Python, unless whole steps are replayed as graphs.
        self.replays = device.type == "cuda" and team.size == 1 and recipe.drop_blank_patches
        self.replays &= recipe.optimizer != "sgd" and not self.scaler.is_enabled()
        self.graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Batch, Tensor]] = {}
        self.eager_steps: Counter[torch.Size] = Counter()
        # torch's own stream for capturing stays on the GPU that used it first, and records nothing of another's work.
        self.capture_stream = torch.cuda.Stream(device) if self.replays else None

        heads = nn.ModuleList(filter(None, [self.classifier.head, self.classifier.reader]))
        groups: list[tuple[nn.Module, float | None]] = [(heads, recipe.head_learning_rate or recipe.learning_rate)]
        groups += [] if recipe.frozen else [(model.backbone, recipe.learning_rate)]
        self.rates = [rate for _, rate in groups if rate]
        options: dict[str, Any] = {"capturable": True} if self.replays else {}
        if recipe.weight_decay is not None:
            options["weight_decay"] = recipe.weight_decay
        self.optimizer = OPTIMIZERS[recipe.optimizer](
            [
                {
                    "params": list(part.parameters()),
                    "lr": torch.tensor(rate, device=device) if self.replays else rate,
                }
                for part, rate in groups
            ],
            fused=True,
            **options,
        )

    def step(self, batch: Batch, rate_factor: float) -> Tensor:
        """Learn from the global batch. Returns this process's part of its mean loss, without waiting."""
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = group["lr"].fill_(rate * rate_factor) if self.replays else rate * rate_factor
        shape = batch.inputs[0].shape
        if not self.replays or self.eager_steps[shape] < EAGER_STEPS_BEFORE_CAPTURE:
            self.eager_steps[shape] += 1
            return self._learn_within_memory(batch)
        if shape not in self.graphs:
            self.graphs[shape] = self._capture(batch)
        graph, static, loss = self.graphs[shape]
        for target, source in zip((static.labels, *static.inputs), (batch.labels, *batch.inputs), strict=True):
            target.copy_(source)
        graph.replay()
        return loss.clone()

    def state(self) -> dict[str, Any]:
        return {
            "weights": self.classifier.state_dict(),
            "optimizer": self.optimizer.state_dict()["state"],
            "scaler": self.scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.classifier.load_state_dict(state["weights"])
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state["optimizer"]})
        for parameter, moments in self.optimizer.state.items():
            for name, value in moments.items():  # fused optimisers need them laid out like their parameter
                if value.dim():
                    moments[name] = torch.empty_like(parameter).copy_(value)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def _learn_within_memory(self, batch: Batch) -> Tensor:
        """Only the passes are tried again: an optimiser that fails half-way has changed some of the weights."""
        while True:
            try:
                loss = self._accumulate(batch)
                break
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if self.team.size > 1:  # the other processes are in the middle of the exchange
                    raise ProbeError(
                        f"Passes of {self.micro_batch} images run out of memory. Run again with a lower --micro-batch."
                    ) from error
                self.optimizer.zero_grad()
                self.micro_batch = smaller_batch(self.micro_batch, "Training", LEAST_MICRO_BATCH)
                say(f"Out of memory. Going on with {self.micro_batch} images in a pass.")
        self._update()
        return loss

    def _accumulate(self, batch: Batch) -> Tensor:
        count, rank, size = len(batch.labels), self.team.rank, self.team.size
        # A process with no trial left for it must still join the exchange, so it repeats one at no weight.
        mine, weight = (slice(rank, None, size), 1 / count) if rank < count else (slice(1), 0.0)
        passes = math.ceil(len(batch.labels[mine]) / self.micro_batch)
        parts = zip(*(tensor[mine].tensor_split(passes) for tensor in (batch.labels, *batch.inputs)), strict=True)
        losses, runtime = [], self.classifier.runtime
        for number, (labels, *inputs) in enumerate(parts, start=1):
            more_to_come = number < passes and isinstance(self.network, DistributedDataParallel)
            with (
                self.network.no_sync() if more_to_come else nullcontext(),  # type: ignore[operator]
                unrounded_fp32(runtime.device) if runtime.precision == "fp32" else nullcontext(),  # gradients too
            ):
                logits, sketch_loss = self.network(*inputs)
                loss = F.cross_entropy(logits, labels, reduction="sum") * weight
                # DDP averages where we need the sum.
                self.scaler.scale((loss + sketch_loss * weight) * size).backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def _update(self) -> None:
        if self.recipe.clip_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.classifier.parameters(), self.recipe.clip_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()

    def _capture(self, batch: Batch) -> tuple[torch.cuda.CUDAGraph, Batch, Tensor]:
        static = Batch(batch.labels.clone(), tuple(tensor.clone() for tensor in batch.inputs))
        graph = torch.cuda.CUDAGraph()
        pool = next((other.pool() for other, _, _ in self.graphs.values()), None)
        # Thread-local, because the feed prepares the next epoch on another thread.
        with (
            torch.cuda.device(static.labels.device),
            torch.cuda.graph(graph, pool, self.capture_stream, capture_error_mode="thread_local"),
        ):
            loss = self._accumulate(static)
            self._update()
        return graph, static, loss


def fitting_micro_batch(model: Model, recipe: Recipe, batch: Batch) -> int:
    """How many images one pass can take, from what autograd keeps for each. The rest is accumulated."""
    classifier, device = Classifier(model, recipe, compiled=False), model.runtime.device
    model.backbone.requires_grad_(not recipe.frozen)

    def kept_bytes(count: int) -> int:
        kept: dict[int, Any] = {}

        def note(tensor: Tensor) -> None:
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

        with evaluating(classifier), torch.autograd.graph.saved_tensors_hooks(note, lambda _: Tensor()):
            classifier(*(tensor[[0] * count] for tensor in batch.inputs))
        return sum(storage.nbytes() for storage in kept.values())

    if device.type == "cuda":
        budget = MEMORY_SHARE * torch.cuda.mem_get_info(device)[0]
    elif has_batch_norm(model.backbone) and not recipe.frozen:  # splitting its batch changes what it learns
        budget = MEMORY_SHARE * psutil.virtual_memory().total
    else:
        budget = CPU_ACTIVATION_BYTES
    return max(LEAST_MICRO_BATCH, min(recipe.batch_size, int(budget / max(kept_bytes(2) - kept_bytes(1), 1))))


def has_batch_norm(network: nn.Module) -> bool:
    return any(isinstance(module, nn.modules.batchnorm._BatchNorm) for module in network.modules())
