"""Reads the table that lists a folder's stimuli, as a spreadsheet may have saved it."""

import os
import unicodedata
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd

from probe import tables
from probe.errors import ProbeError
from probe.stimuli.pictures.image_io import is_hidden
from probe.stimuli.pictures.pixels import TRANSFORMS
from probe.tasks import ODD_ONE_OUT, SAME_DIFFERENT, Task
from probe.trial_table import IMAGE_UNIT, SLOTS, box_columns, slots_of

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def label_of_folder(name: str, task: Task) -> int | None:
    """Folders called true and false are too often about something else to be taken for labels."""
    return None if name.lower() in ("true", "false") and task == SAME_DIFFERENT else task.label_named(name)


def tables_in(folder: Path) -> list[Path]:
    return [p for p in sorted(folder.iterdir()) if p.suffix.lower() in {".csv", ".tsv"} and not is_hidden(p.name)]


def trial_table(folder: Path) -> tuple[Path, pd.DataFrame] | None:
    """The CSV that names files and labels. Other tables in the folder are none of our business."""
    paths = tables_in(folder)
    ours = [path for path in paths if path.name.lower() == "trials.csv"]
    read = {path: tables.read_spreadsheet(path, ["file", "label"]) for path in ours or paths}
    found = [(path, table) for path, table in read.items() if table is not None]
    if len(found) > 1:
        raise ProbeError(f"Both {found[0][0]} and {found[1][0].name} list stimuli. Call the right one trials.csv.")
    if ours and not found:
        raise ProbeError(f"{ours[0]} has no header with the columns 'file' and 'label'. Add one.")
    return found[0] if found else None


def from_table(folder: Path, present: list[str], task: Task, path: Path, table: pd.DataFrame) -> pd.DataFrame:
    def check(wrong: pd.Series[bool], column: str, remedy: str) -> None:
        if wrong.any():
            line = wrong.index[wrong][0]
            raise ProbeError(f"{path}, line {line}: {column} '{table[column][line]}' {remedy}.")

    def translated(column: str, meanings: Mapping[str, object], allowed: str) -> pd.Series[str]:
        words = table[column].str.lower()
        check(~words.isin(meanings), column, f"should be {allowed}")
        return words.map(meanings)

    if table.empty:
        raise ProbeError(f"{path} lists no stimuli. Add a row for each image.")
    table = table.loc[:, (table != "").any() | table.columns.isin(["file", "label"])]
    table = table.drop(columns=IMAGE_UNIT, errors="ignore")  # an export has it, but it follows from what is held out
    files = table["file"].map(_file_finder(folder, set(present)))
    check(files.isna(), "file", f"is not in {folder}")
    check(files.duplicated(), "file", "is listed twice")

    labels = table["label"].map({cell: task.label_of(cell) for cell in table["label"].unique()})
    or_place = ", or its place among them, counted from 0" if task.reads_places else ""
    check(labels.isna(), "label", f"should be a choice of {task.describe()}{or_place}")
    trials = pd.DataFrame({"trial": table.get("trial", files), "label": labels.astype(np.int64)})
    if "trial" in table:
        check(table["trial"].duplicated(), "trial", "is listed twice")
    if task.reads_places or not task.classifies:  # folders are numbered for other reasons than classes are
        label_named = cache(partial(label_of_folder, task=task))
        by_label_folder = files.map(lambda file: _named_by_folder(file, label_named))
        hint = f" (1 is {task.choices[1]})" if task.reads_places and not task.classifies else ""
        check(by_label_folder.notna() & (by_label_folder != trials["label"]), "label", f"contradicts its folder{hint}")
    # A column of split names is the split, whatever it is called.
    named = (
        ["split"] if "split" in table else [c for c in table.columns if table[c].str.lower().isin(SPLIT_NAMES).all()]
    )
    splits = {
        name: split for name, split in SPLIT_NAMES.items() if not task.classifies or task.label_named(name) is None
    }
    by_folder = files.map(lambda file: _named_by_folder(file, splits.get))
    if not task.classifies:
        by_folder = by_folder.fillna("test")
    elif not named and by_folder.notna().any():  # with no splits at all, classes are divided later
        check(by_folder.isna(), "file", "is in no folder called train, val or test, as others are")
    trials.insert(1, "split", translated(named[0], SPLIT_NAMES, "train, val or test") if named else by_folder)

    slots = slots_of(table)
    if task == SAME_DIFFERENT:  # whose objects come in pairs
        slots = SLOTS[: max(2, len(slots) + len(slots) % 2)]
    elif task == ODD_ONE_OUT and any(f"x_{slot}" in table for slot in slots):  # a box for each quarter
        slots = SLOTS[: len(task.choices)]
    ids, boxes = [f"object_{slot}" for slot in slots], [name for slot in slots for name in box_columns(slot)]
    for together in (ids, boxes):
        if 0 < len(missing := [name for name in together if name not in table]) < len(together):
            raise ProbeError(f"{path} has only some of the columns {', '.join(together)}. Add {missing[0]}.")
    for column in table.columns.drop(["file", *trials], errors="ignore"):
        if column in boxes:
            numbers = pd.to_numeric(table[column].str.replace(",", "."), errors="coerce")
            check(~numbers.between(0 if column[0] in "xy" else 1, 1e6), column, "should be a number of pixels")
            trials[column] = numbers.round().astype(np.int64)
        elif column in [f"transform_{slot}" for slot in slots]:
            trials[column] = translated(column, {name: name for name in TRANSFORMS}, " or ".join(TRANSFORMS))
        else:
            check((table[column] == "") & (column in ids), column, "should name an object")
            trials[column] = table[column]
    return trials.assign(file=files)


def _named_by_folder(file: str, meaning_of: Callable[[str], object]) -> object:
    """The meaning of the nearest folder that has one."""
    meanings = map(meaning_of, reversed(file.lower().split("/")[:-1]))
    return next((meaning for meaning in meanings if meaning is not None), None)


def _file_finder(folder: Path, present: set[str]) -> Callable[[str], str | None]:
    """Finds a listed file however its system spells separators, letter case and accents."""

    def spelling(name: str) -> str:
        return unicodedata.normalize("NFC", PureWindowsPath(name).as_posix()).casefold()

    by_spelling = {spelling(name): name for name in sorted(present)}

    def find(listed: str) -> str | None:
        if listed in present:
            return listed
        is_file = os.path.isfile(folder / listed)  # noqa: PTH113 (a long cell is no valid path)
        return by_spelling.get(spelling(listed)) or (listed if is_file else None)

    return find
