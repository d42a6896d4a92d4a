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


def draw_objects(folder, count, seed=0, colours=None):
    """Connected, asymmetric block figures inside a white margin."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(seed)
    for number in range(count):
        cells = np.zeros((8, 8), bool)
        for column, height in enumerate([6, *rng.integers(1, 5, 3), 1], start=1):
            cells[1 : 1 + height, column] = True
        colour = [10 * number % 200, 5 * number % 200, 80] if colours is None else colours[number]
        picture = np.where(cells.repeat(8, 0).repeat(8, 1)[..., None], colour, 255).astype(np.uint8)
        Image.fromarray(picture).save(folder / f"{number:02d}.png")
    return folder


def figures_in(image):
    """The boxes of the separate figures in a [height, width, 3] image."""
    return ndimage.find_objects(ndimage.label((image < 1).any(-1))[0])


class Rule(torch.nn.Module):
    """A network that applies a Python function to each [height, width, 3] image."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        outputs = [self.function(image) for image in images.permute(0, 2, 3, 1).cpu().numpy()]
        return torch.tensor(np.array(outputs), dtype=torch.float32)


def planted(function, **options):
    return probe.load(Rule(function), preprocessing=RAW, device="cpu", precision="fp32", name="planted", **options)


def matches(image, *transforms):
    first, second = (image[box] for box in figures_in(image))
    return any(np.array_equal(form, second) for form in (first, *(turn(first) for turn in transforms)))


def observer(*transforms):
    """Answers "same" if the two figures are equal, or if one of its transforms makes them so."""
    return planted(lambda image: matches(image, *transforms) - 0.5)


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
