"""Whole images through a model: from Python, from pixels to outputs, and as `probe predict`, from files."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from PIL import Image

import probe
from benchmarks import peers
from benchmarks.bench import MODELS, VIT, Bench, squiggles
from benchmarks.timing import Comparison, Reading, at_its_best, command, once, python, steady
from probe.models.running.runtime import Runtime

TOKENS, WIDTH, DEPTH, PATCH_VALUES = 197, 768, 12, 768
# Two for each multiply-add of a whole ViT-B/16 pass: its linear layers, its attention, and its patch embedding.
VIT_FLOPS = 2 * TOKENS * (DEPTH * (12 * WIDTH**2 + 2 * TOKENS * WIDTH) + PATCH_VALUES * WIDTH)


def forward(bench: Bench) -> Iterator[Comparison]:
    for architecture, library in peers.LIBRARIES.items():
        for count in bench.on((8, 128), (32, 8192)):
            cases = {
                f"{library} as documented": partial(_documented, bench, architecture, count),
                f"{library} tuned": partial(_tuned, bench, architecture, count),
                "probe": partial(_ours, bench, architecture, count, "auto"),
                "probe in fp32": partial(_ours, bench, architecture, count, "fp32"),
            }
            limit = {"matrix products alone": partial(_products, bench)} if architecture == VIT and count > 32 else {}
            yield Comparison(f"Forward, {architecture}, {count:,} images", cases | limit)


def predict(bench: Bench) -> Iterator[Comparison]:
    cases = {"importing torch and timm": partial(_start_up, bench.folder, "-c", "import torch, timm")}
    for architecture in MODELS:
        arguments = "predict", bench.checkpoint(architecture), _pictures(bench, 1), "--device", bench.device
        cases[f"probe, {architecture}"] = partial(_start_up, bench.folder, "-m", "probe", *arguments, "--no-cache")
    yield Comparison("`probe predict`, 1 file", cases)

    count = bench.on(192, 8192)
    for architecture, library in peers.LIBRARIES.items():
        script, folder = partial(_script, bench, architecture, count), _pictures(bench, count)
        arguments = "predict", bench.checkpoint(architecture), folder, "--device", bench.device, "--no-cache"
        yield Comparison(
            f"`probe predict`, {architecture}, {count:,} files",
            {
                f"{library} as documented": partial(script, 32, "documented", folder),
                f"{library} tuned": partial(script, bench.on(8, 256), "tuned", folder),
                "probe": partial(command, bench.folder, *arguments, items=count),
            },
        )


def _ours(bench: Bench, architecture: str, count: int, precision: str) -> Reading:
    model = probe.load(f"random-{MODELS[architecture]}", device=bench.device, precision=precision, cache=False)
    stimuli = squiggles(count)
    return steady(lambda: model.embeddings(stimuli), count, lambda: model.embeddings(stimuli.sample(8)))


def _documented(bench: Bench, architecture: str, count: int) -> Reading:
    encode = peers.encoder(architecture, bench.device, tuned=False)
    pictures = [Image.fromarray(image) for image in squiggles(count).images()]
    return steady(lambda: encode(pictures, 32), count, lambda: encode(pictures[:8], 32))


def _tuned(bench: Bench, architecture: str, count: int) -> Reading:
    """On images that are already prepared and on the device."""
    network, _ = peers.with_transform(architecture, bench.device, tuned=True)

    def case(size: int) -> Reading:
        images, batches = peers.as_tuned(torch.randn(size, 3, 224, 224), bench.device), min(count // size, 8)
        with torch.inference_mode():
            return steady(lambda: [network(images) for _ in range(batches)], batches * size, lambda: network(images))

    best = at_its_best(case, tuple(size for size in bench.on((4, 8, 16), (32, 256)) if size <= count))
    return best._replace(seconds=count / best.rate, items=count)


def _products(bench: Bench) -> Reading:
    """The rate at which a pass would run if all its arithmetic went as fast as the fastest bf16 product."""
    rows, repeats = TOKENS * bench.on(8, 256), 100
    layer = torch.nn.Linear(WIDTH, 4 * WIDTH, device=bench.device, dtype=torch.bfloat16)
    tokens = torch.randn(rows, WIDTH, dtype=torch.bfloat16, device=bench.device)
    with Runtime.choose(bench.device, "bf16").inference(layer):
        seconds = min(once(lambda: [layer(tokens).numel() for _ in range(repeats)]).seconds for _ in range(8))
    flops = repeats * 2 * rows * 4 * WIDTH**2 / seconds
    return Reading(128 * VIT_FLOPS / flops, 128, f"{flops / 1e9:,.0f} GFLOP/s")


def _start_up(folder: Path, *arguments: object) -> Reading:
    return steady(lambda: python(folder, *arguments), 1)


def _script(bench: Bench, architecture: str, count: int, batch_size: int, way: str, folder: Path) -> Reading:
    arguments = architecture, bench.device, batch_size, way, folder
    return once(lambda: python(bench.folder, "-m", "benchmarks.peers", *arguments), count)


def _pictures(bench: Bench, count: int) -> Path:
    (folder := bench.folder / f"pictures-{count}").mkdir(exist_ok=True)
    stimuli = squiggles(max(count, 2))
    for row in range(count):
        Image.fromarray(stimuli.images([row])[0]).save(folder / f"{row}.png")
    return folder
