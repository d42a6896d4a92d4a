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
from probe.arrays import Ints, Mask
from probe.errors import Unsuitable
from probe.metrics import Metric
from probe.observers import Observer
from probe.randomness import random_stream
from probe.stats.evidence import beats_chance, reliably_above, reliably_below
from probe.stats.intervals import Estimate, Estimates, Units, difference
from probe.stimuli import ComposedSet, StimulusSet
from probe.stimuli.layouts import placement, quarters
from probe.tasks import ODD_ONE_OUT, SAME_DIFFERENT, Task

# Each effect is the first condition's accuracy minus the second's.
EFFECTS = {"grid_effect": ("aligned", "same_phase"), "phase_effect": ("same_phase", "unaligned")}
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
ODD_METHOD = [
    "The same trials are shown in the same cells of the patch grid, and their objects moved by less than a patch. An "
    "object’s phase is its offset from the grid. Copies with one phase are cut into the same patches, even off the "
    "grid. So the grid effect is all on the grid minus same phase, and the phase effect is same phase minus four "
    "different phases.",
    "Where one object is shifted, it is chosen at random, so it is the odd one in a quarter of the trials. The sweeps "
    "shift along the diagonal, from zero to a whole patch.",
    scoring.INTERVAL_METHOD,
]
CONTROL_NOTE = (
    "No patch embedding was found in this model, so it is tested on a 16 px grid, as the control. "
    "Its strides can still favour a shared phase."
)
UNKNOWN_GRID_NOTE = "This observer names no patch size, so it is tested on a 16 px grid, which may not be its own."


class Words(NamedTuple):
    """For one task."""

    conditions: dict[str, str]
    sweeps: dict[str, str]
    objects: str
    method: list[str]


WORDS = {
    SAME_DIFFERENT: Words(
        {
            "aligned": "Both on the grid",
            "same_phase": "Off the grid, same phase",
            "one_aligned": "One on the grid",
            "unaligned": "Different phases",
        },
        {"both": "Both objects shifted", "one": "One object shifted"},
        "the two",
        METHOD,
    ),
    ODD_ONE_OUT: Words(
        {
            "aligned": "All on the grid",
            "same_phase": "Off the grid, same phase",
            "one_shifted": "One off the grid",
            "unaligned": "Different phases",
        },
        {"every": "All objects shifted", "one": "One object shifted"},
        "all four",
        ODD_METHOD,
    ),
}


@analysis(needs=["answers", "comparison"])
def alignment(
    model: Observer,
    stimuli: Stimuli = None,
    *,
    trials: int = 192,
    by: conditions.By = None,
    **options: Unpack[SetOptions],
) -> Result:
    """The effects of the patch grid, of a shared phase, and of the distance between the two objects of a pair."""
    held_out = HeldOut.gather(model, stimuli, ["SQU"], trials, options)
    held_out.require(model.task)
    conditions.prepare(held_out, by)
    shown = held_out.map(lambda each: lay_out(each, _patch_on_canvas(model, each), held_out.seed))
    measured = {name: measure(model, each) for name, each in shown.items()}
    estimates = {name: summarise(each.trials, each.by_distance) for name, each in measured.items()}
    # The objects were moved, so a distance in the set's own table no longer holds.
    moved = {name: conditions.with_distance(each.trials) for name, each in measured.items()}
    within = WORDS[model.task].conditions
    breakdowns = {name: conditions.summarise(each, model.task, by, within=within) for name, each in moved.items()}
    return conditions.present(present(model, held_out, measured, estimates), breakdowns)


class Measured(NamedTuple):
    """Of one set."""

    shown: dict[str, StimulusSet]  # by condition
    trials: pd.DataFrame
    by_distance: dict[str, Mask]  # the trials of each quartile, from near to far; none for odd-one-out


def _patch_on_canvas(observer: Observer, stimuli: StimulusSet) -> float:
    if not observer.patch_size:
        return placement.PATCH
    return observer.patch_size * stimuli.canvas / (observer.input_size or stimuli.canvas)


def lay_out(stimuli: StimulusSet, patch: float, seed: int) -> dict[str, StimulusSet]:
    count, slots = ("four", "abcd") if stimuli.task == ODD_ONE_OUT else ("two", "ab")
    if not isinstance(stimuli, ComposedSet) or stimuli.composition.drawn_at or stimuli.slots != slots:
        raise Unsuitable(
            f"Alignment moves {count} objects pixel by pixel, which {stimuli.name} does not allow. Use SQU."
        )
    corners_of = _corners_in_quarters if stimuli.task == ODD_ONE_OUT else _corners_of_pairs
    corners = corners_of(stimuli, patch, random_stream(seed, "alignment"))
    return {name: stimuli.moved(each, name) for name, each in corners.items()}


def _no_room(stimuli: StimulusSet) -> Unsuitable:
    return Unsuitable(f"The objects of {stimuli.name} have no room to shift by a patch. Lower --object-size.")


def _swept_steps(patch: float) -> list[int]:
    return sorted({max(1, int(part * patch)) for part in SWEPT_SHARES})


def _corners_of_pairs(stimuli: StimulusSet, patch: float, rng: np.random.Generator) -> dict[str, Ints]:
    """By condition, [trials, slots, (x, y)]."""
    # Cells a patch larger than the objects, so that no shift can make them overlap or leave the canvas.
    cells, across = np.ceil(stimuli.boxes[:, 0, 2:] / patch).astype(np.int64) + 1, int(stimuli.canvas / patch)
    if not placement.fit_side_by_side(cells, across).all():
        raise _no_room(stimuli)
    period = round(patch)
    corners = np.rint(placement.anywhere(cells, across, rng) * patch).astype(np.int64)

    phase = rng.integers(1, period, (len(stimuli), 2))
    other_phase = (phase - 1 + rng.integers(1, period - 1, phase.shape)) % (period - 1) + 1
    shifts = {
        "aligned": (0, 0),
        "same_phase": (phase, phase),
        "one_aligned": (0, phase),
        "unaligned": (phase, other_phase),
    }
    for step in _swept_steps(patch):
        shifts |= {f"both_{step}px": (step, step), f"one_{step}px": (0, step)}
    return {name: np.stack([corners[:, 0] + a, corners[:, 1] + b], axis=1) for name, (a, b) in shifts.items()}


def _corners_in_quarters(stimuli: StimulusSet, patch: float, rng: np.random.Generator) -> dict[str, Ints]:
    """As `_corners_of_pairs`. No shift depends on the label, or the odd one could be told by its phase."""
    count, slots, period = len(stimuli), len(stimuli.slots), round(patch)
    try:
        corners = quarters.on_steps(stimuli.boxes[:, 0, 2:] + int(patch), stimuli.canvas, patch, rng)
    except Unsuitable as error:
        raise _no_room(stimuli) from error
    if period <= slots:
        raise Unsuitable(f"A patch covers {period} px of {stimuli.name}, too few for four phases. Raise --canvas.")
    offsets = np.tile(np.arange(1, period)[:, None], (count, 1, 2))
    phases = rng.permuted(offsets, axis=1)[:, :slots]
    is_chosen = (rng.integers(slots, size=(count, 1)) == np.arange(slots))[..., None]
    shared = phases[:, :1]
    shifts = {"aligned": 0, "same_phase": shared, "one_shifted": is_chosen * shared, "unaligned": phases}
    for step in _swept_steps(patch):
        shifts |= {f"every_{step}px": step, f"one_{step}px": is_chosen * step}
    return {name: corners + shift for name, shift in shifts.items()}


def measure(observer: Observer, shown: dict[str, StimulusSet]) -> Measured:
    trials = scoring.under_conditions(dict(zip(shown, scoring.score(observer, *shown.values()), strict=True)))
    if observer.task == ODD_ONE_OUT:
        return Measured(shown, trials, {})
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
    if by_distance:
        near, *_, far = (estimates[key]["accuracy"] for key in by_distance)
        effects["distance_effect"] = far + near.scaled(-1)
    return estimates | {"all": effects}


def present(
    observer: Observer, held_out: HeldOut, measured: dict[str, Measured], estimates: dict[str, Estimates]
) -> Result:
    words = WORDS[observer.task]
    verdicts = [f"{_verdict(each, words)} on {name}" for name, each in estimates.items()]
    result = Result(
        title="Alignment",
        finding=f"{observer.name} {'; it '.join(verdicts)}.",
        details=[_effects_in_words(name, each["all"]) for name, each in estimates.items()],
        summary=scoring.summary_of(estimates, only=IN_SUMMARY),
        trials=stack(each.trials for each in measured.values()),
        method=words.method,
        skipped=held_out.skipped,
        task=observer.task,
        metrics=METRICS,
        paired={"accuracy": "correct"},
        tables={"stimuli": held_out.table()},
    )
    if not observer.patch_size:
        result.notes.append(CONTROL_NOTE if observer.has_insides else UNKNOWN_GRID_NOTE)
    for number, (name, each) in enumerate(measured.items()):
        result.labels |= _labels(each, words)
        result.charts += _charts(name, each, observer.task)
        row = min(1, len(each.shown["aligned"]) - 1)
        pictures = np.concatenate([each.shown[key].images([row]) for key in words.conditions])
        result.add_gallery(f"{name}: the conditions", f"example_{number}", pictures, list(words.conditions.values()))
    return result


def _steps(measured: Measured, sweep: str) -> dict[str, int]:
    """The conditions of a sweep, and the shift of each in pixels."""
    keys = [key for key in measured.shown if key.startswith(f"{sweep}_") and key.endswith("px")]
    return {key: int(key.removeprefix(f"{sweep}_").removesuffix("px")) for key in keys}


def _labels(measured: Measured, words: Words) -> dict[str, str]:
    labels = dict(words.conditions)
    for sweep, shifted in words.sweeps.items():
        labels |= {key: f"{shifted} by {step} px" for key, step in _steps(measured, sweep).items()}
    return labels | {key: f"Distance, quartile {key[-1]}" for key in measured.by_distance}


def _charts(name: str, measured: Measured, task: Task) -> Iterator[Chart]:
    words = WORDS[task]
    yield Dots(name, scoring.charted(measured.trials), tuple((name, *item) for item in words.conditions.items()))
    caption = "Accuracy, with its 95% interval as a band."
    sweeps = [
        Curve(shifted, name, (("aligned", 0), *_steps(measured, key).items())) for key, shifted in words.sweeps.items()
    ]
    yield Curves(f"{name}: offset", "Offset from the grid (px)", tuple(sweeps), caption, floor=0.9 * task.chance)
    if not measured.by_distance:
        return
    means = tuple((key, float(measured.trials["distance"][rows].mean())) for key, rows in measured.by_distance.items())
    yield Curves(f"{name}: distance", "Distance between the objects (px)", (Curve("", name, means),), caption)


def _verdict(estimates: Estimates, words: Words) -> str:
    if not any(beats_chance(estimates[key], len(words.conditions)) for key in words.conditions):
        return "is not shown to be above chance at any alignment"
    effects = estimates["all"]
    causes = {"grid_effect": "the objects lie on the patch grid", "phase_effect": f"{words.objects} share a phase"}
    found = [
        f"{'better' if effects[key].value > 0 else 'worse'} by {100 * abs(effects[key].value):.0f} points when {cause}"
        for key, cause in causes.items()
        if reliably_above(effects[key], 0, len(causes)) or reliably_below(effects[key], 0, len(causes))
    ]
    return f"does {listing(found)}" if found else "shows no reliable effect of the grid or of a shared phase"


def _effects_in_words(name: str, effects: dict[str, Estimate]) -> str:
    where = {
        "grid_effect": "on the grid",
        "phase_effect": "with a shared phase",
        "distance_effect": "far apart rather than near",
    }
    *first, last = (f"by {points(effect)} {where[key]}" for key, effect in effects.items())
    return f"{name}: accuracy differs {', '.join(first)}, and {last}."
