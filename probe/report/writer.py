"""Writes a report and the folder beside it, without touching anything that an earlier report did not write."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import msgspec

from probe import tables
from probe.analyses.result import Result, stack
from probe.errors import ProbeError
from probe.files import atomic_write, check_writable, slug
from probe.report.page import Page

PROVENANCE_FILE = "provenance.json"


class _Listing(msgspec.Struct):
    probe_report_files: list[str]


def write(results: Sequence[Result], out: Path, title: str | None) -> Path:
    if not results or not all(isinstance(result, Result) for result in results):
        raise ProbeError("A report needs at least one result, and only results. Pass what an analysis returned.")
    folder, earlier = out.with_suffix(""), check_destination(out)
    page = Page.of(results, title)
    files = {"summary.csv": tables.to_csv(stack(result.summary for result in page.results)).encode()}
    if len(page.differences):
        files["differences.csv"] = tables.to_csv(page.differences).encode()
    files |= {f"figures/{panel.file}": panel.svg for panel in page.panels()}
    for number, result in enumerate(page.results, start=1):
        place = slug(f"{number}-{result.analysis}-{result.model}")
        files |= {f"results/{place}/{name}": content for name, content in result.files().items()}

    def record(names: set[str]) -> None:
        provenance = {"commands": page.commands, "models": page.models, "probe_report_files": sorted(names)}
        with atomic_write(folder / PROVENANCE_FILE) as file:
            file.write(msgspec.json.format(msgspec.json.encode(provenance)))

    record(earlier | files.keys())  # first, so that an interrupted write is still known for ours
    for path, content in [
        *((folder / name, content) for name, content in files.items()),
        (out, page.html().encode()),
    ]:
        with atomic_write(path) as file:
            file.write(content)
    for name in earlier - files.keys():
        (folder / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            (folder / name).parent.rmdir()
    record(set(files))
    return out


def check_destination(out: Path) -> set[str]:
    """Refuse a place that holds other people's files. Returns those of an earlier report."""
    folder = out.with_suffix("") if out.name else out
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise ProbeError(f"A report is an HTML file, which {out} is not. Try {folder.name or 'report'}.html.")
    check_writable(out)
    if not folder.exists() or (folder.is_dir() and not any(folder.glob("[!.]*"))):
        return set()
    try:
        listed = msgspec.json.decode((folder / PROVENANCE_FILE).read_bytes(), type=_Listing).probe_report_files
    except (OSError, msgspec.DecodeError) as error:
        raise ProbeError(
            f"The report's tables would go in {folder}, which holds other files. Choose another name for {out}."
        ) from error
    return {name for name in listed if (folder / name).resolve().is_relative_to(folder.resolve())}
