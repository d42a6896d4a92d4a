"""How far can a copy be turned, resized or edited before it stops being "the same"?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd

from probe.analyses import scoring
from probe.analyses.charts import Chart, Psychometric
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli
from probe.analyses.registry import analysis
from probe.analyses.result import Result, TableStyle, stack
from probe.analyses.sections import conditions_curves, trained_invariances
from probe.analyses.wording import listing, percent
from probe.errors import Unsuitable
from probe.metrics import Metric
from probe.observers import Observer
from probe.stats import psychometric
from probe.stats.evidence import CHANCE, beats_chance, reliably_above, reliably_below
from probe.stats.intervals import Estimate, Estimates, Units
from probe.stimuli import FactorialSet, StimulusSet, factorial
from probe.stimuli.factors import in_words
from probe.stimuli.layouts import centres
from probe.stimuli.transforms.poses import Pose
from probe.tasks import SAME

DEFAULT_SETS = ("SQU",)
UNTRANSFORMED = "untransformed"
PLAIN: dict[str, float] = {"angle": 0, "scale": 1, "edit": 0}


class Sweep(NamedTuple):
    factor: str
    levels: tuple[float, ...]  # away from the untransformed copy
    done: str  # to the copy
    unit: str

    def conditions(self) -> dict[str, float]:
        """With the level of each, from the untransformed copy on."""
        return {UNTRANSFORMED: PLAIN[self.factor]} | {in_words({self.factor: level}): level for level in self.levels}

    def amount(self, level: float) -> str:
        return f"{level:.3g}{self.unit}"

    def by(self, amount: str) -> str:
        return f"{self.done} {'to' if self.factor == 'scale' else 'by'} {amount}"


SWEEPS = {
    "angle": Sweep("angle", (5, 10, 20, 30, 45, 60, 90, 135, 180), "turned", "°"),
    "scale_down": Sweep("scale", (0.9, 0.8, 0.65, 0.5), "shrunk", "×"),
    "scale_up": Sweep("scale", (1.1, 1.25, 1.5, 2), "enlarged", "×"),
    "edit": Sweep("edit", (0.05, 0.1, 0.15, 0.2, 0.3, 0.4), "edited", ""),
}
AXES = {"angle": "Angle (degrees)", "scale": "Size of the copy (×)", "edit": "Edit (share of the object’s size)"}
LABELS = {
    UNTRANSFORMED: "Untransformed",
    **{name: sweep.done.capitalize() for name, sweep in SWEEPS.items()},
    **{
        condition: sweep.by(sweep.amount(level)).capitalize()
        for sweep in SWEEPS.values()
        for condition, level in sweep.conditions().items()
        if condition != UNTRANSFORMED
    },
}
METRICS = {
    "p_same": Metric("Copies called “same”", "The share of the transformed copies that were called “same”.", "%"),
    "false_same_rate": Metric(
        "Others called “same”", "The share of other objects, transformed alike, that were called “same”.", "%"
    ),
    **conditions_curves.METRICS,
}
METHOD = [
    "Each object stands upright beside a transformed copy of itself, and beside another object that is transformed "
    "alike. Every level has the same objects at the same centres. Both objects are always redrawn, so even an "
    "untransformed copy is not equal to the pixel. An edit pushes one outermost point in or out by a share of the "
    "object’s size. An object that a turn leaves unchanged is left out of that level, and counted.",
    "A logistic curve with two free plateaus is fitted to the answers to copies, apart for shrinking and enlarging. "
    "The threshold is its midpoint. Where the share called “same” falls below 50% and reliably rises again, as it may "
    "towards 180°, the fit ends at the lowest level before that. There is no threshold unless the observer reliably "
    "accepts untransformed copies, tells them from other objects, and passes 50% within the levels tested.",
]


@analysis(needs=["answers", "same-different"])
def tolerance(model: Observer, stimuli: Stimuli = None, *, trials: int = 72, **options: Unpack[SetOptions]) -> Result:
    """How far a copy can be turned, resized or edited before it stops being the same.

    `trials` is the size of each of the 24 levels, half of them copies and half other objects.
    """
    held_out = HeldOut.gather(model, stimuli, DEFAULT_SETS, trials, options)
    held_out.change(lambda each: each if each.name in held_out.drawn else each.sample(trials, held_out.seed))
    shown = held_out.map(lambda each: lay_out(each, held_out.seed))
    held_out.sets = list(shown.values())
    measured = {name: measure(model, each) for name, each in shown.items()}
    return present(model, held_out, measured, {name: summarise(each.trials) for name, each in measured.items()})


class Measured(NamedTuple):
    """Of one set."""

    shown: FactorialSet
    trials: pd.DataFrame
    left_out: pd.DataFrame  # the symmetric objects of each level that has any


class Swept(NamedTuple):
    levels: dict[str, float]  # by condition, from the untransformed copy on
    fit: psychometric.Fit
    fitted_to: float  # the last level of the fit
    rises_again: str | None  # the condition at which it reliably does


class Summary(NamedTuple):
    """Of one set."""

    levels: Estimates
    sweeps: dict[str, Swept]  # none, if the answers to untransformed copies leave no tolerance to measure


def lay_out(stimuli: StimulusSet, seed: int) -> FactorialSet:
    """The levels that have room on the canvas."""
    pool = factorial.as_pool(stimuli)
    pool = replace(pool, trials=pool.trials.assign(split="test"))
    upright = factorial.side_of(pool, pool.object_ids, Pose(), seed)
    cells, too_large = {UNTRANSFORMED: PLAIN}, []
    for sweep in SWEEPS.values():
        for level in sweep.levels:
            cell, condition = PLAIN | {sweep.factor: level}, in_words({sweep.factor: level})
            side = factorial.side_of(pool, pool.object_ids, factorial.pose_of(cell), seed)
            if centres.fit((upright, side), pool.canvas):
                cells[condition] = cell
            else:
                too_large.append(condition)
    if not centres.fit((upright, upright), pool.canvas):
        raise Unsuitable(f"The objects of {pool.name} have no room to be redrawn. Lower --object-size.")
    if too_large:
        pool = pool.noting(f"The canvas has no room for {listing(too_large)}. To test these, {centres.MORE_ROOM}.")
    blocks = max(1, len(pool) // len(factorial.BLOCK))
    shown = factorial.in_cells(pool, list(cells.values()), blocks, seed, pool.name)
    conditions = np.tile(np.repeat(list(cells), len(factorial.BLOCK)), blocks)
    return replace(shown, trials=shown.trials.assign(condition=conditions))


def measure(observer: Observer, shown: FactorialSet) -> Measured:
    is_symmetric = shown.trials.reindex(columns=["symmetric"])["symmetric"] == 1
    counts = shown.trials[is_symmetric].groupby("condition", sort=False)["object_b"].nunique()
    left_out = pd.DataFrame({"stimuli": shown.name, "condition": counts.index, "symmetric": counts.to_numpy()})
    tested = shown.where(~is_symmetric)
    [trials] = scoring.score(observer, tested)
    says_same, is_copy = (trials["decision"] == SAME).astype(float), trials["label"] == SAME
    trials = trials.assign(copy_called_same=says_same.where(is_copy), other_called_same=says_same.where(~is_copy))
    return Measured(tested, trials.drop(columns="symmetric", errors="ignore"), left_out)


def summarise(trials: pd.DataFrame) -> Summary:
    units = Units(trials)
    levels: Estimates = {}
    for condition in LABELS:
        if (rows := (trials["condition"] == condition).to_numpy()).any():
            metrics = scoring.measure(trials, units=units, rows=rows)
            levels[condition] = metrics | {"p_same": metrics["hit_rate"]}
    if _obstacle(levels[UNTRANSFORMED]):
        return Summary(levels, {})
    return Summary(levels, {name: _swept(sweep, trials, units, levels) for name, sweep in SWEEPS.items()})


def _obstacle(plain: dict[str, Estimate]) -> str:
    """Why there is no tolerance to measure, if there is none."""
    if reliably_below(plain["p_same"], CHANCE):
        return "does not accept even untransformed copies, which are redrawn and so not equal to the pixel"
    if not beats_chance(plain):
        return "does not reliably tell untransformed copies from other objects"
    return "" if reliably_above(plain["p_same"], CHANCE) else "does not reliably accept untransformed copies"


def _swept(sweep: Sweep, trials: pd.DataFrame, units: Units, estimates: Estimates) -> Swept:
    levels = {condition: level for condition, level in sweep.conditions().items() if condition in estimates}
    falling, rises_again = _first_fall(list(levels), estimates)
    rows = (trials["condition"].isin(falling) & (trials["label"] == SAME)).to_numpy()
    fit = psychometric.fit(units, trials[sweep.factor], trials["decision"] == SAME, rows)
    return Swept(levels, fit, levels[falling[-1]], rises_again)


def _first_fall(conditions: Sequence[str], estimates: Estimates) -> tuple[Sequence[str], str | None]:
    """All the conditions; or those down to the lowest before a reliable rise from below 50%, and where it rises."""
    shares = [estimates[condition]["p_same"] for condition in conditions]
    lowest = 0
    for place, share in enumerate(shares):
        if share.value <= shares[lowest].value:
            lowest = place
            continue
        has_fallen = shares[lowest].value < CHANCE  # a shallow dip must not hide the fall that follows it
        if has_fallen and reliably_above(share + shares[lowest].scaled(-1), 0, among=len(shares) - 1):
            return conditions[: lowest + 1], conditions[place]
    return conditions, None


def present(
    observer: Observer, held_out: HeldOut, measured: dict[str, Measured], summaries: dict[str, Summary]
) -> Result:
    trials = stack(each.trials for each in measured.values())
    estimates = {name: _fitted(summary) | _tabled(summary) for name, summary in summaries.items()}
    result = Result(
        title="Tolerance",
        finding=" ".join(_finding(observer.name, name, summary) for name, summary in summaries.items()),
        details=[
            *(line for name, summary in summaries.items() for line in _details(name, summary)),
            *_teaching_in_words(observer),
        ],
        summary=scoring.summary_of(estimates),
        trials=trials,
        method=[*METHOD, scoring.INTERVAL_METHOD],
        skipped=held_out.skipped,
        labels=LABELS,
        metrics=METRICS,
        paired={"p_same": "copy_called_same", "false_same_rate": "other_called_same"},
        charts=[chart for name, summary in summaries.items() for chart in _charts(name, summary)],
        tables={"stimuli": held_out.table(), "left_out": stack(each.left_out for each in measured.values())},
        table_styles={"left_out": TableStyle("Objects left out")},
    )
    for number, each in enumerate(measured.values()):
        _illustrate(result, number, each.shown)
    return result


def _fitted(summary: Summary) -> Estimates:
    fits = {name: {"threshold": each.fit.threshold, "slope": each.fit.slope} for name, each in summary.sweeps.items()}
    return {name: {key: each for key, each in fit.items() if each} for name, fit in fits.items() if fit["threshold"]}


def _tabled(summary: Summary) -> Estimates:
    kept = ("p_same", "false_same_rate", "auc", "unanswered")
    return {condition: {key: each[key] for key in kept if key in each} for condition, each in summary.levels.items()}


def _finding(observer: str, name: str, summary: Summary) -> str:
    plain = summary.levels[UNTRANSFORMED]
    shares = f"{plain['p_same'].value:.0%} called “same”, against {plain['false_same_rate'].value:.0%} of other objects"
    if obstacle := _obstacle(plain):
        return f"On {name}, {observer} {obstacle} ({shares}), so no tolerance can be measured."

    thresholds, kept, unclear, again = [], [], [], []
    for key, swept in summary.sweeps.items():
        sweep = SWEEPS[key]
        if swept.fit.threshold:
            thresholds.append(f"when {sweep.by(_threshold_in_words(sweep, swept.fit))}")
        elif _keeps_copies(swept, summary.levels):
            kept.append(f"{sweep.done} (to {sweep.amount(swept.fitted_to)})")
        else:
            unclear.append(sweep.done)
        if swept.rises_again:
            again.append(sweep.by(sweep.amount(swept.levels[swept.rises_again])))
    sentences = [f"On {name}, {observer} accepts untransformed copies ({shares})."]
    if thresholds:
        sentences.append(f"Its answers of “same” to copies pass their threshold {listing(thresholds)}.")
    if again:
        sentences.append(f"After falling, its answers of “same” rise again for copies {listing(again)}.")
    if kept:
        sentences.append(f"At every level tested, it mostly accepts copies that are {listing(kept)}.")
    if unclear:
        sentences.append(f"These trials bracket no threshold for {listing(unclear)} copies.")
    return " ".join(sentences)


def _threshold_in_words(sweep: Sweep, fit: psychometric.Fit) -> str:
    assert fit.threshold
    value, low, high = fit.threshold.value, fit.threshold.low, fit.threshold.high
    if not fit.slope:  # the midpoint of a step could lie anywhere in its interval
        return f"between {low:.3g} and {sweep.amount(high)}"
    return f"{sweep.amount(value)} ({low:.3g} to {high:.3g})"


def _keeps_copies(swept: Swept, estimates: Estimates) -> bool:
    """To call everything "same" is not to recognise copies. A claim about all levels needs no correction."""
    levels = [estimates[condition] for condition in swept.levels]
    is_whole = len(levels) > 1 and not swept.rises_again
    return is_whole and all(reliably_above(each["p_same"], CHANCE) and beats_chance(each) for each in levels)


def _details(name: str, summary: Summary) -> Iterator[str]:
    for key, swept in summary.sweeps.items():
        sweep, (*_, last) = SWEEPS[key], swept.levels
        if last == UNTRANSFORMED:
            yield f"{name}: no {sweep.done} copy could be tested."
            continue
        copies, others = (percent(summary.levels[last][metric]) for metric in ("p_same", "false_same_rate"))
        words = f"{name}: {sweep.by(sweep.amount(swept.levels[last]))}, {copies} of copies are called “same”, "
        words += f"and {others} of other objects."
        if swept.rises_again and swept.fit.threshold:
            words += f" The curve is fitted only as far as {sweep.amount(swept.fitted_to)}."
        if swept.fit.lack is psychometric.Lack.STEP:
            words += " A sheer step fits as well as any curve, so there is no slope."
        elif swept.fit.lack:
            words += f" The share of copies gives no threshold: {conditions_curves.WHY_NONE[swept.fit.lack]}."
        yield words


def _teaching_in_words(observer: Observer) -> Iterator[str]:
    meaning = trained_invariances.meaning_of(observer)
    for answer, transforms in (("same", meaning.same), ("different", meaning.different)):
        if taught := [each for each in transforms if each in ("rotated", "resized", "edited")]:
            yield f"{observer.name} was trained to call {listing(taught)} copies “{answer}”."


def _charts(name: str, summary: Summary) -> Iterator[Chart]:
    def curve(levels: dict[str, float], metric: str, swept: Swept | None = None) -> conditions_curves.Curve:
        points = sorted((level, summary.levels[key][metric]) for key, level in levels.items() if key in summary.levels)
        first, last = levels[UNTRANSFORMED], swept.fitted_to if swept else levels[UNTRANSFORMED]
        fit = swept.fit if swept else psychometric.Fit()
        return conditions_curves.Curve(fit, SAME, points, (min(first, last), max(first, last)), unanswered=0)

    for factor, x_label in AXES.items():
        series, levels = [], dict[str, float]()
        for key, sweep in SWEEPS.items():
            if sweep.factor == factor:
                levels |= sweep.conditions()
                copies = curve(sweep.conditions(), "p_same", summary.sweeps.get(key))
                series.append(conditions_curves.series(copies, f"{sweep.done.capitalize()} copies"))
        floor = conditions_curves.series(curve(levels, "false_same_rate"), "Other objects")
        yield Psychometric(f"{name}: {factor}", x_label, "Called “same”", (series[0], floor, *series[1:]))


def _illustrate(result: Result, number: int, shown: FactorialSet) -> None:
    """One object at every level, or at as many as symmetry leaves."""
    copies = shown.trials[shown.trials["label"] == SAME]
    layouts = copies.groupby(["block", "object_a"], sort=False).ngroup()
    rows = copies.index[layouts == layouts.mode().iloc[0]]
    example = shown.where(shown.trials.index.isin(rows))
    captions = example.trials["condition"].map(LABELS).tolist()
    result.add_gallery(f"{shown.name}: a copy at each level", f"levels_{number}", example.images(), captions)
