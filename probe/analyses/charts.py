"""What an analysis wants drawn, as plain data. The report knows how to draw it."""

from msgspec import Struct

Labels = tuple[tuple[str, str], ...]
"""(name in the tables, words for the reader), in the order to show them."""


class Panel(Struct, frozen=True, tag=True):
    title: str


class Dots(Panel, frozen=True):
    """Shares from the summary, with their intervals and the paper's values. Several models share one panel."""

    metrics: Labels
    rows: tuple[tuple[str, str, str], ...]  # stimuli, condition, label
    chance: float | None = 0.5


class Margins(Panel, frozen=True):
    """Every trial's margin."""

    rows: tuple[tuple[str, str, int, str], ...]  # stimuli, condition, the trials' label, words


class Matrix(Panel, frozen=True):
    """The `matrix` table of one model: training sets by test sets, with each seed beside the median."""

    model: str


Chart = Dots | Margins | Matrix
