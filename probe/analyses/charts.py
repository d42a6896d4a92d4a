"""What an analysis wants drawn, as plain data. The report knows how to draw it."""

import math
from collections.abc import Iterable

from msgspec import Struct

Labels = tuple[tuple[str, str], ...]
"""(name in the tables, words for the reader), in the order to show them."""

ACCURACY_AND_AUC: Labels = (("accuracy", "Accuracy"), ("auc", "AUC"))


class Panel(Struct, frozen=True, tag=True):
    """Neighbouring panels with one caption are shown together."""

    title: str


class Dots(Panel, frozen=True):
    """Shares from the summary, with their intervals and the paper's values. Several models share one panel."""

    metrics: Labels
    rows: tuple[tuple[str, str, str], ...]  # stimuli, condition, words
    chance: float | None = None  # by default that of the result's task
    caption: str = "Lines are 95% intervals. The dotted line is chance."


class Margins(Panel, frozen=True):
    """Every trial's margin."""

    rows: tuple[tuple[str, str, int, str], ...]  # stimuli, condition, the trials' label, words
    caption: str = "Each dot is a trial, and each bar a median. Green dots should lie right of zero, orange ones left."


Numbers = tuple[tuple[float | None, ...], ...]
"""Rows of numbers. None is undefined."""


class Kappas(Panel, frozen=True):
    observers: tuple[str, ...]
    values: Numbers  # kappa, its interval, its bounds, and the accuracy
    ceiling: str | None  # the observer whose interval is drawn across the panel
    caption: str


class Matrix(Panel, frozen=True):
    """Square cells, for shares or for `signed` values in -1..1."""

    rows: tuple[str, ...]
    columns: tuple[str, ...]
    values: Numbers
    signed: bool
    caption: str


class ShapeBias(Panel, frozen=True):
    classes: tuple[str, ...]
    series: tuple[tuple[str, Numbers], ...]  # an observer, and its value and interval for each class
    people: str  # the series that stands out
    caption: str = "Shape answers among those that name the shape or the texture, by shape. Lines are 95% intervals."


class Curve(Struct, frozen=True):
    words: str
    stimuli: str
    points: tuple[tuple[str, float], ...]  # condition, x; with one point, the curve is a level to compare with
    metric: str = "accuracy"


class Curves(Panel, frozen=True):
    """A metric from the summary, against a number."""

    x_label: str
    curves: tuple[Curve, ...]
    caption: str
    floor: float = 0.45  # the axis reaches at least down to this
    y_label: str = ""
    shares: bool = True


class Series(Struct, frozen=True):
    words: str
    points: tuple[tuple[float, float, float, float], ...]  # x, and the share with its interval
    line: tuple[tuple[float, float], ...] = ()  # the fitted curve
    threshold: tuple[float, float, float, float] | None = None  # the curve's middle height, and x with its interval


class Psychometric(Panel, frozen=True):
    """Shares against a number, with the curves that were fitted to them."""

    x_label: str
    y_label: str
    series: tuple[Series, ...]
    caption: str = (
        "Dots are the levels, with 95% intervals. A solid line is the fitted curve, and its diamond the threshold, "
        "with its interval. Where there is no threshold, a dotted line only joins the dots."
    )


class HeadGrid(Panel, frozen=True):
    """A value for each layer and head, by colour."""

    values: tuple[tuple[float | None, ...], ...]
    caption: str
    shares: bool = True

    @classmethod
    def of(cls, title: str, values: Iterable[Iterable[float]], caption: str, shares: bool = True) -> HeadGrid:
        rows = tuple(tuple(None if math.isnan(value) else float(value) for value in row) for row in values)
        return cls(title, rows, caption, shares)


class Heatmap(Panel, frozen=True):
    """Shares, with text in each cell: the first line large, and the rest small."""

    row_label: str
    column_label: str
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    values: tuple[tuple[float | None, ...], ...]
    texts: tuple[tuple[str, ...], ...]
    caption: str
    palest: float = 0


class Histograms(Panel, frozen=True):
    """Counts over equal bins that span -1 to 1."""

    x_label: str
    arrays: Labels
    caption: str


class Scatter(Panel, frozen=True):
    x_label: str
    y_label: str
    points: tuple[tuple[str, float, float], ...]  # name, x, y
    divide_at: float | None
    caption: str


class SimilarityAndAuc(Panel, frozen=True):
    """Sets side by side, with an axis for their objects' cosine and one for their AUC."""

    sets: tuple[tuple[str, float, float, float], ...]  # name, mean cosine, its standard deviation, AUC
    starred: str | None
    dashed_cosine: float | None
    caption: str


class Map(Panel, frozen=True):
    """Trials in a plane. The arrays `map_groups` and `map_labels` mark them, and `map_thumbnails` shows some."""

    array: str
    groups: tuple[str, ...]
    caption: str = "Each mark is an image: a dot for “same”, and a cross for “different”. Thumbnails show a few."


Chart = (
    Dots
    | Margins
    | Curves
    | Psychometric
    | HeadGrid
    | Heatmap
    | Histograms
    | Scatter
    | SimilarityAndAuc
    | Map
    | Kappas
    | Matrix
    | ShapeBias
)
