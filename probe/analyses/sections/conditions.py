"""Results by the columns of a table of trials, which `by` names. A behavioural suite takes three steps:

conditions.prepare(held_out, by)                      # before the model runs
breakdown = conditions.summarise(scored, task, by)    # for each set
conditions.present(result, {name: breakdown})
"""

from collections.abc import Iterator, Mapping

import pandas as pd

from probe.analyses import scoring
from probe.analyses.charts import Chart, Dots, Heatmap, Psychometric
from probe.analyses.result import WHOLE_SET, Result, cell_name, crossings, stack
from probe.analyses.sections import conditions_curves
from probe.analyses.sections.conditions_cells import Breakdown, Effect, Part, summarise
from probe.analyses.sections.conditions_columns import MOST_NAMED, MOST_VALUES, By, prepare, with_distance
from probe.analyses.sections.conditions_curves import Curve
from probe.analyses.wording import listing, points
from probe.metrics import Metric
from probe.stats.evidence import reliably_above, reliably_below
from probe.stats.intervals import Estimates
from probe.tasks import SAME_DIFFERENT, Task

__all__ = ["By", "prepare", "present", "summarise", "with_distance"]

MOST_DOTS = 24  # rows of one chart
OUTCOMES = {"accuracy": "accuracy", "p_same": "the share of “same” answers"}

_INTERACTION = "How much more one column changes {} at this level of the other than at its first."
METRICS = {
    "accuracy_change": Metric("Change in accuracy", "The accuracy, minus that at the first level.", "points"),
    "p_same_change": Metric("Change in “same”", "The share of “same”, minus that at the first level.", "points"),
    "accuracy_interaction": Metric("Interaction in accuracy", _INTERACTION.format(OUTCOMES["accuracy"]), "points"),
    "p_same_interaction": Metric("Interaction in “same”", _INTERACTION.format(OUTCOMES["p_same"]), "points"),
}
METHOD = (
    "A change is a level minus the column’s first level, and an interaction is the difference between two such "
    "changes. Both compare trials of the same label and the same levels of the other columns, so in unbalanced cells "
    "they differ from the plain differences of the cells. A column of more than 12 numbers is shown in bins."
)
WITHIN_METHOD = (
    "Each of this suite’s conditions is broken down alone. A column of the table describes the trial from which the "
    "pictures of a condition were made."
)


def present(result: Result, breakdowns: Mapping[str, Breakdown]) -> Result:
    """Adds to the result, which has each set's trials in the order in which they were summarised."""
    parts = [(name, each.task, part) for name, each in breakdowns.items() for part in each.parts]
    if not parts:
        return result
    _add_levels(result, breakdowns)
    estimates: dict[str, Estimates] = {name: {} for name, _, _ in parts}
    for name, _, part in parts:
        estimates[name] |= _estimates(part)
        _name_rows(result, part)
    result.summary = stack([result.summary, scoring.summary_of(estimates)])
    result.summary = result.summary.drop_duplicates(["stimuli", "condition", "metric"], ignore_index=True)
    result.metrics = METRICS | conditions_curves.METRICS | result.metrics
    result.tabled_apart += METRICS
    result.gather_descriptions()

    among = sum(len(effect.estimates) for _, _, part in parts for effect in part.effects)
    needs_no_place = len(parts) == 1 and result.summary["stimuli"].nunique() == 1
    for name, task, part in parts:
        place = name if part.condition == WHOLE_SET else f"{name}, “{_words(result, part)}”"
        for column, curve in part.curves.items():
            sentence = conditions_curves.in_words(curve, column, task) + _mixed_in_words(part, column)
            if curve.fit.threshold and needs_no_place:
                result.finding += f" {sentence[0].upper()}{sentence[1:]}"
            else:
                result.details.append(f"{place}: {sentence}")
        lines = [*_effects_in_words(part, among), *_confounds(part), *_lacking_within(part)]
        result.details += [f"{place}: {line}" for line in lines]
    for name in estimates:
        result.charts += _charts(result, name, breakdowns[name])

    method = [METHOD]
    if any(part.condition != WHOLE_SET for _, _, part in parts):
        method.append(WITHIN_METHOD)
    if any(part.curves for _, _, part in parts):
        method.append(conditions_curves.METHOD)
    result.method = [*result.method, *method]
    return result


def _add_levels(result: Result, breakdowns: Mapping[str, Breakdown]) -> None:
    """So that models can be compared cell by cell."""
    levels = pd.concat(
        each.levels.set_axis(result.trials.index[result.trials["stimuli"] == name])
        for name, each in breakdowns.items()
        if each.parts
    ).add_prefix("by_")
    result.trials = result.trials.assign(**{column: levels[column].astype(str) for column in levels.columns})
    result.by = list(levels.columns)


def _estimates(part: Part) -> Estimates:
    curves = {cell_name(part.condition, column): curve for column, curve in part.curves.items()}
    for (column, _), within in part.curves_within.items():
        curves |= {cell_name(part.condition, column, level): curve for level, curve in within.items()}
    return part.cells | {name: curve.estimates for name, curve in curves.items() if curve.estimates}


def _words(result: Result, part: Part) -> str:
    return "" if part.condition == WHOLE_SET else result.labels.get(part.condition, part.condition)


def _name_rows(result: Result, part: Part) -> None:
    """The rows of a suite's own condition go by its words, and start folded. So do those that are many."""
    if words := _words(result, part):
        start = f"{part.condition},"
        result.labels = result.labels | {name: f"{words}, {name.removeprefix(start)}" for name in _estimates(part)}
        result.folded = result.folded | {start: f"By {listing(list(part.levels))}"}
        return
    for column, levels in part.levels.items():
        if len(levels) > MOST_DOTS:
            result.folded = result.folded | {f"{column}=": f"By {column}"}
        elif len(part.cells) > MOST_DOTS:
            result.folded = result.folded | {f"{level},": "Crossed cells" for level in levels}


def _mixed_in_words(part: Part, column: str) -> str:
    if not part.curves[column].fit.threshold:
        return ""
    if uneven := part.varies_with[column]:
        return f" The mix of {listing(uneven)} changes with {column}, and may shape this curve too."
    pooled = [other for other, levels in part.levels.items() if other not in (column, "label") and len(levels) > 1]
    return f" This curve pools the levels of {listing(pooled)}." if pooled else ""


def _effects_in_words(part: Part, among: int) -> Iterator[str]:
    """The largest that is reliable, for each column and each two. `among` counts all that might have been named."""
    for columns in dict.fromkeys(effect.columns for effect in part.effects):
        effects = [effect for effect in part.effects if effect.columns == columns and not effect.confounded]
        reliable = [
            (effect, outcome)
            for effect in effects
            for outcome, estimate in effect.estimates.items()
            if reliably_above(estimate, 0, among) or reliably_below(estimate, 0, among)
        ]
        if reliable:
            yield _effect_in_words(*max(reliable, key=lambda pair: round(abs(pair[0].estimates[pair[1]].value), 9)))
        elif effects and len(columns) == 2:
            yield f"no interaction of {listing(columns)} is reliable."
        elif effects and not (columns[0] in part.curves and part.curves[columns[0]].fit.threshold):
            yield f"no single level of {columns[0]} differs reliably from “{effects[0].firsts[0]}”."


def _effect_in_words(effect: Effect, outcome: str) -> str:
    size, change = points(effect.estimates[outcome]), f"from “{effect.firsts[0]}” to “{effect.levels[0]}”"
    if len(effect.columns) == 1:
        return f"the largest reliable change with {effect.columns[0]} is {size} in {OUTCOMES[outcome]}, {change}."
    return (
        f"there is an interaction of {listing(effect.columns)}: the change in {OUTCOMES[outcome]} {change} differs by "
        f"{size} at “{effect.levels[1]}” from that at “{effect.firsts[1]}”."
    )


def _confounds(part: Part) -> Iterator[str]:
    if cells := [f"“{','.join(effect.levels)}”" for effect in part.effects if effect.confounded]:
        yield (
            f"the cells that are compared for {listing(cells, MOST_NAMED)} differ in their labels or in another "
            "column too. Their plain differences are given, and cannot be put down to the column alone."
        )


def _lacking_within(part: Part) -> Iterator[str]:
    for (column, _), curves in part.curves_within.items():
        for lack, why in conditions_curves.WHY_NONE.items():
            if levels := [f"“{level}”" for level, curve in curves.items() if curve.fit.lack == lack]:
                yield f"{column} gives no threshold at {listing(levels, MOST_NAMED)}: {why}."


def _charts(result: Result, name: str, breakdown: Breakdown) -> Iterator[Chart]:
    task, parts = breakdown.task, breakdown.parts
    metrics = (("accuracy", "Accuracy"), ("p_same", "Answered “same”"))[: 2 if task == SAME_DIFFERENT else 1]
    for column in parts[0].levels:
        cells = [cell_name(part.condition, level) for part in parts for level in part.levels[column]]
        if len(cells) <= MOST_DOTS:
            rows = tuple((name, cell, result.labels.get(cell, cell)) for cell in cells)
            yield Dots(f"{name}: by {column}", metrics, rows, task.chance)
        curves = {_words(result, part): part.curves[column] for part in parts if column in part.curves}
        yield from _psychometric(f"{name}: {column}", column, curves, task)
    for (column, other), curves in parts[0].curves_within.items():
        yield from _psychometric(f"{name}: {column}, by {other}", column, curves, task)
    for crossed in crossings(list(parts[0].levels)) if parts[0].condition == WHOLE_SET else ():
        if len(crossed) == 2 and all(len(parts[0].levels[column]) <= MOST_VALUES for column in crossed):
            yield _heatmap(name, parts[0], *crossed)


def _psychometric(title: str, column: str, curves: Mapping[str, Curve], task: Task) -> Iterator[Psychometric]:
    curves = {words: curve for words, curve in curves.items() if len(curve.points) > 2}
    pairs = {words: conditions_curves.pairs_in_words(curve, task) for words, curve in curves.items()}
    is_alike = len(set(pairs.values())) == 1
    y_label = "Answered “same”" if task == SAME_DIFFERENT else "Accuracy"
    if is_alike and any(pairs.values()):
        y_label += f" (of {next(iter(pairs.values()))})"
    series = [
        conditions_curves.series(curve, words if is_alike else f"{words} ({pairs[words] or 'all pairs'})")
        for words, curve in curves.items()
    ]
    if series:
        yield Psychometric(title, column, y_label, tuple(series))


def _heatmap(name: str, part: Part, down: str, across: str) -> Heatmap:
    cells = [[part.cells.get(f"{row},{column}") for column in part.levels[across]] for row in part.levels[down]]
    values = tuple(tuple(cell["accuracy"].value if cell else None for cell in row) for row in cells)
    return Heatmap(
        f"{name}: accuracy (%)",
        down,
        across,
        rows=tuple(level.removeprefix(f"{down}=") for level in part.levels[down]),
        columns=tuple(level.removeprefix(f"{across}=") for level in part.levels[across]),
        values=values,
        texts=tuple(tuple("" if value is None else f"{100 * value:.0f}" for value in row) for row in values),
        caption="Accuracy in each cell. A blank cell has no trials.",
    )
