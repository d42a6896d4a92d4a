"""How well does the model judge objects of kinds that it was not trained on? (Tables 1, 3 and 11; A.11.)"""

from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd

from probe.analyses import paper, scoring, selection
from probe.analyses.charts import Chart, Dots, Heatmap, Margins
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli
from probe.analyses.registry import analysis
from probe.analyses.result import PAPER_STYLE, Result, TableStyle, stack
from probe.analyses.scoring import MAIN_SETS
from probe.analyses.sections import classes, conditions, rotation, trained_invariances
from probe.analyses.wording import extremes, listing, points
from probe.metrics import Metric
from probe.observers import Observer
from probe.stats.evidence import beats_chance, ranks_pairs, reliably_above
from probe.stats.folds import thresholds_from_other_objects
from probe.stats.intervals import Estimate, Estimates, Units, difference, mean, share
from probe.stimuli import SceneSet, StimulusSet
from probe.tasks import NO_ANSWER, SAME_DIFFERENT, Task

MOST_CHOICES_SHOWN = 20  # with more, the confusion matrix is only saved

METRICS = {
    "refit_accuracy": Metric("Refitted", "The accuracy with the best threshold, fitted on other objects.", "%"),
    "refit_gain": Metric("Gain by refitting", "The refitted accuracy minus the accuracy.", "points", tabled=False),
}
THRESHOLD_METHOD = (
    "The refitted accuracy is what would be reached with the best threshold on the margin for that set. Each "
    "trial’s threshold is fitted on trials that show other objects (or other images, if ids are unknown). "
    "What it gains is the part of a failure that is only a misplaced threshold."
)


@analysis(needs=["answers"])
def generalization(
    model: Observer,
    stimuli: Stimuli = None,
    *,
    trials: int = 512,
    by: conditions.By = None,
    **options: Unpack[SetOptions],
) -> Result:
    """Accuracy on any sets of any task, and how much of a failure is only a misplaced threshold."""
    selection.require_a_set(model, stimuli)
    held_out = HeldOut.gather(model, stimuli, MAIN_SETS, trials, options)
    conditions.prepare(held_out, by)
    held_out.map(lambda each: each.prepare())
    scored = held_out.map(lambda each: measure(model, each))
    summaries = {each.name: summarise(each, scored[each.name]) for each in held_out.sets}
    breakdowns = {name: conditions.summarise(each, model.task, by) for name, each in scored.items()}
    return conditions.present(present(model, held_out, scored, summaries), breakdowns)


def measure(observer: Observer, stimuli: StimulusSet) -> pd.DataFrame:
    """The scored trials. Margins come with a `threshold` that was fitted on other objects."""
    scored = scoring.score(observer, stimuli)[0].assign(condition="all")
    return _with_thresholds(scored) if "margin" in scored else scored


def _with_thresholds(scored: pd.DataFrame) -> pd.DataFrame:
    """On equally many trials of each label, or the threshold would gain by favouring the commoner one."""
    scored = scored.drop(columns="threshold", errors="ignore")
    by_label = scored.sample(frac=1, random_state=0).groupby("label")
    if by_label.ngroups < 2:
        return scored
    balanced = scored[by_label.cumcount().reindex(scored.index) < by_label.size().min()]
    thresholds = thresholds_from_other_objects(balanced, balanced["margin"], balanced["label"])
    return scored.assign(threshold=pd.Series(thresholds, balanced.index))


class Summary(NamedTuple):
    """Of one set."""

    metrics: dict[str, Estimate]
    confusion: pd.DataFrame  # counts, with a row for each label that occurs and a column for each decision
    by_rotation: Estimates | None  # if the set is rendered
    by_class: dict[str, Estimate] | None  # if the task is classify


def summarise(stimuli: StimulusSet, scored: pd.DataFrame) -> Summary:
    units, labels = Units(scored), list(_in_order_shown(stimuli.task))
    metrics = scoring.measure(scored, stimuli.task, units)
    if "margin" in scored:
        metrics |= _of_margins(scored, stimuli.task, units)
    counts = pd.crosstab(scored["label"], scored["decision"])
    truths = [label for label in labels if label in counts.index]
    confusion = counts.reindex(index=truths, columns=[*labels, NO_ANSWER], fill_value=0)
    by_rotation = rotation.summarise(scored) if isinstance(stimuli, SceneSet) else None
    by_class = classes.summarise(scored, stimuli.task, units) if stimuli.task.classifies else None
    return Summary(metrics, confusion, by_rotation, by_class)


def _of_margins(scored: pd.DataFrame, task: Task, units: Units) -> dict[str, Estimate]:
    metrics = {}
    if "threshold" in scored and scored["threshold"].notna().any():
        fitted = scored["threshold"].notna().to_numpy()
        refit = (scored["margin"] > scored["threshold"]) == scored["label"]
        refit &= scored["decision"] != NO_ANSWER  # which no threshold mends
        metrics["refit_accuracy"] = share(units, refit, fitted)
        metrics["refit_gain"] = difference(units, refit, scored["correct"], fitted)
    for label, choice in _in_order_shown(task).items():
        rows = (scored["label"] == label).to_numpy()
        if rows.any() and scoring.has_finite_margins(scored[rows]):
            metrics[f"margin_{choice}"] = mean(units, scored["margin"], rows)
    return metrics


def _in_order_shown(task: Task) -> dict[int, str]:
    return scoring.LABELS if task == SAME_DIFFERENT else task.words


def present(
    observer: Observer, held_out: HeldOut, scored: dict[str, pd.DataFrame], summaries: dict[str, Summary]
) -> Result:
    task, trials = observer.task, stack(scored.values())
    confusion = _confusion_table(summaries, task)
    method = [_task_in_words(task), *scoring.metric_method(trials, task)]
    if "margin" in trials:
        method.append(THRESHOLD_METHOD)
    finding = [_accuracy_in_words(observer, summaries), *_threshold_in_words(summaries)]
    if recurring := [each.name for each in held_out.sets if each.hold_out == "images"]:
        finding.append(f"On {listing(recurring)}, images were held out, not objects.")
    result = Result(
        title="Generalization",
        finding=" ".join(finding),
        details=paper.quoted(held_out.sets),
        notes=[*trained_invariances.conflicts(observer, held_out.sets)],
        summary=scoring.summary_of({name: {"all": each.metrics} for name, each in summaries.items()}),
        trials=trials,
        method=[*method, scoring.INTERVAL_METHOD],
        skipped=held_out.skipped,
        task=task,
        metrics=METRICS | {f"margin_{choice}": _mean_margin(choice) for choice in task.choices},
        paired={"accuracy": "correct"},
        charts=_charts(trials, summaries, confusion, task),
        tables={
            "stimuli": held_out.table(),
            "confusion": confusion,
            "paper": paper.beside(observer, held_out.sets, "all"),
        },
        table_styles={"confusion": TableStyle(role="saved"), "paper": PAPER_STYLE},
    )
    rendered = {name: each.by_rotation for name, each in summaries.items() if each.by_rotation is not None}
    rotation.present(result, rendered)
    if by_class := {name: each.by_class for name, each in summaries.items() if each.by_class}:
        classes.present(result, by_class)
    for number, each in enumerate(held_out.sets):
        scoring.add_errors(result, number, each.name, [("", each, scored[each.name])])
    return result


def _mean_margin(choice: str) -> Metric:
    return Metric(f"Margin, “{choice}”", f"The mean margin of the “{choice}” trials.", decimals=2, tabled=False)


def _confusion_table(summaries: dict[str, Summary], task: Task) -> pd.DataFrame:
    counts = pd.concat({name: each.confusion for name, each in summaries.items()}, names=["stimuli", "truth"])
    if not counts[NO_ANSWER].any():
        counts = counts.drop(columns=NO_ANSWER)
    headings = {label: f"answered_{choice}" for label, choice in task.words.items()} | {NO_ANSWER: "unanswered"}
    return (
        counts.rename(index=task.words, level="truth").rename(columns=headings).rename_axis(columns=None).reset_index()
    )


def _charts(trials: pd.DataFrame, summaries: dict[str, Summary], confusion: pd.DataFrame, task: Task) -> list[Chart]:
    rows, metrics = tuple((name, "all", name) for name in summaries), scoring.charted(trials)
    charts: list[Chart] = [Dots(listing([words for _, words in metrics]), metrics, rows, task.chance)]
    if "margin" in trials:
        refitted = (("accuracy", "Accuracy"), ("refit_accuracy", "Refitted"))
        charts.append(Dots("With a refitted threshold", refitted, rows, task.chance))
    if scoring.has_finite_margins(trials) and task == SAME_DIFFERENT:  # the chart's axis names those two choices
        labels = [(name, int(label)) for name, each in summaries.items() for label in each.confusion.index]
        by_class = tuple((name, "all", label, f"{name}, {task.choices[label]}") for name, label in labels)
        charts.append(Margins("Margins by class", by_class))
    if len(task.choices) <= MOST_CHOICES_SHOWN:
        charts.append(_confusion_chart(confusion, task))
    return charts


def _confusion_chart(confusion: pd.DataFrame, task: Task) -> Heatmap:
    counts = np.asarray(confusion.drop(columns=["stimuli", "truth"]))
    answers = list(_in_order_shown(task).values())
    if "unanswered" in confusion:
        answers.append("no answer")
    is_one_set = task.classifies and confusion["stimuli"].nunique() == 1
    return Heatmap(
        "Confusion",
        "Truth",
        "Answer",
        rows=tuple(confusion["truth"] if is_one_set else confusion["stimuli"] + ", " + confusion["truth"]),
        columns=tuple(answers),
        values=tuple(map(tuple, (counts / counts.sum(axis=1, keepdims=True)).tolist())),
        texts=tuple(map(tuple, counts.astype(str).tolist())),
        caption="Numbers of trials, shaded by their share of the row.",
    )


def _task_in_words(task: Task) -> str:
    choices = listing([f"“{choice}”" for choice in _in_order_shown(task).values()], MOST_CHOICES_SHOWN)
    return f"The question is “{task.question}” The choices are {choices}, so chance is {task.chance:.1%}."


def _accuracy_in_words(observer: Observer, summaries: dict[str, Summary]) -> str:
    accuracy = {f"on {name}": each.metrics["accuracy"] for name, each in summaries.items()}
    chance = "" if observer.task == SAME_DIFFERENT else f", where chance is {observer.task.chance:.1%}"
    words = f"The accuracy of {observer.name} {extremes(accuracy)}{chance}."
    # Of a set with one label, the caveats speak.
    unproven = [name for name, each in summaries.items() if len(each.confusion) > 1 and not beats_chance(each.metrics)]
    return f"{words} It is not reliably above chance on {listing(unproven)}." if unproven else words


def _threshold_in_words(summaries: dict[str, Summary]) -> list[str]:
    mended = []
    for name, each in summaries.items():
        gain = each.metrics.get("refit_gain")
        if gain and reliably_above(gain, 0, len(summaries)) and ranks_pairs(each.metrics):
            errors = 1 - each.metrics["refit_accuracy"].value + gain.value
            mended.append(f"{gain.value / errors:.0%} of its errors on {name}, for {points(gain)}")
    return [f"A better threshold alone would remove {'; and '.join(mended)}."] if mended else []
