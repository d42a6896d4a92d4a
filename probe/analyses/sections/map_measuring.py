"""The attribution maps of one set, and the estimates by which they are judged."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from probe.analyses import scoring, selection
from probe.analyses.held_out import HeldOut
from probe.analyses.sections import edit_check, map_choice
from probe.analyses.sections.map_checks import ANSWERS, METHODS, ORDERS
from probe.arrays import AnyFloat, Arrays, Float32, Float64
from probe.stats.intervals import Estimate, Estimates, Units, difference, mean, ratio, share
from probe.stimuli import StimulusSet
from probe.tasks import SAME_DIFFERENT
lazy from probe.interpret.attribution import SHARES_OF_CELLS, Cases, explain, explain_shuffled, map_scores
lazy from probe.interpret.regions import frames_of
lazy from probe.models.model import Model

CURVES = ("deletion", "insertion")
SHUFFLED_TRIALS = 12
CHOSEN = "chosen"  # the condition of the chosen method's figures on the held-out trials


class Measured(NamedTuple):
    stimuli: StimulusSet
    scored: pd.DataFrame
    maps: dict[str, Float32]  # by each method that suits the model: [trials, rows, columns]
    curves: dict[str, Float32]  # by order: [trials, CURVES, cell_shares]
    scores: dict[str, Arrays]  # by order, the columns that it adds to the trials
    cell_shares: AnyFloat  # what each step of a curve removes or keeps
    object_cells: Float64 | None  # [trials]: the share of cells that show an object, if there are boxes
    leads: Float32  # [trials]: the log-odds of the answer
    edited: edit_check.Edited | None  # if the set can be edited
    choice: map_choice.Choice | None
    is_labelled: bool = True  # otherwise its labels are only the model's own answers

    @property
    def trials(self) -> pd.DataFrame:
        if self.is_labelled:
            return self.scored
        answers = np.take(self.stimuli.task.choices, self.scored["decision"])
        return self.scored[["stimuli", "trial", "file"]].assign(answer=answers)

    @property
    def control(self) -> str:
        """The order, beside the random one, that a map must beat."""
        return "contrast" if self.object_cells is None else "ink"


def measure(model: Model, stimuli: StimulusSet, steps: int, baseline: int, held_out: HeldOut) -> Measured:
    stimuli.prepare()
    [scored], few = scoring.score(model, stimuli), selection.some(stimuli, SHUFFLED_TRIALS, held_out.seed)
    was_shuffled, with_ink = scored.index.isin(few.trials.index), selection.has_boxes(stimuli)
    # Pairs are always held to the ink order, which finding the padding does not beat.
    frames = None if stimuli.task == SAME_DIFFERENT else frames_of(model, stimuli)
    cases = Cases(scored["decision"].to_numpy(), frames)
    found = explain(model, stimuli, cases, steps, baseline, with_ink)
    maps = {name: found[f"map_{name}"] for name in METHODS if f"map_{name}" in found}
    shuffled = explain_shuffled(model, few, cases.where(was_shuffled), steps, baseline, list(maps))

    curves = {name: found[f"curves_{name}"] for name in ORDERS if f"curves_{name}" in found}
    scores = {name: dict(zip(CURVES, each.mean(axis=2, dtype=float).T, strict=True)) for name, each in curves.items()}
    for name in maps:
        scores[name] |= map_scores(name, found, shuffled, was_shuffled)
    object_cells = (found["map_ink"] > 0).mean(axis=(1, 2)) if with_ink else None
    edited = edit_check.measure(model, stimuli, list(maps), steps, baseline, held_out)
    choice = edited.choice if edited else None
    choice = choice or map_choice.by_faithfulness(scored, scores, list(maps), "ink" if with_ink else "contrast")
    return Measured(stimuli, scored, maps, curves, scores, SHARES_OF_CELLS, object_cells, found["lead"], edited, choice)


def summarise(measured: Measured) -> Estimates:
    units, every = Units(measured.scored), np.ones(len(measured.scored), bool)
    estimates = {ANSWERS: scoring.measure(measured.scored, measured.stimuli.task, units)}
    for name, scores in measured.scores.items():
        estimates[name] = {"faithfulness": difference(units, scores["insertion"], scores["deletion"], every)}
        estimates[name] |= {key: share(units, scores[key], every) for key in CURVES}
    for name in measured.maps:
        estimates[name] |= _checks(units, name, measured)
    if measured.object_cells is not None:  # what a flat map would put there
        estimates["random"]["on_objects"] = share(units, measured.object_cells, every)
    for name, curves in measured.curves.items():
        for step, (condition, _) in enumerate(curve_points(name, measured.cell_shares)):
            estimates[condition] = {
                f"after_{key}": share(units, curves[:, at, step], every) for at, key in enumerate(CURVES)
            }
    if measured.edited:
        for name, found in measured.edited.estimates().items():
            estimates[name] = estimates.get(name, {}) | found
    if choice := measured.choice:
        estimates[CHOSEN] = {"held_out_score": choice.score, "held_out_lead": choice.leads[measured.control]}
    return estimates


def _checks(units: Units, method: str, measured: Measured) -> dict[str, Estimate]:
    own, every = measured.scores[method], np.ones(units.size, bool)
    faithfulness = {name: each["insertion"] - each["deletion"] for name, each in measured.scores.items()}
    checks = {
        f"over_{order}": mean(units, faithfulness[method] - faithfulness[order], every).within(-2, 2)
        for order in (measured.control, "random")
    }
    has_map, was_compared = measured.maps[method].any(axis=(1, 2)), np.isfinite(own["like_shuffled"])
    if "on_objects" in own and has_map.any():
        checks["on_objects"] = share(units, own["on_objects"].clip(0, 1), has_map)
    if was_compared.sum() > 1:
        checks["like_shuffled"] = mean(units, own["like_shuffled"], was_compared).within(-1, 1)
    if "error" in own:
        checks["completeness_error"] = ratio(units, abs(own["error"]), abs(own["gap"]), every).within(0, np.inf)
    return checks


def curve_points(order: str, cell_shares: AnyFloat) -> tuple[tuple[str, float], ...]:
    """Each step of a curve, as its condition and its percentage of the cells."""
    return tuple((f"{order}_1_in_{1 / each:.0f}", 100 * each) for each in cell_shares.tolist())
