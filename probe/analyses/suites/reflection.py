"""Does the model take an object's mirror image for the object itself? (The paper's A.1.3, and further.)"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd

from probe.analyses import paper, scoring, wording
from probe.analyses.charts import ACCURACY_AND_AUC, Chart, Dots, Margins
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli
from probe.analyses.registry import analysis
from probe.analyses.result import Result, stack, summary_rows
from probe.analyses.sections import trained_invariances
from probe.analyses.wording import listing, percent
from probe.errors import Unsuitable
from probe.stats.evidence import CHANCE, beats_chance, reliably_above, reliably_below
from probe.stats.intervals import Estimate, Units, difference, share
from probe.stimuli import StimulusSet
from probe.stimuli.pictures.pixels import is_symmetric
from probe.stimuli.transforms.meaning import Meaning
from probe.tasks import SAME

if TYPE_CHECKING:
    from probe.models.model import Model

DEFAULT_SETS = ("SQU", "ALPH", "NAT")
IDENTICAL = "identical"
CONDITIONS = {
    "original": "Another object",
    "mirrored": "Left-right mirror",
    "mirrored_top_bottom": "Top-bottom mirror",
    "rotated_90": "Rotated 90°",
    "rotated_180": "Rotated 180°",
}
WORDS = {IDENTICAL: "Identical", **CONDITIONS}

METHOD = [
    "At the same two positions, each object is shown with itself, with another object, with its two mirror "
    "images, and with two rotated copies. The rotations are the control: they change as many pixels without "
    "being reflections. Each condition is scored as a balanced task, its “different” pairs beside the identical "
    "pairs of the same objects, so 50% is chance.",
    "An object that a transform leaves unchanged, up to a shift and rasterisation, is left out of that condition, "
    "and counted. Where no count is shown, no object was left out.",
    scoring.METRIC_METHOD,
    scoring.INTERVAL_METHOD,
]


@analysis(needs=["head"])
def reflection(model: "Model", stimuli: Stimuli = None, *, trials: int = 256, **options: Unpack[SetOptions]) -> Result:
    """Whether mirror images count as the same object, with rotations as the control.

    `trials` is the size of each condition, half of them identical pairs.
    """
    held_out = HeldOut.gather(model, stimuli, DEFAULT_SETS, trials, options)
    tests = held_out.map(_Test.lay_out)  # all of them first, so that an unsuitable set is refused at once
    meaning = trained_invariances.meaning_of(model)
    for test in tests.values():
        test.run(model, meaning)

    result = Result(
        title="Reflection",
        finding=_finding(model.name, tests) + _verdict_on_teaching(meaning, tests),
        details=[
            *(_in_words(name, test.estimates) for name, test in tests.items()),
            *_teaching_in_words(model.name, meaning),
        ],
        summary=stack(
            summary_rows(name, condition, estimates)
            for name, test in tests.items()
            for condition, estimates in test.estimates.items()
        ),
        trials=stack(test.trials for test in tests.values()),
        method=METHOD,
        skipped=held_out.skipped,
        labels=CONDITIONS,
        paired={"accuracy": "correct"},
        charts=[test.accuracy_chart() for test in tests.values()] + [test.margin_chart() for test in tests.values()],
        tables={
            "stimuli": held_out.table(),
            "left_out": _left_out(stack(test.counts for test in tests.values())),
            "paper": stack(
                [
                    paper.beside(model, held_out.sets, "original"),
                    paper.beside(model, held_out.sets, "mirrored", ending="-flipped"),
                ]
            ),
        },
    )
    for number, test in enumerate(tests.values()):
        test.illustrate(result, number, meaning)
    return result


@dataclass
class _Test:
    """One stimulus set under all the conditions."""

    name: str
    shown: dict[str, StimulusSet]  # by condition; the trials of one layout share their index
    counts: pd.DataFrame
    scored: dict[str, pd.DataFrame] = field(default_factory=dict)
    trials: pd.DataFrame = field(default_factory=pd.DataFrame)
    estimates: dict[str, dict[str, Estimate]] = field(default_factory=dict)

    @classmethod
    def lay_out(cls, stimuli: StimulusSet) -> "_Test":
        identical = stimuli.where(stimuli.trials["label"] == 0).with_copy()
        if not len(identical):
            raise Unsuitable(f'Reflection needs "different" pairs with boxes of one size, and {stimuli.name} has none.')
        layouts = stimuli.where(stimuli.trials.index.isin(identical.trials.index))
        ids = layouts.trials.get("object_a", layouts.trials["trial"])
        first_row = {name: row for row, name in reversed(list(enumerate(ids)))}
        tile = cache(lambda name: layouts.tile(first_row[name], "a"))

        shown, counts = {IDENTICAL: identical, "original": layouts}, []
        for condition in CONDITIONS:
            symmetric = [name for name in first_row if condition != "original" and is_symmetric(tile(name), condition)]
            if condition != "original":
                shown[condition] = layouts.where(~ids.isin(symmetric)).with_copy(condition)
            tested = ids[shown[condition].trials.index].nunique()
            counts.append((stimuli.name, condition, tested, len(symmetric), len(first_row) - tested - len(symmetric)))
        table = pd.DataFrame(counts, columns=["stimuli", "condition", "tested", "symmetric", "too_large"])
        return cls(stimuli.name, {condition: part for condition, part in shown.items() if len(part)}, table)

    def run(self, model: "Model", meaning: Meaning) -> None:
        self.scored = dict(zip(self.shown, scoring.score(model, *self.shown.values()), strict=True))
        balanced = {
            condition: pd.concat([self.scored[IDENTICAL].loc[part.index], part])
            for condition, part in self.scored.items()
            if condition != IDENTICAL
        }
        table = scoring.under_conditions(balanced)
        self.trials = table[["stimuli", *table.columns.drop("stimuli")]]
        # Without object ids, the images of one layout still show one object.
        units = Units(table.assign(trial=table["layout"]))
        for condition in balanced:
            rows = (table["condition"] == condition).to_numpy()
            self.estimates[condition] = scoring.measure(table, units=units, rows=rows)
            if (taught := trained_invariances.taught_label(meaning, condition)) is not None:
                copies = rows & (table["label"] == 0).to_numpy()
                self.estimates[condition]["as_taught"] = share(units, table["decision"] == taught, copies)

        if "mirrored" in balanced and "rotated_90" in balanced:
            if_rotated = table["layout"].map(self.scored["rotated_90"]["decision"])
            rows = ((table["condition"] == "mirrored") & (table["label"] == 0) & if_rotated.notna()).to_numpy()
            if rows.any():
                self.estimates["mirrored"]["excess_over_rotated"] = difference(
                    units, table["decision"], if_rotated, rows
                )

    def accuracy_chart(self) -> Chart:
        rows = tuple((self.name, condition, words) for condition, words in CONDITIONS.items())
        return Dots(self.name, ACCURACY_AND_AUC, rows)

    def margin_chart(self) -> Chart:
        rows = [(self.name, condition, 0, CONDITIONS[condition]) for condition in self.estimates]
        return Margins(self.name, ((self.name, "original", 1, WORDS[IDENTICAL]), *rows))

    def illustrate(self, result: Result, number: int, meaning: Meaning) -> None:
        """One layout under every condition, and the most confident errors."""
        layout = pd.concat(self.scored.values()).index.value_counts(sort=False).idxmax()
        having = {key: part for key, part in self.shown.items() if layout in part.trials.index}
        pictures = np.concatenate([part.where(part.trials.index == layout).images() for part in having.values()])
        result.add_gallery(f"{self.name}: the conditions", f"example_{number}", pictures, [WORDS[k] for k in having])
        can_err = [key for key in self.scored if trained_invariances.taught_label(meaning, key) != SAME]
        errors = scoring.worst_errors([(WORDS[key], self.shown[key], self.scored[key]) for key in can_err])
        result.add_gallery(f"{self.name}: the most confident errors", f"errors_{number}", *errors)


def _left_out(counts: pd.DataFrame) -> pd.DataFrame:
    """Only the conditions that lost objects, and only the reasons that occurred."""
    reasons = counts[["symmetric", "too_large"]]
    return counts[reasons.any(axis=1)].drop(columns=[] if reasons["too_large"].any() else ["too_large"])


def _verdict(estimates: dict[str, dict[str, Estimate]]) -> str:
    """With {} where the set's name belongs."""
    if "mirrored" not in estimates:
        return "cannot be tested on {}, where the objects of these trials are all symmetric"
    original, fooled = estimates["original"], estimates["mirrored"]["false_same_rate"]
    if not beats_chance(original):
        return "is not reliably above chance even on ordinary pairs of {}, so its answers to mirror images say little"
    # An answer to mirror images says something of them only if the model would otherwise give the other one.
    if reliably_above(fooled, CHANCE):
        if reliably_below(original["false_same_rate"], CHANCE):
            return "mostly takes mirror images for the same object on {}"
        return "mostly calls mirror images “same”, but does not reliably reject other objects either, on {}"
    if reliably_below(fooled, CHANCE):
        if reliably_above(original["hit_rate"], CHANCE):
            return "mostly tells mirror images from the original on {}"
        return "mostly calls mirror images “different”, but does not reliably accept identical pairs either, on {}"
    return "neither mostly tells mirror images apart nor mostly confuses them, as far as these trials show, on {}"


def _in_words(name: str, estimates: dict[str, dict[str, Estimate]]) -> str:
    words = f"{name}: accuracy is {percent(estimates['original']['accuracy'])} on ordinary pairs"
    if not (mirrored := estimates.get("mirrored")):
        return words + "."
    words += f" and {percent(mirrored['accuracy'])} with mirror images, where AUC is {wording.number(mirrored['auc'])}."
    if excess := mirrored.get("excess_over_rotated"):
        words += f" The share called “same” differs from that of 90° copies by {wording.points(excess)}."
    if half_turn := estimates.get("rotated_180"):
        words += f" Of copies rotated by 180°, {percent(half_turn['false_same_rate'])} are called “same”."
    return words


def _finding(model: str, tests: dict[str, _Test]) -> str:
    by_verdict: dict[str, list[str]] = {}
    for name, test in tests.items():
        verdict, figure = _verdict(test.estimates), ""
        if verdict.endswith("{}"):
            mirrored, other = (test.estimates[key]["false_same_rate"].value for key in ("mirrored", "original"))
            figure = f" ({mirrored:.0%} called “same”, against {other:.0%} of other objects)"
        by_verdict.setdefault(verdict, []).append(name + figure)
    return f"{model} {'; it '.join(verdict.format(listing(names)) for verdict, names in by_verdict.items())}."


def _verdict_on_teaching(meaning: Meaning, tests: dict[str, _Test]) -> str:
    if (taught := trained_invariances.taught_label(meaning, "mirrored")) is None:
        return ""
    shares = [
        f"{percent(test.estimates['mirrored']['as_taught'])} on {name}"
        for name, test in tests.items()
        if "mirrored" in test.estimates
    ]
    trained = f" It was trained to call mirror images “{scoring.LABELS[taught]}”"
    return trained + (f", and does so for {listing(shares)}." if shares else ".")


def _teaching_in_words(model: str, meaning: Meaning) -> Iterator[str]:
    if same := [each for each in ("mirrored", "rotated") if each in meaning.same]:
        yield (
            f"{model} was trained to call {listing(same)} copies “same”. Accuracy counts that answer as wrong, as it "
            "does for every model, so there a perfect learner scores 50%. Read “As taught” instead."
        )
    if "rotated" in meaning.different:
        yield f"{model} was trained to call rotated copies “different”, so they are not an untaught control."
