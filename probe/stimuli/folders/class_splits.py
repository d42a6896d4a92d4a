"""Divides each class into training, validation and test. No seed enters, so every command gets the same splits."""

import unicodedata
from collections import Counter, defaultdict
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
import xxhash

from probe.arrays import Indices, Ints
from probe.errors import ProbeError
from probe.stimuli.objects import SPLITS
from probe.stimuli.options import HoldOut
from probe.stimuli.pictures.recognition import first_linked
from probe.tasks import Task
from probe.trial_table import objects_shown

HELD_SHARE = 0.2  # for validation, and as much for the test


def divide(trials: pd.DataFrame, originals: Indices, task: Task, hold_out: HoldOut, name: str) -> tuple[list[str], str]:
    """Each trial's split, and what to say of it. Pictures with one of the `originals` are copies of each other."""
    labels, lots = trials["label"].to_numpy(), _lots(trials["file"])
    _check_sizes(labels, originals, task, name)
    objects = objects_shown(trials).to_numpy().tolist() if hold_out == "objects" else []

    mixed: set[int] = set()  # the classes whose objects cannot be kept apart
    while True:
        links: list[tuple[int, object]] = list(enumerate(originals.tolist()))
        links += [(row, each) for row, shown in enumerate(objects) if labels[row] not in mixed for each in shown]
        splits = _assign(labels, first_linked(len(trials), links), lots)
        splits_filled = pd.Series(splits).groupby(labels).nunique()
        lacking = set(splits_filled.index[splits_filled < len(SPLITS)].tolist())
        if lacking <= mixed or not objects:
            break
        mixed |= lacking
    if lacking:
        raise ProbeError(
            f"{name} cannot be split: the pictures of the class “{task.choices[min(lacking)]}” are in other classes "
            "too. Give each picture one class."
        )

    train, val, test = np.bincount(splits)
    note = f"It has no splits, so each class was divided about 60/20/20: {train:,} images for training, {val:,} "
    note += f"for validation and {test:,} for the test."
    if mixed:
        note += (
            f" The objects of {len(mixed):,} of its classes, such as “{task.choices[min(mixed)]}”, are too few or "
            "recur too often to keep each in one split. If they recur by design, pass --hold-out images."
        )
    return [SPLITS[split] for split in splits], note


def _check_sizes(labels: Ints, originals: Indices, task: Task, name: str) -> None:
    sizes = pd.Series(originals).groupby(labels).agg(["size", "nunique"])
    small = sizes[sizes["nunique"] < len(SPLITS)]
    if len(small):
        count, distinct = small.iloc[0]
        has = "only one picture" if count == 1 else f"only {count} pictures"
        if distinct < count:
            has = f"{count:,} pictures, but only {distinct} without their copies"
        others = f" Too few are in {len(small):,} classes in all." if len(small) > 1 else ""
        raise ProbeError(
            f"The class “{task.choices[small.index[0]]}” of {name} has {has}, and training, validation and test need "
            f"one each.{others} Add pictures, correct or remove the class, or give the splits yourself."
        )


def _lots(files: pd.Series[str]) -> list[tuple[int, str]]:
    """An order that follows the files' own names, so that it survives moving, resizing or converting them."""
    paths = (PurePosixPath(unicodedata.normalize("NFC", file).casefold()) for file in files)
    return [(xxhash.xxh3_64_intdigest(path.stem.encode(errors="replace")), str(path)) for path in paths]


def _assign(labels: Ints, groups: Indices, lots: list[tuple[int, str]]) -> Ints:
    """The place in SPLITS of each trial. Each group in turn, the largest first, goes where its classes lack most."""
    counts = np.bincount(labels)
    held = np.maximum(1, np.rint(HELD_SHARE * counts))
    wanted = np.column_stack([np.maximum(1, counts - 2 * held), held, held])
    filled = np.zeros_like(wanted)

    members = defaultdict[int, list[int]](list)
    for row in sorted(range(len(labels)), key=lots.__getitem__):
        members[groups[row]].append(row)
    splits, singles = np.empty(len(labels), np.int64), defaultdict[int, list[int]](list)
    for rows in sorted(members.values(), key=len, reverse=True):
        classes = Counter(labels[rows].tolist())
        split = np.argmin(sum(count * filled[label] / wanted[label] for label, count in sorted(classes.items())))
        splits[rows] = split
        for label, count in classes.items():
            filled[label, split] += count
        if len(rows) == 1:
            singles[labels[rows[0]]] += rows
    # In runs rather than in turns, so that adding a picture moves at most a few others.
    for rows in singles.values():
        splits[rows] = np.sort(splits[rows])
    return splits
