"""What the behavioural analyses share: scoring trials, picking errors to show, and putting shares in words."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probe.analyses.statistics import Estimate
from probe.stimuli import StimulusSet
from probe.stimuli.pixels import Pixels

if TYPE_CHECKING:
    from probe.models.model import Model

ERRORS_SHOWN = 6

INTERVAL_METHOD = (
    "Intervals are 95%. They resample objects rather than images, because trials that share an object are not "
    "independent. Where every object gave the same answer, the interval is the binomial bound on their number."
)
METRIC_METHOD = (
    "The margin is the “same” logit minus the “different” logit, and the model answers “same” when it is "
    "positive. AUC ranks the margins, so it stays high when only the threshold is misplaced. d′ and the "
    "criterion add half a trial to each count; a negative criterion is a leaning towards “same”."
)


def score(model: "Model", stimuli: StimulusSet) -> pd.DataFrame:
    """The trial table, with the model's margin and answer."""
    margins = model.margins(stimuli).astype(float)
    decisions = (margins > 0).astype(int)
    scored = stimuli.trials.assign(margin=margins, decision=decisions, correct=decisions == stimuli.trials["label"])
    scored.insert(0, "stimuli", stimuli.name)
    return scored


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


def listing(items: Sequence[str]) -> str:
    return " and ".join([", ".join(items[:-1]), items[-1]] if len(items) > 1 else items)
