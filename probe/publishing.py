"""Compares results with each other, and hands all of it to the report to draw."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from probe.analyses.comparison import paired
from probe.analyses.naming import told_apart
from probe.analyses.people.between_models import together
from probe.analyses.result import Result
from probe.errors import ProbeError
from probe.files import StrPath
from probe.reporting import writer
from probe.reporting.destination import check_destination
from probe.reporting.page import Page


def report(results: Result | Iterable[Result], out: StrPath, *, title: str | None = None) -> Path:
    """Write the page `X.html`, and the folder `X/` with its tables, vector figures and provenance."""
    results = list(results) if isinstance(results, Iterable) else [results]
    if not results or not all(isinstance(result, Result) for result in results):
        raise ProbeError("A report needs at least one result, and only results. Pass what an analysis returned.")
    for result in results:
        result.check_table_names()
    out = Path(out).expanduser()
    earlier_files = check_destination(out)
    writer.write(_page(results, title), out, earlier_files)
    return out


def notebook_view(result: Result) -> str:
    return _page([result]).framed_html()


def _page(results: Sequence[Result], title: str | None = None) -> Page:
    given = told_apart(results)
    shown = together(given)
    differences, unpaired = paired(shown)
    return Page.of(given, shown, differences, title, unpaired)
