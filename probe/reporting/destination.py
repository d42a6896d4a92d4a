"""Where a report may go: over an earlier report, and over nothing else."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import msgspec

from probe.analyses.result import SUMMARY_COLUMNS
from probe.errors import ProbeError
from probe.files import StrPath, check_writable, default_path, identity_of, visible_in

PROVENANCE_FILE, SUMMARY_FILE = "provenance.json", "summary.csv"
PAGE_MARK = b'<p class="kicker">probe report</p>'  # in page.html, after the styles
BYTES_TO_MARK = 1 << 16


class _Record(msgspec.Struct):
    probe_report_files: list[str]
    commands: list[str] = []


def default_report(name: str, sources: Sequence[StrPath]) -> Path:
    """`reports/NAME.html`, unless that is the report on other sources."""
    usual = Path("reports", f"{name}.html")
    return default_path(usual, sources, looks_taken=_is_about_other_files(usual, sources))


def check_destination(out: Path) -> set[str]:
    """Refuse a place that holds other people's files. Returns those of an earlier report."""
    folder = out.with_suffix("") if out.name else out
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise ProbeError(f"A report is an HTML file, which {out} is not. Try {folder.name or 'report'}.html.")
    page = _start_of(out)
    if page and PAGE_MARK not in page:
        raise ProbeError(f"{out} exists, and is not one of probe's reports. Choose another name, or move it.")
    check_writable(out)
    if record := _record_in(folder):
        inside = folder.resolve()
        return {name for name in record.probe_report_files if (folder / name).resolve().is_relative_to(inside)}
    # A page may be kept with its summary alone, as in a clone of this repository.
    has_summary = page and _start_of(folder / SUMMARY_FILE).startswith(",".join(SUMMARY_COLUMNS).encode())
    earlier = {SUMMARY_FILE} if has_summary else set()
    if folder.is_file() or visible_in(folder) - earlier:
        raise ProbeError(
            f"The report's tables would go in {folder}, which holds other files. Choose another name for {out}."
        )
    return earlier


def _is_about_other_files(out: Path, sources: Sequence[StrPath]) -> bool:
    """By the commands that it records."""
    record = _record_in(out.with_suffix(""))
    commands = [command for command in record.commands if command.startswith("probe ")] if record else []
    words = [word for command in commands for word in shlex.split(command)]
    named = {identity_of(part) for word in words for part in (word, *word.rpartition("=")[2].split(","))}
    return bool(commands) and any(identity_of(source) not in named for source in sources if Path(source).exists())


def _record_in(folder: Path) -> _Record | None:
    try:
        return msgspec.json.decode((folder / PROVENANCE_FILE).read_bytes(), type=_Record)
    except OSError, msgspec.DecodeError:
        return None


def _start_of(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(BYTES_TO_MARK)
