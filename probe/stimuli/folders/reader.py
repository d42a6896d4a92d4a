"""Reads a folder of finished stimuli: `same/` and `different/` folders, or a CSV beside the images."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probe import tables
from probe.console import say
from probe.errors import ProbeError, Unsuitable
from probe.files import read_text
from probe.stimuli.folders.image_folder import FILE_SIZE, FinishedSet
from probe.stimuli.folders.table_reader import SPLIT_NAMES, from_table, label_of_folder, tables_in, trial_table
from probe.stimuli.layouts.quarters import QUARTERS
from probe.stimuli.options import CANVAS, Options
from probe.stimuli.pictures.image_io import find_pictures, is_hidden, read_picture
from probe.tasks import ODD_ONE_OUT, SAME_DIFFERENT, TASKS, Task
from probe.trial_table import SLOTS, box_columns, objects_shown, slots_of

DESCRIPTION_FILE, CONTACT_SHEET = "set.json", "contact_sheet.png"


class Description(msgspec.Struct, frozen=True):
    """What an export records about itself, so that it is reported as what it is."""

    format_version: int = 1
    name: str = ""
    canvas: int = CANVAS
    notes: tuple[str, ...] = ()
    credit: str = ""
    paired_with_others: bool = True
    origins: dict[str, str] = {}
    task: Task = SAME_DIFFERENT


def task_of(folder: Path, given: Task | None, default: Task) -> Task:
    """An export records its own. Any other folder has the task that is given, or else the default."""
    description = description_of(folder)
    if not description.name:
        return given or default
    if given:
        given.require(description.task, str(folder))
    return given or description.task


def holds_finished_stimuli(folder: Path, task: Task) -> bool:
    if _has_label_folders(folder, task) or any(map(_lists_stimuli, tables_in(folder))):
        return True
    if task not in TASKS.values():
        raise Unsuitable(
            f"{folder} holds no stimuli for {task.describe()}. Put them in a folder for each choice, or list them in "
            "a CSV with the columns 'file' and 'label'."
        )
    for other in TASKS.values():
        if _has_label_folders(folder, other):
            raise Unsuitable(
                f"{folder} holds finished stimuli of {other.name}, and the task is {task.name}. "
                f"Pass --task {other.name}, or a folder of objects."
            )
    _refuse_disguised_stimuli(folder, task)
    return False


def _lists_stimuli(path: Path) -> bool:
    """By its name or its header alone, since the rows are parsed later."""
    if path.name.lower() == "trials.csv":
        return True
    lines = read_text(path).lower().splitlines()[: tables.MOST_TITLE_LINES]
    return any({"file", "label"} <= {cell.strip('" ') for cell in re.split("[,;\t|]", line)} for line in lines)


def _refuse_disguised_stimuli(folder: Path, task: Task) -> None:
    """Pictures of trials must not be taken for pictures of objects, which would give numbers and no error."""
    parents = sorted({path.parent for path in find_pictures(folder)} - {folder})
    for parent in parents:
        if any(label_of_folder(parent.name, each) is not None for each in TASKS.values()):
            root = parent.parents[int(parent.parent.name.lower() in SPLIT_NAMES)]
            raise ProbeError(f"{folder} has finished stimuli further down. Pass {root}, or move them out.")
    if {parent.name for parent in parents} == {"0", "1"}:
        raise ProbeError(f"The folders 0 and 1 in {folder} look like labels. Call them different and same.")
    if task == ODD_ONE_OUT and {parent.name for parent in parents} in (set("0123"), set("1234")):
        raise ProbeError(f"The numbered folders in {folder} look like labels. Call them {', '.join(task.choices)}.")
    for path in tables_in(folder):
        if re.search("same|label", "".join(read_text(path).lower().splitlines()[:1])):
            raise ProbeError(f"{path} seems to hold labels. Call its columns 'file' and 'label', or move it.")


def read_finished(folder: Path, name: str, forms: Collection[str], task: Task, options: Options) -> FinishedSet:
    refuse_options(folder, options)
    found, present = trial_table(folder), pictures_in(folder)
    trials = from_table(folder, present, task, *found) if found else _from_folders(folder, present, task)
    if not found and (stray := [file for file in _unlabelled(present, trials) if "/" in file]):
        raise ProbeError(f"{folder / stray[0]} is in no {_folders_in_words(task)} folder. Move it, or its folder.")
    notes = unlabelled_in_words(present, trials)
    if "object_a" not in trials:
        notes.append("Its object ids are unknown, so an object from training is recognised only on a plain ground.")
    if task == ODD_ONE_OUT:
        notes += _contradicted_in_words(folder, trials)
    origins = {} if found else _origins_in_export(folder)
    stimuli = finished_set(FinishedSet, folder, name, forms, task, trials, options, notes, origins_by_file=origins)
    return cut_down(stimuli, options)


def _contradicted_in_words(folder: Path, trials: pd.DataFrame) -> list[str]:
    """Not an error, since a design may set the odd colour against the odd object."""
    ids = objects_shown(trials).to_numpy(str)
    if ids.shape[1] != len(QUARTERS):
        return []
    is_alone = (ids[:, :, None] == ids[:, None]).sum(axis=2) == 1
    wrong = (is_alone.sum(axis=1) == 1) & (is_alone.argmax(axis=1) != trials["label"].to_numpy())
    if not wrong.any():
        return []
    note = (
        f"In {wrong.sum():,} of {len(trials):,} images, such as {trials['file'][wrong].iloc[0]}, the ids put the odd "
        "one in another quarter than the label does. Labels 0 to 3 and slots a to d go in reading order."
    )
    say(f"{folder}: {note}")
    return [note]


def refuse_options(folder: Path, options: Options) -> None:
    options.refuse(f"the finished stimuli in {folder}", "objects", "object_size", "stroke")


def pictures_in(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in find_pictures(folder)]


def unlabelled_in_words(present: list[str], trials: pd.DataFrame) -> list[str]:
    unused = _unlabelled(present, trials)
    if len(unused) == 1:
        return [f"The picture {unused[0]} in its folder has no label and is not used."]
    if unused:
        return [f"{len(unused):,} pictures in its folder, such as {unused[0]}, have no label and are not used."]
    return []


def _unlabelled(present: list[str], trials: pd.DataFrame) -> list[str]:
    return sorted(set(present) - set(trials["file"]) - {CONTACT_SHEET})


def finished_set[S: FinishedSet](
    kind: type[S],
    folder: Path,
    name: str,
    forms: Collection[str],
    task: Task,
    trials: pd.DataFrame,
    options: Options,
    notes: Collection[str] = (),
    **fields: Any,
) -> S:
    description = description_of(folder)
    canvas = options.canvas or description.canvas
    listed = trials.set_index("file")
    if "x_a" in trials:
        listed[FILE_SIZE] = description.canvas if description.name else _checked_sizes(folder, trials)
        if task == ODD_ONE_OUT:
            _check_quarters(listed)
    source = [f"Read from an export of {description.name}."] if description.name else []
    stimuli = kind(
        name=name,
        trials=trials.reset_index(drop=True),
        canvas=canvas,
        task=task,
        notes=(*source, *notes, *description.notes),
        credit=description.credit,
        paired_with_others=description.paired_with_others and (len(slots_of(trials)) <= 2 or task == ODD_ONE_OUT),
        folder=folder,
        listed=listed,
        grey="G" in forms,
        masked="M" in forms,
        origins=description.origins,
        **fields,
    )
    return stimuli.on_canvas(canvas).holding_out(options.hold_out or "objects")


def cut_down[S: FinishedSet](stimuli: S, options: Options) -> S:
    """To the number of trials that the options give each split."""
    if options.trials is None:
        return stimuli
    kept = pd.concat(stimuli.split(split).sample(options.trials, options.seed).trials for split in stimuli.splits)
    subset = [f"A subset: {len(kept):,} of {len(stimuli):,} images."] if len(kept) < len(stimuli) else []
    return replace(stimuli, trials=kept, notes=(*stimuli.notes, *subset))


def description_of(folder: Path) -> Description:
    path = folder / DESCRIPTION_FILE
    try:
        return msgspec.json.decode(path.read_bytes(), type=Description) if path.exists() else Description()
    except msgspec.DecodeError as error:
        raise ProbeError(f"{path} is damaged: {error}. Export the set again, or delete that file.") from error


def _origins_in_export(folder: Path) -> dict[str, frozenset[str]]:
    """By file, where the folder is one split of an export, whose table lies a level up."""
    export, split = folder.resolve().parent, folder.resolve().name
    if not ((export / DESCRIPTION_FILE).is_file() and (export / "trials.csv").is_file()):
        return {}
    origins, table = description_of(export).origins, tables.read_spreadsheet(export / "trials.csv", ["file"])
    if table is None:
        return {}
    shown = zip(table["file"], objects_shown(table).to_numpy().tolist(), strict=True)
    return {
        file.removeprefix(f"{split}/"): frozenset(origins[name] for name in names if name in origins)
        for file, names in shown
    }


def subfolders(folder: Path) -> list[Path]:
    return sorted(child for child in folder.iterdir() if child.is_dir() and not is_hidden(child.name))


def _folders_in_words(task: Task) -> str:
    return " or ".join(f"{choice}/" for choice in reversed(task.choices))


def _label_folders(folder: Path, task: Task) -> dict[Path, int]:
    labels = {child: label_of_folder(child.name, task) for child in subfolders(folder)}
    return {child: label for child, label in labels.items() if label is not None}


def _has_label_folders(folder: Path, task: Task) -> bool:
    return any(_label_folders(parent, task) for parent in [folder, *subfolders(folder)])


def _from_folders(folder: Path, present: list[str], task: Task) -> pd.DataFrame:
    rows = []
    for parent in [folder, *subfolders(folder)]:
        for labelled, label in _label_folders(parent, task).items():
            split = "test" if parent == folder else SPLIT_NAMES.get(parent.name.lower())
            if split is None:
                raise ProbeError(f"{parent} is not named after a split. Call it train, val or test.")
            start = f"{labelled.relative_to(folder).as_posix()}/"
            if not (files := [file for file in present if file.startswith(start)]):
                raise ProbeError(f"{labelled} holds no pictures. Add PNG or JPEG files, or remove it.")
            rows += [(file, split, label, file) for file in files]
    if not rows:
        raise ProbeError(f"The table in {folder} has no header with the columns 'file' and 'label'. Correct it.")
    return pd.DataFrame(rows, columns=["trial", "split", "label", "file"])


def _check_quarters(listed: pd.DataFrame) -> None:
    """The label says which box holds the odd one only if the boxes are in the order of the quarters."""
    for slot, quarter, place in zip(SLOTS, ODD_ONE_OUT.choices, QUARTERS, strict=False):
        corner, size = np.hsplit(listed[box_columns(slot)].to_numpy(), 2)
        is_beyond_middle = 2 * corner + size > listed[FILE_SIZE].to_numpy()
        if (astray := (is_beyond_middle != place).any(axis=1)).any():
            raise ProbeError(
                f"Box {slot} of {listed.index[astray][0]} is not in the {quarter} quarter. Correct the CSV."
            )


def _checked_sizes(folder: Path, trials: pd.DataFrame) -> NDArray[np.int64]:
    """Each picture's width and height, which must hold its boxes."""
    sizes = np.array([read_picture(folder / file).size for file in trials["file"]])
    for slot in slots_of(trials):
        corner, size = np.hsplit(trials[box_columns(slot)].to_numpy(), 2)
        if (outside := (corner + size > sizes).any(axis=1)).any():
            raise ProbeError(f"Box {slot} of {trials['file'][outside].iloc[0]} leaves the picture. Correct the CSV.")
    return sizes
