"""How a figure in a result is to be read. It is saved with the result, so a report needs to know no metric."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

SIGNS = {"": "", "%": "%", "points": " pts"}
LEAST_DIGITS, MOST_DIGITS = 4, 12  # significant ones


class Metric(Struct, frozen=True):
    heading: str
    definition: str = ""
    unit: Literal["", "%", "points"] = ""  # with a unit, the value is a share in 0..1, or a difference of two
    decimals: int | None = None  # by default one with a unit, and otherwise as many as show the value
    tabled: bool = True  # False leaves it to the words, the charts and summary.csv

    def number(self, value: float, beside: Iterable[float] = ()) -> str:
        """Without the unit's sign. If the decimals are open, there are enough to tell it from the values `beside`."""
        if self.unit:
            decimals = 1 if self.decimals is None else self.decimals
            text = f"{100 * value:z.{decimals}f}"
        elif self.decimals is not None:
            text = f"{value:z.{self.decimals}f}"
        else:
            text = _rounded(value, _digits_to_tell_apart([value, *beside]))
        return text.replace("-", "−")

    def text(self, value: float, beside: Iterable[float] = ()) -> str:
        return self.number(value, beside) + SIGNS[self.unit]


def _digits_to_tell_apart(values: list[float]) -> int:
    def distinct(digits: int) -> int:
        return len({_rounded(value, digits) for value in values})

    return next(digits for digits in range(LEAST_DIGITS, MOST_DIGITS + 1) if distinct(digits) == distinct(MOST_DIGITS))


def _rounded(value: float, digits: int) -> str:
    """To significant digits, though a whole number keeps all of its own."""
    is_whole = 10 ** (digits - 1) <= abs(value) < 1e15
    return f"{value:.0f}" if is_whole else f"{value:z.{digits}g}"
