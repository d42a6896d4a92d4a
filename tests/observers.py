"""Made-up observers, as tables and files of trials, and a small cue-conflict experiment."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from probe.models.readouts.imagenet_readout import CATEGORY_OF
from probe.stimuli.sources.cue_conflict import CATEGORIES, IMAGE_FOLDER, PEOPLE_FOLDER


def trials(subj, responses, truths, names=None, condition="0"):
    """In model-vs-human's layout. By default every trial has a stimulus of its own."""
    names = [f"{number}.png" for number in range(len(responses))] if names is None else names
    return pd.DataFrame(
        {"subj": subj, "object_response": responses, "category": truths, "condition": condition, "imagename": names}
    )


def right_or_wrong(subj, outcomes, **options):
    return trials(subj, ["cat" if int(right) else "dog" for right in outcomes], "cat", **options)


def saved(path, *tables, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pd.concat(tables).to_csv(path, index=False, **options)
    return Path(path)


def figure(result, model, metric, condition="all", column="value"):
    return result.summary.query("model == @model and metric == @metric and condition == @condition")[column].item()


def painted_experiment(data, textures=4):
    """A data folder whose images have the shape's number in red and the texture's in green. People name the shape."""
    rng, names = np.random.default_rng(0), []
    for shape, step in product(range(16), range(textures)):
        texture = (shape + step) % 16
        names.append(f"{CATEGORIES[shape]}1-{CATEGORIES[texture]}1.png")
        (data / IMAGE_FOLDER / CATEGORIES[shape]).mkdir(parents=True, exist_ok=True)
        picture = Image.new("RGB", (224, 224), (16 * shape, 16 * texture, 0))
        picture.save(data / IMAGE_FOLDER / CATEGORIES[shape] / names[-1])
    shapes = np.repeat(CATEGORIES, textures)
    for number in range(1, 4):
        responses = np.where(rng.random(len(names)) < 0.8, shapes, rng.choice([*CATEGORIES, "na"], len(names)))
        table = trials(f"subject-{number:02d}", responses, shapes, [f"0001_s5n_s01_0_x_00_{name}" for name in names])
        saved(data / PEOPLE_FOLDER / f"cue-conflict_subject-{number:02d}_session_1.csv", table)
    return data


class ReadsChannel(torch.nn.Module):
    """An ImageNet classifier that names the category whose number is painted in one channel."""

    def __init__(self, channel, outputs=1000, shift=0):
        super().__init__()
        self.channel, self.outputs, self.shift = channel, outputs, shift

    def forward(self, images):
        first = {name: index for index, name in reversed(CATEGORY_OF.items())}
        numbers = (images[:, self.channel].mean((1, 2)) * 255 / 16).round().int() + self.shift
        chosen = torch.tensor([first[CATEGORIES[number % 16]] for number in numbers])
        return 20.0 * torch.nn.functional.one_hot(chosen, self.outputs)
