"""A linear probe for a pair's relation, and a push along it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from probe.analyses.folds import object_folds
from probe.analyses.logistic import fit_probe
from probe.analyses.mechanisms.token_bank import TokenBank
from probe.models.passes import Passes
from probe.stimuli import ComposedSet

FOLDS = 3
STRENGTHS = (1, 2, 4, 8, 16)  # in distances between the means of the two relations, as the probe reads them
TRIALS_FOR_STRENGTH = 64


@dataclass
class PairProbe:
    weights: Tensor  # [tokens of the pair, width]
    bias: float
    push: Tensor  # towards "same"

    @classmethod
    def fit(cls, passes: Passes, bank: TokenBank, stimuli: ComposedSet, layer: int, site: str) -> "PairProbe":
        pairs, related = bank.pairs(layer), stimuli.trials["related"].to_numpy()
        features = pairs.flatten(1).cpu().numpy()
        fitted = fit_probe(features, related, object_folds(stimuli.trials, FOLDS))
        readings = features @ fitted[:-1]
        direction = fitted[:-1] * features.var(axis=0)  # the probe's own, from its standardised space
        distance = readings[related == 1].mean() - readings[related == 0].mean()
        unit = direction * distance / max(direction @ fitted[:-1], 1e-12)
        weights, push = (torch.from_numpy(each).to(pairs).view_as(pairs[0]) for each in (fitted[:-1], unit))

        rows = np.arange(min(TRIALS_FOR_STRENGTH, len(stimuli)))
        towards_other = torch.tensor(1.0 - 2 * related[rows]).to(pairs)[:, None, None]

        def turned(strength: float) -> int:
            tokens = bank.tokens[layer][rows]
            tokens[:, bank.places[-2:].flatten()] += strength * towards_other * push
            margins = passes.from_some_tokens(site, tokens, bank.log_weights.expand(len(rows), -1))
            return int(((margins > 0).cpu().numpy() != stimuli.trials["label"].to_numpy()[rows]).sum())

        return cls(weights, float(fitted[-1]), push * max(STRENGTHS, key=lambda each: turned(each) - turned(-each)))

    def read(self, pairs: Tensor) -> Tensor:
        return (pairs * self.weights).sum((1, 2)) + self.bias
