"""Accuracy by class, for the task classify."""

from collections.abc import Mapping

import pandas as pd

from probe.analyses import scoring
from probe.analyses.charts import Dots
from probe.analyses.result import Result, stack
from probe.analyses.wording import listing, percent
from probe.stats.evidence import LEAST_TRIALS, reliably_below
from probe.stats.intervals import Estimate, Units, share
from probe.tasks import NO_ANSWER, Task

PREFIX = "label="  # as `--by label` would name it
MOST_CLASSES_SHOWN = 20  # with more, there is no chart, and the table starts folded
MOST_NAMED = 4
METHOD = (
    "A class’s accuracy is the share of its pictures that were given its name. The intervals of the classes are not "
    "widened for their number, so the lowest and the highest may differ by chance."
)


def summarise(scored: pd.DataFrame, task: Task, units: Units) -> dict[str, Estimate]:
    """The accuracy of each class that has trials."""
    labels = scored["label"].to_numpy()
    return {task.choices[label]: share(units, scored["correct"], labels == label) for label in sorted(set(labels))}


def present(result: Result, by_set: Mapping[str, Mapping[str, Estimate]]) -> None:
    task = result.task
    estimates = {
        name: {PREFIX + choice: {"accuracy": accuracy} for choice, accuracy in classes.items()}
        for name, classes in by_set.items()
    }
    result.summary = stack([result.summary, scoring.summary_of(estimates)])
    result.labels |= {PREFIX + choice: f"Class “{choice}”" for choice in task.choices}
    result.method.append(METHOD)
    if len(task.choices) > MOST_CLASSES_SHOWN:
        result.folded[PREFIX] = "By class"
    for name, classes in by_set.items():
        result.details += _in_words(name, classes, result.trials[result.trials["stimuli"] == name], task)
        if len(classes) <= MOST_CLASSES_SHOWN:
            rows = tuple((name, PREFIX + choice, choice) for choice in classes)
            result.charts.append(Dots(f"{name}: accuracy by class", (("accuracy", "Accuracy"),), rows, task.chance))


def _in_words(name: str, classes: Mapping[str, Estimate], scored: pd.DataFrame, task: Task) -> list[str]:
    lines = []
    if len(values := {accuracy.value for accuracy in classes.values()}) > 1:
        lines.append(f"By class, accuracy on {name} runs from {min(values):.1%} to {max(values):.1%}.")
        worst = min(classes, key=lambda choice: classes[choice].value)
        accuracy = classes[worst]
        others = share(accuracy.units, scored["correct"], ~accuracy.rows)
        has_enough = accuracy.units.independent(accuracy.rows) >= LEAST_TRIALS
        if reliably_below(accuracy + others.scaled(-1), 0, len(classes)) and has_enough:
            lines[-1] += f" At {percent(accuracy)}, “{worst}” is reliably below the other classes taken together."
    errors = scored[~scored["correct"] & (scored["decision"] != NO_ANSWER)].value_counts(["label", "decision"])
    if len(errors) and errors.iloc[0] > max([1, *errors.iloc[1:]]):  # only one that stands alone is named
        truth, answer = (task.choices[label] for label in errors.index[0])
        count = f"{errors.iloc[0]:,} of its {classes[truth].n:,} pictures"
        lines.append(f"The commonest error on {name} was to call “{truth}” “{answer}”, for {count}.")
    if absent := [f"“{choice}”" for choice in task.choices if choice not in classes]:
        lines.append(f"{name} tests no picture of {listing(absent, MOST_NAMED)}. Every class could still be answered.")
    return lines
