"""What the behavioural analyses share: scoring trials, picking errors to show, and putting shares in words."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probe.console import say
from probe.stats.intervals import Estimate, Units, decision_metrics
from probe.stimuli import StimulusSet
from probe.stimuli.pictures.pixels import Pixels

if TYPE_CHECKING:
    from probe.models.model import Model

MAIN_SETS = ("SQU", "ALPH", "SHA", "NAT")
LABELS = {1: "same", 0: "different"}
ERRORS_SHOWN = 6

INTERVAL_METHOD = (
    "Intervals are 95%. They resample objects rather than images, because trials that share an object are not "
    "independent. Where every object gave the same answer, the interval is the binomial bound on their number, or on "
    "that of the trials if they are fewer. An effect is called reliable if it rests on at least six distinct "
    "trials and its interval excludes zero or chance, after widening for the number of candidates (Bonferroni)."
)
METRIC_METHOD = (
    "The margin is the “same” logit minus the “different” logit, and the model answers “same” when it is "
    "positive. AUC ranks the margins, so it stays high when only the threshold is misplaced. d′ and the "
    "criterion add half a trial to each count; a negative criterion is a leaning towards “same”."
)


def score(model: "Model", *sets: StimulusSet) -> list[pd.DataFrame]:
    """Each set's trial table, with the model's margin and answer. The sets, of one canvas, share a pass."""
    joined = _Joined(sets)
    say(f"Scoring {len(joined):,} images of {sets[0].name} with {model.name}.")
    margins = np.split(model.margins(joined), joined.starts[1:-1])
    return [with_answers(*pair) for pair in zip(sets, margins, strict=True)]


def with_answers(stimuli: StimulusSet, margins: NDArray[np.floating]) -> pd.DataFrame:
    decisions, trials = (margins > 0).astype(int), stimuli.trials.drop(columns="stimuli", errors="ignore")
    trials.insert(0, "stimuli", stimuli.name)
    return trials.assign(margin=margins.astype(float), decision=decisions, correct=decisions == trials["label"])


def under_conditions(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """One table, whose `condition` is each part's key, and whose `layout` is each trial's index in its part."""
    names = ["condition", "layout"]
    return pd.concat(tables, names=names).drop(columns=names, errors="ignore").reset_index()


def measure(scored: pd.DataFrame) -> dict[str, Estimate]:
    """The decision metrics over all the trials of a scored table."""
    return decision_metrics(Units(scored), scored["margin"], scored["label"], np.ones(len(scored), bool))


class _Joined:
    """Several sets, end to end."""

    def __init__(self, sets: Sequence[StimulusSet]) -> None:
        self.sets, self.starts = sets, np.cumsum([0, *map(len, sets)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    @property
    def canvas(self) -> int:
        return self.sets[0].canvas

    def for_input(self, size: int) -> "_Joined":
        return _Joined([each.for_input(size) for each in self.sets])

    def images(self, rows: NDArray[np.intp]) -> Pixels:
        owners = np.searchsorted(self.starts, rows, side="right") - 1
        batch = np.empty((len(rows), self.canvas, self.canvas, 3), np.uint8)
        for owner in np.unique(owners):
            batch[owners == owner] = self.sets[owner].images(rows[owners == owner] - self.starts[owner])
        return batch


def worst_errors(parts: Sequence[tuple[str, StimulusSet, pd.DataFrame]]) -> tuple[Pixels, list[str]]:
    """Pictures and captions of the most confident errors among (words, set, its scored trials)."""
    errors = [
        (abs(margin), margin, words, stimuli, row)
        for words, stimuli, scored in parts
        for row, (margin, correct) in enumerate(zip(scored["margin"], scored["correct"], strict=True))
        if not correct
    ]
    errors = sorted(errors, key=lambda error: -error[0])[:ERRORS_SHOWN]
    pictures = np.array([stimuli.images([row])[0] for *_, stimuli, row in errors], np.uint8)
    captions = [
        f"{words}{', c' if words else 'C'}alled “{'same' if margin > 0 else 'different'}” (margin {margin:+.1f})"
        for _, margin, words, _, _ in errors
    ]
    return pictures, captions


def percent(estimate: Estimate) -> str:
    return f"{estimate.value:.1%} ({100 * estimate.low:.1f}–{100 * estimate.high:.1f})"


def number(estimate: Estimate, decimals: int = 2) -> str:
    value, low, high = (f"{x:z.{decimals}f}".replace("-", "−") for x in (estimate.value, estimate.low, estimate.high))
    return f"{value} ({low} to {high})"


def listing(items: Sequence[str], most: int | None = None) -> str:
    if most and len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return " and ".join([", ".join(items[:-1]), items[-1]] if len(items) > 1 else items)


def extremes(shares: Mapping[str, Estimate]) -> str:
    """The lowest and the highest, each followed by its key, such as "on SQU"."""
    ranked = [f"{percent(shares[where])} {where}" for where in sorted(shares, key=lambda where: shares[where].value)]
    return f"is {ranked[0]}" if len(ranked) == 1 else f"runs from {ranked[0]} to {ranked[-1]}"


def points(estimate: Estimate) -> str:
    value, low, high = (f"{100 * x:+z.1f}".replace("-", "−") for x in (estimate.value, estimate.low, estimate.high))
    return f"{value} points ({low} to {high})"
