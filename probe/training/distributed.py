"""The processes that share a run: one, or all that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from probe.models.running.runtime import Runtime


@dataclass(frozen=True)
class Team:
    runtime: Runtime
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather[T](self, value: T) -> list[T]:
        """Every process's value, in every process."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values


@contextmanager
def joined(device: str | torch.device, precision: str) -> Iterator[Team]:
    runtime = Runtime.choose(device, precision)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team(runtime)
        return
    # NCCL needs a GPU for each process; processes that were all given one GPU by number use gloo.
    own_gpu = runtime.device.type == "cuda" and ":" not in str(device)
    if own_gpu:
        runtime = Runtime.choose(f"cuda:{os.environ.get('LOCAL_RANK', 0)}", precision)
        torch.cuda.set_device(runtime.device)
    ours = not dist.is_initialized()
    if ours:
        dist.init_process_group("nccl" if own_gpu else "gloo")
    try:
        yield Team(runtime, dist.get_rank(), dist.get_world_size())
    finally:
        if ours:
            dist.destroy_process_group()
