"""Does the model compare colour, texture or shape? (Figure 6, Tables 2 and 16.)"""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd

from probe.analyses import paper, scoring
from probe.analyses.charts import ACCURACY_AND_AUC, Dots, Heatmap
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli, as_list
from probe.analyses.registry import analysis
from probe.analyses.result import Gallery, Result, stack, summary_rows
from probe.analyses.wording import listing, percent, points
from probe.stats.evidence import reliably_above
from probe.stats.intervals import Estimate, Units, share, weighted_sum
from probe.stimuli import StimulusSet
from probe.stimuli.sources.shapes import DISSOCIATIONS

if TYPE_CHECKING:
    from probe.models.model import Model

FEATURES = {"colour": "C", "texture": "T", "shape": "S"}
# What an ideal observer needs two objects to share before it answers "same".
OBSERVERS = {"no_bias_observer": "CTS", **{f"{feature}_observer": letter for feature, letter in FEATURES.items()}}
WORDS = {
    **{feature: feature.capitalize() for feature in FEATURES},
    **{f"{feature}_observer": f"Compares only {feature}" for feature in FEATURES},
    "no_bias_observer": "Compares all three",
}

METHOD = [
    "The greyscale form of a set takes colour away, and the masked form texture too. In the eight dissociation sets, "
    "the two objects share just the named features: C is colour, T texture and S shape. Each has half as many trials.",
    "A feature’s weight is how much sharing it raises the share of “same” answers, averaged over the other two. An "
    "observer that compares one feature gives it 100 points; one that needs all three gives each 25. Agreement is the "
    "share of the dissociation trials on which the model answers as an ideal observer would.",
    scoring.INTERVAL_METHOD,
]


@analysis(needs=["head"])
def bias(model: "Model", stimuli: Stimuli = None, *, trials: int = 256, **options: Unpack[SetOptions]) -> Result:
    """The weight that the model gives to colour, texture and shape.

    Each set that is given by name or folder is also tested in its greyscale and masked forms.
    """
    held_out = HeldOut.of(model, options)
    sources = as_list("SHA" if stimuli is None else stimuli)
    held_out.add(sources, trials)
    for source in (source for source in sources if not isinstance(source, StimulusSet)):
        for name in (f"{os.fspath(source).rstrip(os.sep)}-{form}" for form in "GM"):
            taken = {each.name.lower() for each in held_out.sets}
            if not re.search("(?i)-[GM]-", name) and Path(name).name.lower() not in taken:
                held_out.add([name], trials, optional=True)
    forms = list(held_out.checked().sets)
    names = [f"dissociation-{shared}" for shared in DISSOCIATIONS]
    dissociated = held_out.add(names, max(2, trials // 2), objects=None)

    held_out.map(lambda each: each.prepare())
    scored = {each.name: scoring.score(model, each)[0] for each in forms}
    estimates = {(name, "all"): scoring.measure(table) for name, table in scored.items()}
    conflicts = stack(scoring.score(model, *dissociated))
    units = Units(conflicts)
    says_same = {
        shared: share(units, conflicts["decision"], (conflicts["stimuli"] == name).to_numpy())
        for shared, name in zip(DISSOCIATIONS, names, strict=True)
    }
    weights = {feature: _weight(says_same, letter) for feature, letter in FEATURES.items()}
    agreements = {observer: _agreement(says_same, needed) for observer, needed in OBSERVERS.items()}
    estimates |= {(name, "all"): {"p_same": value} for name, value in zip(names, says_same.values(), strict=True)}
    estimates |= {("dissociation", feature): {"weight": value} for feature, value in weights.items()}
    estimates |= {("dissociation", observer): {"agreement": value} for observer, value in agreements.items()}

    accuracies = [f"{percent(estimates[name, 'all']['accuracy'])} on {name}" for name in scored]
    published = paper.beside(model, held_out.sets, "all")
    return Result(
        title="Bias",
        finding=_finding(model.name, says_same, weights, agreements),
        details=[f"Accuracy is {listing(accuracies)}."],
        summary=stack(summary_rows(*key, metrics) for key, metrics in estimates.items()),
        trials=stack([*scored.values(), conflicts]).assign(condition="all"),
        method=METHOD,
        skipped=held_out.skipped,
        labels=WORDS,
        paired={"p_same": "decision", "accuracy": "correct"},
        charts=[
            Dots("Forms", ACCURACY_AND_AUC, tuple((name, "all", name) for name in scored)),
            Dots(
                "Weight of each feature",
                (("weight", "Weight"),),
                tuple(("dissociation", feature, WORDS[feature]) for feature in FEATURES),
                chance=0,
            ),
            _observers_chart(says_same, published),
        ],
        galleries=[Gallery("What the two objects share", "example", [w.capitalize() for w in DISSOCIATIONS.values()])],
        arrays={"example": np.concatenate([each.images([0]) for each in dissociated])},
        tables={"stimuli": held_out.table(), "paper": published},
    )


def _ideal(needed: str) -> list[int]:
    return [int(set(needed) <= set(shared)) for shared in DISSOCIATIONS]


def _weight(says_same: dict[str, Estimate], letter: str) -> Estimate:
    return weighted_sum(says_same.values(), [0.25 if shares else -0.25 for shares in _ideal(letter)]).within(-1, 1)


def _agreement(says_same: dict[str, Estimate], needed: str) -> Estimate:
    ideal = np.array(_ideal(needed))
    return weighted_sum(says_same.values(), (2 * ideal - 1) / len(ideal), shift=1 - ideal.mean()).within(0, 1)


def _observers_chart(says_same: dict[str, Estimate], published: pd.DataFrame) -> Heatmap:
    rows: dict[str, list[float]] = {"This model": [estimate.value for estimate in says_same.values()]}
    if len(theirs := published[published["stimuli"].str.startswith("dissociation")]):
        rows["The paper’s"] = theirs["value"].tolist()
    rows |= {
        WORDS[observer].removeprefix("Compares ").capitalize(): [*_ideal(needed)]
        for observer, needed in OBSERVERS.items()
    }
    return Heatmap(
        "Answers of “same” (%)",
        "",
        "What the objects share",
        rows=tuple(rows),
        columns=tuple(DISSOCIATIONS),
        values=tuple(map(tuple, rows.values())),
        texts=tuple(tuple(f"{100 * value:.0f}" for value in row) for row in rows.values()),
        caption="The model, above the four ideal observers.",
    )


def _is_nearer(says_same: dict[str, Estimate], observer: str, rival: str) -> bool:
    """Whether the model agrees reliably more with one ideal observer than with the other."""
    contrast = np.subtract(_ideal(OBSERVERS[observer]), _ideal(OBSERVERS[rival])) / len(DISSOCIATIONS)
    return reliably_above(weighted_sum(says_same.values(), 2 * contrast, shift=-contrast.sum()), 0)


def _finding(
    model: str, says_same: dict[str, Estimate], weights: dict[str, Estimate], agreements: dict[str, Estimate]
) -> str:
    if not reliably_above(says_same["CTS"] + says_same["none"].scaled(-1), 0):
        return (
            f"On these trials, {model} does not reliably tell identical from wholly different objects, so no bias can "
            "be measured."
        )
    nearest, *others = sorted(agreements, key=lambda observer: -agreements[observer].value)
    if all(_is_nearer(says_same, nearest, rival) for rival in others):
        likeness = f"is most like the one that {WORDS[nearest].lower()}, agreeing on {percent(agreements[nearest])}"
    else:
        likeness = "is not reliably nearer to one than to the others"
    given = listing([f"{points(weight)} to {feature}" for feature, weight in weights.items()])
    return f"Of four ideal observers, {model} {likeness}. It gives {given}."
