"""Does the model compare colour, texture or shape? (Figure 6, Tables 2 and 16.)"""

import os
import re
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd

from probe.analyses import paper, scoring
from probe.analyses.charts import Dots, Heatmap
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli, as_list
from probe.analyses.registry import analysis
from probe.analyses.result import PAPER_STYLE, Result, stack
from probe.analyses.sections import conditions, odd_bias
from probe.analyses.wording import listing, percent, points
from probe.metrics import Metric
from probe.observers import Observer
from probe.stats.evidence import reliably_above
from probe.stats.intervals import Estimate, Estimates, Units, share, weighted_sum
from probe.stimuli import StimulusSet
from probe.stimuli.sources.shapes import DISSOCIATIONS, FEATURES
from probe.tasks import DIFFERENT, NO_ANSWER, ODD_ONE_OUT, SAME

SETS = {shared: f"dissociation-{shared}" for shared in DISSOCIATIONS}
# What an ideal observer needs two objects to share before it answers "same".
OBSERVERS = {"no_bias_observer": "CTS", **{f"{feature}_observer": letter for feature, letter in FEATURES.items()}}
WORDS = {
    **{feature: feature.capitalize() for feature in FEATURES},
    **{f"{feature}_observer": f"Compares only {feature}" for feature in FEATURES},
    "no_bias_observer": "Compares all three",
}

METRICS = {
    "weight": Metric("Weight", "How much sharing a feature raises the share of “same” answers.", "points"),
    "agreement": Metric("Agreement", "The share of dissociation trials answered as an ideal observer would.", "%"),
}
METHOD = [
    "The greyscale form of a set takes colour away, and the masked form texture too. In the eight dissociation sets, "
    "the two objects share just the named features: C is colour, T texture and S shape. Each has half as many trials.",
    "A feature’s weight is how much sharing it raises the share of “same” answers, averaged over the other two. An "
    "observer that compares one feature gives it 100 points; one that needs all three gives each 25. Agreement is the "
    "share of the dissociation trials on which the model answers as an ideal observer would.",
    scoring.INTERVAL_METHOD,
]


@analysis(needs=["answers", "comparison"])
def bias(
    model: Observer,
    stimuli: Stimuli = None,
    *,
    trials: int = 256,
    by: conditions.By = None,
    **options: Unpack[SetOptions],
) -> Result:
    """The weight that the model gives to colour, texture and shape.

    Each set that is given by name or folder is also tested in its greyscale and masked forms. `by` breaks
    those down, and not the dissociation sets.
    """
    held_out = HeldOut.of(model, options)
    _add_forms(held_out, "SHA" if stimuli is None else stimuli, trials)
    conditions.prepare(held_out.checked(), by)
    forms = list(held_out.sets)
    if model.task == ODD_ONE_OUT:
        dissociated = odd_bias.add_sets(held_out, trials // 2)
    else:
        dissociated = held_out.add(list(SETS.values()), max(2, trials // 2), objects=None)
    held_out.map(lambda each: each.prepare())
    measured = measure(model, forms, dissociated)
    breakdowns = {name: conditions.summarise(scored, model.task, by) for name, scored in measured.forms.items()}
    if model.task == ODD_ONE_OUT:
        scored = [*measured.forms.values(), measured.conflicts]
        result = odd_bias.present(model.name, held_out, scored, odd_bias.summarise(*measured))
    else:
        result = present(model, held_out, measured, summarise(measured))
    return conditions.present(result, breakdowns)


def _add_forms(held_out: HeldOut, stimuli: Stimuli, trials: int) -> None:
    sources = as_list(stimuli)
    held_out.add(sources, trials)
    for source in sources:
        if isinstance(source, StimulusSet):
            continue
        for form in "GM":
            name = f"{os.fspath(source).rstrip(os.sep)}-{form}"
            taken = {each.name.lower() for each in held_out.sets}
            if not re.search("(?i)-[GM]-", name) and Path(name).name.lower() not in taken:
                held_out.add([name], trials, optional=True)


class Measured(NamedTuple):
    forms: dict[str, pd.DataFrame]  # each set's scored trials
    conflicts: pd.DataFrame  # those of all the dissociation sets


def measure(observer: Observer, forms: list[StimulusSet], dissociated: list[StimulusSet]) -> Measured:
    scored = {each.name: scoring.score(observer, each)[0] for each in forms}
    return Measured(scored, stack(scoring.score(observer, *dissociated)))


class Summary(NamedTuple):
    estimates: dict[str, Estimates]  # by set; the weights and agreements are under "dissociation"
    sensitivity: Estimate  # the accuracy on identical objects plus that on wholly different ones, minus 1
    nearest: str  # the ideal observer with the most agreement
    leads: list[Estimate]  # of that agreement over each of the others


def summarise(measured: Measured) -> Summary:
    decisions, units = measured.conflicts["decision"], Units(measured.conflicts)
    rows = {shared: (measured.conflicts["stimuli"] == name).to_numpy() for shared, name in SETS.items()}
    says = {
        answer: {shared: share(units, decisions == answer, rows[shared]) for shared in SETS}
        for answer in (SAME, DIFFERENT, NO_ANSWER)
    }
    estimates = {name: {"all": scoring.measure(scored)} for name, scored in measured.forms.items()}
    for shared, name in SETS.items():
        estimates[name] = {"all": {"p_same": says[SAME][shared]}}
        if says[NO_ANSWER][shared].value:
            estimates[name]["all"]["unanswered"] = says[NO_ANSWER][shared]

    weights = {feature: {"weight": _weight(says[SAME], letter)} for feature, letter in FEATURES.items()}
    agreements = {ideal: {"agreement": _agreement(says, needed)} for ideal, needed in OBSERVERS.items()}
    estimates["dissociation"] = weights | agreements

    nearest, *rivals = sorted(agreements, key=lambda ideal: -agreements[ideal]["agreement"].value)
    sides = decisions.map({SAME: 1, DIFFERENT: 0, NO_ANSWER: 0.5})  # no answer favours no ideal observer
    leanings = [share(units, sides, rows[shared]) for shared in SETS]
    sensitivity = weighted_sum([says[SAME]["CTS"], says[DIFFERENT]["none"]], [1, 1], shift=-1)
    return Summary(estimates, sensitivity, nearest, [_lead(leanings, nearest, rival) for rival in rivals])


def _ideal(needed: str) -> list[int]:
    """The answer to each dissociation set, of an observer that compares these features."""
    return [SAME if set(needed) <= set(shared) else DIFFERENT for shared in SETS]


def _weight(says_same: dict[str, Estimate], letter: str) -> Estimate:
    return weighted_sum(says_same.values(), [0.25 if letter in shared else -0.25 for shared in SETS]).within(-1, 1)


def _agreement(says: dict[int, dict[str, Estimate]], needed: str) -> Estimate:
    agreeing = [says[answer][shared] for shared, answer in zip(SETS, _ideal(needed), strict=True)]
    return weighted_sum(agreeing, [1 / len(SETS)] * len(SETS)).within(0, 1)


def _lead(leanings: list[Estimate], ideal: str, rival: str) -> Estimate:
    """The agreement with one ideal observer, minus that with another."""
    contrast = np.subtract(_ideal(OBSERVERS[ideal]), _ideal(OBSERVERS[rival])) / len(SETS)
    return weighted_sum(leanings, 2 * contrast, shift=-contrast.sum())


def present(observer: Observer, held_out: HeldOut, measured: Measured, summary: Summary) -> Result:
    estimates = summary.estimates
    trials = stack([*measured.forms.values(), measured.conflicts]).assign(condition="all")
    accuracies = [f"{percent(estimates[name]['all']['accuracy'])} on {name}" for name in measured.forms]
    published = paper.beside(observer, held_out.sets, "all")
    features = tuple(("dissociation", feature, WORDS[feature]) for feature in FEATURES)
    result = Result(
        title="Bias",
        finding=_finding(observer.name, summary),
        details=[f"Accuracy is {listing(accuracies)}."],
        summary=scoring.summary_of(estimates),
        trials=trials.assign(called_same=trials["decision"] == SAME),
        method=METHOD,
        skipped=held_out.skipped,
        labels=WORDS,
        metrics=scoring.METRICS | METRICS,
        paired={"p_same": "called_same", "accuracy": "correct"},
        charts=[
            Dots("Forms", scoring.charted(trials), tuple((name, "all", name) for name in measured.forms)),
            Dots("Weight of each feature", (("weight", "Weight"),), features, chance=0),
            _observers_chart(estimates, published),
        ],
        tables={"stimuli": held_out.table(), "paper": published},
        table_styles={"paper": PAPER_STYLE},
    )
    pictures = np.concatenate([held_out.by_name()[name].images([0]) for name in SETS.values()])
    captions = [words.capitalize() for words in DISSOCIATIONS.values()]
    result.add_gallery("What the two objects share", "example", pictures, captions)
    return result


def _observers_chart(estimates: dict[str, Estimates], published: pd.DataFrame) -> Heatmap:
    rows: dict[str, list[float]] = {"This model": [estimates[name]["all"]["p_same"].value for name in SETS.values()]}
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


def _finding(observer: str, summary: Summary) -> str:
    if not reliably_above(summary.sensitivity, 0):
        return (
            f"On these trials, {observer} does not reliably tell identical from wholly different objects, so no bias "
            "can be measured."
        )
    estimates = summary.estimates["dissociation"]
    if all(reliably_above(lead, 0) for lead in summary.leads):
        agreement = percent(estimates[summary.nearest]["agreement"])
        likeness = f"is most like the one that {WORDS[summary.nearest].lower()}, agreeing on {agreement}"
    else:
        likeness = "is not reliably nearer to one than to the others"
    given = listing([f"{points(estimates[feature]['weight'])} to {feature}" for feature in FEATURES])
    return f"Of four ideal observers, {observer} {likeness}. It gives {given}."
