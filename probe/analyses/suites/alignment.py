"""Does it matter where the objects lie on the patch grid, or how far apart they are? (Appendix D, and further.)"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd

from probe.analyses import scoring
from probe.analyses.charts import ACCURACY_AND_AUC, Chart, Curve, Curves, Dots
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli
from probe.analyses.registry import analysis
from probe.analyses.result import Result, stack, summary_rows
from probe.analyses.wording import listing, points
from probe.errors import Unsuitable
from probe.randomness import random_stream
from probe.stats.evidence import beats_chance, reliably_above, reliably_below
from probe.stats.intervals import Estimate, Units, difference
from probe.stimuli import ComposedSet, StimulusSet
from probe.stimuli.layouts import placement

if TYPE_CHECKING:
    from probe.models.model import Model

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


@analysis(needs=["head"])
def alignment(model: "Model", stimuli: Stimuli = None, *, trials: int = 192, **options: Unpack[SetOptions]) -> Result:
    """The effects of the patch grid, of a shared phase, and of the distance between the objects."""
    held_out = HeldOut.gather(model, stimuli, ["SQU"], trials, options)
    shown = held_out.map(lambda each: _conditions(each, _patch_on_canvas(model, each), held_out.seed))
    tests = [_Test.run(model, name, conditions) for name, conditions in shown.items()]
    result = Result(
        title="Alignment",
        finding=_finding(model.name, tests),
        details=[_effects_in_words(test.name, test.estimates["all"]) for test in tests],
        summary=stack(summary_rows(test.name, *item) for test in tests for item in test.estimates.items()),
        trials=stack(test.trials for test in tests),
        method=METHOD,
        notes=[] if model.patch_size else [CONTROL_NOTE],
        skipped=held_out.skipped,
        labels={key: words for test in tests for key, words in test.labels().items()},
        paired={"accuracy": "correct"},
        charts=[chart for test in tests for chart in test.charts()],
        tables={"stimuli": held_out.table()},
    )
    for number, (name, conditions) in enumerate(shown.items()):
        row = min(1, len(conditions["aligned"]) - 1)
        pictures = np.concatenate([conditions[key].images([row]) for key in CONDITIONS])
        result.add_gallery(f"{name}: the conditions", f"example_{number}", pictures, list(CONDITIONS.values()))
    return result


def _patch_on_canvas(model: "Model", stimuli: StimulusSet) -> float:
    return model.patch_size * stimuli.canvas / model.preprocessing.size if model.patch_size else placement.PATCH


def _conditions(stimuli: StimulusSet, patch: float, seed: int) -> dict[str, StimulusSet]:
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


@dataclass
class _Test:
    name: str
    trials: pd.DataFrame
    estimates: dict[str, dict[str, Estimate]]
    distances: dict[str, float]  # the mean of each bin
    above_chance: bool  # at some alignment

    @classmethod
    def run(cls, model: "Model", name: str, conditions: dict[str, StimulusSet]) -> "_Test":
        scored = dict(zip(conditions, scoring.score(model, *conditions.values()), strict=True))
        table = scoring.under_conditions(scored)
        table["distance"] = np.hypot(table["x_a"] - table["x_b"], table["y_a"] - table["y_b"])
        selections = {key: (table["condition"] == key).to_numpy() for key in conditions}

        mixed = table[selections["unaligned"] | selections["one_aligned"]]
        # Within each label, or a model that leans to one answer would do better wherever that label is commoner.
        bins = np.ceil(DISTANCE_BINS * mixed.groupby("label")["distance"].rank(method="first", pct=True))
        distances = {}
        for number, part in mixed["distance"].groupby(bins):
            distances[f"distance_{number:.0f}"] = float(part.mean())
            selections[f"distance_{number:.0f}"] = table.index.isin(part.index)

        units = Units(table)
        measured = {key: scoring.measure(table, units=units, rows=rows) for key, rows in selections.items()}
        estimates: dict[str, dict[str, Estimate]] = {
            key: {metric: metrics[metric] for metric in ("accuracy", "auc", "p_same") if metric in metrics}
            for key, metrics in measured.items()
        }
        estimates["all"] = {
            effect: difference(
                units, table["correct"], table["layout"].map(scored[second]["correct"]), selections[first]
            )
            for effect, (first, second) in EFFECTS.items()
        }
        near, *_, far = (estimates[key]["accuracy"] for key in distances)
        estimates["all"]["distance_effect"] = far + near.scaled(-1)
        above_chance = any(beats_chance(measured[key], len(CONDITIONS)) for key in CONDITIONS)
        return cls(name, table, estimates, distances, above_chance)

    def steps(self, sweep: str) -> dict[str, int]:
        keys = [key for key in self.estimates if key.startswith(f"{sweep}_") and key.endswith("px")]
        return {key: int(key.removeprefix(f"{sweep}_").removesuffix("px")) for key in keys}

    def labels(self) -> dict[str, str]:
        shifts = {key: f"{words} by {step} px" for s, words in SWEEPS.items() for key, step in self.steps(s).items()}
        return CONDITIONS | shifts | {key: f"Distance, quartile {key[-1]}" for key in self.distances}

    def charts(self) -> list[Chart]:
        caption = "Accuracy, with its 95% interval as a band."
        sweeps = [Curve(words, self.name, (("aligned", 0), *self.steps(key).items())) for key, words in SWEEPS.items()]
        by_distance = Curve("", self.name, tuple(self.distances.items()))
        return [
            Dots(self.name, ACCURACY_AND_AUC, tuple((self.name, *item) for item in CONDITIONS.items())),
            Curves(f"{self.name}: offset", "Offset from the grid (px)", tuple(sweeps), caption),
            Curves(f"{self.name}: distance", "Distance between the objects (px)", (by_distance,), caption),
        ]


def _finding(model: str, tests: list[_Test]) -> str:
    verdicts = [f"{_verdict(test.estimates['all'], test.above_chance)} on {test.name}" for test in tests]
    return f"{model} {'; it '.join(verdicts)}."


def _verdict(effects: dict[str, Estimate], above_chance: bool) -> str:
    if not above_chance:
        return "is not shown to be above chance at any alignment"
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
