"""A linear probe for a pair's relation, and a push along it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from probe.interpret.token_bank import TokenBank
from probe.models.running.interventions import Passes
from probe.stats.folds import object_folds
from probe.stats.logistic import fit_probe
from probe.stimuli import ComposedSet

FOLDS = 3
STRENGTHS = (1, 2, 4, 8, 16)  # in distances between the means of the two relations, as the probe reads them
TRIALS_TO_PUSH = 64


@dataclass
class PairProbe:
    weights: Tensor  # [tokens of the pair, width]
    bias: float
    push: Tensor  # towards "same"

    @classmethod
    def fit(cls, passes: Passes, bank: TokenBank, stimuli: ComposedSet, layer: int, site: str) -> PairProbe:
        pairs, related = bank.pairs(layer), stimuli.trials["related"].to_numpy()
        features = pairs.flatten(1).cpu().numpy()
        fitted = fit_probe(features, related, object_folds(stimuli.trials, FOLDS))
        readings = features @ fitted[:-1]
        direction = fitted[:-1] * features.var(axis=0)  # the probe's own, from its standardised space
        distance = readings[related == 1].mean() - readings[related == 0].mean()
        unit = direction * distance / max(direction @ fitted[:-1], 1e-12)
        weights, push = (torch.from_numpy(each).to(pairs).view_as(pairs[0]) for each in (fitted[:-1], unit))

        def turned(strength: float) -> int:
            return turned_by(strength * push, passes, bank, stimuli, layer, site)

        return cls(weights, float(fitted[-1]), push * max(STRENGTHS, key=lambda each: turned(each) - turned(-each)))

    def read(self, pairs: Tensor) -> Tensor:
        return (pairs * self.weights).sum((1, 2)) + self.bias


def turned_by(push: Tensor, passes: Passes, bank: TokenBank, stimuli: ComposedSet, layer: int, site: str) -> int:
    """How many of the bank's first trials get the counterfactual answer, when pushed towards the other relation."""
    trials = stimuli.trials[:TRIALS_TO_PUSH]
    towards_other = torch.tensor(1.0 - 2 * trials["related"].to_numpy()).to(push)[:, None, None]
    tokens = bank.tokens[layer][: len(trials)].clone()
    tokens[:, bank.places[-2:].flatten()] += towards_other * push
    return int(((bank.margins(passes, site, tokens) > 0).cpu().numpy() != trials["label"].to_numpy()).sum())
