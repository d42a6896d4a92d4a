"""Does it matter where the objects lie on the patch grid, or how far apart they are? (Appendix D, and further.)"""

from collections.abc import Iterator
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd

from probe.analyses import scoring
from probe.analyses.charts import Chart, Curve, Curves, Dots
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli
from probe.analyses.registry import analysis
from probe.analyses.result import Result, stack
from probe.analyses.sections import conditions
from probe.analyses.wording import listing, points
from probe.arrays import Mask
from probe.errors import Unsuitable
from probe.metrics import Metric
from probe.observers import Observer
from probe.randomness import random_stream
from probe.stats.evidence import beats_chance, reliably_above, reliably_below
from probe.stats.intervals import Estimate, Estimates, Units, difference
from probe.stimuli import ComposedSet, StimulusSet
from probe.stimuli.layouts import placement

CONDITIONS = {
    "aligned": "Both on the grid",
    "same_phase": "Off the grid, same phase",
    "one_aligned": "One on the grid",
    "unaligned": "Different phases",
}
# Each effect is the first condition's accuracy minus the second's.
EFFECTS = {"grid_effect": ("aligned", "same_phase"), "phase_effect": ("same_phase", "unaligned")}
SWEEPS = {"both": "Both objects shifted", "one": "One object shifted"}
SWEPT_SHARES = (1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)
DISTANCE_BINS = 4

METRICS = {
    "grid_effect": Metric("Grid effect", "Accuracy on the grid, minus that off it with a shared phase.", "points"),
    "phase_effect": Metric("Phase effect", "Accuracy with a shared phase, minus that with different ones.", "points"),
    "distance_effect": Metric("Far minus near", "Accuracy in the farthest quartile, minus the nearest.", "points"),
}
IN_SUMMARY = ("accuracy", "auc", "p_same", "unanswered", *METRICS)
METHOD = [
    "The same pairs are shown in the same cells of the patch grid, and moved by less than a patch. An object’s phase "
    "is its offset from the grid. Two objects with one phase are cut into the same patches, even off the grid. So the "
    "grid effect is both on the grid minus same phase, and the phase effect is same phase minus different phases.",
    "The sweeps shift along the diagonal, from zero to a whole patch. Distances are between the objects’ corners, in "
    "the two conditions with different phases, and are split at their quartiles within each label.",
    "The paper trained on aligned and on unaligned stimuli instead (Table 17). ImageNet ViT-B/16 reached 100% on both, "
    "and transferred to SHA at 85.6% and 91.0%; ResNet-50 reached 68.9% and 66.9%.",
    scoring.INTERVAL_METHOD,
]
CONTROL_NOTE = (
    "No patch embedding was found in this model, so it is tested on a 16 px grid, as the control. "
    "Its strides can still favour a shared phase."
)
UNKNOWN_GRID_NOTE = "This observer names no patch size, so it is tested on a 16 px grid, which may not be its own."


@analysis(needs=["answers", "same-different"])
def alignment(
    model: Observer,
    stimuli: Stimuli = None,
    *,
    trials: int = 192,
    by: conditions.By = None,
    **options: Unpack[SetOptions],
) -> Result:
    """The effects of the patch grid, of a shared phase, and of the distance between the objects."""
    held_out = HeldOut.gather(model, stimuli, ["SQU"], trials, options)
    conditions.prepare(held_out, by)
    shown = held_out.map(lambda each: lay_out(each, _patch_on_canvas(model, each), held_out.seed))
    measured = {name: measure(model, each) for name, each in shown.items()}
    estimates = {name: summarise(each.trials, each.by_distance) for name, each in measured.items()}
    # The objects were moved, so a distance in the set's own table no longer holds.
    moved = {name: conditions.with_distance(each.trials) for name, each in measured.items()}
    breakdowns = {name: conditions.summarise(each, model.task, by, within=CONDITIONS) for name, each in moved.items()}
    return conditions.present(present(model, held_out, measured, estimates), breakdowns)


class Measured(NamedTuple):
    """Of one set."""

    shown: dict[str, StimulusSet]  # by condition
    trials: pd.DataFrame
    by_distance: dict[str, Mask]  # the trials of each quartile, from near to far


def _patch_on_canvas(observer: Observer, stimuli: StimulusSet) -> float:
    if not observer.patch_size:
        return placement.PATCH
    return observer.patch_size * stimuli.canvas / (observer.input_size or stimuli.canvas)


def lay_out(stimuli: StimulusSet, patch: float, seed: int) -> dict[str, StimulusSet]:
    if not isinstance(stimuli, ComposedSet) or stimuli.composition.drawn_at or stimuli.slots != "ab":
        raise Unsuitable(f"Alignment moves two objects pixel by pixel, which {stimuli.name} does not allow. Use SQU.")
    # Cells a patch larger than the objects, so that no shift can make them overlap or leave the canvas.
    cells, across = np.ceil(stimuli.boxes[:, 0, 2:] / patch).astype(np.int64) + 1, int(stimuli.canvas / patch)
    if not placement.fit_side_by_side(cells, across).all():
        raise Unsuitable(f"The objects of {stimuli.name} have no room to shift by a patch. Lower --object-size.")
    rng, period = random_stream(seed, "alignment"), round(patch)
    corners = np.rint(placement.anywhere(cells, across, rng) * patch).astype(np.int64)

    phase = rng.integers(1, period, (len(stimuli), 2))
    other_phase = (phase - 1 + rng.integers(1, period - 1, phase.shape)) % (period - 1) + 1
    shifts = {
        "aligned": (0, 0),
        "same_phase": (phase, phase),
        "one_aligned": (0, phase),
        "unaligned": (phase, other_phase),
    }
    for step in sorted({max(1, int(part * patch)) for part in SWEPT_SHARES}):
        shifts |= {f"both_{step}px": (step, step), f"one_{step}px": (0, step)}
    return {
        name: stimuli.moved(np.stack([corners[:, 0] + a, corners[:, 1] + b], axis=1), name)
        for name, (a, b) in shifts.items()
    }


def measure(observer: Observer, shown: dict[str, StimulusSet]) -> Measured:
    trials = scoring.under_conditions(dict(zip(shown, scoring.score(observer, *shown.values()), strict=True)))
    trials["distance"] = np.hypot(trials["x_a"] - trials["x_b"], trials["y_a"] - trials["y_b"])
    mixed = trials[trials["condition"].isin(["unaligned", "one_aligned"])]
    # Within each label, or a model that leans to one answer would do better wherever that label is commoner.
    bins = np.ceil(DISTANCE_BINS * mixed.groupby("label")["distance"].rank(method="first", pct=True))
    by_distance = {f"distance_{number:.0f}": trials.index.isin(part.index) for number, part in mixed.groupby(bins)}
    return Measured(shown, trials, by_distance)


def summarise(trials: pd.DataFrame, by_distance: dict[str, Mask]) -> Estimates:
    """The effects are under the condition "all"."""
    units = Units(trials)
    selections = {key: (trials["condition"] == key).to_numpy() for key in trials["condition"].unique()} | by_distance
    estimates = {key: scoring.measure(trials, units=units, rows=rows) for key, rows in selections.items()}

    effects = {}
    for effect, (first, second) in EFFECTS.items():
        otherwise = trials["layout"].map(trials[selections[second]].set_index("layout")["correct"])
        effects[effect] = difference(units, trials["correct"], otherwise, selections[first])
    near, *_, far = (estimates[key]["accuracy"] for key in by_distance)
    effects["distance_effect"] = far + near.scaled(-1)
    return estimates | {"all": effects}


def present(
    observer: Observer, held_out: HeldOut, measured: dict[str, Measured], estimates: dict[str, Estimates]
) -> Result:
    verdicts = [f"{_verdict(each)} on {name}" for name, each in estimates.items()]
    result = Result(
        title="Alignment",
        finding=f"{observer.name} {'; it '.join(verdicts)}.",
        details=[_effects_in_words(name, each["all"]) for name, each in estimates.items()],
        summary=scoring.summary_of(estimates, only=IN_SUMMARY),
        trials=stack(each.trials for each in measured.values()),
        method=METHOD,
        skipped=held_out.skipped,
        metrics=METRICS,
        paired={"accuracy": "correct"},
        tables={"stimuli": held_out.table()},
    )
    if not observer.patch_size:
        result.notes.append(CONTROL_NOTE if observer.has_insides else UNKNOWN_GRID_NOTE)
    for number, (name, each) in enumerate(measured.items()):
        result.labels |= _labels(each)
        result.charts += _charts(name, each)
        row = min(1, len(each.shown["aligned"]) - 1)
        pictures = np.concatenate([each.shown[key].images([row]) for key in CONDITIONS])
        result.add_gallery(f"{name}: the conditions", f"example_{number}", pictures, list(CONDITIONS.values()))
    return result


def _steps(measured: Measured, sweep: str) -> dict[str, int]:
    """The conditions of a sweep, and the shift of each in pixels."""
    keys = [key for key in measured.shown if key.startswith(f"{sweep}_") and key.endswith("px")]
    return {key: int(key.removeprefix(f"{sweep}_").removesuffix("px")) for key in keys}


def _labels(measured: Measured) -> dict[str, str]:
    labels = dict(CONDITIONS)
    for sweep, words in SWEEPS.items():
        labels |= {key: f"{words} by {step} px" for key, step in _steps(measured, sweep).items()}
    return labels | {key: f"Distance, quartile {key[-1]}" for key in measured.by_distance}


def _charts(name: str, measured: Measured) -> Iterator[Chart]:
    yield Dots(name, scoring.charted(measured.trials), tuple((name, *item) for item in CONDITIONS.items()))
    caption = "Accuracy, with its 95% interval as a band."
    sweeps = [Curve(words, name, (("aligned", 0), *_steps(measured, key).items())) for key, words in SWEEPS.items()]
    yield Curves(f"{name}: offset", "Offset from the grid (px)", tuple(sweeps), caption)
    means = tuple((key, float(measured.trials["distance"][rows].mean())) for key, rows in measured.by_distance.items())
    yield Curves(f"{name}: distance", "Distance between the objects (px)", (Curve("", name, means),), caption)


def _verdict(estimates: Estimates) -> str:
    if not any(beats_chance(estimates[key], len(CONDITIONS)) for key in CONDITIONS):
        return "is not shown to be above chance at any alignment"
    effects = estimates["all"]
    causes = {"grid_effect": "the objects lie on the patch grid", "phase_effect": "the two share a phase"}
    found = [
        f"{'better' if effects[key].value > 0 else 'worse'} by {100 * abs(effects[key].value):.0f} points when {words}"
        for key, words in causes.items()
        if reliably_above(effects[key], 0, len(causes)) or reliably_below(effects[key], 0, len(causes))
    ]
    return f"does {listing(found)}" if found else "shows no reliable effect of the grid or of a shared phase"


def _effects_in_words(name: str, effects: dict[str, Estimate]) -> str:
    grid, phase, distance = map(points, effects.values())
    return (
        f"{name}: accuracy differs by {grid} on the grid, by {phase} with a shared phase, "
        f"and by {distance} far apart rather than near."
    )
