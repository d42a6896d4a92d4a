"""One picture's explanation as a result. Each part adds its own figures, words and charts."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from scipy import special

from probe.analyses.charts import Curve, Curves, HeadGrid
from probe.analyses.explanation.measuring import Answered, Measured, Patched
from probe.analyses.result import PLACES, SUMMARY_COLUMNS, Result, TableStyle, head_name, layer_name, stack
from probe.analyses.sections.map_checks import ORDERS
from probe.analyses.wording import listing
from probe.arrays import AnyFloat
from probe.interpret.one_picture import HEADS_PATCHED, SHARES_DELETED
from probe.metrics import Metric
from probe.tasks import SAME_DIFFERENT, Task

ANSWERS_LISTED = 5
SURE = 0.999  # beyond it, a rounded probability would read as certainty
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
METRICS = {
    "probability": Metric("Probability", "That of the explained answer, by the model’s own softmax.", "%"),
    "log_odds": Metric("Log-odds", "The explained answer’s, against all the other choices together.", decimals=2),
    "deletion": Metric("After deletion", "The mean probability of the explained answer over the deletion curve.", "%"),
    "after_deletion": Metric(
        "After deletion", "The probability of the explained answer, with this share removed.", "%", tabled=False
    ),
    "change": Metric("Change", "The patched log-odds, minus those of the picture as it is.", decimals=2),
}
EXACT_METHOD = (
    "Every figure is from passes over this one picture in fp32, so it has no interval, and says nothing of other "
    "pictures. The picture goes in whole, scaled to fit and padded with white."
)
MAPS_METHOD = (
    "Each map explains the log-odds, and is summed over patches (or a 14 × 14 grid). Deletion removes cells in a map’s "
    "order, by filling them with the colour of the picture’s ground, or if that is not plain, with its median colour. "
    "The contrast order takes the cells that are farthest from that colour first. Like the random order, which is one "
    "draw, it knows nothing of the model. The suite attribution tests the methods over many pictures."
)
READOUT_METHOD = (
    "The readout applies the model’s own last norm and head to each block’s output. They were fitted to the last "
    "block, so an earlier one may hold the answer in a form that they cannot read. Layers and heads count from 0."
)
PATCHING_METHOD = (
    "Patching runs the picture with some activations of the other. Regions are patched at a ViT block’s input, or a "
    "CNN stage’s output. A position that shows two regions counts for the first that is listed, and the class token is "
    "a prefix token. A CNN’s cell sees beyond its own pixels."
)
MATCH_METHOD = (
    "The other picture is made from this one. Of a copy, a mirror image and an upside-down copy, it has the one that "
    "lowers the log-odds most."
)
HEADS_METHOD = (
    f"Heads are patched at all positions. One gradient estimates every head’s effect, and the {HEADS_PATCHED} most "
    "promising are then patched one at a time. A head that the estimate misses may matter more."
)


def present(model: str, task: Task, measured: Measured, match_was_made: bool) -> Result:
    name = measured.picture.shown.name
    result = Result(
        title=name,
        finding=_finding(model, task, measured),
        summary=pd.DataFrame(columns=SUMMARY_COLUMNS[2:]),
        trials=pd.DataFrame(),
        method=[EXACT_METHOD],
        skipped=measured.skipped,
        task=task,
        folded=PLACES,
        stands_alone=True,
    )
    _add_answers(result, measured)
    _add_maps(result, measured)
    if measured.readout is not None:
        _add_readout(result, measured, measured.readout)
    if measured.patched:
        _add_patching(result, measured, measured.patched, match_was_made)
    if measured.attention is not None:
        start = _strongest_head(measured) or (len(measured.attention) - 1, 0)
        result.add_viewer([name], measured.picture.shown.image[None], measured.attention[None], start)
    result.metrics = METRICS
    return result


def _finding(model: str, task: Task, measured: Measured) -> str:
    scores, target = measured.picture.scores, measured.target
    ranked, chances = np.argsort(-scores, kind="stable").tolist(), special.softmax(scores.astype(float))
    words = f"{model} answers {_answer(task, scores)}"
    if len(ranked) > 2:
        words += f", ahead of “{task.choices[ranked[1]]}” ({_percent(chances[ranked[1]])})"
    if target == ranked[0]:
        return f"{words}."
    place = f"{_percent(chances[target])}, in place {ranked.index(target) + 1:,}"
    return f"{words}. What follows explains “{task.choices[target]}” ({place})."


def _answer(task: Task, scores: AnyFloat) -> str:
    label = int(scores.argmax())
    words = _percent(special.softmax(scores.astype(float))[label])
    if task == SAME_DIFFERENT:
        words += f", margin {_signed(scores[1] - scores[0])}"
    return f"“{task.choices[label]}” ({words})"


def _percent(chance: float) -> str:
    if chance > SURE:
        return f"over {SURE:.1%}"
    return f"under {1 - SURE:.1%}" if chance < 1 - SURE else f"{chance:.1%}"


def _signed(value: float) -> str:
    return f"{value:+z.1f}".replace("-", "−")


def _sentence_case(words: str) -> str:
    return words[0].upper() + words[1:]


def _add_figures(result: Result, rows: Iterable[tuple[str, str, Mapping[str, float]]]) -> None:
    """Each row is a condition, its words, and its figures by metric."""
    figures = []
    for condition, words, values in rows:
        result.labels[condition] = words
        figures += [
            (result.title, condition, metric, float(value), np.nan, np.nan, 1) for metric, value in values.items()
        ]
    result.summary = stack([result.summary, pd.DataFrame(figures, columns=SUMMARY_COLUMNS[2:])])


def _standing(lead: float | AnyFloat) -> dict[str, float]:
    return {"probability": special.expit(lead), "log_odds": float(lead)}


def _add_answers(result: Result, measured: Measured) -> None:
    task, scores = result.task, measured.picture.scores
    if len(task.choices) > 2:
        leaders = list(dict.fromkeys([*np.argsort(-scores, kind="stable")[:ANSWERS_LISTED].tolist(), measured.target]))
        chances = special.softmax(scores.astype(float))[leaders]
        result.tables["answers"] = pd.DataFrame({"answer": np.take(task.choices, leaders), "probability": chances})
        result.table_styles["answers"] = TableStyle(
            role="leading", columns={"probability": Metric("Probability", unit="%")}
        )

    beside = dict(measured.parts)
    if measured.patched:
        beside["other"] = measured.patched.other
    every = {"picture": measured.picture} | beside
    words = {key: _sentence_case(each.shown.name) for key, each in measured.parts.items()}
    words |= {"picture": "The picture", "other": "The other picture"}
    _add_figures(result, ((key, words[key], _standing(measured.lead(each.scores))) for key, each in every.items()))
    result.trials = pd.DataFrame(
        {"stimuli": result.title, "condition": key, "answer": task.choices[each.scores.argmax()]}
        for key, each in every.items()
    )
    result.arrays["scores"] = np.array([each.scores for each in every.values()])

    if measured.parts:
        answers = [f"{_answer(task, each.scores)} to {each.shown.name}" for each in measured.parts.values()]
        result.details.append(f"It answers {listing(answers)}.")
    if beside:
        pictures = np.array([each.shown.image for each in every.values()])
        captions = [f"{words[key]}: {_answer(task, each.scores)}" for key, each in every.items()]
        result.add_gallery("Answers", "pictures", pictures, captions, leading=True)


def _add_maps(result: Result, measured: Measured) -> None:
    image, choice = measured.picture.shown.image, result.task.choices[measured.target]
    scores = {order: float(curve.mean()) for order, curve in measured.deleted.items()}
    methods = sorted(measured.maps, key=scores.__getitem__)
    if not methods:
        if not result.galleries:
            result.add_gallery("The picture", "pictures", image[None], [result.title], leading=True)
        return

    maps = [measured.maps[method] for method in methods]
    result.add_gallery(
        f"Maps for “{choice}”. Orange supports it, and blue opposes it; saliency has no sign.",
        "attribution",
        np.array([image] * (len(maps) + 1)),
        ["The picture", *(f"{ORDERS[method]}: {_percent(scores[method])} after deletion" for method in methods)],
        np.array([np.zeros_like(maps[0]), *maps]),
        leading=True,
    )
    result.details.append(_deletion_in_words(choice, measured, scores, methods[0]))
    result.method.append(MAPS_METHOD)

    whole, curves = float(special.expit(measured.lead(measured.picture.scores))), []
    _add_figures(result, ((order, ORDERS[order], {"deletion": score}) for order, score in scores.items()))
    for order, curve in measured.deleted.items():
        points = {f"{order}_1_in_{1 / share:.0f}": 100 * share for share in SHARES_DELETED.tolist()}
        points = {f"{order}_none": 0.0} | points
        chances = zip(points, [whole, *curve], strict=True)
        _add_figures(result, ((key, ORDERS[order], {"after_deletion": chance}) for key, chance in chances))
        curves.append(Curve(ORDERS[order], result.title, tuple(points.items()), "after_deletion"))
    caption = "Deletion: the curve of a map that finds what the answer rests on falls sooner than the two orders’ do."
    result.charts.append(
        Curves("Deletion", "Cells removed (%)", tuple(curves), caption, 0, f"Probability of “{choice}”")
    )


def _deletion_in_words(choice: str, measured: Measured, scores: Mapping[str, float], best: str) -> str:
    words = (
        f"With cells removed in a map’s order, the mean probability of “{choice}” is lowest for {ORDERS[best]}, at "
        f"{_percent(scores[best])}. It is {_percent(scores['contrast'])} for the contrast order and "
        f"{_percent(scores['random'])} for a random one"
    )
    if scores[best] >= min(scores["contrast"], scores["random"]):
        words += ", so no map here beats an order that ignores the model"
    blank = measured.parts.get("blank")
    if blank and blank.scores.argmax() == measured.target:
        return f"{words}. A blank canvas gets this answer too, so deletion is a weak test of its maps."
    return f"{words}."


def _add_readout(result: Result, measured: Measured, scores: AnyFloat) -> None:
    choices, leads, labels = result.task.choices, measured.lead(scores), scores.argmax(axis=1)
    points = tuple((f"{layer_name(layer)}_readout", layer) for layer in range(len(scores)))
    _add_figures(
        result,
        (
            (condition, f"Read out after layer {layer}: “{choices[label]}”", _standing(lead))
            for (condition, layer), label, lead in zip(points, labels, leads, strict=True)
        ),
    )
    settled = max(np.flatnonzero(labels != labels[-1]), default=-1) + 1
    since = f"from layer {settled} on" if settled else "from the first layer on, which may be a mere bias"
    result.details.append(
        f"Read out after each of its {len(scores)} layers, the answer is “{choices[labels[-1]]}” {since}."
    )
    curve = Curve("Readout", result.title, points, "log_odds")
    caption = "Readout: what the model’s head makes of each layer’s output."
    result.charts.append(_log_odds_chart("Readout", "Layer", [curve], caption, choices[measured.target]))
    result.method.append(READOUT_METHOD)


def _log_odds_chart(title: str, unit: str, curves: list[Curve], caption: str, choice: str) -> Curves:
    return Curves(title, unit, tuple(curves), caption, 0, f"Log-odds of “{choice}”", shares=False)


def _add_patching(result: Result, measured: Measured, patched: Patched, match_was_made: bool) -> None:
    choice, own = result.task.choices[measured.target], float(measured.lead(measured.picture.scores))
    curves = []
    for region, leads in zip(patched.regions, patched.found["by_region"].T, strict=True):
        points = tuple((f"{layer_name(layer, patched.unit)}_{region}", layer) for layer in range(len(leads)))
        words = [f"{REGIONS[region]}, patched at {patched.unit} {layer}" for _, layer in points]
        figures = ({"log_odds": lead, "change": lead - own} for lead in leads)
        _add_figures(result, zip(dict(points), words, figures, strict=True))
        curves.append(Curve(REGIONS[region], result.title, points, "log_odds"))
    for condition in ("picture", "other"):
        curves.append(Curve(result.labels[condition], result.title, ((condition, 0),), "log_odds"))
    caption = (
        "Patching: the picture, run with the other’s activations in one region. Dashed lines are the two as they are."
    )
    result.charts.append(_log_odds_chart("Patching by region", patched.unit.capitalize(), curves, caption, choice))
    result.details.append(_gap_in_words(result.task, measured, patched.other))
    result.method.append(f"{PATCHING_METHOD} {MATCH_METHOD}" if match_was_made else PATCHING_METHOD)
    if "heads" in patched.found:
        _add_heads(result, measured, patched)


def _gap_in_words(task: Task, measured: Measured, other: Answered) -> str:
    own, theirs = (float(measured.lead(each.scores)) for each in (measured.picture, other))
    words = (
        f"It is patched against {other.shown.name}, which it calls {_answer(task, other.scores)}. The log-odds of "
        f"“{task.choices[measured.target]}” are {_signed(own)} here and {_signed(theirs)} there"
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


def _strongest_head(measured: Measured) -> tuple[int, int] | None:
    return next(iter(_head_changes(measured)), None)


def _add_heads(result: Result, measured: Measured, patched: Patched) -> None:
    own, changes = float(measured.lead(measured.picture.scores)), _head_changes(measured)
    exact = np.full(patched.found["estimated"].shape, np.nan)
    for (layer, head), change in changes.items():
        exact[layer, head] = change
        figures = {"log_odds": own + change, "change": change}
        _add_figures(result, [(head_name(layer, head), f"Head {layer}.{head}, patched", figures)])
    caption = "The change of the log-odds when one head is patched. Grey heads were only estimated."
    result.charts += [
        HeadGrid.of("Heads, estimated", patched.found["estimated"], caption, shares=False),
        HeadGrid.of("Heads, patched", exact, caption, shares=False),
    ]
    result.method.append(HEADS_METHOD)

    gap = float(measured.lead(patched.other.scores)) - own
    (layer, head), change = next(iter(changes.items()))
    if abs(gap) >= LEAST_GAP and change / gap > 0:
        result.details.append(
            f"Of the {len(changes)} heads that were patched alone, {layer}.{head} moves them most towards the other "
            f"picture’s: by {_signed(change)}, or {change / gap:.0%} of the way."
        )
