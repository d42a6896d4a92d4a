"""What an analysis returns. It saves without pickle, and needs no model to be plotted or reported."""

import io
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probe import tables as csv
from probe.analyses.charts import Chart
from probe.errors import ProbeError, brief
from probe.files import StrPath, replace_files, visible_in
from probe.metrics import Metric
from probe.stats.intervals import Estimate
from probe.tasks import SAME_DIFFERENT, Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1
DESCRIPTION_FILE, ARRAYS_FILE = "result.json", "arrays.npz"
VIEWER_LEVELS = 15
LONGEST_TABLE_NAME = 200  # bytes
DESCRIBED = "described"  # a column of `summary_rows` that a Result takes out
SUMMARY_COLUMNS = ["model", "analysis", "stimuli", "condition", "metric", "value", "low", "high", "n"]


class Gallery(msgspec.Struct, frozen=True):
    title: str
    array: str  # the key in `arrays` of its pictures
    captions: list[str]
    maps: str | None = None  # the key of [pictures, rows, columns], to be shown over them


class TableStyle(msgspec.Struct, frozen=True):
    """How a report treats one of a result's tables. Without a style, it is listed under its name.

    A `saved` table is only written to its file. A `published` one holds values to set beside the summary's, in the
    columns `stimuli`, `condition`, `metric`, `value` and `source`.
    """

    title: str = ""
    role: Literal["listed", "saved", "published"] = "listed"
    columns: dict[str, Metric] = {}  # those that have a unit


class Viewer(msgspec.Struct, frozen=True):
    """Attention to browse. Its arrays are this name followed by `_pictures`, `_levels` and `_peaks`."""

    array: str
    captions: list[str]
    start: tuple[int, int]  # layer, head


@dataclass(kw_only=True, repr=False, eq=False)
class Result:
    title: str
    finding: str  # one sentence, computed from the numbers
    summary: pd.DataFrame
    trials: pd.DataFrame
    analysis: str = ""  # this, `model` and `provenance` are filled in by @analysis
    model: str = ""
    provenance: dict[str, Any] = field(default_factory=dict)
    details: list[str] = field(default_factory=list)
    method: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # what could not be run, each with its remedy
    labels: dict[str, str] = field(default_factory=dict)  # words for the conditions
    task: Task = SAME_DIFFERENT
    metrics: dict[str, Metric] = field(default_factory=dict)  # one that is not described is shown as a plain number
    paired: dict[str, str] = field(default_factory=dict)  # metric -> the column of `trials` whose mean it is
    keeps_given_conditions: bool = False  # `condition` in `trials` is then the user's, and the summary's is "all"
    charts: list[Chart] = field(default_factory=list)
    galleries: list[Gallery] = field(default_factory=list)
    viewers: list[Viewer] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    table_styles: dict[str, TableStyle] = field(default_factory=dict)
    folded: dict[str, str] = field(default_factory=dict)  # by the start of conditions that are many, their heading
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.gather_descriptions()

    def gather_descriptions(self) -> None:
        """Moves what `summary_rows` carried along into `metrics`, and keeps only the metrics of the summary."""
        carried = {}
        if DESCRIBED in self.summary:
            carried = dict(self.summary[["metric", DESCRIBED]].dropna().to_numpy().tolist())
            self.summary = self.summary.drop(columns=DESCRIBED)
        present = set(self.summary.get("metric", ()))
        self.metrics = {name: metric for name, metric in (carried | self.metrics).items() if name in present}

    def __repr__(self) -> str:
        return f"<Result {self.analysis}: {self.finding}>"

    @property
    def trials_as_summarised(self) -> pd.DataFrame:
        """Under the conditions of `summary`."""
        return self.trials.assign(condition="all") if self.keeps_given_conditions else self.trials

    def add_gallery(
        self, title: str, key: str, pictures: NDArray[np.uint8], captions: list[str], maps: NDArray[Any] | None = None
    ) -> None:
        self.arrays |= {key: pictures} | ({} if maps is None else {f"{key}_maps": maps})
        self.galleries.append(Gallery(title, key, captions, None if maps is None else f"{key}_maps"))

    def add_viewer(
        self, captions: list[str], pictures: NDArray[np.uint8], weights: NDArray[Any], start: tuple[int, int]
    ) -> None:
        """`weights` is [pictures, layers, heads, queries, patches]. It is kept in few enough levels to fit a page."""
        key, peaks = f"viewer_{len(self.viewers)}", weights.max(axis=-1).astype(np.float32)
        levels = np.empty(weights.shape, np.uint8)
        for place in np.ndindex(weights.shape[:2]):  # the square root keeps faint weights apart
            levels[place] = np.rint(VIEWER_LEVELS * np.sqrt(weights[place] / peaks[place].clip(1e-12)[..., None]))
        self.arrays |= {f"{key}_pictures": pictures, f"{key}_levels": levels, f"{key}_peaks": peaks}
        self.viewers.append(Viewer(key, captions, start))

    def plot(self) -> "Figure":
        from probe.reporting.figures import overview

        return overview(self)

    def _repr_html_(self) -> str:
        from probe.reporting.page import notebook_view

        return notebook_view(self)

    def check_table_names(self) -> None:
        """Each table is saved as NAME.csv, and many systems ignore the case of a file's name."""
        taken = {"summary", "trials"}
        for name in self.tables:
            if not _is_file_name(name):
                raise ProbeError(f"A table is saved under its name, which cannot be {name!r}. Give it a plain one.")
            if name.casefold() in taken:
                raise ProbeError(f"The table {name!r} would replace the result's {name.lower()}.csv. Rename it.")
            taken.add(name.casefold())

    def files(self) -> dict[str, bytes]:
        """The saved form, by file name."""
        self.check_table_names()
        frames = {"summary": self.summary, "trials": self.trials, **self.tables}
        description = _Description(
            **{name: getattr(self, name) for name in _PLAIN_FIELDS},
            columns={name: {str(c): _kind(frame[c]) for c in frame} for name, frame in frames.items()},
        )
        arrays = io.BytesIO()
        np.savez_compressed(arrays, allow_pickle=False, **self.arrays)
        return {
            **{f"{name}.csv": csv.to_csv(frame).encode() for name, frame in frames.items()},
            ARRAYS_FILE: arrays.getvalue(),
            DESCRIPTION_FILE: msgspec.json.format(msgspec.json.encode(description)),
        }

    def save(self, folder: StrPath) -> None:
        """Into a new or empty folder, or over an earlier result."""
        folder = Path(folder).expanduser()
        files, old = self.files(), _tables_in(folder)
        earlier = {ARRAYS_FILE, *(f"{name}.csv" for name in old)}
        unfinished = _Listing(FORMAT_VERSION, {name: {} for name in (*old, "summary", "trials", *self.tables)})
        replace_files(folder, files, earlier, listing=DESCRIPTION_FILE, meanwhile=msgspec.json.encode(unfinished))

    @classmethod
    def load(cls, folder: StrPath) -> "Result":
        folder = Path(folder).expanduser()
        try:
            raw = msgspec.json.decode((folder / DESCRIPTION_FILE).read_bytes(), type=dict[str, Any])
            if raw.get("format_version", 0) > FORMAT_VERSION:
                raise ProbeError(f"{folder} was saved by a later version of probe. Upgrade probe.")
            description = msgspec.convert(raw, _Description)
            frames = {name: _read(folder / f"{name}.csv", kinds) for name, kinds in description.columns.items()}
            with np.load(folder / ARRAYS_FILE, allow_pickle=False) as stored:
                arrays = dict(stored)
        except (OSError, ValueError, zipfile.BadZipFile, msgspec.DecodeError) as error:
            raise ProbeError(
                f"{folder} is not a whole saved result: {brief(error)}. Run the analysis again."
            ) from error
        plain = {name: getattr(description, name) for name in _PLAIN_FIELDS}
        return cls(summary=frames.pop("summary"), trials=frames.pop("trials"), tables=frames, arrays=arrays, **plain)


PLACES = {"layer_": "By layer", "stage_": "By stage", "head_": "By head"}  # for `Result.folded`


def layer_name(number: int, unit: str = "layer") -> str:
    return f"{unit}_{number}"


def head_name(layer: int, head: int) -> str:
    return f"head_{layer}_{head}"


def summary_rows(stimuli: str, condition: str, estimates: Mapping[str, Estimate]) -> pd.DataFrame:
    rows = [(stimuli, condition, metric, e.value, e.low, e.high, e.n, e.metric) for metric, e in estimates.items()]
    return pd.DataFrame(rows, columns=[*SUMMARY_COLUMNS[2:], DESCRIBED])


def stack(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """One table from many, any of which may be empty."""
    frames = list(frames)
    table = pd.concat([frame for frame in frames if len(frame)] or frames[:1] or [pd.DataFrame()], ignore_index=True)
    # True and False with gaps would be Python objects, which do not survive saving. As 1, 0 and NaN they do.
    flags = {name for frame in frames for name in frame.select_dtypes("bool") if name in table}
    return table.astype({name: float for name in flags if table[name].dtype == object})


class _Description(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    analysis: str
    model: str
    title: str
    finding: str
    details: list[str]
    method: list[str]
    notes: list[str]
    skipped: list[str]
    labels: dict[str, str]
    paired: dict[str, str]
    charts: list[Chart]
    galleries: list[Gallery]
    viewers: list[Viewer] = []
    task: Task = SAME_DIFFERENT
    metrics: dict[str, Metric] = {}
    table_styles: dict[str, TableStyle] = {}
    folded: dict[str, str] = {}
    keeps_given_conditions: bool = False
    provenance: dict[str, Any]
    columns: dict[str, dict[str, str]]  # by table, the type of each


_PLAIN_FIELDS = [name for name in _Description.__struct_fields__ if name not in ("format_version", "columns")]


class _Listing(msgspec.Struct):
    """Enough of a description to know the folder for a result's, and too little to load it."""

    format_version: int
    columns: dict[str, dict[str, str]]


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


def _kind(column: "pd.Series[Any]") -> str:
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
