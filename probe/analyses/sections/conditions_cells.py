"""The estimates that `by` asks for: each cell, each level against the first, interactions and curves."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import permutations, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from probe.analyses import scoring
from probe.analyses.result import WHOLE_SET, cell_name, crossings
from probe.analyses.sections import conditions_curves
from probe.analyses.sections.conditions_columns import MOST_VALUES, By, Column, columns_of
from probe.analyses.sections.conditions_curves import Curve
from probe.arrays import Indices, Mask
from probe.stats.intervals import Estimate, Estimates, Units, contrast
from probe.tasks import SAME, SAME_DIFFERENT, Task

UNEVEN = 0.2  # the share of a level's trials that would have to change for it to have the usual mix
SIGNS = {1: (1, -1), 2: (1, -1, -1, 1)}  # by the number of columns, for the cells from a level back to the first
KINDS = {1: "change", 2: "interaction"}


class Effect(NamedTuple):
    """A level against the first, or the interaction in one cell."""

    columns: tuple[str, ...]
    levels: tuple[str, ...]
    firsts: tuple[str, ...]
    estimates: dict[str, Estimate]  # by outcome
    confounded: bool  # its cells differ in their labels or another column too, so it is a plain difference


@dataclass
class Part:
    """Of a whole set, or of one of a suite's own conditions."""

    condition: str
    levels: dict[str, list[str]]  # by column, those that occur
    cells: Estimates = field(default_factory=dict)  # by the name in the summary
    effects: list[Effect] = field(default_factory=list)
    curves: dict[str, Curve] = field(default_factory=dict)  # by column
    varies_with: dict[str, list[str]] = field(default_factory=dict)  # what else changes along each curve
    curves_within: dict[tuple[str, str], dict[str, Curve]] = field(default_factory=dict)  # another column's levels


class Breakdown(NamedTuple):
    """Of one set."""

    task: Task
    parts: list[Part]
    levels: pd.DataFrame  # each trial's, by column


def summarise(
    scored: pd.DataFrame, task: Task, by: By, units: Units | None = None, within: Collection[str] | None = None
) -> Breakdown:
    """`within` are values of the table's `condition`. Each is broken down alone, since they may share trials."""
    columns = columns_of(scored, task, by)
    if not columns:
        return Breakdown(task, [], pd.DataFrame())
    units = units or Units(scored)
    selections = {WHOLE_SET: np.ones(len(scored), bool)}
    if within is not None:
        selections = {name: (scored["condition"] == name).to_numpy() for name in within}
    parts = [_part(scored, task, units, columns, name, rows) for name, rows in selections.items() if rows.any()]
    levels = pd.DataFrame({column.name: np.array(column.levels, object)[column.codes] for column in columns})
    levels[~np.any(list(selections.values()), axis=0)] = None
    return Breakdown(task, parts, levels)


def _part(scored: pd.DataFrame, task: Task, units: Units, columns: list[Column], condition: str, rows: Mask) -> Part:
    part = Part(condition, {each.name: [each.levels[at] for at in np.unique(each.codes[rows])] for each in columns})
    for crossed in crossings(columns):
        for place in np.unique(np.column_stack([each.codes for each in crossed])[rows], axis=0):
            name = cell_name(condition, *_names(crossed, place))
            part.cells[name] = scoring.measure(scored, task, units, rows & _cell(crossed, place))
        if len(crossed) in KINDS:
            for effect in _effects(scored, task, units, columns, crossed, rows):
                named = {f"{outcome}_{KINDS[len(crossed)]}": each for outcome, each in effect.estimates.items()}
                part.cells[cell_name(condition, *effect.levels)] |= named
                part.effects.append(effect)

    for column in columns:
        if column.numbers is not None:
            part.curves[column.name] = conditions_curves.summarise(scored, task, units, column, rows)
            others = {} if task == SAME_DIFFERENT else {"label": scored["label"].to_numpy()}
            others |= {other.name: other.codes for other in columns if other.name not in (column.name, "label")}
            part.varies_with[column.name] = [name for name, codes in others.items() if _is_uneven(column, codes, rows)]
    for column, other in permutations(columns, 2) if condition == WHOLE_SET else ():
        whole = part.curves.get(column.name)
        if whole and len(whole.points) > 2 and 1 < len(other.filled(rows)) <= MOST_VALUES:
            label = None if other.name == "label" else whole.label
            part.curves_within[column.name, other.name] = {
                other.levels[at]: conditions_curves.fitted(scored, task, units, column, rows & other.cell(at), label)
                for at in other.filled(rows)
            }
    return part


def _is_uneven(column: Column, other: Indices, rows: Mask) -> bool:
    rows = rows & ~column.blank
    mixes = pd.crosstab(column.codes[rows], other[rows], normalize="index")
    return bool(((mixes - mixes.mean()).abs().sum(axis=1) / 2 > UNEVEN).any())


def _names(crossed: Sequence[Column], place: Sequence[int]) -> tuple[str, ...]:
    return tuple(column.levels[level] for column, level in zip(crossed, place, strict=True))


def _cell(crossed: Sequence[Column], place: Sequence[int]) -> Mask:
    return np.asarray(np.all([column.cell(level) for column, level in zip(crossed, place, strict=True)], axis=0))


def _effects(
    scored: pd.DataFrame, task: Task, units: Units, columns: list[Column], crossed: Sequence[Column], rows: Mask
) -> Iterator[Effect]:
    """Each compares like with like: trials of one label, and of one level of every other column."""
    outcomes = {"accuracy": (scored["decision"] == scored["label"]).to_numpy()}
    alike = [np.zeros(len(scored), int), *(column.codes for column in columns if column not in crossed)]
    names = tuple(column.name for column in crossed)
    if "label" not in names:
        alike.append(scored["label"].to_numpy(int))
        if task == SAME_DIFFERENT:
            outcomes["p_same"] = (scored["decision"] == SAME).to_numpy()
    strata = np.unique(np.column_stack(alike), axis=0, return_inverse=True)[1].ravel()

    filled = [column.filled(rows) for column in crossed]
    for place in product(*(levels[1:] for levels in filled)):
        firsts = [levels[0] for levels in filled]
        cells = [rows & _cell(crossed, corner) for corner in product(*zip(place, firsts, strict=True))]
        if not all(cell.any() for cell in cells):
            continue
        for grouping in (strata, np.zeros_like(strata)):
            found = {key: contrast(units, each, cells, SIGNS[len(crossed)], grouping) for key, each in outcomes.items()}
            if estimates := {key: estimate for key, estimate in found.items() if estimate}:
                yield Effect(names, _names(crossed, place), _names(crossed, firsts), estimates, grouping is not strata)
                break
