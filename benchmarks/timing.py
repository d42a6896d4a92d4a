"""The clock that all benchmarks share."""

import resource
import statistics
import time
from collections.abc import Callable

import torch

ROUNDS = 3


def rate(work: Callable[[], object], images: int, warm_up: int, repeats: int) -> float:
    """Images a second, where one call of `work` handles `images`: the median of a few rounds."""

    def seconds(calls: int) -> float:
        started = time.perf_counter()
        for _ in range(calls):
            work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - started

    seconds(warm_up)
    return images * repeats / statistics.median(seconds(repeats) for _ in range(ROUNDS))


def measure(case: Callable[[], float]) -> tuple[float, float]:
    """The rate, and the peak memory in GB."""
    speed = case()
    if torch.cuda.is_initialized():
        return speed, torch.cuda.max_memory_allocated() / 1e9
    return speed, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
