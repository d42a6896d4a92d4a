"""The check with a known answer: does a map point at the edit that turned the model's answer?"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd

from probe.analyses import selection
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli
from probe.analyses.result import stack, summary_rows
from probe.analyses.sections.map_checks import in_prose
from probe.analyses.sections.map_choice import Choice, best_of
from probe.analyses.wording import listing, percent
from probe.arrays import AnyFloat, Arrays, Mask
from probe.errors import Unsuitable
from probe.metrics import Metric
from probe.stats.folds import object_folds
from probe.stats.intervals import Estimate, Estimates, Units, share
from probe.stimuli import ComposedSet, StimulusSet, factorial
from probe.stimuli.transforms.local_edits import copies_of
from probe.tasks import SAME_DIFFERENT
from probe.trial_table import slot_columns
lazy from probe.interpret.pointing import OwnMaps, find_flips, find_hits
lazy from probe.interpret.saliency_maps import SLOW_METHODS, Explainer
lazy from probe.models.model import Model

EDITS = "edits"  # the check's name, and the condition of its own figures
CONTROLS = ("ink", "random_ink")
LEAST_FLIPPED = 16  # objects: a third of them choose the method, and the others score it

METRICS = {
    "flipped": Metric(
        "Flipped", "The share of identical pairs whose answer a local edit turns to “different”.", "%", tabled=False
    ),
    "edit_hits": Metric("Points at the edit", "How often the top cell lies on the edit or its matching place.", "%"),
    "hits_over_ink": Metric("Hits over the ink order", "That rate minus the ink order’s, on the same pairs.", "points"),
}
METHOD = (
    "For the check with edits, each object stands beside a copy of itself, of which one outermost part is pushed by "
    "0.1 of its size, then 0.2 and so on up to 0.4, until the answer turns from “same” to “different”. The place of "
    "the edit is the ink that moves by at least half the push, before and after. A map of “different” hits if its top "
    "cell overlaps that place or the matching one on the partner; cells that tie share the hit. The method with the "
    "most hits on a third of the objects is scored on the others, where it must reliably beat the ink order and a "
    "random cell of the objects. Integrated gradients and occlusion are slow, and run on those others only if chosen."
)


class Edited(NamedTuple):
    """The edited pairs of one set."""

    pairs: pd.DataFrame  # with `called_same`, and the size of the `edit` that flips the pair, if any does
    hits: Arrays  # by order and pair: NaN where it was not tested. Empty if too few flip.
    choice: Choice | None = None

    @property
    def flipped(self) -> Mask:
        return self.pairs["edit"].notna().to_numpy()

    def estimates(self) -> Estimates:
        units = Units(self.pairs)
        estimates = {EDITS: {"flipped": share(units, self.flipped, np.ones(units.size, bool))}}
        for name, hits in self.hits.items():
            if (tested := np.isfinite(hits)).any():
                estimates[name] = {"edit_hits": share(units, hits, tested)}
                if name != "ink":
                    estimates[name]["hits_over_ink"] = _lead(units, hits, self.hits["ink"], tested)
        return estimates

    def ranking(self) -> list[str]:
        """The orders, from the most hits to the fewest."""
        tested = [name for name, hits in self.hits.items() if np.isfinite(hits).any()]
        return sorted(tested, key=lambda name: -np.nanmean(self.hits[name]))

    def in_words(self, stimuli: str) -> Iterator[str]:
        flipped, called_same = self.flipped.sum(), self.pairs["called_same"].sum()
        words = (
            f"{stimuli}: a local edit turns the answer on {flipped:,} of {len(self.pairs):,} identical pairs. "
            f"{called_same - flipped:,} stay “same” under every edit, and {len(self.pairs) - called_same:,} are called "
            "“different” without one."
        )
        if not self.hits:
            yield f"{words} That is too few to rank the maps by, which takes {LEAST_FLIPPED} objects that flip."
            return
        yield words
        estimates, rates = self.estimates(), []
        for name in self.ranking():
            rate = estimates[name]["edit_hits"]
            on_fewer = f" of {rate.n:,} pairs" if rate.n < flipped else ""
            rates.append(f"{percent(rate)}{on_fewer} for {in_prose(name)}")
        yield f"{stimuli}: on the pairs that flip, the top cell lies on the edit or its match in {listing(rates)}."

    def table(self, stimuli: str) -> pd.DataFrame:
        pairs = self.pairs.assign(**{f"hit_{name}": hits for name, hits in self.hits.items()})
        pairs.insert(0, "stimuli", stimuli)
        return pairs


def measure(
    model: Model, stimuli: StimulusSet, methods: Sequence[str], steps: int, baseline: int, held_out: HeldOut
) -> Edited | None:
    """None for a set that cannot be edited."""
    try:
        copies = _copies(stimuli, held_out)
    except Unsuitable:
        return None
    edited = Edited(_pairs(copies, find_flips(model, copies, held_out.seed)), {})
    pairs, flipped, units = edited.pairs, edited.flipped, Units(edited.pairs)
    if units.count(flipped) < LEAST_FLIPPED:
        return edited

    def hits_on(rows: Mask, names: Sequence[str]) -> Arrays:
        edits = np.where(rows, pairs["edit"], np.nan)
        return find_hits(model, copies, edits, held_out.seed, names, steps, baseline)

    choosing = np.zeros_like(flipped)
    choosing[flipped] = object_folds(pairs[flipped], 3)[:, 0]
    scoring = flipped & ~choosing
    hits = hits_on(choosing, methods)
    best = best_of({name: hits[name] for name in methods}, choosing)
    for name, found in hits_on(scoring, [name for name in methods if name == best or name not in SLOW_METHODS]).items():
        hits[name] = np.where(scoring, found, hits[name])
    own = np.nan_to_num(hits[best])  # no map is a miss
    leads = {name: _lead(units, own, hits[name], scoring) for name in CONTROLS}
    choice = Choice(EDITS, best, int(choosing.sum()), share(units, own, scoring), leads)
    return Edited(pairs.assign(chooses=choosing), hits, choice)


def hit_rates(
    model: Model,
    stimuli: Stimuli = None,
    *,
    pairs: int = 100,
    methods: Sequence[str] | None = None,
    own_maps: OwnMaps | None = None,
    steps: int = 64,
    baseline: int = 128,
    **options: Unpack[SetOptions],
) -> pd.DataFrame:
    """The check alone, with every method on every pair that flips: rows as in a summary, from the most hits down.

    `own_maps` names functions that make a map of a `Subject`.
    """
    SAME_DIFFERENT.require(model.task, model.name)
    if not model.can_answer:
        raise model.lacks_head(model.task.name)
    held_out, rows = HeldOut.gather(model, stimuli, selection.DEFAULT_SETS, pairs, options), []
    methods = Explainer(model).methods if methods is None else methods
    for each in held_out.sets:
        copies = _copies(each, held_out)
        flips = find_flips(model, copies, held_out.seed)
        hits = find_hits(model, copies, flips["edit"], held_out.seed, methods, steps, baseline, own_maps)
        edited = Edited(_pairs(copies, flips), hits)
        estimates = edited.estimates()
        rows += [summary_rows(each.name, name, estimates[name]) for name in (EDITS, *edited.ranking())]
    return stack(rows)[["stimuli", "condition", "metric", "value", "low", "high", "n"]]


def _lead(units: Units, hits: AnyFloat, control: AnyFloat, rows: Mask) -> Estimate:
    """From each rate's own interval, since a map that has hit every time may still miss."""
    return (share(units, hits, rows) + share(units, control, rows).scaled(-1)).within(-1, 1)


def _copies(stimuli: StimulusSet, held_out: HeldOut) -> ComposedSet:
    # Only a pool that a design drew from is known to be unseen as a whole.
    return copies_of(factorial.as_pool(stimuli), held_out.seed, whole_pool=stimuli.name in held_out.drawn)


def _pairs(copies: StimulusSet, flips: Arrays) -> pd.DataFrame:
    columns = ["trial", *slot_columns(copies.trials, "object", "copy_of")]
    return copies.trials[columns].assign(**flips).reset_index(drop=True)
