"""The clock, and what a benchmark is made of."""

import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

ROUNDS, ENOUGH_SECONDS = 3, 10


class Reading(NamedTuple):
    seconds: float
    items: int = 1
    remark: str = ""
    answer: Any = None  # for `Comparison.agreement`

    @property
    def rate(self) -> float:
        return self.items / self.seconds


class Comparison(NamedTuple):
    """The first case is the one that the others are measured against."""

    title: str
    cases: dict[str, Callable[[], Reading]]
    agreement: Callable[[Any, Any], str] | None = None  # of the first case's answer and another's


def once(work: Callable[[], Any], items: int = 1) -> Reading:
    started = time.perf_counter()
    answer = work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return Reading(time.perf_counter() - started, items, answer=answer)


def steady(work: Callable[[], object], items: int, warm_up: Callable[[], object] | None = None) -> Reading:
    """After a warm-up, the median of three rounds, or of fewer if they are long."""
    once(warm_up or work)
    rounds: list[float] = []
    while len(rounds) < ROUNDS and sum(rounds) < ENOUGH_SECONDS:
        rounds.append(once(work).seconds)
    return Reading(statistics.median(rounds), items)


def at_its_best(case: Callable[[int], Reading], batch_sizes: tuple[int, ...]) -> Reading:
    return max((case(size)._replace(remark=f"batch {size}") for size in batch_sizes), key=lambda each: each.rate)


def python(folder: Path, *arguments: object, cache: Path | None = None) -> str:
    """A whole process, which sees this checkout. Returns its output."""
    settings = {"PYTHONPATH": str(Path(__file__).parents[1])} | ({"PROBE_CACHE": str(cache)} if cache else {})
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=os.environ | settings, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def command(folder: Path, *arguments: object, items: int = 1, cache: Path | None = None) -> Reading:
    """`probe ARGUMENTS`, from its start to its exit."""
    return once(lambda: python(folder, "-m", "probe", *arguments, cache=cache), items)


def with_peak_memory(case: Callable[[], Reading]) -> tuple[Reading, float]:
    """In GB: the device's, or else the larger of this process's and that of any that it ran."""
    reading = case()
    if torch.cuda.is_initialized():
        return reading, torch.cuda.max_memory_allocated() / 1e9
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return reading, peak / (1e9 if sys.platform == "darwin" else 1e6)
