"""One picture's explanation as a result. Each part adds its own figures, words and charts."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from msgspec.structs import replace
from scipy import special

from probe.analyses.charts import Curve, Curves
from probe.analyses.explanation.figures import add_figures, answer_in_words, log_odds_chart, percent
from probe.analyses.explanation.measuring import Measured
from probe.analyses.explanation.patching import add_patching, strongest_head
from probe.analyses.result import PLACES, SUMMARY_COLUMNS, Result, TableStyle, layer_name
from probe.analyses.sections.map_checks import ORDERS, UNSIGNED
from probe.analyses.wording import listing
from probe.arrays import AnyFloat
from probe.interpret.one_picture import SHARES_DELETED
from probe.metrics import Metric
from probe.tasks import Task

ANSWERS_LISTED = 5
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
        add_patching(result, measured, measured.patched, match_was_made)
    _set_curves_side_by_side(result)
    if measured.attention is not None:
        start = strongest_head(measured) or (len(measured.attention) - 1, 0)
        result.add_viewer([name], measured.picture.shown.image[None], measured.attention[None], start)
    result.metrics = METRICS
    return result


def _set_curves_side_by_side(result: Result) -> None:
    """A report does that with the charts that share a caption."""
    caption = " ".join(chart.caption for chart in result.charts if isinstance(chart, Curves))
    result.charts = [replace(chart, caption=caption) if isinstance(chart, Curves) else chart for chart in result.charts]


def _finding(model: str, task: Task, measured: Measured) -> str:
    scores, target = measured.picture.scores, measured.target
    ranked, chances = np.argsort(-scores, kind="stable").tolist(), special.softmax(scores.astype(float))
    words = f"{model} answers {answer_in_words(task, scores)}"
    if len(ranked) > 2:
        words += f", ahead of “{task.choices[ranked[1]]}” ({percent(chances[ranked[1]])})"
    if target == ranked[0]:
        return f"{words}."
    place = f"{percent(chances[target])}, in place {ranked.index(target) + 1:,}"
    return f"{words}. What follows explains “{task.choices[target]}” ({place})."


def _sentence_case(words: str) -> str:
    return words[0].upper() + words[1:]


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
    add_figures(result, ((key, words[key], _standing(measured.lead(each.scores))) for key, each in every.items()))
    result.trials = pd.DataFrame(
        {"stimuli": result.title, "condition": key, "answer": task.choices[each.scores.argmax()]}
        for key, each in every.items()
    )
    result.arrays["scores"] = np.array([each.scores for each in every.values()])

    if measured.parts:
        answers = [f"{answer_in_words(task, each.scores)} to {each.shown.name}" for each in measured.parts.values()]
        result.details.append(f"It answers {listing(answers)}.")
    if beside:
        pictures = np.array([each.shown.image for each in every.values()])
        captions = [f"{words[key]}: {answer_in_words(task, each.scores)}" for key, each in every.items()]
        result.add_gallery("Answers", "pictures", pictures, captions, leading=True)


def _add_maps(result: Result, measured: Measured) -> None:
    image, choice = measured.picture.shown.image, result.task.choices[measured.target]
    scores = {order: float(curve.mean()) for order, curve in measured.deleted.items()}
    methods = sorted(measured.maps, key=scores.__getitem__)
    if not methods:
        if not result.galleries:
            result.add_gallery("The picture", "pictures", image[None], [result.title], leading=True)
        return

    maps = {f"{ORDERS[each]}: {percent(scores[each])} after deletion": measured.maps[each] for each in methods}
    if not result.galleries:
        maps = {"The picture": np.zeros_like(measured.maps[methods[0]])} | maps
    title = f"Maps for “{choice}”. Orange supports it, and blue opposes it. {UNSIGNED}"
    pictures = np.array([image] * len(maps))
    result.add_gallery(title, "attribution", pictures, list(maps), np.array(list(maps.values())), leading=True)
    result.details.append(_deletion_in_words(choice, measured, scores, methods[0]))
    result.method.append(MAPS_METHOD)

    whole, curves = float(special.expit(measured.lead(measured.picture.scores))), []
    add_figures(result, ((order, ORDERS[order], {"deletion": score}) for order, score in scores.items()))
    for order, curve in measured.deleted.items():
        points = {f"{order}_1_in_{1 / share:.0f}": 100 * share for share in SHARES_DELETED.tolist()}
        points = {f"{order}_none": 0.0} | points
        chances = zip(points, [whole, *curve], strict=True)
        add_figures(result, ((key, ORDERS[order], {"after_deletion": chance}) for key, chance in chances))
        curves.append(Curve(ORDERS[order], result.title, tuple(points.items()), "after_deletion"))
    caption = "Deletion: the curve of a map that finds what the answer rests on falls sooner than the two orders’ do."
    result.charts.append(
        Curves("Deletion", "Cells removed (%)", tuple(curves), caption, 0, f"Probability of “{choice}”")
    )


def _deletion_in_words(choice: str, measured: Measured, scores: Mapping[str, float], best: str) -> str:
    words = (
        f"With cells removed in a map’s order, the mean probability of “{choice}” is lowest for {ORDERS[best]}, at "
        f"{percent(scores[best])}. It is {percent(scores['contrast'])} for the contrast order and "
        f"{percent(scores['random'])} for a random one"
    )
    if scores[best] >= min(scores["contrast"], scores["random"]):
        words += ", so no map here beats both of these orders, which ignore the model"
    elif percent(scores[best]) in (percent(scores["contrast"]), percent(scores["random"])):
        words += ", which is too close to favour any map"
    blank = measured.parts.get("blank")
    if blank and blank.scores.argmax() == measured.target:
        return f"{words}. A blank canvas gets this answer too, so deletion is a weak test of its maps."
    return f"{words}."


def _add_readout(result: Result, measured: Measured, scores: AnyFloat) -> None:
    choices, leads, labels = result.task.choices, measured.lead(scores), scores.argmax(axis=1)
    points = tuple((f"{layer_name(layer)}_readout", layer) for layer in range(len(scores)))
    add_figures(
        result,
        (
            (condition, f"Read out after layer {layer}: “{choices[label]}”", _standing(lead))
            for (condition, layer), label, lead in zip(points, labels, leads, strict=True)
        ),
    )
    settled = max(np.flatnonzero(labels != labels[-1]), default=-1) + 1
    since = f"from layer {settled} on" if settled < len(labels) - 1 else "only after the last"
    if not settled:
        since = "from the first on, which may be a mere bias"
    result.details.append(
        f"Read out after each of its {len(scores)} layers, the answer is “{choices[labels[-1]]}” {since}."
    )
    curve = Curve("Readout", result.title, points, "log_odds")
    caption = "Readout: what the model’s head makes of each layer’s output."
    result.charts.append(log_odds_chart("Readout", "Layer", [curve], caption, choices[measured.target]))
    result.method.append(READOUT_METHOD)
