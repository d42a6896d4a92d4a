"""Whole tasks that have no peer: the demo, suites with their reports, and making stimuli."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import probe
from benchmarks.bench import MODELS, VIT, Bench
from benchmarks.timing import Comparison, Reading, command, once, steady


def demo(bench: Bench) -> Iterator[Comparison]:
    yield Comparison("`probe demo`", {"probe": bench.demo})


def analyze(bench: Bench) -> Iterator[Comparison]:
    for architecture in MODELS:
        checkpoint = bench.checkpoint(architecture)
        for trials in (32, 512):
            yield Comparison(
                f"`generalization` on SQU with its report, {architecture}, {trials} trials",
                {
                    "command": partial(_as_a_command, bench, checkpoint, trials),
                    "Python": partial(_from_python, bench, checkpoint, trials),
                },
            )


def suites(bench: Bench) -> Iterator[Comparison]:
    arguments = "analyze", bench.checkpoint(VIT), "--suite", "all", "--device", bench.device, "--out", "all.html"
    run = partial(command, bench.folder, *arguments, cache=Path(tempfile.mkdtemp(prefix="cache-", dir=bench.folder)))
    yield Comparison(f"`--suite all`, {VIT}", {"first run": run, "second run": run})


def stimuli(bench: Bench) -> Iterator[Comparison]:
    yield Comparison("Composing images", {name: partial(_composing, name) for name in ("SQU", "irregular", "RMTS")})
    yield Comparison("`probe stimuli SQU`", {f"{3 * n:,} files": partial(_exporting, bench, n) for n in (32, 6400)})


def _as_a_command(bench: Bench, checkpoint: Path, trials: int) -> Reading:
    options = "--suite", "generalization", "--stimuli", "SQU", "--trials", trials, "--device", bench.device
    return command(bench.folder, "analyze", checkpoint, *options, "--no-cache", items=trials)


def _from_python(bench: Bench, checkpoint: Path, trials: int) -> Reading:
    model = probe.load(checkpoint, device=bench.device, cache=False)
    analyse = partial(probe.analyses.generalization, model, "SQU", trials=trials)
    return once(lambda: probe.report(analyse(), bench.folder / "python.html"), trials)


def _composing(name: str) -> Reading:
    made = probe.stimuli.load(name)
    batches = np.random.default_rng(0).integers(len(made), size=(100, 32))
    return steady(lambda: [len(made.images(rows)) for rows in batches], batches.size)


def _exporting(bench: Bench, trials: int) -> Reading:
    out = tempfile.mkdtemp(dir=bench.folder)
    return command(bench.folder, "stimuli", "SQU", "--trials", trials, "--out", out, items=3 * trials)
