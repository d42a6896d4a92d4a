"""The usual ways of running a model, without probe. As a script, it answers for a folder of pictures.

python -m benchmarks.peers ARCHITECTURE DEVICE BATCH_SIZE documented|tuned FOLDER
"""

import logging
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import timm
import torch
from PIL import Image

LIBRARIES = {"ViT-B/16": "open_clip", "ResNet-50": "timm"}


def encoder(architecture: str, device: str, tuned: bool) -> Callable[[Sequence[Image.Image], int], torch.Tensor]:
    """As documented, it is fp32, with autocast on a GPU. Tuned, it has bf16 weights, channels last."""
    network, transform = with_transform(architecture, device, tuned)

    def encode(pictures: Sequence[Image.Image], batch_size: int) -> torch.Tensor:
        outputs = []
        with torch.inference_mode(), torch.autocast("cuda", enabled=device == "cuda" and not tuned):
            for start in range(0, len(pictures), batch_size):
                batch = torch.stack([transform(picture) for picture in pictures[start : start + batch_size]])
                outputs.append(network(as_tuned(batch, device) if tuned else batch.to(device)))
        return torch.cat(outputs).cpu()

    return encode


def with_transform(architecture: str, device: str, tuned: bool):
    """Weights are random, which costs the same."""
    if LIBRARIES[architecture] == "open_clip":
        import open_clip

        logging.disable(logging.WARNING)  # that the weights are random
        towers, _, transform = open_clip.create_model_and_transforms("ViT-B-16-quickgelu")
        network = towers.visual
    else:
        network = timm.create_model("resnet50.tv_in1k")
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    return (as_tuned(network, device) if tuned else network.to(device)).eval(), transform


def as_tuned(part, device: str):
    return part.to(device, torch.bfloat16, memory_format=torch.channels_last)


if __name__ == "__main__":
    architecture, device, batch_size, way, folder = sys.argv[1:]
    files = [Image.open(path) for path in sorted(Path(folder).glob("*.png"))]
    print(encoder(architecture, device, way == "tuned")(files, int(batch_size)).shape)
