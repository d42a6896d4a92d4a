"""Whole commands at the usual 6,400 trials and at ten times as many, with a model so small that the rest shows."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import timm
import torch
from PIL import Image

import probe
from benchmarks.bench import Bench
from benchmarks.timing import Comparison, command

SUITES = ("generalization", "reflection", "alignment", "bias", "probes", "similarity")
COUNTS = (6400, 64_000)
OPTIONS = ("--heads", "1", "--normalization", "half", "--no-cache")


def scale(bench: Bench) -> Iterator[Comparison]:
    torch.manual_seed(0)
    network = timm.models.VisionTransformer(patch_size=32, embed_dim=16, depth=1, num_heads=1, num_classes=2)
    torch.save(network.state_dict(), bench.folder / "tiny.pt")
    for count in COUNTS:
        _write_finished(bench.folder / str(count), count)
    for case in (*SUITES, "finished stimuli", "predict"):
        run = partial(command, bench.folder)
        cases = {f"{n:,} trials": partial(run, *_arguments(case, n), "--device", bench.device, items=n) for n in COUNTS}
        yield Comparison(f"Scale, {case}", cases)


def _arguments(case: str, count: int) -> tuple[object, ...]:
    if case == "predict":
        return "predict", "tiny.pt", count, *OPTIONS
    suite, stimuli = (case, "SQU") if case in SUITES else ("generalization", count)
    return "analyze", "tiny.pt", "--suite", suite, "--stimuli", stimuli, "--trials", count, *OPTIONS


def _write_finished(folder: Path, count: int) -> None:
    stimuli = probe.stimuli.load("SQU", trials=count).split("test")
    table = stimuli.trials.assign(file=[f"{row}.png" for row in range(count)])
    folder.mkdir(exist_ok=True)
    table.to_csv(folder / "trials.csv", index=False)
    for row, file in enumerate(table["file"]):
        Image.fromarray(stimuli.images([row])[0]).save(folder / file, compress_level=1)
