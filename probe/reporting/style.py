"""The look that all figures share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D

WIDTH = 4.0  # inches; a panel this small stays legible on a phone
INK, GREY = "#1d2330", "#8a92a0"
# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a4c93", "#7f7f7f")
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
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


def colours(count: int) -> Sequence[Any]:
    return COLOURS[:count] if count <= len(COLOURS) else list(matplotlib.colormaps["turbo"](np.linspace(0, 1, count)))


def unordered_colours(count: int) -> Sequence[Any]:
    """For classes, whose neighbours in a list must not look alike. The strong colours come before the pale ones."""
    paired = matplotlib.colormaps["tab20"](range(20))
    return [*paired[::2], *paired[1::2]][:count] if len(COLOURS) < count <= len(paired) else colours(count)


def colour_keys(names: Sequence[str]) -> dict[str, Line2D]:
    """Legend entries for series in the standard colours. One series needs none."""
    keys = {name: Line2D([], [], color=colour) for name, colour in zip(names, colours(len(names)), strict=True)}
    return keys if len(keys) > 1 else {}


def legend(canvas: Canvas, keys: Mapping[str, Line2D]) -> None:
    if keys:
        place: Any = "outside lower center"
        canvas.legend(list(keys.values()), list(keys), loc=place, ncols=_columns(list(keys)), handletextpad=0.4)


def legend_height(names: Sequence[str]) -> float:
    return 0.17 * math.ceil(len(names) / _columns(names)) if len(names) > 1 else 0


def _columns(names: Sequence[str]) -> int:
    return max(1, min(4, 66 // (max(map(len, names)) + 7)))
