"""Which parts of the picture support the answer, and which methods of saying so can be trusted?"""

from collections.abc import Iterator
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd

from probe.analyses import scoring, selection
from probe.analyses.charts import Chart, Curve, Curves, Dots
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli
from probe.analyses.registry import analysis
from probe.analyses.result import Result, TableStyle, stack, summary_rows
from probe.analyses.sections import edit_check, map_checks, map_choice, own_answers
from probe.analyses.sections.map_checks import (
    ANSWERS,
    METHODS,
    MOST_ALIKE,
    MOST_INCOMPLETE,
    NO_LIBRAGRAD,
    ORDERS,
    UNSIGNED,
)
from probe.arrays import AnyFloat, Arrays, Float32, Float64
from probe.errors import ProbeError, Unsuitable
from probe.metrics import Metric
from probe.stats.intervals import Estimate, Estimates, Units, difference, mean, ratio, share
from probe.stimuli import StimulusSet
from probe.tasks import SAME_DIFFERENT
lazy from probe.interpret.attribution import SHARES_OF_CELLS, Cases, explain, explain_shuffled, map_scores
lazy from probe.interpret.regions import frames_of
lazy from probe.models.model import Model
lazy from probe.models.readouts.classifier import as_classifier

CURVES = ("deletion", "insertion")
MOST_BY_DEFAULT = 200  # of a folder of another task, which may hold thousands
SHUFFLED_TRIALS, EXAMPLES = 12, 4
CHOSEN = "chosen"  # the condition of the chosen method's figures on the held-out trials

METRICS = edit_check.METRICS | {
    "faithfulness": Metric("Faithfulness", "Insertion minus deletion.", "points"),
    "deletion": Metric("Deletion", "The mean probability of the answer, with the order’s first cells removed.", "%"),
    "insertion": Metric("Insertion", "The mean probability of the answer, with only those cells kept.", "%"),
    "over_ink": Metric("Over the ink order", "Faithfulness, minus that of the ink order.", "points"),
    "over_contrast": Metric("Over the contrast order", "Faithfulness, minus that of the contrast order.", "points"),
    "over_random": Metric("Over a random order", "Faithfulness, minus that of a random order.", "points", tabled=False),
    "held_out_score": Metric("Held-out score", "The chosen method’s hit rate or faithfulness.", "%", tabled=False),
    "held_out_lead": Metric("Held-out lead", "That, minus the ink or contrast order’s.", "points", tabled=False),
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
MAPS_METHOD = (
    "Every method explains the margin{}, and is summed over patches (or a 14 × 14 grid). Grad-CAM reads the input of "
    "a ViT’s last block, or a CNN’s last feature map. Gradient rollout is that of Chefer, Gur and Wolf (2021). "
    "LibraGrad (Mehri et al., 2025) holds norms, gates and attention constant, and adds gradient × value over the "
    "pixels, the biases and the input of each of a ViT’s blocks; on a CNN it adds their scaled magnitudes, as "
    "FullGrad does. Integrated gradients and occlusion are Captum’s."
)
OF_TWO_CHOICES = ", signed so that more supports the model’s own answer"
OF_MORE_CHOICES = " of the model’s own answer over all the other choices, as log-odds"
CHECKS_METHOD = (
    "A map is trusted if {} passes three checks. It is reliably more faithful "
    "than both orders. Its rank correlation, over {}, with the map of a model with shuffled weights is reliably below "
    f"{MOST_ALIKE} (Adebayo et al., 2018). And integrated gradients add up: their total error is under "
    f"{MOST_INCOMPLETE:.0%} of the total change of the margin."
)
CHOICE_METHOD = (
    "Where deletion and insertion decide what is recommended, the most faithful method on half of the objects or "
    "pictures must reliably beat both orders on the other half."
)
COMPARED_CELLS = {"ink": "the objects’ cells", "contrast": "the cells that are not all of the filling colour"}
CURVES_METHOD = (
    "To remove a cell is to fill it with {}. On a plain canvas, occlusion therefore lies "
    "wholly on the objects by construction. Deletion removes the cells in a map’s order, 1/64 of them, then 1/32, up "
    "to a half; insertion keeps only those. Each is the mean probability of the model’s answer, and faithfulness is "
    "insertion minus deletion."
)
MEDIAN = "the picture’s median colour"
GROUND_OR_MEDIAN = "the colour of most of the picture’s border, or if that is not plain, with its median colour"
ORDER_METHODS = {
    "ink": "The ink order takes cells by how much of them an object covers, and knows nothing of the model.",
    "contrast": "The contrast order takes cells by how far they are from that colour, and knows nothing of the model.",
}
PADDING_METHOD = (
    "The padding of a picture that is not square is never changed, and the shares of cells are of the picture alone."
)


@analysis(needs=["classes"])
def attribution(
    model: Model,
    stimuli: Stimuli = None,
    *,
    trials: int = 40,
    steps: int = 64,
    baseline: int = 128,
    **options: Unpack[SetOptions],
) -> Result:
    """Six attribution methods, with the checks that say which to trust and which to use.

    Integrated gradients take `steps` gradients, from a plain picture of the grey level `baseline`. A published
    classifier, such as one of ImageNet's classes, takes any folder of pictures.
    """
    if not model.has_insides:
        raise Unsuitable(f"{model.name} only answers trials, and attribution looks inside a model.")
    if steps < 4 or not 0 <= baseline <= 255:
        raise ProbeError(f"Attribution needs at least 4 steps and a baseline in 0..255, not {steps} and {baseline}.")
    folders = own_answers.folders_in(stimuli)
    classifier = as_classifier(model) if folders else model
    is_labelled = not (folders and classifier.has_published_classes)
    if is_labelled:
        held_out = _labelled_sets(model, stimuli, trials, options)
    else:
        held_out = own_answers.labelled_by(classifier, folders, trials, options)
    measured = [
        measure(classifier, each, steps, baseline, held_out)._replace(is_labelled=is_labelled) for each in held_out.sets
    ]
    return present(model.name, held_out, measured, [summarise(each) for each in measured], steps, baseline)


def _labelled_sets(model: Model, stimuli: Stimuli, trials: int, options: SetOptions) -> HeldOut:
    if not model.can_answer:
        raise Unsuitable(f"To explain the classes that it has, pass a folder. {model.lacks_head(model.task.name)}")
    selection.require_a_set(model, stimuli)
    held_out = HeldOut.gather(model, stimuli, selection.DEFAULT_SETS, trials, options)
    held_out.map(lambda each: model.task.require(each.task, each.name))
    if model.task == SAME_DIFFERENT:
        held_out.change(lambda each: each.with_boxes())
    else:
        held_out.change(lambda each: each.sample(max(trials, MOST_BY_DEFAULT), held_out.seed))
    return held_out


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
        for step, (condition, _) in enumerate(_points(name, measured.cell_shares)):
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
        f"over_{order}": mean(units, faithfulness[method] - faithfulness[order], every)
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


def _points(order: str, cell_shares: AnyFloat) -> tuple[tuple[str, float], ...]:
    """Each step of a curve, as its condition and its percentage of the cells."""
    return tuple((f"{order}_1_in_{1 / each:.0f}", 100 * each) for each in cell_shares.tolist())


def present(
    model: str, held_out: HeldOut, measured: list[Measured], estimates: list[Estimates], steps: int, baseline: int
) -> Result:
    sets = [(each.stimuli.name, each, found) for each, found in zip(measured, estimates, strict=True)]
    judged = [
        map_checks.Judged(each.stimuli, each.maps, each.control, found, each.choice, each.is_labelled)
        for _, each, found in sets
    ]
    result = Result(
        title="Attribution",
        finding=f"For {model}, {'; '.join(each.verdict() for each in judged)}.",
        details=[line for each, verdict in zip(measured, judged, strict=True) for line in _details(each, verdict)],
        summary=stack(
            summary_rows(name, key, found[key]) for name, _, found in sets for key in found if key != ANSWERS
        ),
        trials=stack(
            each.trials.assign(condition=order, **columns)
            for each in measured
            for order, columns in each.scores.items()
        ),
        method=_method(measured),
        notes=[
            f"Integrated gradients take {steps} steps from a plain picture of grey level {baseline}, placed where the "
            "margin changes. They are zero wherever the picture has that level.",
            *(NO_LIBRAGRAD.format(name) for name, each, _ in sets if "libragrad" not in each.maps),
        ],
        skipped=held_out.skipped,
        labels=ORDERS | {edit_check.EDITS: "Edited pairs", CHOSEN: "The chosen method"},
        task=measured[0].stimuli.task,
        metrics=METRICS,
        charts=[chart for each in measured for chart in _charts(each)],
        tables={"stimuli": held_out.table(), "choice": pd.DataFrame(map(_choice_row, judged))},
        table_styles={"choice": TableStyle(role="saved")},
    )
    if edits := [each.edited.table(each.stimuli.name) for each in measured if each.edited]:
        result.tables["edits"], result.table_styles["edits"] = stack(edits), TableStyle(role="saved")
    for number, each in enumerate(measured):
        _illustrate(result, number, each, judged[number], held_out.seed)
    return result


def _details(measured: Measured, judged: map_checks.Judged) -> Iterator[str]:
    yield judged.choice_in_words()
    if not measured.is_labelled:
        yield f"{measured.stimuli.name}: no labels are read, so it is not tested whether the answers are above chance."
    if measured.edited:
        yield from measured.edited.in_words(measured.stimuli.name)
    elif measured.stimuli.task == SAME_DIFFERENT:
        yield f"{measured.stimuli.name} has no check with edits, which needs plain pairs that can be redrawn."
    yield from judged.in_words()


def _choice_row(judged: map_checks.Judged) -> dict[str, object]:
    choice = judged.choice
    return {
        "stimuli": judged.stimuli.name,
        "check": choice and choice.check,
        "chosen": choice and choice.method,
        "recommended": judged.recommended is not None,
    }


def _method(measured: list[Measured]) -> list[str]:
    task, controls = measured[0].stimuli.task, dict.fromkeys(each.control for each in measured)
    padding = [] if task == SAME_DIFFERENT else [PADDING_METHOD]
    curves = CURVES_METHOD.format(MEDIAN if task == SAME_DIFFERENT else GROUND_OR_MEDIAN)
    judged = "the model does the task, and the map" if measured[0].is_labelled else "it"
    return [
        MAPS_METHOD.format(OF_TWO_CHOICES if len(task.choices) == 2 else OF_MORE_CHOICES),
        " ".join([curves, *(ORDER_METHODS[control] for control in controls), *padding]),
        CHECKS_METHOD.format(judged, " or ".join(COMPARED_CELLS[control] for control in controls)),
        *([edit_check.METHOD] if any(each.edited for each in measured) else []),
        CHOICE_METHOD,
        scoring.INTERVAL_METHOD,
    ]


def _charts(measured: Measured) -> Iterator[Chart]:
    name = measured.stimuli.name
    if measured.edited and (ranking := measured.edited.ranking()):
        caption = "How often the top cell lies on the edit that turned the answer, or on its match, with 95% intervals."
        rows = tuple((name, order, ORDERS[order]) for order in ranking)
        at_random = float(np.nanmean(measured.edited.hits["random"]))
        yield Dots(f"{name}: edits", (("edit_hits", "Points at the edit"),), rows, at_random, caption)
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


def _illustrate(result: Result, number: int, measured: Measured, judged: map_checks.Judged, seed: int) -> None:
    stimuli, scored, maps = measured.stimuli, measured.scored, measured.maps
    result.arrays |= {f"{name}_{number}": each for name, each in maps.items()}
    captions = [judged.caption(name) for name in maps]
    shown = selection.some(stimuli, EXAMPLES, seed).trials.index
    for row in np.flatnonzero(scored.index.isin(shown)).tolist():
        trial = scored.iloc[row]
        truth, answer = (stimuli.task.words[trial[column]] for column in ("label", "decision"))
        if stimuli.task == SAME_DIFFERENT:
            case = f"a “{truth}” pair, answered “{answer}” (margin {trial['margin']:+.1f})"
        else:
            shows = f"“{truth}”" if measured.is_labelled else trial["file"]
            case = f"{shows}, answered “{answer}” (log-odds {measured.leads[row]:+.1f})"
        result.add_gallery(
            f"{stimuli.name}: {case}. Orange supports the answer, and blue opposes it. {UNSIGNED}",
            f"example_{number}_{row}",
            stimuli.images([row] * len(maps)),
            captions,
            np.array([each[row] for each in maps.values()]),
        )
