"""Writes a report and the folder beside it, without touching anything that an earlier report did not write."""

from pathlib import Path

import msgspec
from PIL import Image

from probe import tables
from probe.analyses.result import stack
from probe.files import atomic_write, replace_files, slug
from probe.reporting.destination import PROVENANCE_FILE, SUMMARY_FILE
from probe.reporting.page import Page, as_png


def write(page: Page, out: Path, earlier: set[str]) -> None:
    """`earlier` are the files that it may replace, as `check_destination` gives them."""
    files = {SUMMARY_FILE: tables.to_csv(stack(result.summary for result in page.results)).encode()}
    if len(page.differences):
        files["differences.csv"] = tables.to_csv(page.differences).encode()
    files |= {f"figures/{panel.file}": panel.svg for panel in page.panels()}
    for gallery in page.pictures.values():
        files |= {file: as_png(Image.fromarray(picture)) for file, picture in gallery.items()}
    for number, result in enumerate(page.results, start=1):
        place = slug(f"{number}-{result.analysis}-{result.model}")
        files |= {f"results/{place}/{name}": content for name, content in result.files().items()}

    models = {observer.name: observer.provenance for observer in page.observers}

    def record(names: set[str]) -> bytes:
        provenance = {"commands": page.commands, "models": models, "probe_report_files": sorted(names)}
        return msgspec.json.format(msgspec.json.encode(provenance))

    html, meanwhile = page.html(out.stem).encode(), record(earlier | files.keys())
    files[PROVENANCE_FILE] = record(set(files))
    replace_files(out.with_suffix(""), files, earlier, listing=PROVENANCE_FILE, meanwhile=meanwhile)
    with atomic_write(out) as file:
        file.write(html)
