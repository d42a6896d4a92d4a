"""Does the model take an object's mirror image for the object itself? (The paper's A.1.3, and further.)"""

from collections.abc import Iterator
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd

from probe.analyses import paper, scoring, wording
from probe.analyses.charts import Chart, Dots, Margins
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli
from probe.analyses.registry import analysis
from probe.analyses.result import PAPER_STYLE, Result, TableStyle, stack
from probe.analyses.sections import conditions as by_columns
from probe.analyses.sections import odd_reflection, trained_invariances
from probe.analyses.wording import listing, percent
from probe.errors import Unsuitable
from probe.metrics import Metric
from probe.observers import Observer
from probe.stats.decisions import rejection_rate
from probe.stats.evidence import CHANCE, beats_chance, reliably_above
from probe.stats.intervals import Estimates, Units, difference, share
from probe.stimuli import StimulusSet
from probe.stimuli.pictures.pixels import is_symmetric
from probe.stimuli.transforms.meaning import Meaning
from probe.tasks import DIFFERENT, ODD_ONE_OUT, SAME, Task
from probe.trial_table import in_slots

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
ALL_SYMMETRIC = "cannot be tested on {}, where the objects of these trials are all symmetric"

METRICS = {
    "as_taught": Metric("As taught", "The share of the copies that got the answer which training gave them.", "%"),
    "excess_over_rotated": Metric(
        "Over rotated", "The share of mirror images called “same”, minus that of 90° copies.", "points", tabled=False
    ),
}
METHOD = (
    "At the same two positions, each object is shown with itself, with another object, with its two mirror "
    "images, and with two rotated copies. The rotations are the control: they change as many pixels without "
    "being reflections. Each condition is scored as a balanced task, its “different” pairs beside the identical "
    "pairs of the same objects, so 50% is chance."
)
SYMMETRY_METHOD = (
    "An object that a transform leaves unchanged, up to a shift and rasterisation, is left out of that condition, "
    "and counted. Where no count is shown, no object was left out."
)


@analysis(needs=["answers", "comparison"])
def reflection(
    model: Observer,
    stimuli: Stimuli = None,
    *,
    trials: int = 256,
    by: by_columns.By = None,
    **options: Unpack[SetOptions],
) -> Result:
    """Whether mirror images count as the same object, with rotations as the control.

    `trials` is the size of each condition, half of them identical pairs. In odd-one-out, the odd one is the copy.
    """
    held_out = HeldOut.gather(model, stimuli, DEFAULT_SETS, trials, options)
    held_out.require(model.task)
    by_columns.prepare(held_out, by)
    # A box that is found does not say which of a table's two ids it holds, and a copy's interval needs to know.
    held_out.change(lambda each: each if each.object_ids else each.with_boxes())
    conditions = held_out.map(lay_out)  # all of them first, so that an unsuitable set is refused at once
    measured = {name: measure(model, each) for name, each in conditions.items()}
    meaning = trained_invariances.meaning_of(model)
    estimates = {name: summarise(each.trials, model.task, meaning) for name, each in measured.items()}
    breakdowns = {
        name: by_columns.summarise(each.trials, model.task, by, _units(each.trials), within=CONDITIONS)
        for name, each in measured.items()
    }
    return by_columns.present(present(model, held_out, measured, estimates), breakdowns)


class Conditions(NamedTuple):
    """Of one set."""

    shown: dict[str, StimulusSet]  # the trials of one layout share their index
    counts: pd.DataFrame  # of the objects that each condition tests and leaves out
    has_plain_ground: bool


class Measured(NamedTuple):
    conditions: Conditions
    scored: dict[str, pd.DataFrame]  # the trials of `conditions.shown`
    trials: pd.DataFrame  # each condition's, beside any identical pairs of its layouts


def lay_out(stimuli: StimulusSet) -> Conditions:
    shown, counts = _plain_conditions(stimuli), []
    layouts = shown["original"]
    slots, ids = layouts.copied_slots, layouts.trials["trial"]
    if layouts.object_ids:
        ids = pd.Series(in_slots(layouts.trials, "object", slots), ids.index)
    firsts = np.flatnonzero(~ids.duplicated()).tolist()
    tiles = {ids.iloc[row]: layouts.tile_and_ground(row, layouts.slots[slots[row]]) for row in firsts}

    for condition in CONDITIONS:
        symmetric = []
        if condition != "original":
            symmetric = [name for name, (tile, ground) in tiles.items() if is_symmetric(tile, condition, ground)]
            shown[condition] = layouts.where(~ids.isin(symmetric)).with_copy(condition)
        tested = ids[shown[condition].trials.index].nunique()
        counts.append((stimuli.name, condition, tested, len(symmetric), len(tiles) - tested - len(symmetric)))
    table = pd.DataFrame(counts, columns=["stimuli", "condition", "tested", "symmetric", "too_large"])
    has_plain_ground = all(ground is not None for _, ground in tiles.values())
    return Conditions({condition: part for condition, part in shown.items() if len(part)}, table, has_plain_ground)


def _plain_conditions(stimuli: StimulusSet) -> dict[str, StimulusSet]:
    """The trials that the copies are made from, and for pairs, the identical ones of the same layouts."""
    if stimuli.task == ODD_ONE_OUT:
        if not len(stimuli.with_copy("mirrored")):
            raise Unsuitable(f"Reflection needs trials with boxes of one size, and {stimuli.name} has none.")
        return {"original": stimuli}
    identical = stimuli.where(stimuli.trials["label"] == DIFFERENT).with_copy()
    if not len(identical):
        raise Unsuitable(f'Reflection needs "different" pairs with boxes of one size, and {stimuli.name} has none.')
    return {IDENTICAL: identical, "original": stimuli.where(stimuli.trials.index.isin(identical.trials.index))}


def measure(observer: Observer, conditions: Conditions) -> Measured:
    scored = dict(zip(conditions.shown, scoring.score(observer, *conditions.shown.values()), strict=True))
    balanced = {
        condition: pd.concat([scored[IDENTICAL].loc[part.index], part]) if IDENTICAL in scored else part
        for condition, part in scored.items()
        if condition != IDENTICAL
    }
    trials = scoring.under_conditions(balanced)
    return Measured(conditions, scored, trials[["stimuli", *trials.columns.drop("stimuli")]])


def _units(trials: pd.DataFrame) -> Units:
    """Without object ids, the images of one layout still show one object."""
    return Units(trials.assign(trial=trials["layout"]))


def summarise(trials: pd.DataFrame, task: Task, meaning: Meaning) -> Estimates:
    units = _units(trials)
    if task == ODD_ONE_OUT:
        return odd_reflection.summarise(trials, units)
    estimates, copies = {}, {}
    for condition in trials["condition"].unique():
        rows = (trials["condition"] == condition).to_numpy()
        copies[condition] = rows & (trials["label"] == DIFFERENT).to_numpy()
        estimates[condition] = scoring.measure(trials, units=units, rows=rows)
        taught = trained_invariances.taught_label(meaning, condition)
        if taught is not None:
            estimates[condition]["as_taught"] = share(units, trials["decision"] == taught, copies[condition])

    if "mirrored" in copies and "rotated_90" in copies:
        if_rotated = trials["layout"].map(trials[copies["rotated_90"]].set_index("layout")["decision"])
        rows = copies["mirrored"] & if_rotated.notna().to_numpy()
        if rows.any():
            excess = difference(units, trials["decision"] == SAME, if_rotated == SAME, rows)
            estimates["mirrored"]["excess_over_rotated"] = excess
    return estimates


def present(
    observer: Observer, held_out: HeldOut, measured: dict[str, Measured], estimates: dict[str, Estimates]
) -> Result:
    meaning = trained_invariances.meaning_of(observer)
    trials = stack(each.trials for each in measured.values())
    published = [
        paper.beside(observer, held_out.sets, "original"),
        paper.beside(observer, held_out.sets, "mirrored", ending="-flipped"),
    ]
    is_odd = observer.task == ODD_ONE_OUT
    in_words, method = (odd_reflection.in_words, odd_reflection.METHOD) if is_odd else (_in_words, METHOD)
    result = Result(
        title="Reflection",
        finding=_finding(observer, estimates) + _verdict_on_teaching(meaning, estimates) + _caution(measured),
        details=[
            *(in_words(name, each) for name, each in estimates.items()),
            *_teaching_in_words(observer.name, meaning),
        ],
        summary=scoring.summary_of(estimates),
        trials=trials,
        method=[method, SYMMETRY_METHOD, *scoring.metric_method(trials, observer.task), scoring.INTERVAL_METHOD],
        skipped=held_out.skipped,
        labels=CONDITIONS,
        task=observer.task,
        metrics=METRICS | odd_reflection.METRICS,
        paired={"accuracy": "correct"},
        charts=list(_charts(trials, estimates)),
        tables={
            "stimuli": held_out.table(),
            "left_out": _left_out(stack(each.conditions.counts for each in measured.values())),
            "paper": stack(published),
        },
        table_styles={"left_out": TableStyle("Objects left out"), "paper": PAPER_STYLE},
    )
    for number, stimuli in enumerate(held_out.sets):
        _illustrate(result, number, stimuli, measured[stimuli.name], meaning)
    return result


def _charts(trials: pd.DataFrame, estimates: dict[str, Estimates]) -> Iterator[Chart]:
    for name in estimates:
        yield Dots(name, scoring.charted(trials), tuple((name, key, words) for key, words in CONDITIONS.items()))
    if scoring.has_finite_margins(trials):
        for name, conditions in estimates.items():
            copies = [(name, key, DIFFERENT, CONDITIONS[key]) for key in conditions]
            yield Margins(name, ((name, "original", SAME, WORDS[IDENTICAL]), *copies))


def _illustrate(result: Result, number: int, stimuli: StimulusSet, measured: Measured, meaning: Meaning) -> None:
    """One layout under every condition, and some errors."""
    shown, scored = measured.conditions.shown, measured.scored
    layout = pd.concat(scored.values()).index.value_counts(sort=False).idxmax()
    having = {key: part for key, part in shown.items() if layout in part.trials.index}
    pictures = np.concatenate([part.where(part.trials.index == layout).images() for part in having.values()])
    result.add_gallery(f"{stimuli.name}: the conditions", f"example_{number}", pictures, [WORDS[k] for k in having])
    can_err = [key for key in scored if trained_invariances.taught_label(meaning, key) != SAME]
    scoring.add_errors(result, number, stimuli.name, [(WORDS[key], shown[key], scored[key]) for key in can_err])


def _left_out(counts: pd.DataFrame) -> pd.DataFrame:
    """Only the conditions that lost objects, and only the reasons that occurred."""
    reasons = counts[["symmetric", "too_large"]]
    return counts[reasons.any(axis=1)].drop(columns=[] if reasons["too_large"].any() else ["too_large"])


def _verdict(estimates: Estimates) -> str:
    """With {} where the set's name belongs."""
    original, mirrored = estimates["original"], estimates["mirrored"]
    if not beats_chance(original):
        return "is not reliably above chance even on ordinary pairs of {}, so its answers to mirror images say little"
    # An answer to mirror images says something of them only if the model would otherwise give the other one.
    if reliably_above(mirrored["false_same_rate"], CHANCE):
        if reliably_above(rejection_rate(original), CHANCE):
            return "mostly takes mirror images for the same object on {}"
        return "mostly calls mirror images “same”, but does not reliably reject other objects either, on {}"
    if reliably_above(rejection_rate(mirrored), CHANCE):
        if reliably_above(original["hit_rate"], CHANCE):
            return "mostly tells mirror images from the original on {}"
        return "mostly calls mirror images “different”, but does not reliably accept identical pairs either, on {}"
    return "neither mostly tells mirror images apart nor mostly confuses them, as far as these trials show, on {}"


def _in_words(name: str, estimates: Estimates) -> str:
    words = f"{name}: accuracy is {percent(estimates['original']['accuracy'])} on ordinary pairs"
    if not (mirrored := estimates.get("mirrored")):
        return words + "."
    words += f" and {percent(mirrored['accuracy'])} with mirror images"
    words += f", where AUC is {wording.number(mirrored['auc'])}." if "auc" in mirrored else "."
    if excess := mirrored.get("excess_over_rotated"):
        words += f" The share called “same” differs from that of 90° copies by {wording.points(excess)}."
    if half_turn := estimates.get("rotated_180"):
        words += f" Of copies rotated by 180°, {percent(half_turn['false_same_rate'])} are called “same”."
    return words


def _figure(estimates: Estimates) -> str:
    mirrored, other = (estimates[key]["false_same_rate"].value for key in ("mirrored", "original"))
    return f" ({mirrored:.0%} called “same”, against {other:.0%} of other objects)"


def _finding(observer: Observer, estimates: dict[str, Estimates]) -> str:
    is_odd = observer.task == ODD_ONE_OUT
    verdict_of, figure_of = (odd_reflection.verdict, odd_reflection.figure) if is_odd else (_verdict, _figure)
    by_verdict: dict[str, list[str]] = {}
    for name, conditions in estimates.items():
        verdict = verdict_of(conditions) if "mirrored" in conditions else ALL_SYMMETRIC
        figure = figure_of(conditions) if verdict.endswith("{}") else ""
        by_verdict.setdefault(verdict, []).append(name + figure)
    verdicts = [verdict.format(listing(names)) for verdict, names in by_verdict.items()]
    return f"{observer.name} {'; it '.join(verdicts)}."


def _caution(measured: dict[str, Measured]) -> str:
    names = [name for name, each in measured.items() if not each.conditions.has_plain_ground]
    if not names:
        return ""
    return (
        f" In {listing(names)}, some grounds are not plain. A copy is turned with the ground in its box, which may "
        "give it away, and symmetric objects may not have been left out."
    )


def _verdict_on_teaching(meaning: Meaning, estimates: dict[str, Estimates]) -> str:
    if (taught := trained_invariances.taught_label(meaning, "mirrored")) is None:
        return ""
    shares = [
        f"{percent(conditions['mirrored']['as_taught'])} on {name}"
        for name, conditions in estimates.items()
        if "mirrored" in conditions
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
