"""From the margins of matched pairs, [pairs, direction], to effects with intervals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from probe.analyses import scoring
from probe.arrays import Float32, Float64, Mask
from probe.metrics import Metric
from probe.stats.evidence import ranks_pairs, reliably_above
from probe.stats.intervals import Estimate, Units, auc, mean, ratio
from probe.stimuli import StimulusSet
from probe.tasks import ODD_ONE_OUT

DIRECTIONS = {"to_same": "towards “same”", "to_different": "towards “different”"}


METRICS = {
    "gap": Metric("Gap", "The margin of a “same” image, minus that of its “different” match.", decimals=2),
    "margin_same": Metric("Margin, “same”", "The mean margin of the “same” images.", decimals=2, tabled=False),
    "margin_different": Metric(
        "Margin, “different”", "The mean margin of the “different” images.", decimals=2, tabled=False
    ),
    "shift": Metric("Shift", "How far patching moves the margin towards the source’s, in both directions.", decimals=2),
    "shift_to_same": Metric("Shift to “same”", "The shift of the “different” images.", decimals=2),
    "shift_to_different": Metric("Shift to “different”", "The shift of the “same” images.", decimals=2),
    "recovered": Metric("Recovered", "The mean shift, as a share of the mean gap.", "%"),
    "recovered_to_same": Metric("To “same”", "The share of the gap that the “different” images recover.", "%"),
    "recovered_to_different": Metric("To “different”", "The share of the gap that the “same” images recover.", "%"),
}


@dataclass(frozen=True)
class Pairs:
    first: StimulusSet  # of pairs, the "different" images
    second: StimulusSet
    margins: Float32  # unpatched

    @property
    def are_traded(self) -> bool:
        """Whether they show an odd one in two places. The two images, and so the directions, are then of one kind."""
        return self.first.task == ODD_ONE_OUT

    @cached_property
    def units(self) -> Units:
        return Units(self.first.trials)

    @property
    def every(self) -> Mask:
        return np.ones(len(self.first), bool)

    def table(self, condition: str, margins: Float32) -> pd.DataFrame:
        """A row for each image that was run. Its `label` is its own, not its source's."""
        scored = (scoring.with_answers(*pair) for pair in zip((self.first, self.second), margins.T, strict=True))
        kept = ["stimuli", "trial", "label", *self.first.trials.filter(regex="^object_"), "margin"]
        table = pd.concat(scored)[kept].assign(condition=condition)
        if self.are_traded:  # the two quarters whose logits the margin compares
            table["margin_of"] = np.tile(self.second.trials["label"], 2)
            table["margin_against"] = np.tile(self.first.trials["label"], 2)
        return table


def separation(pairs: Pairs, margins: Float32) -> dict[str, Estimate]:
    """How well these margins tell each pair's two images apart."""
    is_second = np.repeat([False, True], len(margins))
    images = Units(pd.concat([pairs.first.trials] * 2))  # a pair's two images are not independent
    found = {
        "gap": mean(pairs.units, margins[:, 1] - margins[:, 0], pairs.every),
        "auc": auc(images, margins.T.ravel().astype(float), is_second, ~is_second),
    }
    if pairs.are_traded:
        return found
    for label, word in scoring.LABELS.items():
        found[f"margin_{word}"] = mean(pairs.units, margins[:, label], pairs.every)
    return found


def has_gap(unpatched: dict[str, Estimate]) -> bool:
    """A ratio to a gap that may be zero is noise, and so is a slight but steady gap in a model at chance."""
    return ranks_pairs(unpatched) and reliably_above(unpatched["gap"], max(0, unpatched["gap"].value / 3))


def leading_metric(unpatched: dict[str, Estimate]) -> str:
    return "recovered" if has_gap(unpatched) else "shift"


def effect(pairs: Pairs, shifts: Float64, metric: str) -> Estimate:
    """From one shift for each pair, their mean `shift`, or the share of the gap that is `recovered`."""
    if metric == "shift":
        return mean(pairs.units, shifts, pairs.every)
    return ratio(pairs.units, shifts, pairs.margins[:, 1] - pairs.margins[:, 0], pairs.every)


def effects(pairs: Pairs, shifts: Float64, leading: str) -> dict[str, Estimate]:
    """Over both directions, and in each if they differ in kind. The shift is given even where it does not lead."""
    found = {}
    for metric in dict.fromkeys([leading, "shift"]):
        found[metric] = effect(pairs, shifts.mean(axis=1), metric)
        if pairs.are_traded:
            continue
        for direction, in_direction in zip(DIRECTIONS, shifts.T, strict=True):
            found[f"{metric}_{direction}"] = effect(pairs, in_direction, metric)
    return found
