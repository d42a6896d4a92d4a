"""A result's other tables, as text."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from probe.analyses.result import Result, TableStyle, stack
from probe.metrics import Metric

MOST_ROWS_UNFOLDED = 40


class PlainTable(NamedTuple):
    title: str
    columns: list[Metric]
    rows: list[list[str]]
    is_folded: bool


def leading_tables(result: Result) -> list[PlainTable]:
    tables = result.tables_with_role("leading")
    return [_as_text(table, result.style(name), result.style(name).title) for name, table in tables.items()]


def listed_tables(results: Sequence[Result]) -> list[PlainTable]:
    """Tables of one name become one, which has the rows that several results share once."""
    owners: dict[str, list[Result]] = {}
    for result in results:
        for name in result.tables_with_role("listed"):
            owners.setdefault(name, []).append(result)
    return [_joined(name, group) for name, group in owners.items()]


def _joined(name: str, results: Sequence[Result]) -> PlainTable:
    table, style = stack(result.tables[name] for result in results), results[0].style(name)
    if len(results) > 1:
        table = table.drop_duplicates()
    table = table.replace({"condition": results[0].labels}).dropna(axis=1, how="all")
    return _as_text(table, style, style.title or name[:1].upper() + name[1:])


def _as_text(table: pd.DataFrame, style: TableStyle, title: str) -> PlainTable:
    columns = [_column(str(name), style.columns) for name in table]
    rows = [list(map(_cell, row, columns, strict=False)) for row in table.itertuples(index=False)]
    is_folded = len(rows) > MOST_ROWS_UNFOLDED and style.role == "listed" and not style.always_open
    return PlainTable(title, columns, rows, is_folded)


def _column(name: str, described: Mapping[str, Metric]) -> Metric:
    return described.get(name, Metric(name.replace("_", " ").capitalize()))


def _cell(value: Any, column: Metric) -> str:
    if pd.isna(value):
        return ""
    is_figure = isinstance(value, float) or (isinstance(value, int) and column.unit)
    return column.text(value) if is_figure else str(value)
