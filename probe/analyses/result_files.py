"""A result's folder: a description in JSON, a CSV file for each table, and the arrays. Nothing is pickled."""

import io
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probe import tables as csv
from probe.analyses import result_format_1
from probe.errors import ProbeError, brief
from probe.files import replace_files, visible_in

FORMAT_VERSION = 2
DESCRIPTION_FILE, ARRAYS_FILE = "result.json", "arrays.npz"
LONGEST_TABLE_NAME = 200  # bytes


class Contents(NamedTuple):
    description: dict[str, Any]
    frames: dict[str, pd.DataFrame]  # the summary, the trials and the other tables
    arrays: dict[str, NDArray[Any]]


class _Listing(msgspec.Struct):
    """Enough of a description to know the folder for a result's, and too little to load it."""

    format_version: int
    columns: dict[str, dict[str, str]]  # by table, the type of each


def check_table_names(names: Iterable[str]) -> None:
    """Each table is saved as NAME.csv, and many systems ignore the case of a file's name."""
    taken = {"summary", "trials"}
    for name in names:
        if not _is_file_name(name):
            raise ProbeError(f"A table is saved under its name, which cannot be {name!r}. Give it a plain one.")
        if name.casefold() in taken:
            raise ProbeError(f"The table {name!r} would replace the result's {name.lower()}.csv. Rename it.")
        taken.add(name.casefold())


def encode(contents: Contents) -> dict[str, bytes]:
    """By file name."""
    columns = {name: {str(c): _kind(frame[c]) for c in frame} for name, frame in contents.frames.items()}
    description = {"format_version": FORMAT_VERSION, **contents.description, "columns": columns}
    arrays = io.BytesIO()
    np.savez_compressed(arrays, allow_pickle=False, **contents.arrays)
    return {
        **{f"{name}.csv": csv.to_csv(frame).encode() for name, frame in contents.frames.items()},
        ARRAYS_FILE: arrays.getvalue(),
        DESCRIPTION_FILE: msgspec.json.format(msgspec.json.encode(description)),
    }


def write(folder: Path, contents: Contents) -> None:
    files, old = encode(contents), _tables_in(folder)
    earlier = {ARRAYS_FILE, *(f"{name}.csv" for name in old)}
    unfinished = _Listing(FORMAT_VERSION, {name: {} for name in (*old, *contents.frames)})
    replace_files(folder, files, earlier, listing=DESCRIPTION_FILE, meanwhile=msgspec.json.encode(unfinished))


@contextmanager
def opened(folder: Path) -> Iterator[Contents]:
    """In today's format. A part that the caller finds missing or mistyped is refused as a damaged file is."""
    try:
        description = msgspec.json.decode((folder / DESCRIPTION_FILE).read_bytes(), type=dict[str, Any])
        if description.get("format_version", 0) > FORMAT_VERSION:
            raise ProbeError(f"{folder} was saved by a later version of probe. Upgrade probe.")
        listing = msgspec.convert(description, _Listing)
        frames = {name: _read(folder / f"{name}.csv", kinds) for name, kinds in listing.columns.items()}
        with np.load(folder / ARRAYS_FILE, allow_pickle=False) as stored:
            arrays = dict(stored)
        if listing.format_version == 1:
            description = result_format_1.upgraded(description, frames)
        yield Contents(description, frames, arrays)
    except (OSError, ValueError, KeyError, TypeError, zipfile.BadZipFile, msgspec.DecodeError) as error:
        raise ProbeError(f"{folder} is not a whole saved result: {brief(error)}. Run the analysis again.") from error


def _tables_in(folder: Path) -> list[str]:
    """Those of an earlier result. A folder of other files is refused."""
    if not folder.is_file() and not visible_in(folder):
        return []
    try:
        listing = msgspec.json.decode((folder / DESCRIPTION_FILE).read_bytes(), type=_Listing)
    except (OSError, msgspec.DecodeError) as error:
        raise ProbeError(f"{folder} holds other files than a saved result. Save it in a folder of its own.") from error
    return [name for name in listing.columns if _is_file_name(name)]


def _is_file_name(name: object) -> bool:
    if not isinstance(name, str) or not name.isprintable() or not 0 < len(name.encode()) <= LONGEST_TABLE_NAME:
        return False
    return PureWindowsPath(name).name == name  # which has both kinds of slash


def _kind(column: pd.Series[Any]) -> str:
    return str(column.dtype) if column.dtype.kind in "biuf" else "text"


def _read(path: Path, kinds: dict[str, str]) -> pd.DataFrame:
    if not kinds:
        return pd.DataFrame()
    # As text first, so that a name such as 007 or NA stays what it was, and numbers keep their last digit.
    table = pd.read_csv(path, dtype=str, keep_default_na=False, na_values=[""])
    for name, kind in kinds.items():
        if kind != "text":
            table[name] = table[name] == "True" if kind == "bool" else table[name].to_numpy(object).astype(kind)
    return csv.unescape(table)
