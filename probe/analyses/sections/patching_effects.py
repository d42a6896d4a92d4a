"""From the margins of matched pairs, [pairs, direction], to effects with intervals."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probe.analyses import scoring
from probe.stats.evidence import ranks_pairs, reliably_above
from probe.stats.intervals import Estimate, Units, auc, mean, ratio
from probe.stimuli import StimulusSet

DIRECTIONS = {"to_same": "towards “same”", "to_different": "towards “different”"}
TOWARDS_SOURCE = np.array([1, -1])


class Effects:
    def __init__(self, different: StimulusSet, same: StimulusSet, margins: NDArray[Any]) -> None:
        self.different, self.same, self.margins = different, same, margins
        self.units, self.every = Units(different.trials), np.ones(len(different), bool)
        self.gaps = margins[:, 1] - margins[:, 0]
        # A ratio to a gap that may be zero is noise, and so is a slight but steady gap in a model at chance.
        unpatched = self.unpatched()
        self.has_gap = ranks_pairs(unpatched) and reliably_above(unpatched["gap"], max(0, unpatched["gap"].value / 3))
        self.metric = "recovered" if self.has_gap else "shift"

    def of(self, changes: NDArray[Any], prefix: str = "") -> dict[str, Estimate]:
        """Over both directions, and in each."""
        shifts = changes * TOWARDS_SOURCE
        named = {"": shifts.mean(axis=1), **{f"_{name}": each for name, each in zip(DIRECTIONS, shifts.T, strict=True)}}
        found = {f"{prefix}shift{name}": mean(self.units, each, self.every) for name, each in named.items()}
        if not self.has_gap:
            return found
        return {
            f"{prefix}recovered{name}": ratio(self.units, each, self.gaps, self.every) for name, each in named.items()
        } | found

    def read(self, margins: NDArray[Any]) -> dict[str, Estimate]:
        same = np.repeat([False, True], len(margins))
        units = Units(pd.concat([self.different.trials] * 2))  # a pair's two images are not independent
        return {
            "gap": mean(self.units, margins[:, 1] - margins[:, 0], self.every),
            "auc": auc(units, margins.T.ravel(), same, ~same),
            **{
                f"margin_{words}": mean(self.units, margins[:, label], self.every)
                for label, words in scoring.LABELS.items()
            },
        }

    def unpatched(self) -> dict[str, Estimate]:
        return self.read(self.margins)

    def table(self, condition: str, margins: NDArray[Any]) -> pd.DataFrame:
        """A row for each image that was run. Its `label` is its own, not its source's."""
        scored = (scoring.with_answers(*pair) for pair in zip((self.different, self.same), margins.T, strict=True))
        kept = ["stimuli", "trial", "label", *self.different.trials.filter(regex="^object_"), "margin"]
        return pd.concat(scored)[kept].assign(condition=condition)
