"""Recording every layer, or every head's attention, of ViT-B/16, beside TransformerLens."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

import probe
from benchmarks.bench import MODELS, VIT, Bench, squiggles
from benchmarks.timing import Comparison, Reading, once
from probe.models.running.inputs import prepare

SITES = {"all layers": "hook_resid_post", "all attention": "attn.hook_pattern"}
PREPROCESSING = probe.Preprocessing((0.5,) * 3, (0.5,) * 3)


def recording(bench: Bench) -> Iterator[Comparison]:
    """TransformerLens holds what it records in memory, so it gets fewer trials: 1,024 would need 7 GB and 23 GB."""
    for what, ending in SITES.items():
        cases = {
            f"TransformerLens {way}, {count} trials": partial(_theirs, bench, ending, count, way == "tuned")
            for way, count in (("as documented", 32), ("as documented", 96), ("tuned", 96))
        }
        cases |= {f"probe, {count:,} trials": partial(_ours, bench, ending, count) for count in (32, 1024)}
        yield Comparison(f"Recording {what}, {VIT}", cases)


def _ours(bench: Bench, ending: str, count: int) -> Reading:
    model = probe.load(f"random-{MODELS[VIT]}", device=bench.device)
    sites, stimuli = [site for site in model.sites if site.endswith(ending)], squiggles(count)
    model.record(stimuli.sample(2), sites)
    return _held(once(lambda: model.record(stimuli, sites).values(), count))


def _theirs(bench: Bench, ending: str, count: int, tuned: bool) -> Reading:
    """`run_with_cache` for just these sites. Tuned, it has bf16 weights and small batches."""
    from transformer_lens.model_bridge import TransformerBridge

    dtype, size = (torch.bfloat16, bench.on(4, 96)) if tuned else (torch.float32, 32)
    bridge = TransformerBridge.boot_transformers(str(_saved_vit(bench)), device=bench.device, dtype=dtype)
    sites = [f"blocks.{layer}.{ending}" for layer in range(12)]

    def record(images: torch.Tensor) -> list[torch.Tensor]:
        with torch.no_grad():
            caches = [bridge.run_with_cache(batch, names_filter=sites)[1] for batch in images.split(size)]
        return [cache[site] for cache in caches for site in sites]

    images = prepare(torch.from_numpy(squiggles(count).images()), PREPROCESSING).to(bench.device, dtype)
    record(images[:2])
    return _held(once(partial(record, images), count))


def _held(reading: Reading) -> Reading:
    return reading._replace(remark=f"{sum(each.nbytes for each in reading.answer) / 1e9:.1f} GB kept", answer=None)


def _saved_vit(bench: Bench) -> Path:
    from transformers import ViTConfig, ViTForImageClassification

    if not (folder := bench.folder / "vit").exists():
        ViTForImageClassification(ViTConfig(num_labels=2)).save_pretrained(folder)
    return folder
