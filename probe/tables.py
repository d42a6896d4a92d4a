"""CSV files that spreadsheets open safely, and that read back however a spreadsheet saved them."""

import csv
import io
import re
from collections.abc import Collection
from itertools import islice
from pathlib import Path

import pandas as pd

from probe.errors import ProbeError
from probe.files import read_text

MOST_TITLE_LINES = 100

# A spreadsheet runs a cell that starts with one of these as a formula, unless an apostrophe comes first.
_FORMULA = re.compile(r"^(?='*[=+\-@\t\r])")
_ESCAPED = re.compile(r"^'(?='*[=+\-@\t\r])")


def to_csv(table: pd.DataFrame) -> str:
    return _substitute(table, _FORMULA, "'").to_csv(index=False, lineterminator="\n")


def unescape(table: pd.DataFrame) -> pd.DataFrame:
    """Undo the apostrophes that `to_csv` adds."""
    return _substitute(table, _ESCAPED, "")


def read_spreadsheet(path: Path, columns: Collection[str]) -> pd.DataFrame | None:
    """The cells, as text, under the first line that names all `columns`; None if no line does.

    Column names are lower-cased, with underscores for spaces. The index is each row's line number.
    """
    text = read_text(path)
    for delimiter in ",;\t|":
        lines = io.StringIO(text, newline="")
        for number, line in enumerate(islice(lines, MOST_TITLE_LINES), start=1):
            header = ["_".join(cell.strip('" ').lower().split()) for cell in line.strip("\r\n").split(delimiter)]
            if set(columns) <= set(header):
                return unescape(_frame(path, header, _rows(path, lines, delimiter, number)))
    return None


def _rows(path: Path, lines: io.StringIO, delimiter: str, header_line: int) -> dict[int, list[str]]:
    # Strict, or a quotation mark that is never closed would swallow all the rows after it.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line = {}, header_line + 1
    try:
        for row in reader:
            rows[line], line = [cell.strip() for cell in row], header_line + reader.line_num + 1
    except csv.Error as error:
        raise ProbeError(f"{path}, line {line}: {error}. Check its quotation marks.") from error
    return rows


def _frame(path: Path, header: list[str], rows: dict[int, list[str]]) -> pd.DataFrame:
    named = [name for name in header if name]
    if repeated := [name for name in named if named.count(name) > 1]:
        raise ProbeError(f"{path} has two columns named '{repeated[0]}'. Remove one.")
    width = len(header)
    for line, row in rows.items():
        if any(row[width:]):
            raise ProbeError(f"{path}, line {line} has more cells than the header. Quote text with separators.")
    filled = {line: (row + [""] * width)[:width] for line, row in rows.items() if any(row)}
    return pd.DataFrame(list(filled.values()), index=list(filled), columns=header, dtype=str)[named]


def _substitute(table: pd.DataFrame, pattern: re.Pattern[str], replacement: str) -> pd.DataFrame:
    table = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        cells = {cell: pattern.sub(replacement, cell) for cell in table[name].unique() if isinstance(cell, str)}
        if changed := {old: new for old, new in cells.items() if old != new}:
            table[name] = table[name].map(changed).fillna(table[name])
    return table
