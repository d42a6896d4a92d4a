"""The threshold account at each layer, before and after tuning: are the sets of more similar objects the harder?"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from probe.analyses.sections.lone_objects import LoneObjects, Reading, read
from probe.observers.encoders import EMBEDDING
from probe.stats import cosines
from probe.stats.evidence import LEAST_TRIALS
from probe.stats.intervals import TAIL
from probe.stats.rank_correlation import RankCorrelation, rank_correlations
lazy from probe.models.model import Model

DECIMALS = 10  # of a mean cosine; sets that differ by less are tied


class Readout(NamedTuple):
    stage: str  # "before_tuning", or "all" for the model itself
    layer: str


PAPERS = Readout("all", EMBEDDING)  # that of the paper's text
NAMED = Readout("before_tuning", EMBEDDING)  # named in advance, and the only one that is tested without correction

Cosines = dict[Readout, tuple[float, float]]  # of one set: the mean and the standard deviation over its pairs


class Summary(NamedTuple):
    aucs: pd.Series[float]  # by set
    cosines: pd.DataFrame  # a row for each set and readout, with its `mean` and `deviation`
    correlations: dict[Readout, RankCorrelation]  # without those that are undefined

    def layers(self, stage: str) -> list[str]:
        """From the input to the output."""
        return list(self.cosines["layer"][self.cosines["stage"] == stage].unique())

    def sets_at(self, readout: Readout) -> pd.DataFrame:
        return self.cosines[(self.cosines["stage"] == readout.stage) & (self.cosines["layer"] == readout.layer)]

    @property
    def explored(self) -> dict[Readout, RankCorrelation]:
        return {readout: each for readout, each in self.correlations.items() if readout != NAMED}


def measure(objects: LoneObjects, reading: Reading, before_tuning: Model | None) -> Cosines:
    """Of one set, from the first image of each object. `reading` is the model's own, of all these `objects`."""
    vectors = {Readout(PAPERS.stage, layer): each[objects.is_first] for layer, each in reading.by_layer.items()}
    if before_tuning:
        earlier = read(before_tuning, objects.once_each(), EMBEDDING)
        vectors |= {Readout(NAMED.stage, layer): each for layer, each in earlier.by_layer.items()}
    return {readout: cosines.mean_and_deviation(each) for readout, each in vectors.items()}


def summarise(measured: Mapping[str, Cosines], aucs: pd.Series[float]) -> Summary:
    """Both are by the name of a set."""
    aucs = aucs[list(measured)]
    rows = [(name, *readout, *found) for name in aucs.index for readout, found in measured[name].items()]
    table = pd.DataFrame(rows, columns=["stimuli", "stage", "layer", "mean", "deviation"])
    readouts = measured[aucs.index[0]]
    means = {each: np.round([measured[name][each][0] for name in aucs.index], DECIMALS) for each in readouts}
    named = {NAMED: means.pop(NAMED)} if NAMED in means else {}
    outcome = aucs.to_numpy().round(DECIMALS)
    found = rank_correlations(named, outcome) | rank_correlations(means, outcome)
    correlations = {each: found[each] for each in readouts if each in found}
    return Summary(aucs, table.assign(auc=table["stimuli"].map(aucs)), correlations)


def supports_the_account(correlation: RankCorrelation) -> bool:
    """The account expects a lower AUC where objects are more alike, so a positive correlation is no support."""
    return correlation.n >= LEAST_TRIALS and correlation.p <= 2 * TAIL and correlation.high < 0
