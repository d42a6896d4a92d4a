"""Tiny inputs, and observers whose mechanism is known."""

import numpy as np
import torch
from PIL import Image
from scipy import ndimage

import probe

TINY_VIT, TINY_CNN = "random-test_vit", "random-test_resnet"
RAW = probe.Preprocessing((0, 0, 0), (1, 1, 1))


def small_set(name="SQU", **options):
    return probe.stimuli.load(name, **{"objects": 48, "trials": 32} | options)


def draw_objects(folder, count, seed=0):
    """Connected, asymmetric block figures inside a white margin."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(seed)
    for number in range(count):
        cells = np.zeros((8, 8), bool)
        for column, height in enumerate([6, *rng.integers(1, 5, 3), 1], start=1):
            cells[1 : 1 + height, column] = True
        colour = [10 * number % 200, 5 * number % 200, 80]
        picture = np.where(cells.repeat(8, 0).repeat(8, 1)[..., None], colour, 255).astype(np.uint8)
        Image.fromarray(picture).save(folder / f"{number:02d}.png")
    return folder


class Observer(torch.nn.Module):
    """Cuts out the two figures, and answers "same" if one of its transforms turns one into the other."""

    def __init__(self, *transforms):
        super().__init__()
        self.transforms = [lambda figure: figure, *transforms]

    def forward(self, images):
        margins = []
        for image in images.permute(0, 2, 3, 1).cpu().numpy():
            first, second = (image[box] for box in ndimage.find_objects(ndimage.label((image < 1).any(-1))[0]))
            margins.append(1.0 if any(np.array_equal(turn(first), second) for turn in self.transforms) else -1.0)
        return torch.tensor(margins)


def observer(*transforms):
    return probe.load(Observer(*transforms), preprocessing=RAW, precision="fp32", name="planted")


def value(result, condition, metric, column="value"):
    rows = result.summary.query("condition == @condition and metric == @metric")
    return rows[column].item()


def weights(model):
    return torch.cat(
        [
            tensor.flatten().float().cpu()
            for part in (model.backbone, model.head)
            for tensor in part.state_dict().values()
        ]
    )
