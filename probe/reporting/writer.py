"""Writes a report and the folder beside it, without touching anything that an earlier report did not write."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from probe import tables
from probe.analyses.result import Result, stack
from probe.errors import ProbeError
from probe.files import atomic_write, replace_files, slug
from probe.reporting.destination import PROVENANCE_FILE, SUMMARY_FILE, check_destination
from probe.reporting.page import Page


def write(results: Sequence[Result], out: Path, title: str | None) -> Path:
    if not results or not all(isinstance(result, Result) for result in results):
        raise ProbeError("A report needs at least one result, and only results. Pass what an analysis returned.")
    for result in results:
        result.check_table_names()
    earlier = check_destination(out)
    page = Page.of(results, title)
    files = {SUMMARY_FILE: tables.to_csv(stack(result.summary for result in page.results)).encode()}
    if len(page.differences):
        files["differences.csv"] = tables.to_csv(page.differences).encode()
    files |= {f"figures/{panel.file}": panel.svg for panel in page.panels()}
    for number, result in enumerate(page.results, start=1):
        place = slug(f"{number}-{result.analysis}-{result.model}")
        files |= {f"results/{place}/{name}": content for name, content in result.files().items()}

    def record(names: set[str]) -> bytes:
        provenance = {"commands": page.commands, "models": page.models, "probe_report_files": sorted(names)}
        return msgspec.json.format(msgspec.json.encode(provenance))

    html, meanwhile = page.html().encode(), record(earlier | files.keys())
    files[PROVENANCE_FILE] = record(set(files))
    replace_files(out.with_suffix(""), files, earlier, listing=PROVENANCE_FILE, meanwhile=meanwhile)
    with atomic_write(out) as file:
        file.write(html)
    return out
