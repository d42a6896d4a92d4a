"""The columns of a table of trials. Each object of a trial has a slot: `a`, `b`, and so on."""

from itertools import takewhile
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

SLOTS = ascii_lowercase
BOX_FIELDS = ("x", "y", "width", "height")
IMAGE_UNIT = "copy_of_image"  # where images are the units: the file of the first of each one's copies


def slots_of(trials: pd.DataFrame) -> str:
    """They follow each other from `a`, so a column of the user's such as `object_x` is none."""
    return "".join(takewhile(lambda slot: f"object_{slot}" in trials or f"x_{slot}" in trials, SLOTS))


def box_columns(slot: str) -> list[str]:
    return [f"{field}_{slot}" for field in BOX_FIELDS]


def slot_columns(trials: pd.DataFrame, *fields: str) -> list[str]:
    """Those of `object_a`, `object_b` and so on that the table has, for the field "object"."""
    names = (f"{field}_{slot}" for slot in slots_of(trials) for field in fields)
    return [name for name in names if name in trials]


def in_slots(trials: pd.DataFrame, field: str, slots: NDArray[np.int64]) -> NDArray[Any]:
    """For each trial, this field of one slot, which goes by its number."""
    return np.asarray(trials[slot_columns(trials, field)].to_numpy()[np.arange(len(trials)), slots])


def with_in_slots(trials: pd.DataFrame, field: str, slots: NDArray[np.int64], values: NDArray[Any]) -> pd.DataFrame:
    """The table in which `in_slots` gives these values."""
    columns = enumerate(slot_columns(trials, field))
    return trials.assign(**{name: trials[name].mask(slots == number, values) for number, name in columns})


def objects_shown(trials: pd.DataFrame) -> pd.DataFrame:
    """The columns of object ids; none if they are unknown."""
    return trials[slot_columns(trials, "object")]


def unit_ids(trials: pd.DataFrame) -> pd.DataFrame:
    """What trials are not independent if they share: objects, with suspected copies as one; or else just images."""
    if IMAGE_UNIT in trials and trials[IMAGE_UNIT].notna().all():
        return trials[[IMAGE_UNIT]]
    copies, shown = trials[slot_columns(trials, "copy_of")], objects_shown(trials)
    if len(copies.columns) and copies.notna().all(axis=None):
        return copies
    return shown if len(shown.columns) else trials[["trial"]]


def identity_columns(trials: pd.DataFrame) -> list[str]:
    """Two rows are the same trial only if all of these agree. Positions may follow each model's grid."""
    named = [name for name in ("stimuli", "condition", "trial", "label", "file", "file_digest") if name in trials]
    return named + slot_columns(trials, "object", "transform")


def labels_in_turn(trials: pd.DataFrame) -> pd.DataFrame:
    """Reordered so that the first rows are as balanced as they can be. Each label's trials keep their order."""
    return trials.iloc[np.argsort(trials.groupby("label").cumcount().to_numpy(), kind="stable")]
