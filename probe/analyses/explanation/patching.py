"""The part of an explanation that patches the picture with the activations of another."""

import numpy as np

from probe.analyses.charts import Curve, HeadGrid
from probe.analyses.explanation.figures import add_figures, answer_in_words, log_odds_chart, signed
from probe.analyses.explanation.measuring import Answered, Measured, Patched
from probe.analyses.result import Result, head_name, layer_name
from probe.interpret.one_picture import HEADS_PATCHED
from probe.tasks import Task

LEAST_GAP = 1.0  # of the log-odds; a share of a smaller gap would mostly be chance
REGIONS = {
    "changed": "Where they differ",
    "unchanged": "Where they agree",
    "objects": "The other object or objects",
    "background": "Background",
    "top_left": "Top left",
    "top_right": "Top right",
    "bottom_left": "Bottom left",
    "bottom_right": "Bottom right",
    "prefix": "Prefix tokens",
}
PATCHING_METHOD = (
    "Patching runs the picture with some activations of the other. Regions are patched at a ViT block’s input, or a "
    "CNN stage’s output. A position that shows two regions counts for the first that is listed, and the class token is "
    "a prefix token. A region that is left with no position has no figure. A CNN’s cell sees beyond its own pixels."
)
MATCH_METHOD = (
    "The other picture is made from this one. Of a copy, a mirror image and an upside-down copy, it has the one that "
    "speaks least for the model’s answer to this picture."
)
HEADS_METHOD = (
    "Heads are patched at all positions. The mean of the two pictures’ gradients estimates every head’s effect, and "
    f"the {HEADS_PATCHED} most promising are then patched one at a time. A head that the estimate misses may matter "
    "more. Patching runs one way only: a head that does nothing here may turn the other picture’s answer, which shows "
    "if the two are exchanged."
)


def add_patching(result: Result, measured: Measured, patched: Patched, match_was_made: bool) -> None:
    choice, own = result.task.choices[measured.target], float(measured.lead(measured.picture.scores))
    curves = []
    for region, leads, sizes in zip(
        patched.regions, patched.found["by_region"].T, patched.found["sizes"].T, strict=True
    ):
        # Patching no position changes nothing, which would read as a region that does not matter.
        if not (layers := np.flatnonzero(sizes).tolist()):
            continue
        points = tuple((f"{layer_name(layer, patched.unit)}_{region}", layer) for layer in layers)
        words = [f"{REGIONS[region]}, patched at {patched.unit} {layer}" for layer in layers]
        figures = ({"log_odds": lead, "change": lead - own} for lead in leads[layers])
        add_figures(result, zip(dict(points), words, figures, strict=True))
        curves.append(Curve(REGIONS[region], result.title, points, "log_odds"))
    for condition in ("picture", "other"):
        curves.append(Curve(result.labels[condition], result.title, ((condition, 0),), "log_odds"))
    caption = (
        "Patching: the picture, run with the other’s activations in one region. Dashed lines are the two as they are."
    )
    result.charts.append(log_odds_chart("Patching by region", patched.unit.capitalize(), curves, caption, choice))
    result.details.append(_gap_in_words(result.task, measured, patched.other))
    result.method.append(f"{PATCHING_METHOD} {MATCH_METHOD}" if match_was_made else PATCHING_METHOD)
    if "heads" in patched.found:
        _add_heads(result, measured, patched)


def strongest_head(measured: Measured) -> tuple[int, int] | None:
    return next(iter(_head_changes(measured)), None)


def _gap_in_words(task: Task, measured: Measured, other: Answered) -> str:
    own, theirs = (float(measured.lead(each.scores)) for each in (measured.picture, other))
    words = (
        f"It is patched against {other.shown.name}, which it calls {answer_in_words(task, other.scores)}. "
        f"The log-odds of “{task.choices[measured.target]}” are {signed(own)} here and {signed(theirs)} there"
    )
    return f"{words}, which leaves little to trace." if abs(theirs - own) < LEAST_GAP else f"{words}."


def _head_changes(measured: Measured) -> dict[tuple[int, int], float]:
    """From the largest move towards the other picture down."""
    if not measured.patched or "heads" not in measured.patched.found:
        return {}
    own, found = float(measured.lead(measured.picture.scores)), measured.patched.found
    direction = 1 if measured.lead(measured.patched.other.scores) > own else -1
    changes = zip(map(tuple, found["heads"].tolist()), (found["by_head"] - own).tolist(), strict=True)
    return dict(sorted(changes, key=lambda pair: -direction * pair[1]))


def _add_heads(result: Result, measured: Measured, patched: Patched) -> None:
    own, changes = float(measured.lead(measured.picture.scores)), _head_changes(measured)
    exact = np.full(patched.found["estimated"].shape, np.nan)
    for (layer, head), change in changes.items():
        exact[layer, head] = change
        figures = {"log_odds": own + change, "change": change}
        add_figures(result, [(head_name(layer, head), f"Head {layer}.{head}, patched", figures)])
    caption = (
        "The change of the log-odds when one head is patched. Grey heads were only estimated. The estimate only picks "
        "the heads to patch: where the model is sure, it can be many times too small or too large, or have the wrong "
        "sign."
    )
    result.charts += [
        HeadGrid.of("Heads, estimated", patched.found["estimated"], caption, shares=False),
        HeadGrid.of("Heads, patched", exact, caption, shares=False),
    ]
    result.method.append(HEADS_METHOD)

    gap = float(measured.lead(patched.other.scores)) - own
    (layer, head), change = next(iter(changes.items()))
    if abs(gap) >= LEAST_GAP and change / gap > 0:
        result.details.append(
            f"Of the {len(changes)} heads that were patched alone, head {layer}.{head} moves the log-odds most towards "
            f"the other picture’s: by {signed(change)}, or {change / gap:.0%} of the way."
        )
