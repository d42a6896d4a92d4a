"""The tidy summary, rearranged for reading: a row for each condition and a column for each metric."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
from msgspec.structs import replace

from probe.analyses.result import WHOLE_SET, Result
from probe.metrics import Metric

PRINTED_DECIMALS = 2  # a published value that has no more gets no zeros beyond them


class Cell(NamedTuple):
    value: str = ""
    interval: str = ""
    paper: str = ""


class Row(NamedTuple):
    condition: str
    n: int
    cells: list[Cell]


class SummaryTable(NamedTuple):
    columns: list[Metric]
    groups: dict[str, list[Row]]  # by set, and by model if there are several
    folded: str = ""  # the line that opens it


class _Place(NamedTuple):
    """Which row a figure is in."""

    group: str
    subject: str  # a set, or an observer
    condition: str


class _Column(NamedTuple):
    """Two results may mean different things by one name."""

    name: str
    heading: str


class _Figure(NamedTuple):
    place: _Place
    column: _Column
    metric: Metric
    n: int
    cell: Cell


def summary_tables(results: Sequence[Result]) -> list[SummaryTable]:
    return _tables((figure for result in results for figure in _figures(result, len(results) > 1)), results)


def difference_tables(differences: pd.DataFrame, results: Sequence[Result]) -> list[SummaryTable]:
    metrics = {name: metric for result in results for name, metric in result.metrics.items()}
    by_observer = any(map(_has_several_observers, results))
    figures = []
    for row in differences.to_dict("records"):
        metric = metrics.get(row["metric"], Metric(row["metric"]))
        if metric.unit:
            metric = replace(metric, unit="points")
        contrast = f"{row['model']} − {row['minus']}"
        group, subject = (row["stimuli"], contrast) if by_observer else (contrast, row["stimuli"])
        figures.append(_figure(row, metric, group, subject))
    return _tables(figures, results)


def _has_several_observers(result: Result) -> bool:
    """They are then the rows, under the heading of their set."""
    return "model" in result.summary and result.summary["model"].nunique() > 1


def _figures(result: Result, is_among_others: bool) -> Iterator[_Figure]:
    keys = ["stimuli", "condition", "metric"]
    published = result.published.set_index(keys)["value"].to_dict()
    model, by_observer = result.model if is_among_others else "", _has_several_observers(result)
    for row in result.summary.to_dict("records"):
        group, subject = (_heading(model, row["stimuli"]), row["model"]) if by_observer else (model, row["stimuli"])
        theirs = published.get(tuple(row[key] for key in keys))
        yield _figure(row, result.metric(row["metric"]), group, subject, theirs)


def _figure(row: Mapping[Any, Any], metric: Metric, group: str, subject: str, published: Any = None) -> _Figure:
    place = _Place(str(group), str(subject), str(row["condition"]))
    return _Figure(place, _Column(row["metric"], metric.heading), metric, row["n"], _cell(row, metric, published))


def _cell(row: Mapping[Any, Any], metric: Metric, published: Any) -> Cell:
    if pd.isna(row["value"]):
        return Cell("undefined")
    limits = [row[end] for end in ("low", "high") if pd.notna(row["low"]) and pd.notna(row["high"])]
    beside = [row["value"], *limits]
    interval = " to ".join(metric.number(limit, beside) for limit in limits)
    return Cell(metric.text(row["value"], beside), interval, "" if pd.isna(published) else _printed(published, metric))


def _printed(value: float, metric: Metric) -> str:
    if metric.decimals and not metric.unit and round(value, PRINTED_DECIMALS) == value:
        metric = replace(metric, decimals=min(metric.decimals, PRINTED_DECIMALS))
    return metric.text(value)


def _tables(figures: Iterable[_Figure], results: Sequence[Result]) -> list[SummaryTable]:
    """Rows that lead with the same metric share a table. The folded tables come last."""
    labels = {condition: words for result in results for condition, words in result.labels.items()}
    folded = {start: words for result in results for start, words in result.folded.items()}
    apart = {name for result in results for name in result.tabled_apart}
    rows: dict[tuple[_Place, bool], list[_Figure]] = {}
    for figure in figures:
        if figure.metric.tabled:
            rows.setdefault((figure.place, figure.column.name in apart), []).append(figure)
    by_lead: dict[tuple[str, _Column], dict[_Place, list[_Figure]]] = {}
    for (place, _), row in rows.items():
        fold = next((words for start, words in folded.items() if place.condition.startswith(start)), "")
        by_lead.setdefault((fold, row[0].column), {})[place] = row
    tables = [_table(part, labels, fold) for (fold, _), part in by_lead.items()]
    return sorted(tables, key=lambda table: bool(table.folded))


def _table(rows: Mapping[_Place, list[_Figure]], labels: Mapping[str, str], fold: str) -> SummaryTable:
    columns = {figure.column: figure.metric for row in rows.values() for figure in row}
    # With one condition, the sets are the rows and need no heading each.
    one_condition = len({place.condition for place in rows}) == 1
    groups: dict[str, list[Row]] = {}
    for (group, subject, condition), row in rows.items():
        words = labels.get(condition, "" if condition == WHOLE_SET else condition)
        heading, name = (words, subject) if one_condition else (subject, words or "All")
        cells = {figure.column: figure.cell for figure in row}
        filled = Row(name, max(figure.n for figure in row), [cells.get(column, Cell()) for column in columns])
        groups.setdefault(_heading(group, heading), []).append(filled)
    first_headings = ", ".join(column.heading.lower() for column in list(columns)[:4])
    return SummaryTable(list(columns.values()), groups, f"{fold}: {first_headings}" if fold else "")


def _heading(*parts: str) -> str:
    return " · ".join(filter(None, parts))
