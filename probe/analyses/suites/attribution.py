"""Which parts of the picture support the answer, and which methods of saying so can be trusted?"""

from collections.abc import Iterator
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd

from probe.analyses import scoring, selection, wording
from probe.analyses.charts import Chart, Curve, Curves, Dots
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli
from probe.analyses.registry import analysis
from probe.analyses.result import Result, stack, summary_rows
from probe.analyses.scoring import LABELS
from probe.analyses.wording import listing, percent
from probe.arrays import AnyFloat, Arrays, Float32, Float64
from probe.errors import ProbeError
from probe.metrics import Metric
from probe.stats.evidence import ranks_pairs, reliably_above, reliably_below
from probe.stats.intervals import Estimate, Estimates, Units, difference, mean, ratio, share
from probe.stimuli import StimulusSet
from probe.tasks import SAME_DIFFERENT
lazy from probe.interpret.attribution import SHARES_OF_CELLS, explain, explain_shuffled, map_scores
lazy from probe.models.model import Model

METHODS = {
    "integrated_gradients": "Integrated gradients",
    "saliency": "Saliency",
    "occlusion": "Occlusion",
    "grad_cam": "Grad-CAM",
    "gradient_rollout": "Gradient rollout",
}
ORDERS = METHODS | {"ink": "Ink order", "random": "Random order"}
CURVES = ("deletion", "insertion")
MOST_INCOMPLETE, MOST_ALIKE = 0.1, 0.5
SHUFFLED_TRIALS, EXAMPLES = 12, 4
ANSWERS = "answers"  # the estimates of the model's own answers, which only the finding uses


METRICS = {
    "faithfulness": Metric("Faithfulness", "Insertion minus deletion.", "points"),
    "deletion": Metric("Deletion", "The mean probability of the answer, with the order’s first cells removed.", "%"),
    "insertion": Metric("Insertion", "The mean probability of the answer, with only those cells kept.", "%"),
    "over_ink": Metric("Over the ink order", "Faithfulness, minus that of the ink order.", "points"),
    "over_random": Metric("Over a random order", "Faithfulness, minus that of a random order.", "points", tabled=False),
    "on_objects": Metric("On the objects", "The share of a map’s magnitude that lies in the objects’ cells.", "%"),
    "like_shuffled": Metric(
        "Like shuffled weights", "A map’s rank correlation with that of a model with shuffled weights.", decimals=2
    ),
    "completeness_error": Metric(
        "Completeness error", "How far the maps’ sums are from the margin’s change, as a share of that change.", "%"
    ),
    "after_deletion": Metric(
        "After deletion", "The probability of the answer, with this share of cells removed.", "%", tabled=False
    ),
    "after_insertion": Metric(
        "After insertion", "The probability of the answer, with only this share of cells kept.", "%", tabled=False
    ),
}
METHOD = [
    "Every method explains the margin, signed so that more supports the model’s own answer, and is summed over "
    "patches (or a 14 × 14 grid). Grad-CAM reads the input of a ViT’s last block, or a CNN’s last feature map. "
    "Gradient rollout is that of Chefer, Gur and Wolf (2021); the others are Captum’s.",
    "To remove a cell is to fill it with the picture’s median colour. On a plain canvas, occlusion therefore lies "
    "wholly on the objects by construction. Deletion removes the cells in a map’s order, 1/64 of them, then 1/32, up "
    "to a half; insertion keeps only those. Each is the mean probability of the model’s answer, and faithfulness is "
    "insertion minus deletion. The ink order takes cells by how much of them an object covers, and knows nothing of "
    "the model.",
    "A map is trusted if it passes three checks. It is reliably more faithful than both orders. Its rank "
    "correlation, over the objects’ cells, with the map of a model with shuffled weights is reliably below "
    f"{MOST_ALIKE} (Adebayo et al., 2018). And integrated gradients add up: their total error is under "
    f"{MOST_INCOMPLETE:.0%} of the total change of the margin.",
    scoring.INTERVAL_METHOD,
]


@analysis(needs=["same-different", "head"])
def attribution(
    model: Model,
    stimuli: Stimuli = None,
    *,
    trials: int = 40,
    steps: int = 64,
    baseline: int = 128,
    **options: Unpack[SetOptions],
) -> Result:
    """Five attribution methods, each with the checks that say whether to trust it.

    Integrated gradients take `steps` gradients, from a plain picture of the grey level `baseline`.
    """
    if steps < 4 or not 0 <= baseline <= 255:
        raise ProbeError(f"Attribution needs at least 4 steps and a baseline in 0..255, not {steps} and {baseline}.")
    held_out = selection.with_boxes(model, stimuli, trials, options)
    held_out.map(lambda each: SAME_DIFFERENT.require(each.task, each.name))
    measured = [measure(model, each, steps, baseline, held_out.seed) for each in held_out.sets]
    return present(model.name, held_out, measured, [summarise(each) for each in measured], steps, baseline)


class Measured(NamedTuple):
    stimuli: StimulusSet
    scored: pd.DataFrame
    maps: dict[str, Float32]  # by each method that suits the model: [trials, rows, columns]
    curves: dict[str, Float32]  # by order: [trials, CURVES, cell_shares]
    scores: dict[str, Arrays]  # by order, the columns that it adds to the trials
    cell_shares: AnyFloat  # what each step of a curve removes or keeps
    object_cells: Float64  # [trials]: the share of cells that show an object


def measure(model: Model, stimuli: StimulusSet, steps: int, baseline: int, seed: int) -> Measured:
    stimuli.prepare()
    [scored], few = scoring.score(model, stimuli), selection.some(stimuli, SHUFFLED_TRIALS, seed)
    was_shuffled, margins = scored.index.isin(few.trials.index), scored["margin"].to_numpy()
    found = explain(model, stimuli, margins, steps, baseline)
    shuffled = explain_shuffled(model, few, margins[was_shuffled], steps, baseline)

    maps = {name: found[f"map_{name}"] for name in METHODS if name in shuffled}
    curves = {name: found[f"curves_{name}"] for name in ORDERS if f"curves_{name}" in found}
    scores = {name: dict(zip(CURVES, each.mean(axis=2, dtype=float).T, strict=True)) for name, each in curves.items()}
    for name in maps:
        scores[name] |= map_scores(name, found, shuffled, was_shuffled)
    return Measured(stimuli, scored, maps, curves, scores, SHARES_OF_CELLS, (found["map_ink"] > 0).mean(axis=(1, 2)))


def summarise(measured: Measured) -> Estimates:
    units, every = Units(measured.scored), np.ones(len(measured.scored), bool)
    estimates = {ANSWERS: scoring.measure(measured.scored, units=units)}
    for name, scores in measured.scores.items():
        estimates[name] = {"faithfulness": difference(units, scores["insertion"], scores["deletion"], every)}
        estimates[name] |= {key: share(units, scores[key], every) for key in CURVES}
    for name in measured.maps:
        estimates[name] |= _checks(units, name, measured.scores)
    estimates["random"]["on_objects"] = share(units, measured.object_cells, every)  # what a flat map would put there
    for name, curves in measured.curves.items():
        for step, (condition, _) in enumerate(_points(name, measured.cell_shares)):
            estimates[condition] = {
                f"after_{key}": share(units, curves[:, at, step], every) for at, key in enumerate(CURVES)
            }
    return estimates


def _checks(units: Units, method: str, scores: dict[str, Arrays]) -> dict[str, Estimate]:
    own, every = scores[method], np.ones(units.size, bool)
    faithfulness = {name: each["insertion"] - each["deletion"] for name, each in scores.items()}
    checks = {
        f"over_{order}": mean(units, faithfulness[method] - faithfulness[order], every) for order in ("ink", "random")
    }
    has_map, was_compared = np.isfinite(own["on_objects"]), np.isfinite(own["like_shuffled"])
    if has_map.any():
        checks["on_objects"] = share(units, own["on_objects"].clip(0, 1), has_map)
    if was_compared.sum() > 1:
        checks["like_shuffled"] = mean(units, own["like_shuffled"], was_compared).within(-1, 1)
    if "error" in own:
        checks["completeness_error"] = ratio(units, abs(own["error"]), abs(own["gap"]), every).within(0, np.inf)
    return checks


def _points(order: str, cell_shares: AnyFloat) -> tuple[tuple[str, float], ...]:
    """Each step of a curve, as its condition and its percentage of the cells."""
    return tuple((f"{order}_1_in_{1 / each:.0f}", 100 * each) for each in cell_shares.tolist())


def present(
    model: str, held_out: HeldOut, measured: list[Measured], estimates: list[Estimates], steps: int, baseline: int
) -> Result:
    sets = [(each.stimuli.name, each, found) for each, found in zip(measured, estimates, strict=True)]
    result = Result(
        title="Attribution",
        finding=f"For {model}, {'; '.join(_verdict(name, found) for name, _, found in sets)}.",
        details=[line for name, _, found in sets for line in _in_words(name, found)],
        summary=stack(
            summary_rows(name, key, found[key]) for name, _, found in sets for key in found if key != ANSWERS
        ),
        trials=stack(
            each.scored.assign(condition=order, **columns)
            for each in measured
            for order, columns in each.scores.items()
        ),
        method=METHOD,
        notes=[
            f"Integrated gradients take {steps} steps from a plain picture of grey level {baseline}, placed where the "
            "margin changes. They are zero wherever the picture has that level."
        ],
        skipped=held_out.skipped,
        labels=ORDERS,
        task=SAME_DIFFERENT,
        metrics=METRICS,
        charts=[chart for each in measured for chart in _charts(each)],
        tables={"stimuli": held_out.table()},
    )
    for number, (_, each, found) in enumerate(sets):
        _illustrate(result, number, each, _trusted(found), held_out.seed)
    return result


def _methods(estimates: Estimates) -> list[str]:
    return [name for name in METHODS if name in estimates]


def _doubts(method: str, estimates: Estimates) -> list[str]:
    found, among, doubts = estimates[method], len(_methods(estimates)), []
    if "on_objects" not in found:
        return ["its maps are empty"]
    if not reliably_above(found["over_random"], 0, among):
        doubts.append("it is not reliably more faithful than a random order")
    elif not reliably_above(found["over_ink"], 0, among):
        doubts.append("it is not reliably more faithful than the ink order")
    if "like_shuffled" not in found or not reliably_below(found["like_shuffled"], MOST_ALIKE):
        doubts.append("it is not reliably unlike the map of shuffled weights")
    if "completeness_error" in found and found["completeness_error"].value >= MOST_INCOMPLETE:
        doubts.append("it does not add up to the change of the margin")
    return doubts


def _trusted(estimates: Estimates) -> list[str]:
    return [name for name in _methods(estimates) if not _doubts(name, estimates)]


def _verdict(stimuli: str, estimates: Estimates) -> str:
    methods, trusted = _methods(estimates), _trusted(estimates)
    if not ranks_pairs(estimates[ANSWERS]):
        return (
            f"the margins are not shown to rank the pairs of {stimuli} above chance, so no map there explains a "
            "same-different judgement"
        )
    if trusted:
        others = ", and not the other maps" if len(trusted) < len(methods) else ""
        return f"trust {listing([*map(_in_a_sentence, trusted)])} on {stimuli}{others}"
    words = f"no method passes all its checks on {stimuli}, so trust none of the maps to say which parts matter"
    beating = [name for name in methods if reliably_above(estimates[name]["over_random"], 0, len(methods))]
    return (
        f"{words}, though a random order is beaten by {listing([*map(_in_a_sentence, beating)])}" if beating else words
    )


def _in_words(stimuli: str, estimates: Estimates) -> Iterator[str]:
    for name in _methods(estimates):
        found, doubts = estimates[name], _doubts(name, estimates)
        words = f"{stimuli}, {_in_a_sentence(name)}: {listing(doubts) or 'it passes every check'}."
        words += f" Its faithfulness differs from the ink order’s by {wording.points(found['over_ink'])}."
        if error := found.get("completeness_error"):
            words += f" Its completeness error is {percent(error)}."
        yield words


def _in_a_sentence(name: str) -> str:
    return METHODS[name] if name == "grad_cam" else METHODS[name].lower()


def _charts(measured: Measured) -> Iterator[Chart]:
    name = measured.stimuli.name
    caption = "Lines are 95% intervals. A faithful map has a high insertion score and a low deletion score."
    rows = tuple((name, order, ORDERS[order]) for order in measured.curves)
    yield Dots(name, (("insertion", "Insertion"), ("deletion", "Deletion")), rows, caption=caption)
    caption = "The probability of the model’s answer, as cells are removed or put back in each order."
    for key in CURVES:
        curves = tuple(
            Curve(ORDERS[order], name, _points(order, measured.cell_shares), f"after_{key}")
            for order in measured.curves
        )
        yield Curves(f"{name}: {key}", "Cells (%)", curves, caption, floor=0, y_label="Probability")


def _illustrate(result: Result, number: int, measured: Measured, trusted: list[str], seed: int) -> None:
    stimuli, scored, maps = measured.stimuli, measured.scored, measured.maps
    result.arrays |= {f"{name}_{number}": each for name, each in maps.items()}
    captions = [METHODS[name] if name in trusted else f"{METHODS[name]} (not trusted)" for name in maps]
    shown = selection.some(stimuli, EXAMPLES, seed).trials.index
    for row in np.flatnonzero(scored.index.isin(shown)).tolist():
        trial = scored.iloc[row]
        result.add_gallery(
            f"{stimuli.name}: a “{LABELS[trial['label']]}” pair, answered “{LABELS[trial['decision']]}” "
            f"(margin {trial['margin']:+.1f}). Orange supports the answer, and blue opposes it.",
            f"example_{number}_{row}",
            stimuli.images([row] * len(maps)),
            captions,
            np.array([each[row] for each in maps.values()]),
        )
