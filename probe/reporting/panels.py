"""One drawing function for each kind of chart."""

import textwrap
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.offsetbox import AnnotationBbox, OffsetImage
from matplotlib.ticker import MaxNLocator, PercentFormatter

from probe.analyses.charts import (
    Chart,
    Curves,
    Dots,
    HeadGrid,
    Heatmap,
    Histograms,
    Kappas,
    Map,
    Margins,
    Matrix,
    Psychometric,
    Scatter,
    ShapeBias,
    SimilarityAndAuc,
)
from probe.analyses.result import Result
from probe.reporting import agreement_panels, similarity_panel
from probe.reporting.style import COLOURS, GREY, INK, WIDTH, colour_keys, colours, legend_height, unordered_colours

MOST_DOTS = 300
MOST_ROWS_ABOVE_LABELS = 10  # a taller heatmap names its columns at the top
ROW_LABELS_WIDTH, LEAST_CELL_WIDTH = 1.3, 0.33  # of a heatmap, in inches
FEW_MARKS = 200  # on a map; with no more, each is drawn large and solid
THUMBNAILS, THUMBNAIL_GAP = 12, 0.24  # the gap is a share of the map's side
FILLS = ("full", "none", "left", "right")
MARKERS = ".x+^sv"  # from the last label down

Keys = dict[str, Line2D]


def width(chart: Chart) -> float:
    """A heatmap of many columns is widened, up to two panels, so that its numbers can be read."""
    if not isinstance(chart, Heatmap):
        return WIDTH
    return min(2 * WIDTH, max(WIDTH, ROW_LABELS_WIDTH + LEAST_CELL_WIDTH * len(chart.columns)))


def height(chart: Chart, results: Sequence[Result]) -> float:
    match chart:
        case Dots():
            row = 0.16 + 0.1 * len(results) * len(chart.metrics)
            return 1.0 + row * len(chart.rows) + (0.17 * (len(results) + 2) if len(results) > 1 else 0)
        case Margins():
            return 0.9 + 0.3 * len(chart.rows)
        case Heatmap():
            return 1.1 + (0.6 if any("\n" in text for row in chart.texts for text in row) else 0.3) * len(chart.rows)
        case Curves():
            return 2.5 + legend_height([curve.words for curve in chart.curves])
        case Psychometric():
            return 2.7 + legend_height([series.words for series in chart.series])
        case HeadGrid():
            return 3.1
        case Histograms():
            return 2.4 + legend_height([words for _, words in chart.arrays])
        case Scatter():
            return 2.8 + legend_height(_numbered(chart))
        case SimilarityAndAuc():
            return similarity_panel.HEIGHT
        case Map():
            return 3.9 + legend_height(chart.groups)
        case Kappas() | Matrix() | ShapeBias():
            return agreement_panels.height(chart)


def draw(axes: Axes, chart: Chart, results: Sequence[Result]) -> Keys:
    """Returns the entries of the legend."""
    axes.set_title(textwrap.fill(chart.title, 30))
    match chart:
        case Dots():
            return _dots(axes, chart, results)
        case Margins():
            return _margins(axes, chart, results[0])
        case Curves():
            return _curves(axes, chart, results[0])
        case Psychometric():
            return _psychometric(axes, chart)
        case HeadGrid():
            return _head_grid(axes, chart)
        case Heatmap():
            return _heatmap(axes, chart)
        case Histograms():
            return _histograms(axes, chart, results[0])
        case Scatter():
            return _scatter(axes, chart)
        case SimilarityAndAuc():
            return similarity_panel.draw(axes, chart)
        case Map():
            return _map(axes, chart, results[0])
        case Kappas() | Matrix() | ShapeBias():
            return agreement_panels.draw(axes, chart)


def _dots(axes: Axes, chart: Dots, results: Sequence[Result]) -> Keys:
    series = len(results) * len(chart.metrics)
    offsets = iter((np.arange(series) - (series - 1) / 2) * 0.66 / series)
    rows = pd.DataFrame(chart.rows, columns=["stimuli", "condition", "words"]).rename_axis("y").reset_index()
    chance = results[0].task.chance if chart.chance is None else chart.chance
    lowest, key_colour = chance - 0.05, COLOURS[0] if len(results) == 1 else INK
    keys = {
        words: Line2D([], [], color=key_colour, **_dot(fill))
        for (_, words), fill in zip(chart.metrics, FILLS, strict=False)
    }
    tick: dict[str, Any] = {"marker": "|", "linestyle": "", "markersize": 10, "markeredgewidth": 1.8}
    for result, colour in zip(results, colours(len(results)), strict=True):
        published = result.published
        for (metric, words), fill in zip(chart.metrics, FILLS, strict=False):
            ours, offset = rows.merge(result.summary[result.summary["metric"] == metric]), next(offsets)
            axes.hlines(ours["y"] + offset, ours["low"], ours["high"], colour, linewidth=1.3)
            axes.plot(ours["value"], ours["y"] + offset, color=colour, **_dot(fill))
            lowest = min([lowest, *ours["low"]])
            if fill == "full" and len(published):
                theirs = rows.merge(published[published["metric"] == metric])
                axes.plot(theirs["value"], theirs["y"] + offset, color=INK if len(results) == 1 else colour, **tick)
                if len(theirs):
                    keys[f"Paper’s {words.lower()}"] = Line2D([], [], color=INK, **tick)
                lowest = min([lowest, *theirs["value"]])
    axes.axvline(chance, color=GREY, linestyle=":", linewidth=1)
    axes.set_xlim(lowest - 0.03, 1.02)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    _label_rows(axes, list(rows["words"]))
    return keys | colour_keys([result.model for result in results])


def _margins(axes: Axes, chart: Margins, result: Result) -> Keys:
    rng = np.random.default_rng(0)
    groups = result.trials_as_summarised.groupby(["stimuli", "condition", "label"])["margin"]
    for y, (stimuli, condition, label, _) in enumerate(chart.rows):
        margins = groups.get_group((stimuli, condition, label)).to_numpy()
        shown = rng.permutation(margins)[:MOST_DOTS]
        jitter = rng.uniform(-0.27, 0.27, len(shown))
        axes.plot(shown, y + jitter, ".", color=COLOURS[2 if label else 1], alpha=0.45, markersize=4, markeredgewidth=0)
        axes.vlines(np.median(margins), y - 0.36, y + 0.36, INK, linewidth=1.5, zorder=3)
    axes.axvline(0, color=GREY, linewidth=1)
    below, above = result.task.choices[:2]
    axes.set_xlabel(f"← “{below}”    Margin    “{above}” →")
    _label_rows(axes, [words for *_, words in chart.rows])
    return {}


def _curves(axes: Axes, chart: Curves, result: Result) -> Keys:
    summary = result.summary.set_index(["stimuli", "condition", "metric"])
    keys = {}
    for number, (curve, colour) in enumerate(zip(chart.curves, colours(len(chart.curves)), strict=True)):
        values = summary.loc[[(curve.stimuli, key, curve.metric) for key, _ in curve.points]]
        x = [x for _, x in curve.points]
        if len(x) == 1 and number:
            keys[curve.words] = axes.axhline(values["value"].item(), color=colour, linestyle="--", linewidth=1)
        else:
            axes.fill_between(x, values["low"], values["high"], color=colour, alpha=0.18, linewidth=0)
            [keys[curve.words]] = axes.plot(x, values["value"], "o-", color=colour, markersize=3.5)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    bottom, highest = min(chart.floor, axes.get_ylim()[0]), axes.dataLim.ymax
    top = max(1.02, highest) if chart.shares else max(axes.get_ylim()[1], highest + 0.05 * (highest - bottom))
    axes.set_ylim(bottom, top)
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
    if chart.shares:
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid()
    return keys if len(keys) > 1 else {}


def _psychometric(axes: Axes, chart: Psychometric) -> Keys:
    for series, colour in zip(chart.series, colours(len(chart.series)), strict=True):
        x, shares, low, high = np.transpose(series.points)
        axes.vlines(x, low, high, colour, linewidth=1, alpha=0.5)
        axes.plot(x, shares, "o" if series.line else "o:", color=colour, markersize=3.5, linewidth=1)
        if series.line:
            axes.plot(*np.transpose(series.line), color=colour, linewidth=1.4)
        if series.threshold:
            middle, threshold, *ends = series.threshold
            axes.plot(ends, [middle, middle], "|-", color=colour, linewidth=1.4)
            axes.plot(threshold, middle, "D", color=colour, markerfacecolor="white", markersize=5)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label, ylim=(-0.03, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid()
    return colour_keys([series.words for series in chart.series])


def _head_grid(axes: Axes, chart: HeadGrid) -> Keys:
    values = np.array(chart.values, float)
    reach, signed = np.nanmax(abs(values)) or 1, np.nanmin(values) < 0
    lowest = -reach if signed else 0
    cells = (np.arange(count + 1) - 0.5 for count in values.shape[::-1])
    mesh = axes.pcolormesh(*cells, values, cmap="RdBu" if signed else "Blues", vmin=lowest, vmax=reach)
    scale = axes.figure.colorbar(
        mesh, axes.inset_axes((1.03, 0, 0.04, 1)), format=PercentFormatter(1) if chart.shares else None
    )
    scale.outline.set_visible(False)  # type: ignore[operator]
    axes.set(xlabel="Head", ylabel="Layer", facecolor="#dfe3ea")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(13, integer=True))
    axes.invert_yaxis()
    return {}


def _heatmap(axes: Axes, chart: Heatmap) -> Keys:
    across, shade = len(chart.columns), (np.array(chart.values, float) - chart.palest) / (1 - chart.palest)
    axes.pcolormesh(
        np.arange(across + 1) - 0.5,
        np.arange(len(chart.rows) + 1) - 0.5,
        shade,
        cmap="Blues",
        vmin=0,
        vmax=1.25,
        edgecolors="white",
    )
    size = min(10, 22 * (width(chart) - ROW_LABELS_WIDTH) / across)
    for y, x in np.ndindex(shade.shape):
        large, _, small = chart.texts[y][x].partition("\n")
        style: dict[str, Any] = {"ha": "center", "color": "white" if shade[y, x] > 0.75 else INK}
        small = small if across <= 6 else ""
        axes.text(x, y - (0.17 if small else 0), large, weight="bold", size=size, va="center", **style)
        if small:
            small = "\n".join(textwrap.fill(line, max(1, 52 // across)) for line in small.splitlines())
            axes.text(x, y + 0.02, small, size=6.5, va="top", **style)
    crowded = max(map(len, chart.columns)) * across > 36
    axes.set_xticks(range(across), chart.columns, rotation=90 if crowded else 0, size=8)
    axes.set_yticks(range(len(chart.rows)), _wrapped(chart.rows))
    axes.set(xlabel=chart.column_label, ylabel=chart.row_label, frame_on=False)
    if len(chart.rows) > MOST_ROWS_ABOVE_LABELS:
        axes.xaxis.set(label_position="top", ticks_position="top")
    axes.invert_yaxis()
    axes.tick_params(length=0)
    return {}


def _histograms(axes: Axes, chart: Histograms, result: Result) -> Keys:
    counts = np.array([result.arrays[key] for key, _ in chart.arrays])
    edges = np.linspace(-1, 1, counts.shape[1] + 1)
    first = min(int(np.argmax(counts.any(axis=0))), counts.shape[1] - 10)
    merged = np.arange(counts.shape[1], first - 1, -max(1, (counts.shape[1] - first) // 60))[::-1]
    for row, colour in zip(counts, colours(len(counts)), strict=True):
        heights = np.add.reduceat(row, merged[:-1])
        axes.stairs(heights / max(heights.max(), 1), edges[merged], color=colour, linewidth=1.3)
    axes.set(xlabel=chart.x_label, yticks=[])
    axes.spines["left"].set_visible(False)
    return colour_keys([words for _, words in chart.arrays])


def _scatter(axes: Axes, chart: Scatter) -> Keys:
    """Points are numbered, since their names would overlap."""
    for number, (_, x, y) in enumerate(chart.points, start=1):
        axes.plot(x, y, "o", color=COLOURS[0], markersize=10, markeredgecolor="white", zorder=3 + number)
        axes.text(x, y, str(number), color="white", size=6, ha="center", va="center_baseline", zorder=3.5 + number)
    if chart.divide_at is not None:
        axes.axvline(chart.divide_at, color=GREY, linestyle="--", linewidth=1)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    axes.grid()
    return {name: Line2D([], [], linestyle="") for name in _numbered(chart)}


def _numbered(chart: Scatter) -> list[str]:
    return [f"{number} {name}" for number, (name, _, _) in enumerate(chart.points, start=1)]


def _map(axes: Axes, chart: Map, result: Result) -> Keys:
    groups, labels, layout = (result.arrays[key] for key in ("map_groups", "map_labels", chart.array))
    layout = (layout - layout.min(axis=0)) / np.maximum(np.ptp(layout, axis=0), 1e-12)
    palette = unordered_colours(len(chart.groups))
    size, alpha = (8, 1) if len(layout) <= FEW_MARKS else (4.5, 0.75)
    for group, colour in enumerate(palette):
        for label, marker in zip(reversed(result.task.labels), cycle(MARKERS)):
            if len(points := layout[(groups == group) & (labels == label)]):
                # Above the thumbnails, which would hide whole clusters.
                axes.plot(*points.T, marker, color=colour, markersize=size, alpha=alpha, markeredgewidth=0.7, zorder=4)
    shown: list[int] = []
    for row in np.random.default_rng(0).permutation(len(layout)):
        if len(shown) < THUMBNAILS and all(abs(layout[row] - layout[other]).max() > THUMBNAIL_GAP for other in shown):
            shown.append(row)
            picture = OffsetImage(result.arrays["map_thumbnails"][row], zoom=0.5, interpolation="lanczos")
            frame: dict[str, Any] = {"edgecolor": palette[groups[row]], "linewidth": 1}
            arrow = {"arrowstyle": "-", "color": GREY, "linewidth": 0.6}
            beside = tuple(np.where(layout[row] > 0.5, -1, 1) * (22, 22))
            axes.add_artist(
                AnnotationBbox(
                    picture, layout[row], beside, boxcoords="offset points", pad=0.05, bboxprops=frame, arrowprops=arrow
                )
            )
    axes.set(xticks=[], yticks=[], frame_on=False)
    keys = {
        name: Line2D([], [], color=colour, **_dot("full")) for name, colour in zip(chart.groups, palette, strict=True)
    }
    return keys if len(keys) > 1 else {}


def _label_rows(axes: Axes, words: Sequence[str]) -> None:
    axes.set_yticks(range(len(words)), _wrapped(words))
    axes.set_ylim(len(words) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")


def _wrapped(words: Sequence[str]) -> list[str]:
    return [textwrap.fill(line, 20, max_lines=2, placeholder="…") for line in words]


def _dot(fill: str) -> dict[str, Any]:
    face = {"markerfacecolor": "white"} if fill == "none" else {"fillstyle": fill}
    return {"marker": "o", "linestyle": "", "markersize": 5.5, **face}
