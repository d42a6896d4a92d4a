"""Writes a stimulus set as PNG files, with its trial table and a contact sheet."""

import math
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image, ImageDraw

from probe import tables
from probe.console import progress
from probe.errors import ProbeError
from probe.files import StrPath
from probe.stimuli.folders.reader import CONTACT_SHEET, DESCRIPTION_FILE, Description
from probe.stimuli.pictures.image_io import is_hidden
from probe.stimuli.stimulus_set import StimulusSet
from probe.tasks import Task
from probe.trial_table import box_columns

BATCH_PIXELS = 32 * 224**2
STAGING = ".partial"


def export(stimuli: StimulusSet, out: StrPath, *, workers: int | None = None) -> Path:
    """Write `out/SPLIT/LABEL/*.png`, `trials.csv`, `set.json` and `contact_sheet.png`."""
    out = Path(out)
    if out.exists() and (out.is_file() or any(not is_hidden(child.name) for child in out.iterdir())):
        raise ProbeError(f"{out} is not an empty folder. Remove it or choose another --out.")
    stimuli.prepare()
    # Built out of sight, so that an interrupted export is never read as a smaller set.
    staging = out / STAGING
    shutil.rmtree(staging, ignore_errors=True)
    try:
        _write(stimuli, staging, workers)
        for child in sorted(staging.iterdir(), key=Path.is_dir):
            child.rename(out / child.name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return out


def contact_sheet(stimuli: StimulusSet, columns: int = 8, rows_per_label: int = 2, side: int = 160) -> Image.Image:
    """The first trials of each label, under their captions."""
    gap, caption = 6, 18
    labels = stimuli.trials["label"].to_numpy()
    shown = {
        label: np.flatnonzero(labels == label)[: columns * rows_per_label] for label in reversed(stimuli.task.labels)
    }
    heights = {
        label: caption + math.ceil(len(rows) / columns) * (side + gap) for label, rows in shown.items() if len(rows)
    }
    sheet = Image.new("RGB", (columns * (side + gap) + gap, sum(heights.values())), "#e4e6ea")
    top = 0
    for label, height in heights.items():
        ImageDraw.Draw(sheet).text(
            (gap, top + 2), f"{stimuli.name}: {stimuli.task.choices[label]}", "black", font_size=12
        )
        for number, trial in enumerate(shown[label]):
            row, column = divmod(number, columns)
            thumbnail = Image.fromarray(stimuli.images([trial])[0]).resize((side, side), Image.Resampling.LANCZOS)
            sheet.paste(thumbnail, (gap + column * (side + gap), top + caption + row * (side + gap)))
        top += height
    return sheet


def _write(stimuli: StimulusSet, folder: Path, workers: int | None) -> None:
    trials = stimuli.trials.drop(columns="file", errors="ignore")
    if not stimuli.has_tiles:  # whoever reads the boxes back would take what is in them for the object alone
        trials = trials.rename(columns={name: f"extent_{name}" for slot in stimuli.slots for name in box_columns(slot)})
    numbers = trials.groupby("split").cumcount()
    files = [
        f"{split}/{_folder_of(label, stimuli.task)}/{number:05d}.png"
        for split, label, number in zip(trials["split"], trials["label"], numbers, strict=True)
    ]
    for parent in {(folder / file).parent for file in files}:
        parent.mkdir(parents=True)

    batch = max(1, BATCH_PIXELS // stimuli.canvas**2)

    def save(start: int) -> int:
        rows = slice(start, start + batch)
        for file, image in zip(files[rows], stimuli.images(rows), strict=True):
            Image.fromarray(image).save(folder / file, compress_level=1)
        return len(files[rows])

    contact_sheet(stimuli).save(folder / CONTACT_SHEET)
    pool = ThreadPoolExecutor(workers)
    try:
        with progress(f"Writing {stimuli.name}", len(files)) as advance:
            for count in pool.map(save, range(0, len(files), batch)):
                advance(count)
    finally:
        pool.shutdown(cancel_futures=True)

    trials.insert(0, "file", files)
    if not stimuli.task.reads_places:
        trials["label"] = trials["label"].map(stimuli.task.words)
    blank_ids = {column: "" for column in ("object_a", "object_b") if column not in trials}
    (folder / "trials.csv").write_text(tables.to_csv(trials.assign(**blank_ids)), encoding="utf-8")
    (folder / DESCRIPTION_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(_describe(stimuli))))


def _folder_of(label: int, task: Task) -> str:
    """A choice that is no safe name for a folder goes by its label."""
    choice = task.choices[label]
    return choice if re.fullmatch(r"\w[\w -]{0,60}", choice) else f"label-{label}"


def _describe(stimuli: StimulusSet) -> Description:
    return Description(
        name=stimuli.name,
        canvas=stimuli.canvas,
        notes=stimuli.notes,
        credit=stimuli.credit,
        paired_with_others=stimuli.paired_with_others,
        origins=dict(getattr(stimuli, "origins", {})),  # a set of the user's own class may have none
        task=stimuli.task,
    )
