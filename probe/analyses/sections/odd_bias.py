"""The bias suite on odd-one-out: the odd one differs from the others in just some of colour, texture and shape."""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from probe.analyses import scoring
from probe.analyses.charts import Dots
from probe.analyses.held_out import HeldOut
from probe.analyses.result import Result, stack
from probe.analyses.wording import listing, percent, points
from probe.metrics import Metric
from probe.randomness import random_stream
from probe.stats.evidence import beats_chance, reliably_above
from probe.stats.intervals import Estimate, Estimates, Units, share, weighted_sum
from probe.stimuli import Design, StimulusSet
from probe.stimuli.composed import Composition
from probe.stimuli.layouts import quarters
from probe.stimuli.sources.shapes import FEATURES
from probe.tasks import NO_ANSWER, ODD_ONE_OUT, SAME_DIFFERENT

# By the name of each set, the features in which its odd one differs.
SETS = {"-".join(["odd", *features]): features for count in (1, 2, 3) for features in combinations(FEATURES, count)}
WHOLLY_OTHER = "-".join(["odd", *FEATURES])

METRICS = {
    "weight": Metric(
        "Weight", "How much differing in a feature raises accuracy, on a scale from chance to perfect.", "points"
    )
}
METHOD = [
    "The greyscale form of a set takes colour away, and the masked form texture too. In seven more sets, made from the "
    "objects of the dissociation sets, the odd one differs in just the named features. Each has half as many trials.",
    "A feature’s weight is how much differing in it raises accuracy, averaged over the other two, on a scale from "
    "chance (25%) to 100%. Four equal objects would be at chance, and a trial without an answer counts as a guess "
    "here. An observer that compares one feature gives it 100 points; one that finds any difference gives each 25.",
    scoring.INTERVAL_METHOD,
]


def add_sets(held_out: HeldOut, trials: int) -> list[StimulusSet]:
    """The objects of the dissociation sets, of which either is the odd one in turn."""
    shared = ("".join(FEATURES[each] for each in FEATURES if each not in differing) for differing in SETS.values())
    names = [f"dissociation-{letters or 'none'}" for letters in shared]
    composition, count = Composition(place=quarters.anywhere), max(4, trials - trials % 4)  # the quarters are balanced
    designs = []
    for name, pairs in zip(SETS, held_out.load(names, False, objects=None, task=SAME_DIFFERENT), strict=True):
        assert isinstance(pairs, Design)
        design = replace(pairs, name=name, task=ODD_ONE_OUT, composition=composition, comparable=False)
        designs.append(design.redrawn(count, random_stream(held_out.seed, "trials")))
    return held_out.add(designs, count)


class Summary(NamedTuple):
    estimates: dict[str, Estimates]  # by set; the weights are under "dissociation"
    best: str | None  # the feature by which alone the odd one is found reliably more often than by either other


def summarise(forms: dict[str, pd.DataFrame], dissociated: pd.DataFrame) -> Summary:
    units, chance = Units(dissociated), ODD_ONE_OUT.chance
    rows = {name: (dissociated["stimuli"] == name).to_numpy() for name in SETS}
    estimates = {name: {"all": scoring.measure(scored)} for name, scored in forms.items()}
    estimates |= {name: {"all": scoring.measure(dissociated, units=units, rows=rows[name])} for name in SETS}

    outcomes = np.where(dissociated["decision"] == NO_ANSWER, chance, dissociated["correct"])
    found = {name: share(units, outcomes, rows[name]).scaled(1 / (1 - chance), -chance / (1 - chance)) for name in SETS}
    estimates["dissociation"] = {feature: {"weight": _weight(found, feature)} for feature in FEATURES}

    best, *rest = sorted(FEATURES, key=lambda feature: -found[f"odd-{feature}"].value)
    leads = [found[f"odd-{best}"] + found[f"odd-{other}"].scaled(-1) for other in rest]
    return Summary(estimates, best if all(reliably_above(lead, 0, len(FEATURES)) for lead in leads) else None)


def _weight(found: dict[str, Estimate], feature: str) -> Estimate:
    """`found` is 0 at chance, so the eighth cell, in which nothing differs, adds nothing."""
    return weighted_sum(found.values(), [0.25 if feature in SETS[name] else -0.25 for name in found])


def present(observer: str, held_out: HeldOut, trials: list[pd.DataFrame], summary: Summary) -> Result:
    estimates = summary.estimates
    forms = [each.name for each in held_out.sets if each.name not in SETS]
    accuracies = [f"{percent(estimates[name]['all']['accuracy'])} on {name}" for name in forms]
    words = {name: listing(features).capitalize() for name, features in SETS.items()}
    accuracy = (("accuracy", "Accuracy"),)
    features = tuple(("dissociation", feature, feature.capitalize()) for feature in FEATURES)
    result = Result(
        title="Bias",
        finding=_finding(observer, summary),
        details=[f"Accuracy is {listing(accuracies)}."],
        summary=scoring.summary_of(estimates),
        trials=stack(trials).assign(condition="all"),
        method=METHOD,
        skipped=held_out.skipped,
        labels={feature: feature.capitalize() for feature in FEATURES},
        task=ODD_ONE_OUT,
        metrics=METRICS,
        paired={"accuracy": "correct"},
        charts=[
            Dots("Forms", accuracy, tuple((name, "all", name) for name in forms)),
            Dots("What the odd one differs in", accuracy, tuple((name, "all", words[name]) for name in SETS)),
            Dots("Weight of each feature", (("weight", "Weight"),), features, chance=0),
        ],
        tables={"stimuli": held_out.table()},
    )
    pictures = np.concatenate([held_out.by_name()[name].images([0]) for name in SETS])
    result.add_gallery("What the odd one differs in", "example", pictures, list(words.values()))
    return result


def _finding(observer: str, summary: Summary) -> str:
    estimates = summary.estimates
    if not beats_chance(estimates[WHOLLY_OTHER]["all"]):
        return (
            f"On these trials, {observer} does not reliably find an odd one that differs in every feature, so no bias "
            "can be measured."
        )
    alone = {feature: estimates[f"odd-{feature}"]["all"] for feature in FEATURES}
    shares = [f"{percent(metrics['accuracy'])} by {feature}" for feature, metrics in alone.items()]
    sentences = [f"Where the odd one differs in one feature alone, {observer} finds {listing(shares)}; chance is 25%."]
    if summary.best:
        sentences.append(f"It does reliably best with {summary.best}.")
    if unproven := [feature for feature, metrics in alone.items() if not beats_chance(metrics, len(FEATURES))]:
        sentences.append(f"It is not reliably above chance with {' or '.join(unproven)} alone.")
    given = [f"{points(estimates['dissociation'][feature]['weight'])} to {feature}" for feature in FEATURES]
    return " ".join([*sentences, f"It gives {listing(given)}."])
