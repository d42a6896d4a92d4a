"""The charts that compare observers."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from probe.analyses.charts import Kappas, Matrix, ShapeBias
from probe.reporting.style import COLOURS, GREY, INK, colours, legend_height

MOST_NUMBERED, MOST_WITH_INTERVALS, LONGEST_NAME = 20, 4, 30
PALE = "#e3e6eb"


def height(chart: Kappas | Matrix | ShapeBias) -> float:
    match chart:
        case Kappas():
            return 1.2 + 0.24 * len(chart.observers)
        case Matrix():
            return min(1.2 + 0.35 * len(chart.rows), 3.7)
        case ShapeBias():
            return 0.9 + 0.24 * len(chart.classes) + legend_height([name for name, _ in chart.series])


def draw(axes: Axes, chart: Kappas | Matrix | ShapeBias) -> dict[str, Line2D]:
    match chart:
        case Kappas():
            _kappas(axes, chart)
        case Matrix():
            _matrix(axes, chart)
        case ShapeBias():
            return _shape_bias(axes, chart)
    return {}


def _kappas(axes: Axes, chart: Kappas) -> None:
    kappa, low, high, least, most, accuracy = np.array(chart.values, float).T
    rows = np.arange(len(kappa))
    axes.hlines(rows, least, most, PALE, linewidth=9)
    for name, left, right in zip(chart.observers, low, high, strict=True):
        if name == chart.ceiling and not np.isnan(left):
            axes.axvspan(left, right, color=COLOURS[2], alpha=0.25, linewidth=0, zorder=2)
    axes.hlines(rows, low, high, COLOURS[0], linewidth=1.3)
    axes.plot(kappa, rows, "o", color=COLOURS[0], markersize=4)
    axes.axvline(0, color=GREY, linestyle=":", linewidth=1)
    for row in rows[np.isnan(kappa)]:
        axes.text(0.05, row, "undefined", color=GREY, size=8, va="center")
    drawn = [0, 0.5, *least, *most, *low, *high]
    axes.set(xlabel="Kappa", xlim=(np.nanmin(drawn) - 0.05, np.nanmax(drawn) + 0.05))
    _label_rows(axes, chart.observers)
    beside = axes.secondary_yaxis("right")
    beside.set_ticks(rows, [f"{value:.1%}" for value in accuracy], size=8)
    beside.set_ylabel("Accuracy")
    beside.tick_params(length=0)
    beside.spines["right"].set_visible(False)


def _matrix(axes: Axes, chart: Matrix) -> None:
    values, across = np.array(chart.values, float), len(chart.columns)
    palette = colormaps["RdBu" if chart.signed else "Blues"].with_extremes(bad=PALE)
    axes.imshow(values, palette, vmin=-int(chart.signed), vmax=1, interpolation="none", aspect="auto")
    size, small = min(8, 130 / across), min(8, (80 if chart.signed else 100) / across)
    # Hundreds of small shares would only clutter a confusion matrix.
    numbered = ~np.isnan(values) if chart.signed or across < 8 else values >= 0.2
    for y, x in np.argwhere(numbered & (across <= MOST_NUMBERED)):
        style: dict[str, Any] = {"color": "white" if abs(values[y, x]) > 0.6 else INK, "size": small}
        text = f"{100 * values[y, x]:z.0f}".replace("-", "−")
        axes.text(x, y, text, ha="center", va="center_baseline", in_layout=False, **style)
    upright = chart.signed or across <= 4
    axes.set_xticks(
        range(across), _short(chart.columns), rotation=0 if upright else 90, size=small if upright else size
    )
    axes.set_yticks(range(len(chart.rows)), _short(chart.rows), size=size)
    axes.set_frame_on(False)
    axes.tick_params(length=0)


def _shape_bias(axes: Axes, chart: ShapeBias) -> dict[str, Line2D]:
    count, keys = len(chart.series), {}
    palette = iter(colours(sum(name != chart.people for name, _ in chart.series)))
    for number, (name, numbers) in enumerate(chart.series):
        value, low, high = np.array(numbers, float).T
        rows = np.arange(len(value)) + (number - (count - 1) / 2) * 0.7 / count
        colour, marker = (INK, "D") if name == chart.people else (next(palette), "o")
        axes.hlines(rows, low, high, colour, linewidth=1, alpha=0.7 if count <= MOST_WITH_INTERVALS else 0.25)
        [keys[name]] = axes.plot(value, rows, marker, color=colour, markersize=3.5)
    for row in range(0, len(chart.classes), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f4f5f8", linewidth=0, zorder=0)
    axes.axvline(0.5, color=GREY, linestyle=":", linewidth=1)
    axes.set(xlabel="← texture    Shape bias    shape →", xlim=(-0.03, 1.03))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    _label_rows(axes, chart.classes)
    return keys


def _label_rows(axes: Axes, names: tuple[str, ...]) -> None:
    axes.set_yticks(range(len(names)), _short(names), size=8)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def _short(names: tuple[str, ...]) -> list[str]:
    """Runs of a study differ at both ends of their names."""
    half = LONGEST_NAME // 2
    return [name if len(name) <= LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}" for name in names]
