"""Draws charts from finished numbers. Panels are small, so that they stay legible on a phone."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from probe.analyses.charts import Chart, Dots, Margins, Matrix
from probe.analyses.result import Result

WIDTH = 4.0
INK, FAINT = "#1d2330", "#d5d9e0"
# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a4c93", "#7f7f7f")
MOST_DOTS = 300
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a92a0",
    "axes.axisbelow": True,
    "grid.color": "#eceef2",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "text.color": INK,
    "text.parse_math": False,  # a dollar sign in a user's file name is just that
    "text.usetex": False,
    "svg.hashsalt": "probe",
}

Canvas = Figure | SubFigure


def chart_svg(chart: Chart, results: Sequence[Result]) -> bytes:
    with _style():
        figure = Figure((WIDTH, _height(chart, results)), layout="constrained")
        _draw(figure, chart, results)
        return _svg(figure)


def curves_svg(trainings: Mapping[str, Mapping[str, Any]]) -> list[bytes]:
    """The training loss and the validation accuracy of each model."""
    with _style():
        loss, accuracy = (Figure((WIDTH, 2.5 + _legend_height(trainings)), layout="constrained") for _ in range(2))
        losses, accuracies = loss.subplots(), accuracy.subplots()
        for colour, training in zip(_colours(len(trainings)), trainings.values(), strict=True):
            curve = pd.Series(training["losses"], index=range(1, len(training["losses"]) + 1))
            smooth = curve.rolling(max(1, len(curve) // 25), center=True, min_periods=1).mean()
            losses.plot(smooth.iloc[:: max(1, len(curve) // 500)], color=colour, marker="o" * (len(curve) == 1))
            checks = pd.DataFrame(training["validations"])
            accuracies.plot(checks["step"], checks["accuracy"], "o-", color=colour, markersize=4, clip_on=False)
        losses.set(title="Training loss (running mean)", xlabel="Step", ylim=(0, None))
        accuracies.set(title="Validation accuracy", xlabel="Step", xlim=(0, None), ylim=(None, 1))
        accuracies.set_ylim(bottom=min(0.45, accuracies.get_ylim()[0]))
        accuracies.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        for figure, axes in ((loss, losses), (accuracy, accuracies)):
            axes.grid()
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
            _legend(figure, _model_keys(list(trainings)))
        return [_svg(loss), _svg(accuracy)]


def overview(result: Result) -> Figure:
    """All of a result's charts in one figure."""
    count = max(1, len(result.charts))
    columns = 3 if count % 3 == 0 else min(2, count)
    rows, height = (
        math.ceil(count / columns),
        max((_height(chart, [result]) for chart in result.charts), default=1),
    )
    with _style():
        figure = Figure((WIDTH * columns, height * rows), layout="constrained")
        for panel, chart in zip(figure.subfigures(rows, columns, squeeze=False).flat, result.charts, strict=False):
            _draw(panel, chart, [result])
    # Notebooks display a figure by themselves only once pyplot has been imported.
    figure._repr_svg_ = lambda: _svg(figure).decode()  # type: ignore[attr-defined]
    return figure


def _draw(canvas: Canvas, chart: Chart, results: Sequence[Result]) -> None:
    axes = canvas.subplots()
    axes.set_title(textwrap.fill(chart.title, 30))
    match chart:
        case Dots():
            _dots(canvas, axes, chart, results)
        case Margins():
            _margins(axes, chart, results[0])
        case Matrix():
            _matrix(axes, chart, results[0])


def _height(chart: Chart, results: Sequence[Result]) -> float:
    match chart:
        case Dots():
            row = 0.16 + 0.1 * len(results) * len(chart.metrics)
            return 1.0 + row * len(chart.rows) + _legend_height([result.model for result in results])
        case Margins():
            return 0.9 + 0.3 * len(chart.rows)
        case Matrix():
            return 1.2 + 0.6 * _cells(chart, results[0])["trained_on"].nunique()


def _dots(canvas: Canvas, axes: Axes, chart: Dots, results: Sequence[Result]) -> None:
    series = len(results) * len(chart.metrics)
    offsets = iter((np.arange(series) - (series - 1) / 2) * 0.66 / series)
    rows = pd.DataFrame(chart.rows, columns=["stimuli", "condition", "words"]).rename_axis("y").reset_index()
    lowest, has_paper = 0.5 if chart.chance is not None else 0.0, False
    fills = ["full", "none", "left", "right"]
    for result, colour in zip(results, _colours(len(results)), strict=True):
        for (metric, _), fill in zip(chart.metrics, fills, strict=False):
            offset = next(offsets)
            ours = rows.merge(result.summary[result.summary["metric"] == metric])
            axes.hlines(ours["y"] + offset, ours["low"], ours["high"], colour, linewidth=1.3)
            axes.plot(ours["value"], ours["y"] + offset, color=colour, **_marker("o", fill))
            published = result.tables.get("paper", result.summary[:0])
            theirs = rows.merge(published[published["metric"] == metric]) if len(published) else ours[:0]
            if fill == "full" and len(theirs):
                axes.plot(
                    theirs["value"],
                    theirs["y"] + offset,
                    color=INK,
                    **_marker("|", "full", 11),
                    markeredgewidth=1.8,
                )
                has_paper = True
            lowest = min([lowest, *ours["low"], *theirs["value"]])
    if chart.chance is not None:
        axes.axvline(chart.chance, color="#8a92a0", linestyle=":", linewidth=1)
    axes.set_xlim(max(-0.02, min(0.4, lowest - 0.03)), 1.02)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    _label_rows(axes, list(rows["words"]))
    colour = COLOURS[0] if len(results) == 1 else INK
    keys = {
        words: Line2D([], [], color=colour, **_marker("o", fill))
        for (_, words), fill in zip(chart.metrics, fills, strict=False)
    }
    if has_paper:
        keys[f"Paper’s {chart.metrics[0][1].lower()}"] = Line2D(
            [], [], color=INK, **_marker("|", "full", 9), markeredgewidth=1.8
        )
    _legend(
        canvas,
        keys | _model_keys([result.model for result in results]),
        columns=3 if len(results) == 1 else 1,
    )


def _margins(axes: Axes, chart: Margins, result: Result) -> None:
    rng = np.random.default_rng(0)
    groups = result.trials.groupby(["stimuli", "condition", "label"])["margin"]
    for y, (stimuli, condition, label, _) in enumerate(chart.rows):
        margins = groups.get_group((stimuli, condition, label)).to_numpy()
        shown = rng.permutation(margins)[:MOST_DOTS]
        jitter = rng.uniform(-0.27, 0.27, len(shown))
        axes.plot(
            shown,
            y + jitter,
            ".",
            color=COLOURS[2 if label else 1],
            alpha=0.45,
            markersize=4,
            markeredgewidth=0,
        )
        axes.vlines(np.median(margins), y - 0.36, y + 0.36, INK, linewidth=1.5, zorder=3)
    axes.axvline(0, color="#8a92a0", linewidth=1)
    axes.set_xlabel("← “different”    Margin    “same” →")
    _label_rows(axes, [words for *_, words in chart.rows])


def _matrix(axes: Axes, chart: Matrix, result: Result) -> None:
    cells = _cells(chart, result)
    rows, columns = list(cells["trained_on"].unique()), list(cells["tested_on"].unique())
    medians = cells.pivot_table("median", "trained_on", "tested_on").reindex(index=rows, columns=columns)
    axes.pcolormesh(
        np.arange(len(columns) + 1) - 0.5,
        np.arange(len(rows) + 1) - 0.5,
        medians,
        cmap="Blues",
        vmin=0.45,
        vmax=1.15,
        edgecolors="white",
    )
    for (trained_on, tested_on), cell in cells.groupby(["trained_on", "tested_on"]):
        x, y, median = columns.index(tested_on), rows.index(trained_on), cell["median"].iloc[0]
        style: dict[str, Any] = {"ha": "center", "color": "white" if median > 0.86 else INK}
        axes.text(x, y - 0.08, f"{100 * median:.1f}", weight="bold", size=min(10, 50 / len(columns)), **style)
        if len(cell) > 1 and len(columns) <= 6:
            seeds = textwrap.fill(" ".join(f"{100 * value:.0f}" for value in cell["accuracy"]), 48 // len(columns))
            axes.text(x, y + 0.04, seeds, size=6.5, va="top", **style)
    axes.set_xticks(range(len(columns)), columns, rotation=45 * (max(map(len, columns)) * len(columns) > 30))
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel="Tested on", ylabel="Trained on", frame_on=False)
    axes.invert_yaxis()
    axes.tick_params(length=0)


def _cells(chart: Matrix, result: Result) -> pd.DataFrame:
    table = result.tables["matrix"]
    return table[table["model"] == chart.model]


def _label_rows(axes: Axes, words: Sequence[str]) -> None:
    axes.set_yticks(range(len(words)), [textwrap.fill(line, 22, max_lines=2, placeholder="…") for line in words])
    axes.set_ylim(len(words) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")


def _marker(shape: str, fill: str, size: float = 5.5) -> dict[str, Any]:
    face = {"markerfacecolor": "white"} if fill == "none" else {"fillstyle": fill}
    return {"marker": shape, "linestyle": "", "markersize": size, **face}


def _colours(count: int) -> Sequence[Any]:
    return COLOURS[:count] if count <= len(COLOURS) else list(matplotlib.colormaps["turbo"](np.linspace(0, 1, count)))


def _model_keys(names: Sequence[str]) -> dict[str, Line2D]:
    keys = {name: Line2D([], [], color=colour) for name, colour in zip(names, _colours(len(names)), strict=True)}
    return keys if len(keys) > 1 else {}


def _legend_height(names: Sequence[str] | Mapping[str, Any]) -> float:
    return 0.17 * (len(names) + 1) if len(names) > 1 else 0


def _legend(canvas: Canvas, keys: Mapping[str, Line2D], columns: int = 1) -> None:
    if keys:
        canvas.legend(list(keys.values()), list(keys), loc="outside lower center", ncols=columns, handletextpad=0.4)


@contextmanager
def _style() -> Iterator[None]:
    with matplotlib.rc_context(STYLE):
        yield


def _svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's own text still shows such a name
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
    return buffer.getvalue()
