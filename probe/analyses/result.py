"""What an analysis returns. It saves without pickle, and needs no model to be plotted or reported."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import combinations
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from matplotlib.figure import Figure

from probe.analyses import result_files
from probe.analyses.charts import Chart
from probe.files import StrPath
from probe.metrics import Metric
from probe.stats.intervals import Estimate
from probe.tasks import SAME_DIFFERENT, Task

# Found by name when they are needed, as pandas finds its plotting backend, so that results do not depend on reports.
PLOTTER, NOTEBOOK_VIEW = "probe.reporting.figures:overview", "probe.publishing:notebook_view"

VIEWER_LEVELS = 15
WHOLE_SET = "all"  # the condition of a figure over all of a set's trials
DESCRIBED = "described"  # a column of `summary_rows` that a Result takes out
# A line of the details. Saved results are known for hooked by it, so its words must stay.
HOOKED = "Hooks were attached to the model, so these figures may not be those of its weights alone."
SUMMARY_COLUMNS = ["model", "analysis", "stimuli", "condition", "metric", "value", "low", "high", "n"]
PUBLISHED_COLUMNS = ["stimuli", "condition", "metric", "value", "source"]
RUN_FACTS = {
    "command": str,
    "date": str,
    "versions": dict,
    "options": dict,
}  # the rest of a provenance is the observer's

Role = Literal["listed", "leading", "saved", "published", "differences"]


class Gallery(msgspec.Struct, frozen=True):
    title: str
    array: str  # the key in `arrays` of its pictures
    captions: list[str]
    maps: str | None = None  # the key of [pictures, rows, columns], to be shown over them
    leading: bool = False  # shown under the finding
    names: list[str] = []  # of each picture's file or trial; a report saves these pictures, for `probe explain`


class TableStyle(msgspec.Struct, frozen=True):
    """How a report treats one of a result's tables. Without a style, it is listed under its name.

    listed        shown after the summary
    leading       shown under the finding
    saved         only written to its file
    published     values to set beside the summary's, in PUBLISHED_COLUMNS
    differences   paired differences between the result's own observers, in the columns that `compare` gives
    """

    title: str = ""
    role: Role = "listed"
    columns: dict[str, Metric] = {}  # those that have a unit
    caption: str = ""  # of a published table, in which "{sources}" stands for those of its values
    always_open: bool = False  # otherwise a long table starts folded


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
    by: list[str] = field(default_factory=list)  # columns of `trials` that hold each trial's level, as "angle=30"
    tabled_apart: list[str] = field(default_factory=list)  # metrics that a report keeps out of the others' table
    stands_alone: bool = False  # it has a section of its own, and not one for all the results of its analysis
    charts: list[Chart] = field(default_factory=list)
    galleries: list[Gallery] = field(default_factory=list)
    viewers: list[Viewer] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    table_styles: dict[str, TableStyle] = field(default_factory=dict)
    folded: dict[str, str] = field(default_factory=dict)  # by the start of conditions that are many, their heading
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Sections add to these, and a suite may have passed a constant.
        self.method, self.details, self.notes = list(self.method), list(self.details), list(self.notes)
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
        return self.trials.assign(condition=WHOLE_SET) if self.keeps_given_conditions else self.trials

    @property
    def has_observer(self) -> bool:
        """Whether one observer was run. A study has none, and nor has a comparison of trial files."""
        return not self.provenance.keys() <= {"command", "date", "versions"}

    @property
    def run_facts(self) -> dict[str, Any]:
        return {key: value for key, value in self.provenance.items() if isinstance(value, RUN_FACTS.get(key, ()))}

    @property
    def observer_facts(self) -> dict[str, Any]:
        """What its `describe` gave, which may be anything."""
        of_the_run = self.run_facts
        return {key: value for key, value in self.provenance.items() if key not in of_the_run}

    @property
    def published(self) -> pd.DataFrame:
        """Others' values for figures of the summary."""
        return stack(self.tables_with_role("published").values()).reindex(columns=PUBLISHED_COLUMNS)

    def place_in_words(self, stimuli: str, condition: str) -> str:
        """Such as "SQU", or "SQU (left-right mirror)"."""
        return stimuli if condition == WHOLE_SET else f"{stimuli} ({self.labels.get(condition, condition).lower()})"

    def metric(self, name: str) -> Metric:
        return self.metrics.get(name, Metric(name))

    def style(self, table: str) -> TableStyle:
        return self.table_styles.get(table, TableStyle())

    def tables_with_role(self, role: Role) -> dict[str, pd.DataFrame]:
        """Those that have rows."""
        return {name: table for name, table in self.tables.items() if self.style(name).role == role and len(table)}

    def add_gallery(
        self,
        title: str,
        key: str,
        pictures: NDArray[np.uint8],
        captions: list[str],
        maps: NDArray[Any] | None = None,
        *,
        leading: bool = False,
        names: Sequence[str] = (),
    ) -> None:
        self.arrays |= {key: pictures} | ({} if maps is None else {f"{key}_maps": maps})
        self.galleries.append(
            Gallery(title, key, captions, None if maps is None else f"{key}_maps", leading, list(names))
        )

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

    def plot(self) -> Figure:
        return resolve_name(PLOTTER)(self)

    def _repr_html_(self) -> str:
        return resolve_name(NOTEBOOK_VIEW)(self)

    def check_table_names(self) -> None:
        result_files.check_table_names(self.tables)

    def files(self) -> dict[str, bytes]:
        """The saved form, by file name."""
        return result_files.encode(self._contents())

    def save(self, folder: StrPath) -> None:
        """Into a new or empty folder, or over an earlier result."""
        result_files.write(Path(folder).expanduser(), self._contents())

    @classmethod
    def load(cls, folder: StrPath) -> Result:
        with result_files.opened(Path(folder).expanduser()) as (description, frames, arrays):
            plain = {
                name: msgspec.convert(value, _PLAIN_FIELDS[name])
                for name, value in description.items()
                if name in _PLAIN_FIELDS
            }
            summary, trials = frames.pop("summary"), frames.pop("trials")
            return cls(summary=summary, trials=trials, tables=frames, arrays=arrays, **plain)

    def _contents(self) -> result_files.Contents:
        self.check_table_names()
        description = {name: getattr(self, name) for name in _PLAIN_FIELDS}
        frames = {"summary": self.summary, "trials": self.trials, **self.tables}
        return result_files.Contents(description, frames, self.arrays)


_PLAIN_FIELDS = {  # with their types
    each.name: each.type for each in fields(Result) if each.name not in ("summary", "trials", "tables", "arrays")
}

PAPER_STYLE = TableStyle(  # for the table that `paper.beside` gives
    role="published",
    caption="Paper: Tartaglini et al., “Deep Neural Networks Can Learn Generalizable Same-Different Visual Relations”, "
    "{sources}. Its values are for the same pretrained model and training set, on the authors’ own stimuli. Those of "
    "fine-tuned models are medians of five seeds after 70 epochs, except in Table 17, which reports runs of 30.",
)
PLACES = {"layer_": "By layer", "stage_": "By stage", "head_": "By head"}  # for `Result.folded`


def layer_name(number: int, unit: str = "layer") -> str:
    return f"{unit}_{number}"


def head_name(layer: int, head: int) -> str:
    return f"head_{layer}_{head}"


def cell_name(condition: str, *parts: str) -> str:
    """Such as "angle=30,distance=80", or "mirrored,angle=30" within a suite's own condition."""
    return ",".join(parts if condition == WHOLE_SET and parts else (condition, *parts))


def crossings[T](columns: Sequence[T]) -> list[tuple[T, ...]]:
    """Those whose cells a result gives: each column, each two, and all together."""
    sizes = [size for size in range(1, len(columns) + 1) if size <= 2 or size == len(columns)]
    return [crossed for size in sizes for crossed in combinations(columns, size)]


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
