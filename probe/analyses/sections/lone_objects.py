"""Each object of a pair, shown alone where it stood, and what a model's layers make of it."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from probe.arrays import Float32, Indices, Mask
from probe.stimuli import StimulusSet
from probe.stimuli.pictures.ground import filling
from probe.stimuli.pictures.pixels import Pixels
from probe.tasks import DIFFERENT, SAME
lazy from probe.interpret import regions
lazy from probe.models.model import Model
lazy from probe.models.running.own_cells import own_output
lazy from probe.models.running.resizing import few_at_a_time
lazy from probe.models.running.runner import Runner


@dataclass(frozen=True, eq=False)
class LoneObjects:
    stimuli: StimulusSet
    # A row for each image: the `trial` and `slot` that it keeps, the `object`'s id, and its `form`, which tells
    # it from its mirror image too.
    shown: pd.DataFrame

    @classmethod
    def of(cls, stimuli: StimulusSet) -> Self:
        """Each trial twice: with only object a left, and then with only object b."""
        table = stimuli.trials
        # Without ids, all that is known is that a "same" trial shows one object.
        fallback = {"a": table["trial"], "b": table["trial"] + table["label"].map({SAME: "", DIFFERENT: "/other"})}
        parts = []
        for number, slot in enumerate("ab"):
            ids = table.get(f"object_{slot}", fallback[slot])
            forms = ids + "/" + table.get(f"transform_{slot}", "identity")
            parts.append(pd.DataFrame({"trial": np.arange(len(table)), "slot": number, "object": ids, "form": forms}))
        return cls(stimuli, pd.concat(parts, ignore_index=True))

    def __len__(self) -> int:
        return len(self.shown)

    @property
    def is_first(self) -> Mask:
        """Whether each image is the first of its object."""
        return ~self.shown["form"].duplicated().to_numpy()

    def once_each(self) -> Self:
        return replace(self, shown=self.shown[self.is_first])

    def images(self, rows: Indices) -> Pixels:
        trials, kept = self._places(rows)
        images = self.stimuli.images(trials)
        for image, trial, slot in zip(images, trials.tolist(), kept, strict=True):
            x, y, width, height = self.stimuli.boxes[trial, 1 - slot]
            image[y : y + height, x : x + width] = filling(image, self.stimuli.ground(trial))
        return images

    def masks(self, rows: Indices) -> Mask:
        """[rows, canvas, canvas]: True on the ink of the object that is left."""
        trials, kept = self._places(rows)
        return self.stimuli.masks(trials)[np.arange(len(rows)), kept]

    def _places(self, rows: Indices) -> tuple[Indices, Indices]:
        return self.shown["trial"].to_numpy()[rows], self.shown["slot"].to_numpy()[rows]


class Reading(NamedTuple):
    whole: Float32  # [images, width]: what `Model.embeddings` gives at the layer that was asked for
    by_layer: dict[str, Float32]  # from the object's own cells; where a layer has no cells, from the whole image


def read(model: Model, objects: LoneObjects, layer: str) -> Reading:
    """In one pass."""
    cells = _own_cells(model, objects)
    without_cells = [each for each in model.layers if each not in cells]
    found = Runner(model, model.runtime, list(dict.fromkeys([layer, *without_cells])), cells).run(objects)
    for values in found.values():
        model.check_finite(values)
    return Reading(found[layer], {each: found[own_output(each) if each in cells else each] for each in model.layers})


def _own_cells(model: Model, objects: LoneObjects) -> dict[str, Mask]:
    """For each layer that has a grid, [images, rows, columns]: the cells that hold any of the object's ink."""
    layers = model.layers
    sites = {name: site for name, site in model.sites.items() if name in layers and site.grid and site.stride}
    if not sites:
        return {}
    parts: dict[str, list[Mask]] = {name: [] for name in sites}
    for rows in few_at_a_time(objects, np.arange(len(objects)), most=64):
        covered = regions.at_input_size(model, objects.masks(rows)[:, None])
        for name, site in sites.items():
            assert site.grid
            ink = regions.coverage(covered, site)[:, 0, site.prefix_tokens :]
            parts[name].append((ink > 0).reshape(-1, *site.grid).cpu().numpy())
    return {name: np.concatenate(each) for name, each in parts.items()}
