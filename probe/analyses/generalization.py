"""How well does the model judge objects of kinds that it was not trained on? (Tables 1 and 11.)"""

from typing import TYPE_CHECKING, Unpack

import numpy as np

from probe.analyses import paper, scoring
from probe.analyses.charts import Dots, Margins
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli
from probe.analyses.registry import analysis
from probe.analyses.result import Gallery, Result, stack, summary_rows
from probe.analyses.scoring import percent
from probe.analyses.statistics import Estimate, Units, decision_metrics

if TYPE_CHECKING:
    from probe.models.model import Model

DEFAULT_SETS = ("SQU", "ALPH", "SHA", "NAT")
LABELS = {1: "same", 0: "different"}


@analysis(needs=["head"])
def generalization(
    model: "Model", stimuli: Stimuli = None, *, trials: int = 512, **options: Unpack[SetOptions]
) -> Result:
    """Accuracy and AUC on any stimulus sets."""
    held_out = HeldOut.gather(model, stimuli, DEFAULT_SETS, trials, options)
    scored = held_out.map(lambda each: scoring.score(model, each)[0].assign(condition="all"))
    estimates = {
        name: decision_metrics(Units(table), table["margin"], table["label"], np.ones(len(table), bool))
        for name, table in scored.items()
    }
    classes = [(name, label) for name, table in scored.items() for label in LABELS if (table["label"] == label).any()]
    result = Result(
        title="Generalization",
        finding=_finding(model.name, {name: metrics["accuracy"] for name, metrics in estimates.items()}),
        summary=stack(summary_rows(name, "all", metrics) for name, metrics in estimates.items()),
        trials=stack(scored.values()),
        method=[scoring.METRIC_METHOD, scoring.INTERVAL_METHOD],
        skipped=held_out.skipped,
        charts=[
            Dots(
                "By set",
                (("accuracy", "Accuracy"), ("auc", "AUC")),
                tuple((name, "all", name) for name in scored),
            ),
            Margins("By class", tuple((name, "all", label, f"{name}, {LABELS[label]}") for name, label in classes)),
        ],
        tables={"stimuli": held_out.table(), "paper": paper.beside(model, held_out.sets, "all")},
    )
    for number, each in enumerate(held_out.sets):
        result.arrays[f"errors_{number}"], captions = scoring.worst_errors([("", each, scored[each.name])])
        result.galleries.append(Gallery(f"{each.name}: the most confident errors", f"errors_{number}", captions))
    return result


def _finding(model: str, accuracy: dict[str, Estimate]) -> str:
    worst, *_, best = sorted([*accuracy] * 2, key=lambda name: accuracy[name].value)
    if len(accuracy) == 1:
        return f"{model} is right on {percent(accuracy[best])} of the trials of {best}."
    return (
        f"The accuracy of {model} on {len(accuracy)} sets runs from {percent(accuracy[worst])} on {worst} "
        f"to {percent(accuracy[best])} on {best}."
    )
