"""Attribution maps for many trials, with the checks that say whether to trust them."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from probe.arrays import AnyFloat, Arrays, Float32, Ints, Mask
from probe.console import progress
from probe.interpret import regions
from probe.interpret.caching import finite, measurement
from probe.interpret.saliency_maps import LIBRAGRAD, Explainer, Subject
from probe.models.model import Model
from probe.models.running.resizing import fit
from probe.randomness import random_stream
from probe.stimuli import StimulusSet

# Doubling, since the objects are a fifth of the picture and equal steps would pass over them at once.
SHARES_OF_CELLS = 2.0 ** np.arange(-6, 0)


class Cases(NamedTuple):
    """What is to be explained in each trial."""

    answers: Ints
    frames: Ints | None = None  # as `regions.frames_of` gives them; without them, padding counts as picture

    def where(self, rows: Mask) -> Cases:
        return Cases(self.answers[rows], None if self.frames is None else self.frames[rows])


@measurement
def explain(model: Model, stimuli: StimulusSet, cases: Cases, steps: int, baseline: int, with_ink: bool) -> Arrays:
    """By trial. `map_NAME` is a method's map, or an order that knows nothing of the model: `map_ink` is the objects'
    pixels in each cell, and without boxes `map_contrast` is how much removing the cell changes its pixels.

    `curves_NAME` is the probability of the model's answer, [deleting or inserting, share of cells], in the order of
    that map or of `random`. `lead` is the answer's log-odds, and `gap` what integrated gradients should add up to.
    """
    explainer, trials = Explainer(model, steps, baseline), []
    for row, subject in enumerate(_subjects(f"Explaining {stimuli.name}", explainer, stimuli, cases)):
        maps = subject.maps()
        if with_ink:
            maps["ink"] = ink_order(explainer, stimuli.masks([row]))
        else:
            maps["contrast"] = subject.contrast()
        curves = deletion_curves(subject, maps, rng=random_stream(0, "ties", row))
        trials.append(
            {f"map_{name}": finite(model, each) for name, each in maps.items()}
            | {f"curves_{name}": each for name, each in curves.items()}
            | {"lead": finite(model, subject.lead), "gap": finite(model, subject.gap)}
        )
    return _stacked(trials)


@measurement
def explain_shuffled(
    model: Model, stimuli: StimulusSet, cases: Cases, steps: int, baseline: int, methods: list[str]
) -> Arrays:
    """These methods' maps for a copy of the model in which every weight matrix is shuffled."""
    assert model.head is not None
    shuffled, trials = replace(model, backbone=_shuffled(model.backbone), head=_shuffled(model.head)), []
    for subject in _subjects("Explaining with shuffled weights", Explainer(shuffled, steps, baseline), stimuli, cases):
        maps = subject.maps(methods)
        if LIBRAGRAD in methods:  # its rules suit the model, so only rounding can keep it from adding up here
            maps[LIBRAGRAD] = subject.decomposition.map
        # Such a network may overflow. A map of nothing resembles no other.
        trials.append({name: finite(model, each.nan_to_num(0, 0, 0)) for name, each in maps.items()})
    return _stacked(trials)


def map_scores(method: str, explained: Arrays, shuffled: Arrays, was_shuffled: Mask) -> Arrays:
    """By trial, or NaN: the share of the map `on_objects`, and how much it is `like_shuffled` there.

    Without boxes there is no such share, and the likeness is over the cells that differ from a removed one.
    Integrated gradients also get the `gap` that they should add up to, and their `error`.
    """
    maps, with_ink = explained[f"map_{method}"].astype(float), "map_ink" in explained
    marked = explained["map_ink" if with_ink else "map_contrast"] > 0
    scores: Arrays = {}
    if with_ink:
        mass = abs(maps).sum(axis=(1, 2))
        scores["on_objects"] = (abs(maps) * marked).sum(axis=(1, 2)) / np.where(mass > 0, mass, np.nan)
    scores["like_shuffled"] = np.full(len(maps), np.nan)
    for row, other in zip(np.flatnonzero(was_shuffled), shuffled[method], strict=True):
        scores["like_shuffled"][row] = _likeness(maps[row][marked[row]], other[marked[row]])
    gaps = explained["gap"].astype(float)
    if method == "integrated_gradients" and gaps.any():
        scores |= {"gap": gaps, "error": maps.sum(axis=(1, 2)) - gaps}
    return scores


def _likeness(own: AnyFloat, shuffled: AnyFloat) -> float:
    """Spearman's correlation of the magnitudes. A flat map cannot be tested, and resembles no other."""
    ranks = pd.DataFrame({"own": abs(own), "shuffled": abs(shuffled)}).rank()
    varies = ranks.nunique() > 1
    if not varies["own"]:
        return np.nan
    return float(np.corrcoef(ranks.T)[0, 1]) if varies["shuffled"] else 0.0


def _subjects(title: str, explainer: Explainer, stimuli: StimulusSet, cases: Cases) -> Iterator[Subject]:
    with progress(title, len(stimuli)) as advance:
        for row, answer in enumerate(cases.answers.tolist()):
            [image] = fit(stimuli.images([row]), explainer.model.preprocessing.size)
            yield Subject(explainer, image, answer, None if cases.frames is None else cases.frames[row].tolist())
            advance(1)


def ink_order(explainer: Explainer, masks: Mask) -> Tensor:
    """An order that knows nothing of the model: the pixels in each cell of one trial's [1, slots, canvas, canvas]."""
    return regions.in_cells(regions.at_input_size(explainer.model, masks).amax(1), explainer.cell)[0]


def deletion_curves(
    subject: Subject,
    maps: Mapping[str, Tensor],
    *,
    insertion: bool = True,
    shares: AnyFloat = SHARES_OF_CELLS,
    rng: np.random.Generator | None = None,
) -> dict[str, Float32]:
    """For each map and for `random`, the probability of the answer: [deleting or inserting, shares].

    Without `insertion` there is only the first row, at half the cost. `rng` orders the cells that a map ties.
    """
    model, rng = subject.explainer.model, rng or random_stream(0, "ties", 0)
    side, size = subject.explainer.cell, subject.inputs.shape[-1]
    removable = regions.in_cells((subject.inputs != subject.emptied).any(1).float(), side)[0].cpu().numpy() > 0
    ties = rng.random(removable.size)
    # Shares are of the picture's area. Otherwise a random order would waste its steps on the padding, and any map
    # that merely found the picture would beat it.
    areas = np.ones(removable.size)
    if subject.frame:
        areas = regions.in_cells(subject.inside.float(), side).cpu().numpy().ravel().astype(float)
    values = {name: finite(model, each) for name, each in maps.items()} | {"random": np.zeros(removable.shape)}
    orders = [np.lexsort((ties, -each.ravel())) for each in values.values()]
    area_before = np.array([(areas[order].cumsum() - areas[order])[order.argsort()] for order in orders])
    leading = area_before[:, None] < (shares * areas.sum())[:, None]
    removed = np.stack([leading, ~leading] if insertion else [leading], axis=1) & removable.ravel()
    # Removing an empty cell changes nothing, so many of these pictures are the same.
    distinct, which = np.unique(removed.reshape(-1, removable.size), axis=0, return_inverse=True)

    def support(cells: Tensor) -> Tensor:
        where = cells.repeat_interleave(side, 2).repeat_interleave(side, 3)[..., :size, :size]
        return subject.support(torch.where(where, subject.emptied, subject.inputs))

    cells = torch.from_numpy(distinct).to(subject.inputs.device).view(-1, 1, *removable.shape)
    supports = torch.cat([support(part) for part in cells.split(subject.passes.batch_size)])
    chances = finite(model, supports.sigmoid())[which.reshape(removed.shape[:3])]
    return dict(zip(values, chances, strict=True))


def _shuffled(module: nn.Module) -> nn.Module:
    module, generator = copy.deepcopy(module), torch.Generator().manual_seed(0)
    for weight in (weight.data for weight in module.parameters() if weight.dim() > 1):
        weight.copy_(weight.flatten()[torch.randperm(weight.numel(), generator=generator)].view_as(weight))
    return module


def _stacked(trials: list[dict[str, Float32]]) -> Arrays:
    """What some trial lacks is left out."""
    names = [name for name in trials[0] if all(name in trial for trial in trials)]
    return {name: np.stack([trial[name] for trial in trials]) for name in names}
