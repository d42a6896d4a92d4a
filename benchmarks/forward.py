"""Whole images through CLIP ViT-B/16, from pixels to outputs."""

import logging

import numpy as np
import torch
from PIL import Image

import probe
from benchmarks.timing import rate


def ours(device: str, precision: str = "auto") -> float:
    model = probe.load("random-clip-vit-b16", device=device, precision=precision, cache=False)
    stimuli = _stimuli(128 if device == "cpu" else 8192)
    return rate(lambda: model.embeddings(stimuli), len(stimuli), 0, 1)


def ours_with_decisions(device: str, checkpoint: str) -> float:
    """A trained model's margins, including the close calls that are scored again in fp32."""
    model = probe.load(checkpoint, device=device, cache=False)
    stimuli = _stimuli(384 if device == "cpu" else 8192)
    return rate(lambda: model.margins(stimuli), len(stimuli), 0, 1)


def open_clip_documented(device: str) -> float:
    """Its README's way: its own transform, and autocast on a GPU only."""
    model, transform = _open_clip(device)
    pictures = [Image.fromarray(image) for image in _stimuli(32).images()]

    def encode() -> None:
        with torch.no_grad(), torch.autocast("cuda", enabled=device == "cuda"):
            model.encode_image(torch.stack([transform(picture) for picture in pictures]).to(device)).cpu()

    return rate(encode, len(pictures), 1, 1 if device == "cpu" else 20)


def open_clip_tuned(device: str) -> float:
    """bf16 weights at its best batch size, on images that are already prepared and on the device."""
    model = _open_clip(device)[0].bfloat16()
    images = torch.randn(4 if device == "cpu" else 256, 3, 224, 224, dtype=torch.bfloat16, device=device)
    with torch.inference_mode():
        return rate(lambda: model.encode_image(images), len(images), 2, 12)


def composing(name: str) -> float:
    stimuli = probe.stimuli.load(name)
    rng = np.random.default_rng(0)
    return rate(lambda: stimuli.images(rng.integers(len(stimuli), size=32)), 32, 1, 100)


def _stimuli(count: int) -> probe.stimuli.StimulusSet:
    return probe.stimuli.load("SQU", seed=1).sample(count)


def _open_clip(device: str):
    import open_clip

    logging.disable(logging.WARNING)  # that the weights are random
    model, _, transform = open_clip.create_model_and_transforms("ViT-B-16-quickgelu", device=device)
    return model.eval(), transform
