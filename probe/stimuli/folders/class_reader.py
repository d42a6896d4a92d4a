"""Reads a folder of classes: a subfolder for each, or a CSV with any labels."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from probe import tables
from probe.console import say
from probe.errors import ProbeError
from probe.stimuli.folders import reader
from probe.stimuli.folders.class_pictures import ClassPictures, read_class_pictures
from probe.stimuli.folders.class_set import ClassSet
from probe.stimuli.folders.class_splits import divide
from probe.stimuli.folders.reader import SPLIT_NAMES
from probe.stimuli.options import Options
from probe.tasks import Task, class_names, classify
from probe.trial_table import IMAGE_UNIT

OBJECT_COLUMNS = ("object", "object_id")  # other names for object_a
HOW_TO_GIVE_CLASSES = "Put the pictures in a folder for each class, or list them in a CSV with 'file' and 'label'."


def read_classes(folder: Path, name: str, forms: Collection[str], task: Task | None, options: Options) -> ClassSet:
    """Under the labels of `task`, or without one, of the classes that the folder has."""
    reader.refuse_options(folder, options)
    present, found = reader.pictures_in(folder), reader.trial_table(folder)
    export = reader.description_of(folder)
    notes: list[str]
    if found and export.name:  # whose labels may be places
        trials, classes, notes = reader.from_table(folder, present, export.task, *found), export.task.choices, []
    elif found:
        trials, classes, notes = _from_table(folder, present, task, *found)
    else:
        trials, classes, notes = _from_folders(folder, present, task)
    own = classify(classes)
    notes += reader.unlabelled_in_words(present, trials)

    pictures = read_class_pictures(folder, trials["file"].tolist(), trials["label"].tolist())
    notes += _copies_in_words(trials, pictures)
    if "object_a" not in trials and len(set(pictures.originals)) < len(trials):
        trials[IMAGE_UNIT] = pictures.files[pictures.originals]
    has_splits = trials["split"].notna().all()
    stimuli = reader.finished_set(ClassSet, folder, name, forms, own, trials, options, pictures=pictures)
    stimuli = stimuli.under(task) if task else stimuli
    if not has_splits:
        hold_out = options.hold_out or "objects"
        stimuli.trials["split"], note = divide(stimuli.trials, pictures.originals, stimuli.task, hold_out, name)
        notes.append(note)
    for note in notes:
        say(f"{name}: {note}")
    return reader.cut_down(stimuli.noting(*notes), options)


type Listing = tuple[pd.DataFrame, tuple[str, ...], list[str]]  # the trials, their classes, and notes


def _from_table(folder: Path, present: list[str], task: Task | None, path: Path, table: pd.DataFrame) -> Listing:
    if (empty := table["label"] == "").any():
        raise ProbeError(
            f"{path}, line {table.index[empty][0]}: the label is empty. Name the class, or remove the row."
        )
    if table.empty:
        raise ProbeError(f"{path} lists no stimuli. Add a row for each image.")
    if "object_a" not in table and (named := [column for column in OBJECT_COLUMNS if column in table]):
        ids = table[named[0]]
        if (ids == "").any() and (ids != "").any():
            raise ProbeError(f"{path}, line {ids.index[ids == ''][0]}: {named[0]} is empty. Name the picture’s object.")
        table = table.assign(object_a=ids)
    names, own, notes = _classes(table["label"].tolist(), task, path)
    trials = reader.from_table(folder, present, own, path, table.assign(label=table["label"].map(names)))
    return trials, own.choices, notes


def _from_folders(folder: Path, present: list[str], task: Task | None) -> Listing:
    _refuse_half_tables(folder)
    splits = _class_folders(folder)
    depth = 2 if any(splits.values()) else 1
    files = defaultdict[Path, list[str]](list)
    for file in present:
        *parents, _ = file.split("/")
        if len(parents) >= depth:
            files[folder.joinpath(*parents[:depth])].append(file)
        elif parents:
            raise ProbeError(f"{folder / file} is in no class’s folder. Move it into one, or out of {folder}.")
    for each in splits:
        if not files[each]:
            raise ProbeError(f"The class folder {each} holds no pictures. Add PNG or JPEG files, or remove it.")

    names, own, notes = _classes([each.name for each in splits], task, folder)
    labels = {choice: label for label, choice in own.words.items()}
    rows = [(file, split, labels[names[each.name]], file) for each, split in splits.items() for file in files[each]]
    return pd.DataFrame(rows, columns=["trial", "split", "label", "file"]), own.choices, notes


def _class_folders(folder: Path) -> dict[Path, str | None]:
    """With the split of each, if there are splits. A class may be called train too, but then it holds no folders."""
    children = reader.subfolders(folder)
    named = [child for child in children if child.name.lower() in SPLIT_NAMES]
    if named != children and not any(map(reader.subfolders, named)):
        return dict.fromkeys(children)
    for child in children:
        if child not in named:
            raise ProbeError(f"{child} lies beside {named[0].name}/, but is no split. Call it train, val or test.")
        if not reader.subfolders(child):
            raise ProbeError(f"{child} holds no folders of classes. {HOW_TO_GIVE_CLASSES}")
    return {each: SPLIT_NAMES[child.name.lower()] for child in children for each in reader.subfolders(child)}


def _refuse_half_tables(folder: Path) -> None:
    """A table that was meant to give the labels must not be passed over for the names of some folders."""
    for path in reader.tables_in(folder):
        for has, lacks in (("file", "label"), ("label", "file")):
            if (table := tables.read_spreadsheet(path, [has])) is not None:
                raise ProbeError(
                    f"{path} has no column '{lacks}', only {', '.join(table.columns)}. Add or rename one, or move the "
                    "table out of the folder."
                )


def _classes(words: list[str], task: Task | None, source: Path) -> tuple[dict[str, str], Task, list[str]]:
    """The class that each word names, the task of those classes, and a note if two words name one."""
    names = class_names(words)
    classes = list(dict.fromkeys(names.values()))
    if task and len(classes) == 1:  # a model may be tested on one of its classes
        classes.append(next(choice for label, choice in task.words.items() if label != task.label_named(classes[0])))
    if len(classes) < 2:
        has = f"only the class “{classes[0]}”" if classes else "no classes"
        raise ProbeError(f"{source} has {has}, and classify needs two or more. {HOW_TO_GIVE_CLASSES}")
    spellings = defaultdict[str, list[str]](list)
    for word, name in names.items():
        spellings[name].append(f"“{word}”")
    merged = [" and ".join(each) for each in spellings.values() if len(each) > 1]
    return names, classify(classes), [f"Some labels are read as one class, such as {merged[0]}."] if merged else []


def _copies_in_words(trials: pd.DataFrame, pictures: ClassPictures) -> list[str]:
    files, labels, originals = pictures.files, trials["label"].to_numpy(), pictures.originals
    notes = []
    if len(copied := np.flatnonzero(originals != np.arange(len(trials)))):
        example = f"{files[copied[0]]} of {files[originals[copied[0]]]}"
        notes.append(f"Copies of another picture: {len(copied):,}, such as {example}.")
    if len(torn := np.flatnonzero(labels != labels[originals])):
        example = f"{files[torn[0]]} and {files[originals[torn[0]]]}"
        notes.append(f"Some copies have different classes, such as {example}. Check their labels.")
    return notes
