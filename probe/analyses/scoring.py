"""What the behavioural analyses share: scoring trials, measuring the answers, and picking errors to show."""

import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np
import pandas as pd

from probe.analyses.charts import ACCURACY_AND_AUC, Labels
from probe.analyses.result import Result, stack, summary_rows
from probe.arrays import AnyFloat, Float64, Mask
from probe.console import say
from probe.metrics import Metric
from probe.observers import Answers, Observer
from probe.stats.decisions import choice_metrics, same_different_metrics
from probe.stats.intervals import Estimate, Estimates, Units, share
from probe.stimuli import FinishedSet, StimulusSet
from probe.tasks import CLASSIFY, NO_ANSWER, SAME_DIFFERENT, Task
lazy from probe.models.model import Model

MAIN_SETS = ("SQU", "ALPH", "SHA", "NAT")
LABELS = dict(reversed(SAME_DIFFERENT.words.items()))  # in the order in which results show them
TASK_COLUMN = "scored_task"  # names the task of a scored table, unless that is same-different
ERRORS_SHOWN = 6
LONGEST_QUOTE = 80  # characters of what an observer said, under a picture

INTERVAL_METHOD = (
    "Intervals are 95%. They resample objects, because trials that share one are not independent; where objects are "
    "unknown or images are held out, they resample images. "
    "Where all objects were answered alike, the interval is the binomial bound on their number, or on "
    "that of the trials if they are fewer. An effect is called reliable if it rests on at least six distinct "
    "trials and its interval excludes zero or chance, after widening for the number of candidates (Bonferroni)."
)
SIGNAL_METHOD = "d′ and the criterion add half a trial to each count; a negative criterion is a leaning towards “same”."
UNANSWERED_METHOD = (
    "A trial without an answer is neither “same” nor “different”. It counts as wrong, in d′ too, and the criterion "
    "leaves it out."
)
INFINITE_METHOD = (
    "Some margins are infinite, since a choice had the score −∞. They rank beyond all others, and no mean or chart is "
    "made of margins that include them."
)

METRICS = {
    "accuracy": Metric("Accuracy", "The share of trials that were answered rightly.", "%"),
    "auc": Metric("AUC", "The chance that the margins rank two trials of opposite labels rightly.", decimals=3),
    "p_same": Metric("Answered “same”", "The share of “same” answers, over all trials.", "%"),
    "hit_rate": Metric("Rightly “same”", "The share of “same” trials that were called so.", "%", tabled=False),
    "false_same_rate": Metric("Wrongly “same”", "The share of “different” trials that were called “same”.", "%"),
    "rejection_rate": Metric(
        "Rightly “different”", "The share of “different” trials that were called so.", "%", tabled=False
    ),
    "d_prime": Metric("d′", "The sum of the probits of the two labels’ accuracies.", decimals=2),
    "criterion": Metric("Criterion", "The bias of signal detection theory. Below 0, it leans to “same”.", decimals=2),
    "adjusted_accuracy": Metric(
        "Adjusted for chance", "The mean of each label’s accuracy, scaled so that guessing scores 0.", "%", tabled=False
    ),
    "unanswered": Metric("No answer", "The share of trials without an answer, which count as wrong.", "%"),
}


def is_model(observer: Observer) -> TypeGuard[Model]:
    """Without importing `Model`, which takes torch."""
    return observer.has_insides


def score(observer: Observer, *sets: StimulusSet) -> list[pd.DataFrame]:
    """Each set's trial table, with the observer's answers. A model takes the sets, of one canvas, in one pass."""
    for stimuli in sets:
        if stimuli.task.classifies and not observer.task.classifies and is_model(observer):
            raise observer.lacks_head(CLASSIFY, stimuli.folder if isinstance(stimuli, FinishedSet) else "FOLDER")
        observer.task.require(stimuli.task, stimuli.name)
    say(f"Scoring {sum(map(len, sets)):,} images of {sets[0].name} with {observer.name}.")
    tables = [with_answers(*pair) for pair in zip(sets, observer.answer_all(sets), strict=True)]
    for stimuli, table in zip(sets, tables, strict=True):
        if isinstance(stimuli, FinishedSet):
            table["file_digest"] = stimuli.file_digests()
    return tables


def with_answers(stimuli: StimulusSet, answers: Answers | AnyFloat) -> pd.DataFrame:
    """With `decision` and `correct`, and with `margin`, scores or what was `said` if there are any.

    An array is the margins of two choices.
    """
    answers = answers if isinstance(answers, Answers) else Answers.from_scores(answers)
    scores = _score_columns(stimuli.task)
    trials = stimuli.trials.drop(columns=["stimuli", "margin", "said", TASK_COLUMN, *scores], errors="ignore")
    trials.insert(0, "stimuli", stimuli.name)
    if stimuli.task != SAME_DIFFERENT:
        trials[TASK_COLUMN] = stimuli.task.name
    if answers.margins is not None:
        trials["margin"] = answers.margins
    elif answers.scores is not None:
        trials = pd.concat([trials, pd.DataFrame(answers.scores, trials.index, scores)], axis=1)
    if answers.texts is not None:
        trials["said"] = list(answers.texts)
    trials = trials.assign(decision=answers.labels, correct=answers.labels == trials["label"], **answers.measures)
    return with_readings(trials, answers)


def with_readings(trials: pd.DataFrame, answers: Answers) -> pd.DataFrame:
    if not answers.readings:
        return trials
    columns = {
        of_reading(column, name): values
        for name, each in answers.readings.items()
        for column, values in {"decision": each.labels, "margin": each.margins, "said": each.texts}.items()
        if values is not None
    }
    return pd.concat([trials.drop(columns=list(columns), errors="ignore"), pd.DataFrame(columns, trials.index)], axis=1)


def of_reading(column: str, reading: str) -> str:
    return f"{column}_of_{reading}"


def as_read(scored: pd.DataFrame, reading: str) -> pd.DataFrame:
    """The table with the answers of one of the observer's `readings`."""
    own = {
        name: scored[of_reading(name, reading)]
        for name in ("decision", "margin")
        if of_reading(name, reading) in scored
    }
    return scored.drop(columns="margin", errors="ignore").assign(**own, correct=own["decision"] == scored["label"])


def _score_columns(task: Task) -> list[str]:
    return [f"score_{choice}" for choice in task.choices]


def under_conditions(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """One table, whose `condition` is each part's key, and whose `layout` is each trial's index in its part."""
    names = ["condition", "layout"]
    return pd.concat(tables, names=names).drop(columns=names, errors="ignore").reset_index()


def measure(
    scored: pd.DataFrame, task: Task | None = None, units: Units | None = None, rows: Mask | None = None
) -> dict[str, Estimate]:
    """The metrics of a scored table's decisions, or of those in `rows`. Estimates with one `units` can be combined.

    A table from `score` needs no `task`. Any other is taken to be same-different without one.
    """
    if task is None and TASK_COLUMN not in scored:
        task = SAME_DIFFERENT
    if task is not None:
        task.check(scored["label"].unique(), "The table", "Pass its task: scoring.measure(table, task).")
        if len(task.choices) > 2:
            scored = scored.drop(columns="margin", errors="ignore")
    units = units or Units(scored)
    rows = np.ones(len(scored), bool) if rows is None else rows
    decisions = scored["decision"] if "decision" in scored else (scored["margin"] > 0).astype(int)
    margins = scored["margin"] if "margin" in scored and scored["margin"][rows].notna().all() else None
    if task == SAME_DIFFERENT:
        estimates = same_different_metrics(units, decisions, scored["label"], rows, margins)
    else:
        estimates = choice_metrics(units, decisions, scored["label"], rows, margins)
    if (decisions[rows] == NO_ANSWER).any():
        estimates["unanswered"] = share(units, decisions == NO_ANSWER, rows)
    return {name: replace(estimate, metric=METRICS[name]) for name, estimate in estimates.items()}


def summary_of(estimates: Mapping[str, Estimates], only: Collection[str] | None = None) -> pd.DataFrame:
    """The rows of a summary, from each set's estimates: of all metrics, or `only` of these."""
    return stack(
        summary_rows(name, condition, {key: each for key, each in metrics.items() if only is None or key in only})
        for name, conditions in estimates.items()
        for condition, metrics in conditions.items()
    )


def charted(scored: pd.DataFrame) -> Labels:
    """Accuracy, and AUC if there are margins."""
    return ACCURACY_AND_AUC if "margin" in scored else ACCURACY_AND_AUC[:1]


def has_finite_margins(scored: pd.DataFrame) -> bool:
    """Only these can be averaged or drawn. A choice that is ruled out gives an infinite one."""
    return "margin" in scored and not np.isinf(scored["margin"]).any()


def metric_method(scored: pd.DataFrame, task: Task) -> list[str]:
    """Explains the metrics that these trials give, and no others."""
    sentences = []
    if "margin" in scored:
        sentences.append(
            f"The margin is the score for “{task.choices[1]}” minus that for “{task.choices[0]}”; a model’s scores are "
            "its logits. AUC ranks the margins, so it stays high when only the threshold is misplaced."
        )
        if not has_finite_margins(scored):
            sentences.append(INFINITE_METHOD)
    if task == SAME_DIFFERENT:
        sentences.append(SIGNAL_METHOD)
        if (scored["decision"] == NO_ANSWER).any():
            sentences.append(UNANSWERED_METHOD)
    return [" ".join(sentences)] if sentences else []


def add_errors(result: Result, number: int, name: str, parts: Sequence[tuple[str, StimulusSet, pd.DataFrame]]) -> None:
    """A gallery of the errors among (words, set, its scored trials): the most confident, or else a sample."""
    rng, errors = np.random.default_rng(0), []
    for words, stimuli, scored in parts:
        scores = _scores(scored, stimuli.task)
        priority = rng.random(len(scored)) if scores is None else _lead_over_truth(scored, scores)
        errors += [(priority[row], words, stimuli, scored, row) for row in np.flatnonzero(~scored["correct"])]
    errors.sort(key=lambda error: -error[0])

    pictures, captions, names = [], [], []
    for _, words, stimuli, scored, row in errors[:ERRORS_SHOWN]:
        pictures.append(stimuli.images([int(row)])[0])
        captions.append(_caption(words, scored.iloc[row], stimuli.task))
        names.append(_picture_name(stimuli.trials.iloc[row]))
    has_scores = any(_scores(scored, stimuli.task) is not None for _, stimuli, scored in parts)
    title = f"{name}: {'the most confident errors' if has_scores else 'a sample of the errors'}"
    result.add_gallery(title, f"errors_{number}", np.array(pictures, np.uint8), captions, names=names)


def _picture_name(trial: pd.Series[Any]) -> str:
    """The trial, and its file where that is another name."""
    name, file = str(trial["trial"]), str(trial.get("file", ""))
    return name if file in name else f"{name}, from {file}"


def _scores(scored: pd.DataFrame, task: Task) -> Float64 | None:
    """[trials, choices]"""
    if "margin" in scored:
        return np.column_stack([np.zeros(len(scored)), scored["margin"]])
    columns = _score_columns(task)
    return scored[columns].to_numpy(float) if set(columns) <= set(scored) else None


def _lead_over_truth(scored: pd.DataFrame, scores: Float64) -> Float64:
    """How far the answer outscored the right one. To give no answer shows no confidence."""
    rows, decisions = np.arange(len(scored)), scored["decision"].to_numpy()
    scores = np.nan_to_num(scores)  # one infinite score minus another has no value
    lead = scores[rows, decisions] - scores[rows, scored["label"].to_numpy(int)]
    return np.where(decisions == NO_ANSWER, -np.inf, lead)


def shortened(said: str) -> str:
    return textwrap.shorten(said, LONGEST_QUOTE, placeholder="…")


def _caption(words: str, trial: pd.Series[Any], task: Task) -> str:
    text = "given no answer" if trial["decision"] == NO_ANSWER else f"called “{task.words[trial['decision']]}”"
    if task != SAME_DIFFERENT:
        words = f"{words} “{task.words[trial['label']]}”".lstrip()
    if "margin" in trial:
        text += f" (margin {trial['margin']:+{'.1f' if abs(trial['margin']) >= 0.1 else '.1g'}})"
    if "said" in trial:
        text += f": “{shortened(str(trial['said']))}”"
    return f"{words}, {text}" if words else text[0].upper() + text[1:]
