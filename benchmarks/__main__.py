"""python -m benchmarks [GROUP...]: times each feature beside its peers, and prints a Markdown table."""

import argparse
import multiprocessing
import tempfile
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path

import torch

from benchmarks import consistency, embeddings, forward, mechanisms, recording, scale, tasks, training, vlm
from benchmarks.bench import RESNET, VIT, Bench, laid_out
from benchmarks.timing import Comparison, with_peak_memory
from probe.models.running.runtime import Runtime

GROUPS = {
    group.__name__: group
    for group in (
        *(training.training, training.train, training.learning, tasks.demo),
        *(forward.forward, forward.predict, recording.recording, embeddings.probes, embeddings.cosines),
        *(tasks.analyze, tasks.suites, tasks.stimuli, mechanisms.mechanisms, consistency.consistency, scale.scale),
        vlm.vlm,
    )
}
HEADER = "| Work | Way | Seconds | A second | Ratio | Peak GB | |\n|---|---|--:|--:|--:|--:|---|"


def rows(comparison: Comparison, pool: Executor) -> Iterator[str]:
    first = None
    for way, case in comparison.cases.items():
        reading, peak = pool.submit(with_peak_memory, case).result()
        agreement = comparison.agreement(first.answer, reading.answer) if first and comparison.agreement else ""
        title, first = "" if first else comparison.title, first or reading
        rate = f"{reading.rate:,.1f}" if reading.items > 1 else ""
        cells = title, way, f"{reading.seconds:,.2f}", rate, f"{reading.rate / first.rate:.2f}", f"{peak:.1f}"
        yield f"| {' | '.join([*cells, agreement or reading.remark])} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=f"Groups: {', '.join(GROUPS)}.")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help="by default, all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--vit", type=Path, help="a tuned CLIP ViT-B/16; by default, the demo's is trained")
    parser.add_argument("--resnet", type=Path, help="a tuned ResNet-50; by default, one is trained briefly")
    parser.add_argument("--folder", type=Path, help="where to keep what is made; by default, nothing is kept")
    options = parser.parse_args()
    given = {name: path.absolute() for name, path in ((VIT, options.vit), (RESNET, options.resnet)) if path}
    for mistake in [*(set(options.groups) - set(GROUPS)), *(path for path in given.values() if not path.is_file())]:
        parser.error(f"there is no {mistake}")

    print(f"{Runtime.choose(options.device)}; torch {torch.__version__}\n\n{HEADER}", flush=True)
    # A process for each case, so that none inherits another's allocator settings or peak memory.
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        bench = Bench(options.device, (options.folder or Path(scratch)).absolute(), given)
        bench.folder.mkdir(parents=True, exist_ok=True)
        for group in options.groups or GROUPS:
            for comparison in pool.submit(laid_out, GROUPS[group], bench).result():
                for row in rows(comparison, pool):
                    print(row, flush=True)


if __name__ == "__main__":
    main()
