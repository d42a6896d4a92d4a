"""Figures from Tartaglini et al., to set beside ours. Each is a median over five seeds."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pandas as pd

from probe.stimuli import StimulusSet

if TYPE_CHECKING:
    from probe.models.model import Model

SETS = ("SQU", "ALPH", "SHA", "NAT")

# By model: the table, then accuracy in percent, a group of test sets for each training set.
ACCURACY = {
    "clip-vit-b16": (
        "Table 1",
        "99.6 97.7 99.1 96.7 | 55.3 99.4 99.6 91.2 | 50.0 55.4 100 100 | 50.0 68.0 99.8 100",
    ),
    "clip-rn50": (
        "Table 1",
        "97.7 82.9 86.9 82.0 | 82.1 97.4 92.8 91.8 | 56.0 78.1 98.1 96.1 | 50.1 59.3 93.4 97.3",
    ),
    "imagenet-rn50": (
        "Table 6",
        "84.8 57.4 59.3 62.9 | 61.3 83.7 60.4 70.2 | 51.2 66.7 94.4 84.0 | 50.3 58.3 80.4 90.5",
    ),
    "imagenet-vit-b16": (
        "Table 7",
        "95.4 65.8 57.6 60.5 | 81.7 97.0 50.5 52.1 | 50.0 50.1 100 99.4 | 50.0 50.4 97.3 100",
    ),
    "random-rn50": (
        "Table 8",
        "49.8 49.7 49.5 48.3 | 53.1 69.2 58.9 58.6 | 51.2 69.3 82.6 82.9 | 52.9 69.5 81.6 80.2",
    ),
    "random-vit-b16": (
        "Table 9",
        "51.7 51.8 51.0 53.8 | 49.9 54.8 51.7 52.0 | 50.0 50.1 92.9 73.8 | 50.1 51.7 75.7 76.7",
    ),
    "convnext-b": (
        "Table 10",
        "87.0 55.3 52.8 52.5 | 64.0 93.6 71.7 61.7 | 50.0 50.2 98.4 86.9 | 50.0 50.6 78.5 98.2",
    ),
    "deit-s": (
        "Table 10",
        "85.6 61.4 54.0 53.9 | 62.2 88.7 63.1 71.3 | 50.1 52.2 97.9 94.5 | 50.0 52.7 85.2 98.4",
    ),
}
AUC = {
    "clip-vit-b16": (
        "Table 11",
        "1.00 1.00 1.00 1.00 | 0.93 1.00 1.00 1.00 | 0.62 0.91 1.00 1.00 | 0.63 0.93 1.00 1.00",
    ),
    "clip-rn50": (
        "Table 11",
        "0.99 0.95 0.93 0.86 | 0.96 0.99 0.96 0.97 | 0.8 0.91 1.0 0.99 | 0.83 0.94 0.99 0.99",
    ),
}
# CLIP ViT-B/16 tuned on SQU (A.1.3): accuracy, and the share of "same" answers.
MIRRORED = {"SQU": (0.771, 0.729), "ALPH": (0.516, 0.984), "NAT": (0.518, 0.982)}

COLUMNS = ["stimuli", "condition", "metric", "value", "source"]


def plain(model: str, trained_on: str, tested_on: str) -> list[tuple[str, float, str]]:
    """(metric, value, source) for a model on a set of ordinary pairs."""
    if trained_on not in SETS or tested_on not in SETS:
        return []
    cell = len(SETS) * SETS.index(trained_on) + SETS.index(tested_on)
    return [
        (metric, round(float(table[model][1].replace("|", "").split()[cell]) / scale, 3), table[model][0])
        for metric, table, scale in (("accuracy", ACCURACY, 100), ("auc", AUC, 1))
        if model in table
    ]


def mirrored(model: str, trained_on: str, tested_on: str) -> list[tuple[str, float, str]]:
    """Likewise where "different" is the mirror image."""
    if (model, trained_on) != ("clip-vit-b16", "SQU") or tested_on not in MIRRORED:
        return []
    accuracy, p_same = MIRRORED[tested_on]
    return [("accuracy", accuracy, "A.1.3"), ("p_same", p_same, "A.1.3")]


def beside(model: "Model", sets: Iterable[StimulusSet], original: str, flipped: str | None = None) -> pd.DataFrame:
    """The paper's values for this model and these sets, under the analysis's names for the two conditions."""
    rows = []
    if model.training and not model.training.recipe.get("frozen"):
        run = model.training.model.lower(), model.training.stimuli
        for name in (stimuli.name for stimuli in sets if stimuli.comparable):
            values = plain(*run, name) or mirrored(*run, name.removesuffix("-flipped"))
            rows += [(name, original, *row) for row in values]
            rows += [(name, flipped, *row) for row in mirrored(*run, name) if flipped]
    return pd.DataFrame(rows, columns=COLUMNS)
