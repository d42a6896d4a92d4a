"""How a figure in a result is to be read. It is saved with the result, so a report needs to know no metric."""

from typing import Literal

from msgspec import Struct


class Metric(Struct, frozen=True):
    heading: str
    definition: str = ""
    unit: Literal["", "%", "points"] = ""  # with a unit, the value is a share in 0..1, or a difference of two
    decimals: int | None = None  # by default one with a unit, and otherwise as many as show the value
    tabled: bool = True  # False leaves it to the words, the charts and summary.csv
