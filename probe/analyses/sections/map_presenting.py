"""The words, charts and galleries of the attribution suite."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from probe.analyses import scoring, selection
from probe.analyses.charts import Chart, Curve, Curves, Dots
from probe.analyses.held_out import HeldOut
from probe.analyses.result import Result, TableStyle, stack, summary_rows
from probe.analyses.sections import edit_check, map_checks
from probe.analyses.sections.map_checks import ANSWERS, MOST_ALIKE, MOST_INCOMPLETE, NO_LIBRAGRAD, ORDERS, UNSIGNED
from probe.analyses.sections.map_measuring import CHOSEN, CURVES, Measured, curve_points
from probe.metrics import Metric
from probe.stats.intervals import Estimates
from probe.tasks import SAME_DIFFERENT

EXAMPLES = 4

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
            Curve(ORDERS[order], name, curve_points(order, measured.cell_shares), f"after_{key}")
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
