"""How well does the model judge objects of kinds that it was not trained on? (Tables 1, 3 and 11; A.11.)"""

from typing import TYPE_CHECKING, Unpack

import pandas as pd

from probe.analyses import paper, scoring
from probe.analyses.charts import ACCURACY_AND_AUC, Dots, Heatmap, Margins
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli
from probe.analyses.registry import analysis
from probe.analyses.result import Result, stack, summary_rows
from probe.analyses.scoring import LABELS, MAIN_SETS
from probe.analyses.sections import trained_invariances
from probe.analyses.sections.rotation import add_rotation
from probe.analyses.wording import extremes, listing, points
from probe.stats.evidence import beats_chance, ranks_pairs, reliably_above
from probe.stats.folds import thresholds_from_other_objects
from probe.stats.intervals import Estimate, difference, mean, share
from probe.stimuli import SceneSet

if TYPE_CHECKING:
    from probe.models.model import Model

THRESHOLD_METHOD = (
    "The refitted accuracy is what the model would reach with the best threshold on its margin for that set. Each "
    "trial’s threshold is fitted on trials that show other objects (or other images, if ids are unknown). "
    "What it gains is the part of a failure that is only a misplaced threshold."
)


@analysis(needs=["head"])
def generalization(
    model: "Model", stimuli: Stimuli = None, *, trials: int = 512, **options: Unpack[SetOptions]
) -> Result:
    """Accuracy and AUC on any sets, and how much of a failure is only a misplaced threshold."""
    held_out = HeldOut.gather(model, stimuli, MAIN_SETS, trials, options)
    held_out.map(lambda each: each.prepare())
    scored = held_out.map(lambda each: _with_refit(scoring.score(model, each)[0].assign(condition="all")))
    estimates = {name: _measure(table) for name, table in scored.items()}
    classes = [(name, label) for name, table in scored.items() for label in LABELS if (table["label"] == label).any()]
    rows = tuple((name, "all", name) for name in scored)
    confusion = _confusion(scored, classes)
    result = Result(
        title="Generalization",
        finding=_finding(model.name, estimates),
        details=paper.quoted(held_out.sets),
        notes=[*trained_invariances.conflicts(model, held_out.sets)],
        summary=stack(summary_rows(name, "all", metrics) for name, metrics in estimates.items()),
        trials=stack(scored.values()),
        method=[scoring.METRIC_METHOD, THRESHOLD_METHOD, scoring.INTERVAL_METHOD],
        skipped=held_out.skipped,
        paired={"accuracy": "correct"},
        charts=[
            Dots("Accuracy and AUC", ACCURACY_AND_AUC, rows),
            Dots("With a refitted threshold", (("accuracy", "Accuracy"), ("refit_accuracy", "Refitted")), rows),
            Margins("Margins by class", tuple((name, "all", k, f"{name}, {LABELS[k]}") for name, k in classes)),
            _confusion_chart(confusion),
        ],
        tables={
            "stimuli": held_out.table(),
            "confusion": confusion,
            "paper": paper.beside(model, held_out.sets, "all"),
        },
    )
    add_rotation(result, {each.name: scored[each.name] for each in held_out.sets if isinstance(each, SceneSet)})
    for number, each in enumerate(held_out.sets):
        errors = scoring.worst_errors([("", each, scored[each.name])])
        result.add_gallery(f"{each.name}: the most confident errors", f"errors_{number}", *errors)
    return result


def _with_refit(table: pd.DataFrame) -> pd.DataFrame:
    """On equally many trials of each label, or the threshold would gain by favouring the commoner one."""
    table = table.drop(columns="threshold", errors="ignore")
    by_label = table.sample(frac=1, random_state=0).groupby("label")
    if by_label.ngroups < 2:
        return table
    balanced = table[by_label.cumcount().reindex(table.index) < by_label.size().min()]
    thresholds = thresholds_from_other_objects(balanced, balanced["margin"], balanced["label"])
    return table.assign(threshold=pd.Series(thresholds, balanced.index))


def _measure(table: pd.DataFrame) -> dict[str, Estimate]:
    metrics = scoring.measure(table)
    units = metrics["accuracy"].units
    if "threshold" in table and (fitted := table["threshold"].notna().to_numpy()).any():
        refit = (table["margin"] > table["threshold"]) == table["label"]
        metrics["refit_accuracy"] = share(units, refit, fitted)
        metrics["refit_gain"] = difference(units, refit, table["correct"], fitted)
    for label, words in LABELS.items():
        if (rows := (table["label"] == label).to_numpy()).any():
            metrics[f"margin_{words}"] = mean(units, table["margin"], rows)
    return metrics


def _confusion(scored: dict[str, pd.DataFrame], classes: list[tuple[str, int]]) -> pd.DataFrame:
    rows = []
    for name, label in classes:
        decisions = scored[name]["decision"][scored[name]["label"] == label]
        rows.append((name, LABELS[label], *(int((decisions == answer).sum()) for answer in LABELS)))
    return pd.DataFrame(rows, columns=["stimuli", "truth", *(f"answered_{words}" for words in LABELS.values())])


def _confusion_chart(confusion: pd.DataFrame) -> Heatmap:
    counts = confusion.filter(like="answered").to_numpy()
    return Heatmap(
        "Confusion",
        "Truth",
        "Answer",
        rows=tuple(confusion["stimuli"] + ", " + confusion["truth"]),
        columns=tuple(LABELS.values()),
        values=tuple(map(tuple, (counts / counts.sum(axis=1, keepdims=True)).tolist())),
        texts=tuple(map(tuple, counts.astype(str).tolist())),
        caption="Numbers of trials, shaded by their share of the row.",
    )


def _finding(model: str, estimates: dict[str, dict[str, Estimate]]) -> str:
    accuracy = {f"on {name}": metrics["accuracy"] for name, metrics in estimates.items()}
    words = f"The accuracy of {model} {extremes(accuracy)}."
    if unproven := [name for name, metrics in estimates.items() if "auc" in metrics and not beats_chance(metrics)]:
        words += f" It is not reliably above chance on {listing(unproven)}."
    mended = [
        f"{gain.value / (1 - metrics['refit_accuracy'].value + gain.value):.0%} of its errors on {name}, "
        f"for {points(gain)}"
        for name, metrics in estimates.items()
        if (gain := metrics.get("refit_gain")) and reliably_above(gain, 0, len(estimates)) and ranks_pairs(metrics)
    ]
    return f"{words} A better threshold alone would remove {'; and '.join(mended)}." if mended else words
