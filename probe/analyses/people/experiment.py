"""The answers of several observers to one stimulus set, and the measures that compare them."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from probe.analyses.people import HUMANS, NO_ANSWER, TRIAL, WHOLE
from probe.arrays import Float64, Indices, Mask
from probe.errors import Unsuitable
from probe.stats.agreement import Errors, js_distance, kappa_with_bounds
from probe.stats.resampling import RESAMPLES, Resampler

PAIR_METRICS = ("kappa", "kappa_min", "kappa_max", "js_classwise", "js_interclass")
MOST_OBSERVERS = 500
NOT_SHOWN = -1


class Share(NamedTuple):
    """A row for each answer that counts: its trial, and whether it is a hit."""

    trials: Indices
    hits: Mask


class _Tally(NamedTuple):
    trials: Float64
    errors: Float64
    by_class: Errors
    by_cell: Errors


class Experiment:
    """It keeps the trials on which a tested observer has someone to be compared with.

    Each pair is compared within a condition, on the trials that both were given.
    """

    def __init__(self, answers: pd.DataFrame) -> None:
        answers = answers.dropna(axis=1, how="all")
        self.name = str(answers["stimuli"].iloc[0])
        self.tested = list(answers["observer"][answers["tested"]].unique())
        self.people = list(answers["observer"][answers["person"]].unique())
        self.observers = list(dict.fromkeys(self.tested + self.people))
        self.reported = [*self.tested, HUMANS] if self.people else list(self.tested)
        if len(self.observers) > MOST_OBSERVERS:
            raise Unsuitable(f"At most {MOST_OBSERVERS} observers can be compared. Use fewer.")
        self.categories = sorted({*answers["truth"].unique(), *answers["response"].unique()} - {NO_ANSWER})
        coded = pd.Index([*self.categories, NO_ANSWER]).get_indexer

        trials = answers.drop_duplicates(TRIAL).sort_values(TRIAL, ignore_index=True)
        responses = np.full((len(self.observers), len(trials)), NOT_SHOWN)
        rows = pd.Index(self.observers).get_indexer(pd.Index(answers["observer"]))
        responses[rows, answers.groupby(TRIAL).ngroup()] = coded(pd.Index(answers["response"]))
        shown = dict(zip(self.observers, responses != NOT_SHOWN, strict=True))
        self.missing = {name: trials.loc[~mask, TRIAL] for name, mask in shown.items() if not mask.all()}
        self.size = len(trials)

        met = {name: shown[name] & np.any([shown[b] for _, b in self.pairs(name)], axis=0) for name in self.tested}
        if alone := [name for name, mask in met.items() if not mask.any()]:
            raise Unsuitable(
                f"{alone[0]} shares no trial of {self.name} with {'the people' if self.people else 'another observer'}"
                ". Check that the experiment, the conditions and the image names are the same."
            )
        kept = np.any(list(met.values()), axis=0)
        self.trials = trials[kept].reset_index(drop=True)
        self.responses = dict(zip(self.observers, responses[:, kept], strict=True))
        self.shown = {name: mask[kept] for name, mask in shown.items()}
        self.truth = coded(pd.Index(self.trials["truth"]))
        # A texture that is neither a shape here nor anyone's answer has the code -1, which no answer has.
        self.texture = coded(pd.Index(self.trials["texture"])) if "texture" in self.trials else None
        self.conditions = {name: (self.trials["condition"] == name).to_numpy() for name in _in_order(self.trials)}
        self.resampler = Resampler(self.trials)
        self._tally, self._agreement = lru_cache(128)(self._count_errors), lru_cache(2048)(self._compare)

    def members(self, name: str) -> list[str]:
        return self.people if name == HUMANS else [name]

    def pairs(self, name: str) -> list[tuple[str, str]]:
        """Those that an observer's figure is the mean of. Nobody is compared with themselves."""
        if name == HUMANS:
            return list(combinations(self.people, 2))
        return [(name, other) for other in self.people or self.tested if other != name]

    def coverage(self, name: str) -> Mask:
        """The trials on which it is compared with anyone."""
        mask = np.zeros(len(self.trials), bool)
        for first, second in self.pairs(name):
            mask |= self.shown[first] & self.shown[second]
        return mask

    def agreement(self, first: str, second: str, within: Mask) -> Float64:
        """[PAIR_METRICS, resamples]"""
        return self._agreement(*sorted([first, second]), (within & self.shown[first] & self.shown[second]).tobytes())

    def consistency(self, name: str, within: Mask) -> Float64:
        """The mean over its pairs, then over conditions: pooling those would count their difficulty as agreement."""
        parts = (part for mask in self.conditions.values() if (part := within & mask).any())
        return _mean(_mean(self.agreement(*pair, part) for pair in self.pairs(name)) for part in parts)

    def shares(self, name: str, within: Mask) -> dict[str, Share]:
        """People's answers are pooled."""
        responses = np.array([self.responses[member] for member in self.members(name)])
        member, trials = np.nonzero((responses != NOT_SHOWN) & within)
        answers = responses[member, trials]
        shape = answers == self.truth[trials]
        if self.texture is None:
            return {"accuracy": Share(trials, shape)}
        conflict, cue = (self.texture != self.truth)[trials], shape | (answers == self.texture[trials])
        return {
            "accuracy": Share(trials, shape),
            "shape_bias": Share(trials[conflict & cue], shape[conflict & cue]),
            "shape_or_texture": Share(trials[conflict], cue[conflict]),
        }

    def parts(self) -> Iterator[tuple[str, Mask]]:
        yield WHOLE, np.ones(len(self.trials), bool)
        yield from ((name, mask) for name, mask in self.conditions.items() if name != WHOLE)

    def wrong(self, name: str) -> Mask:
        return self.responses[name] != self.truth

    def _count_errors(self, name: str, shared: bytes) -> _Tally:
        mask, count = np.frombuffer(shared, bool), self.resampler.count
        errors = np.flatnonzero(mask & self.wrong(name))
        named = errors[self.responses[name][errors] < len(self.categories)]
        cells = self.truth[named], self.truth[named] * len(self.categories) + self.responses[name][named]
        distributions = (Errors.of(*self.resampler.spread(named, each)) for each in cells)
        return _Tally(count(np.flatnonzero(mask)), count(errors), *distributions)

    def _compare(self, first: str, second: str, shared: bytes) -> Float64:
        a, b = self._tally(first, shared), self._tally(second, shared)
        both = self.resampler.count(
            np.flatnonzero(np.frombuffer(shared, bool) & self.wrong(first) & self.wrong(second))
        )
        outcomes = np.array([both, a.errors - both, b.errors - both, a.trials - a.errors - b.errors + both])
        kappas = kappa_with_bounds(self.resampler.allowing_unmet(outcomes))
        return np.array([*kappas, js_distance(a.by_class, b.by_class), js_distance(a.by_cell, b.by_cell)])


def _mean(measures: Iterable[Float64]) -> Float64:
    """Of each measure, over the cases in which it is defined."""
    total, cases = np.zeros((len(PAIR_METRICS), 1 + RESAMPLES)), np.zeros((len(PAIR_METRICS), 1))
    for values in measures:
        defined = ~np.isnan(values[:, :1])
        total += np.where(defined, values, 0)
        cases += defined
    return total / np.where(cases, cases, np.nan)


def _in_order(trials: pd.DataFrame) -> list[str]:
    """Conditions that are numbers go by size, and the others by name."""
    names = pd.Series(trials["condition"].unique())
    return list(names.iloc[pd.to_numeric(names, errors="coerce").to_numpy(float).argsort(kind="stable")])
