"""The factors that can be crossed, and their levels as people write them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from probe.errors import ProbeError, unknown

type Levels = Iterable[object] | float  # numbers, one number, or text with commas between them
type Cell = Mapping[str, float]  # a level of each factor


class Factor(NamedTuple):
    least: float
    most: float
    meaning: str


FACTORS = {
    "angle": Factor(-360, 360, "degrees anticlockwise, from -360 to 360"),
    "scale": Factor(0.1, 10, "times the object's own size, from 0.1 to 10"),
    "distance": Factor(1, math.inf, "pixels between the objects' centres, such as 100"),
    "mirrored": Factor(0, 1, "0 and 1, or no and yes"),
    "edit": Factor(0, 1, "shares of the object's size, from 0 to 1"),
}
YES_AND_NO = {"no": 0, "false": 0, "yes": 1, "true": 1}


def from_options(options: Sequence[str]) -> dict[str, str]:
    """Each option is FACTOR=V1,V2,..."""
    factors: dict[str, str] = {}
    for option in options:
        name, equals, levels = option.partition("=")
        if not equals:
            raise ProbeError(f"--cross '{option}' has no levels. Write FACTOR=V1,V2,..., such as angle=0,30,60.")
        factors[_new_factor(name, factors)] = levels
    return factors


def checked(factors: Mapping[str, Levels]) -> dict[str, list[float]]:
    if not factors:
        raise ProbeError(f"There is no factor to cross. Give the levels of any of: {', '.join(FACTORS)}.")
    levels: dict[str, list[float]] = {}
    for name, given in factors.items():
        factor = _new_factor(name, levels)
        levels[factor] = _levels(factor, given)
    return levels


def in_words(cell: Cell) -> str:
    """As a condition is named: angle=30,distance=80."""
    return ",".join(f"{factor}={level:.12g}" for factor, level in cell.items())


def _new_factor(name: str, earlier: Mapping[str, object]) -> str:
    factor = name.strip().lower()
    if factor not in FACTORS:
        raise unknown("factor", name, FACTORS)
    if factor in earlier:
        raise ProbeError(f"The factor {factor} is given twice. Give all its levels at once, with commas between them.")
    return factor


def _levels(factor: str, given: Levels) -> list[float]:
    if isinstance(given, str):
        given = given.split(",") if given.strip() else []
    written = [str(each).strip() for each in given] if isinstance(given, Iterable) else [str(given)]
    if not written:
        raise ProbeError(f"The factor {factor} has no levels. Give {FACTORS[factor].meaning}.")
    levels = [_level(factor, text) for text in written]
    distinct = np.mod(levels, 360).tolist() if factor == "angle" else levels
    for place, level in enumerate(distinct):
        if (first := distinct.index(level)) < place:
            raise ProbeError(
                f"The factor {factor} has one level twice, as {written[first]} and {written[place]}. "
                "Give each once, and write decimals with a point."
            )
    return levels


def _level(factor: str, text: str) -> float:
    least, most, meaning = FACTORS[factor]
    try:
        level = float(YES_AND_NO.get(text.lower(), text) if factor == "mirrored" else text)
    except ValueError:
        level = math.nan
    if not (math.isfinite(level) and least <= level <= most) or (factor == "mirrored" and not level.is_integer()):
        raise ProbeError(f"'{text}' is no level of {factor}. Its levels are {meaning}.")
    level = round(level, 9)  # a range of floats gives 0.30000000000000004
    return int(level) if level.is_integer() else level
