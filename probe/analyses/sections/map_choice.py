"""The attribution method to recommend: chosen on some objects, and scored on others."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from probe.arrays import AnyFloat, Arrays, Mask
from probe.stats.evidence import reliably_above
from probe.stats.folds import class_folds
from probe.stats.intervals import Estimate, Units, difference, mean

FAITHFULNESS = "faithfulness"
LEAST_LEAD = 0.0005  # a smaller one is written +0.0 points, and a model that hardly reacts can give it reliably


def is_a_lead(lead: Estimate, among: int = 1) -> bool:
    return lead.value >= LEAST_LEAD and reliably_above(lead, 0, among)


class Choice(NamedTuple):
    check: str  # that decided
    method: str
    chosen_on: int  # trials
    score: Estimate  # on the other objects, as are the leads
    leads: dict[str, Estimate]  # over each order that it must beat

    @property
    def unbeaten(self) -> list[str]:
        """One method is scored, and it must beat every order, so its intervals need no widening."""
        return [order for order, lead in self.leads.items() if not is_a_lead(lead)]


def best_of(scores: Mapping[str, AnyFloat], rows: Mask) -> str:
    """Of those that tie, the last, since the methods are listed with the slow ones first."""
    return max(reversed(list(scores)), key=lambda name: np.nan_to_num(scores[name][rows]).mean().round(9))


def by_faithfulness(
    trials: pd.DataFrame, scores: Mapping[str, Arrays], methods: list[str], control: str
) -> Choice | None:
    """Chosen on the trials of half the objects. None if either half has none."""
    shows, units = class_folds(trials, 2), Units(trials)
    choosing, scoring = ~shows[:, 1], ~shows[:, 0]
    if not (choosing.any() and scoring.any()):
        return None
    faithfulness = {name: each["insertion"] - each["deletion"] for name, each in scores.items()}
    best = best_of({name: faithfulness[name] for name in methods}, choosing)
    leads = {order: mean(units, faithfulness[best] - faithfulness[order], scoring) for order in (control, "random")}
    score = difference(units, scores[best]["insertion"], scores[best]["deletion"], scoring)
    return Choice(FAITHFULNESS, best, int(choosing.sum()), score, leads)
