"""What the behavioural analyses share: scoring trials, measuring the answers, and picking errors to show."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from probe.arrays import AnyFloat, Mask
from probe.console import say
from probe.metrics import Metric
from probe.observers import Answers, Observer
from probe.stats.decisions import same_different_metrics, share_by_label
from probe.stats.intervals import Estimate, Units, share
from probe.stimuli import StimulusSet
from probe.stimuli.pictures.pixels import Pixels
from probe.tasks import NO_ANSWER, SAME_DIFFERENT, Task

MAIN_SETS = ("SQU", "ALPH", "SHA", "NAT")
LABELS = dict(reversed(SAME_DIFFERENT.words.items()))  # in the order in which results show them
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


METRICS = {
    "accuracy": Metric("Accuracy", "The share of trials that were answered rightly.", "%"),
    "auc": Metric("AUC", "The chance that a “same” trial has a larger margin than a “different” one.", decimals=3),
    "p_same": Metric("Answered “same”", "The share of “same” answers, over all trials.", "%"),
    "hit_rate": Metric("Rightly “same”", "The share of “same” trials that were called so.", "%", tabled=False),
    "false_same_rate": Metric("Wrongly “same”", "The share of “different” trials that were called “same”.", "%"),
    "d_prime": Metric("d′", "The probit of the hit rate, minus that of the false “same” rate.", decimals=2),
    "criterion": Metric("Criterion", "Minus the mean of those two probits. Below 0, it leans to “same”.", decimals=2),
    "unanswered": Metric("No answer", "The share of trials without an answer, which count as wrong.", "%"),
}


def score(observer: Observer, *sets: StimulusSet) -> list[pd.DataFrame]:
    """Each set's trial table, with the observer's answers. A model takes the sets, of one canvas, in one pass."""
    for stimuli in sets:
        observer.task.require(stimuli.task, stimuli.name)
    say(f"Scoring {sum(map(len, sets)):,} images of {sets[0].name} with {observer.name}.")
    return [with_answers(*pair) for pair in zip(sets, observer.answer_all(sets), strict=True)]


def with_answers(stimuli: StimulusSet, answers: Answers | AnyFloat) -> pd.DataFrame:
    """With `decision` and `correct`, and with `margin`, scores or what was `said` if there are any.

    An array is the margins of two choices.
    """
    answers = answers if isinstance(answers, Answers) else Answers.from_scores(answers)
    trials = stimuli.trials.drop(columns="stimuli", errors="ignore")
    trials.insert(0, "stimuli", stimuli.name)
    if answers.margins is not None:
        trials["margin"] = answers.margins
    elif answers.scores is not None:
        trials[[f"score_{choice}" for choice in stimuli.task.choices]] = answers.scores
    if answers.texts is not None:
        trials["said"] = list(answers.texts)
    return trials.assign(decision=answers.labels, correct=answers.labels == trials["label"])


def under_conditions(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """One table, whose `condition` is each part's key, and whose `layout` is each trial's index in its part."""
    names = ["condition", "layout"]
    return pd.concat(tables, names=names).drop(columns=names, errors="ignore").reset_index()


def measure(
    scored: pd.DataFrame, task: Task = SAME_DIFFERENT, units: Units | None = None, rows: Mask | None = None
) -> dict[str, Estimate]:
    """The metrics of a scored table's decisions, or of those in `rows`. Estimates with one `units` can be combined."""
    task.check(scored["label"].unique(), "The table")
    units = units or Units(scored)
    rows = np.ones(len(scored), bool) if rows is None else rows
    decisions = scored["decision"] if "decision" in scored else (scored["margin"] > 0).astype(int)
    if task == SAME_DIFFERENT:
        margins = scored["margin"] if "margin" in scored and scored["margin"][rows].notna().all() else None
        estimates = same_different_metrics(units, decisions, scored["label"], rows, margins)
    else:
        estimates = {"accuracy": share_by_label(units, decisions == scored["label"], scored["label"], rows)}
    if (decisions[rows] == NO_ANSWER).any():
        estimates["unanswered"] = share(units, decisions == NO_ANSWER, rows)
    return {name: replace(estimate, metric=METRICS[name]) for name, estimate in estimates.items()}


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
