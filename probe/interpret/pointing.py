"""Whether a map points at the one local edit that turned the model's answer from "same" to "different"."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from probe.arrays import Arrays, Float64
from probe.console import progress
from probe.interpret.attribution import ink_order
from probe.interpret.caching import finite, measurement
from probe.interpret.saliency_maps import Explainer, Subject
from probe.models.model import Model
from probe.models.running.interventions import Passes
from probe.models.running.resizing import fit
from probe.stimuli import ComposedSet
from probe.stimuli.pictures.pixels import Pixels
from probe.stimuli.transforms.local_edits import edit_copy
from probe.tasks import DIFFERENT

EDIT_SIZES = (0.1, 0.2, 0.3, 0.4)  # shares of the object's extent
TIED = 1e-5  # of a map's largest magnitude: rounding must not choose among equal cells

type OwnMaps = Mapping[str, Callable[[Subject], Tensor]]


@measurement
def find_flips(model: Model, copies: ComposedSet, seed: int) -> Arrays:
    """By pair: whether it is `called_same`, and the smallest `edit` that turns that answer, or NaN. In fp32."""
    passes = Passes(model, model.runtime.exact)

    def margin(image: Pixels) -> float:
        inputs = passes.inputs(fit(image[None], model.preprocessing.size))
        return finite(model, passes.margins(inputs)).item()

    called_same, edits = np.zeros(len(copies), bool), np.full(len(copies), np.nan)
    with progress(f"Editing the pairs of {copies.name}", len(copies)) as advance:
        for row in range(len(copies)):
            called_same[row] = margin(copies.images([row])[0]) > 0
            if called_same[row]:
                flipping = (size for size in EDIT_SIZES if margin(edit_copy(copies, row, size, seed).image) < 0)
                edits[row] = next(flipping, np.nan)
            advance(1)
    return {"called_same": called_same, "edit": edits}


@measurement
def find_hits(
    model: Model,
    copies: ComposedSet,
    edits: Float64,
    seed: int,
    methods: Sequence[str],
    steps: int,
    baseline: int,
    own_maps: OwnMaps | None = None,
) -> Arrays:
    """Each order's `hit` on each edited pair. It is NaN where `edits` is, and where a method gives no map.

    Beside the maps there are three orders that know nothing of the model: `ink`, `random_ink` and `random`.
    """
    explainer, rows = Explainer(model, steps, baseline), np.flatnonzero(np.isfinite(edits)).tolist()
    names = [*methods, *(own_maps or ()), "ink", "random_ink", "random"]
    hits: Arrays = {name: np.full(len(copies), np.nan) for name in names}
    with progress(f"Explaining the edits of {copies.name}", len(rows)) as advance:
        for row in rows:
            edit = edit_copy(copies, row, edits[row], seed)
            subject = Subject(explainer, fit(edit.image[None], model.preprocessing.size)[0], DIFFERENT)
            maps = subject.maps(methods) | {name: draw(subject) for name, draw in (own_maps or {}).items()}
            ink = ink_order(explainer, edit.ink[None, None])
            maps |= {"ink": ink, "random_ink": (ink > 0).float(), "random": torch.zeros_like(ink)}
            places = ink_order(explainer, edit.places[None]) > 0
            for name, each in maps.items():
                finite(model, each)
                hits[name][row] = hit(each, places)
            advance(1)
    return hits


def hit(values: Tensor, places: Tensor) -> float:
    """1 if the top cell is among the places, and else 0. If several tie, it is the share of them that are."""
    top = values >= values.max() - TIED * values.abs().max()
    return int(places[top].sum()) / int(top.sum())
