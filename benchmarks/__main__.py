"""python -m benchmarks [GROUP...] [--device cuda] [--checkpoint FILE.pt]"""

import argparse
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch

from benchmarks import cosines, forward, training
from benchmarks.timing import measure
from probe.models.runtime import Runtime

Cases = dict[str, Callable[[], float]]


def comparisons(device: str, checkpoint: Path) -> dict[str, Cases]:
    """The first case of each comparison is the one that the others are measured against."""
    chosen: dict[str, Cases] = {}
    for batch in (32,) if device == "cpu" else (32, 128, 256):
        cases = chosen[f"training, batches of {batch}"] = {
            "tuned loop": partial(training.tuned_loop, device, batch),
            "probe": partial(training.ours, device, batch),
        }
        if batch == 256:
            cases["tuned loop, compiled"] = partial(training.tuned_loop, device, batch, compiled=True)
        if device == "cuda":
            cases["probe, compiled"] = partial(training.ours, device, batch, compiled=True)
    chosen["forward"] = {
        "open_clip as documented": partial(forward.open_clip_documented, device),
        "open_clip tuned": partial(forward.open_clip_tuned, device),
        "probe": partial(forward.ours, device),
        "probe in fp32": partial(forward.ours, device, "fp32"),
    }
    if checkpoint.exists():
        chosen["forward"]["probe, with decisions"] = partial(forward.ours_with_decisions, device, str(checkpoint))
    if device == "cpu":
        sets = ("SQU", "SHA-G", "irregular", "random-colour", "LEPORI", "RMTS")
        chosen["composing"] = {name: partial(forward.composing, name) for name in sets}
        chosen["cosines"] = {
            "SciPy, 6,400 embeddings": partial(cosines.scipy_pdist, 6400),
            "probe, 6,400": partial(cosines.ours, 6400),
            "probe, 64,000": partial(cosines.ours, 64_000),
        }
    return chosen


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("groups", nargs="*", help="training, forward, composing or cosines; by default, all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoints/demo.pt"))
    options = parser.parse_args()
    print(f"{Runtime.choose(options.device)}; torch {torch.__version__}")
    # A process for each case, so that none inherits another's allocator settings or memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for title, cases in comparisons(options.device, options.checkpoint).items():
            if any(group in title for group in options.groups or [""]):
                print(f"\n{title:<28}{'images/s':>10}{'ratio':>8}{'GB':>7}")
                baseline = None
                for name, case in cases.items():
                    speed, memory = pool.submit(measure, case).result()
                    baseline = baseline or speed
                    print(f"  {name:<26}{speed:>10.1f}{speed / baseline:>8.2f}{memory:>7.1f}", flush=True)


if __name__ == "__main__":
    main()
