"""Reads a folder of classes: a subfolder for each, or a CSV with any labels."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probe import tables
from probe.arrays import Indices
from probe.console import say
from probe.errors import ProbeError
from probe.stimuli.folders import reader, table_reader
from probe.stimuli.folders.class_pictures import ClassPictures, read_class_pictures
from probe.stimuli.folders.class_set import ClassSet
from probe.stimuli.folders.class_splits import divide
from probe.stimuli.folders.table_reader import SPLIT_NAMES
from probe.stimuli.options import Options
from probe.stimuli.pictures.image_io import is_hidden
from probe.stimuli.pictures.recognition import first_linked
from probe.tasks import Task, class_names, classify
from probe.trial_table import IMAGE_UNIT, objects_shown, slot_columns, slots_of

OBJECT_COLUMNS = ("object", "object_id")  # other names for object_a
SYSTEM_FILES = ("thumbs.db", "desktop.ini")
HOW_TO_GIVE_CLASSES = "Put the pictures in a folder for each class, or list them in a CSV with 'file' and 'label'."


def read_classes(folder: Path, name: str, forms: Collection[str], task: Task | None, options: Options) -> ClassSet:
    """Under the labels of `task`, or without one, of the classes that the folder has."""
    reader.refuse_options(folder, options)
    present, found = reader.pictures_in(folder), table_reader.trial_table(folder)
    export = reader.description_of(folder)
    notes: list[str]
    if found and export.name:  # whose labels may be places
        trials, classes, notes = table_reader.from_table(folder, present, export.task, *found), export.task.choices, []
    elif found:
        trials, classes, notes = _from_table(folder, present, task, *found)
    else:
        trials, classes, notes = _from_folders(folder, present, task)
    own = classify(classes)
    notes += reader.unlabelled_in_words(present, trials)

    pictures = read_class_pictures(folder, trials["file"].tolist(), trials["label"].tolist())
    notes += _copies_in_words(trials, pictures)
    trials = _with_copies_marked(trials, pictures)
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
    table, respelt = _with_ids_spelt_alike(table)
    names, own, notes = _classes(table["label"].tolist(), task, path)
    trials = table_reader.from_table(folder, present, own, path, table.assign(label=table["label"].map(names)))
    return trials, own.choices, notes + respelt


def _with_ids_spelt_alike(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Otherwise Felix could be trained on, and felix tested. An object's first spelling names it."""
    columns, firsts, names = slot_columns(table, "object"), dict[str, str](), dict[str, str]()
    for name in dict.fromkeys(table[columns].to_numpy().ravel()):
        names[name] = firsts.setdefault(unicodedata.normalize("NFC", name).casefold(), name)
    respelt = [f"“{first}” and “{name}”" for name, first in names.items() if name != first]
    notes = [f"Some ids are read as one object, such as {respelt[0]}."] if respelt else []
    return table.assign(**{column: table[column].map(names) for column in columns}), notes


def _from_folders(folder: Path, present: list[str], task: Task | None) -> Listing:
    _refuse_half_tables(folder)
    places = _class_folders(folder)
    depth = 2 if any(place.split for place in places.values()) else 1
    files = defaultdict[Path, list[str]](list)
    for file in present:
        *parents, _ = file.split("/")
        if len(parents) >= depth:
            files[folder.joinpath(*parents[:depth])].append(file)
        elif parents:
            raise ProbeError(f"{folder / file} is in no class’s folder. Move it into one, or out of {folder}.")
    for each in places:
        if not files[each]:
            raise ProbeError(f"The class folder {each} holds no pictures. Add PNG or JPEG files, or remove it.")

    names, own, notes = _classes([place.name for place in places.values()], task, folder)
    notes += _other_files_in_words(folder, files)
    if depth == 1 and (nested := [file for file in present if file.count("/") > 1]):
        notes.append(
            f"Folders within a class, such as {nested[0].rpartition('/')[0]}, are not kept apart. If each shows one "
            "object, list the pictures in a CSV with the column object."
        )
    labels = {choice: label for label, choice in own.words.items()}
    rows = [(file, split, labels[names[name]], file) for each, (name, split) in places.items() for file in files[each]]
    return pd.DataFrame(rows, columns=["trial", "split", "label", "file"]), own.choices, notes


class Place(NamedTuple):
    """What a folder's path says of the pictures in it."""

    name: str  # of their class
    split: str | None


def _class_folders(folder: Path) -> dict[Path, Place]:
    """As SPLIT/CLASS, CLASS/SPLIT or CLASS. A class may be called train too, but then it holds no folders."""
    inner = {child: reader.subfolders(child) for child in reader.subfolders(folder)}
    named = [child for child in inner if _is_split(child)]
    if len(named) == len(inner) or any(inner[child] for child in named):
        _require_splits(list(inner))
        if flat := [child for child in inner if not inner[child]]:
            raise ProbeError(f"{flat[0]} holds no folders of classes. {HOW_TO_GIVE_CLASSES}")
        return {each: Place(each.name, SPLIT_NAMES[child.name.lower()]) for child in inner for each in inner[child]}
    below = [each for folders in inner.values() for each in folders]
    if any(map(_is_split, below)):
        _require_splits(below)
        if flat := [child for child in inner if not inner[child]]:
            raise ProbeError(f"{flat[0]} has no folder called train, val or test, as other classes do. Add one.")
        return {each: Place(each.parent.name, SPLIT_NAMES[each.name.lower()]) for each in below}
    return {child: Place(child.name, None) for child in inner}


def _is_split(folder: Path) -> bool:
    return folder.name.lower() in SPLIT_NAMES


def _require_splits(folders: list[Path]) -> None:
    if others := [each for each in folders if not _is_split(each)]:
        split = next(filter(_is_split, folders))
        raise ProbeError(f"{others[0]} lies beside {split.name}/, but is no split. Call it train, val or test.")


def _other_files_in_words(folder: Path, pictures: Mapping[Path, list[str]]) -> list[str]:
    """A downloaded picture often lacks its ending. `pictures` has those of each class's folder."""
    known = {file for files in pictures.values() for file in files}
    files = (path.relative_to(folder).as_posix() for each in pictures for path in _visible_files(each))
    if not (others := sorted(file for file in files if file not in known)):
        return []
    return [f"Files that are not named as pictures, and so not used: {len(others):,}, such as {others[0]}."]


def _visible_files(folder: Path) -> Iterator[Path]:
    for parent, folders, files in folder.walk():
        folders[:] = [name for name in folders if not is_hidden(name)]
        paths = (parent / name for name in files if not is_hidden(name) and name.lower() not in SYSTEM_FILES)
        yield from filter(Path.is_file, paths)


def _refuse_half_tables(folder: Path) -> None:
    """A table that was meant to give labels, splits or objects must not be passed over for some folders' names."""
    for path in table_reader.tables_in(folder):
        for has in ("file", "label", "split", "object_a", *OBJECT_COLUMNS):
            if (table := tables.read_spreadsheet(path, [has])) is not None:
                lacks = "label" if has == "file" else "file"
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


def _with_copies_marked(trials: pd.DataFrame, pictures: ClassPictures) -> pd.DataFrame:
    """So that intervals count copies as one thing, even if the table gives them different ids."""
    if len(set(pictures.originals)) == len(trials):
        return trials
    if "object_a" not in trials:
        return trials.assign(**{IMAGE_UNIT: pictures.files[pictures.originals]})
    shown = objects_shown(trials).to_numpy()
    merged = _merged_ids(shown, pictures.originals)
    if (merged == shown).all():
        return trials
    return trials.assign(**{f"copy_of_{slot}": ids for slot, ids in zip(slots_of(trials), merged.T, strict=True)})


def _merged_ids(shown: NDArray[Any], originals: Indices) -> NDArray[Any]:
    """[trials, slots], as `shown` is. Ids that fill one slot of one picture's copies give way to the first."""
    in_a_row, ids = pd.factorize(shown.ravel())
    codes = in_a_row.reshape(shown.shape)
    links = [(int(code), (int(originals[row]), slot)) for (row, slot), code in np.ndenumerate(codes)]
    return np.asarray(ids[first_linked(len(ids), links)[codes]])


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
