"""The columns that `by` names: finding them in a table of trials, and reading their levels."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from probe.analyses.held_out import HeldOut
from probe.analyses.own_columns import PREFIX, as_given
from probe.analyses.result import crossings
from probe.analyses.wording import listing
from probe.arrays import Float64, Indices, Mask
from probe.console import say
from probe.errors import ProbeError, Unsuitable, unknown
from probe.stimuli import FinishedSet, StimulusSet
from probe.tasks import ODD_ONE_OUT, Task
from probe.trial_table import box_columns

By = str | Sequence[str] | None

DISTANCE, BLANK = "distance", "(blank)"
MOST_VALUES, BINS = 12, 6  # a column with more numbers than that is binned
MOST_CELLS = 500  # of one set
MOST_NAMED = 4

_NAMES = re.compile(r"trial|file|(object|copy_of)_[a-z]")  # whose values are no quantities, even as numbers
_NO_NUMBER = ("na", "n/a", "#n/a", "nan", "null", "-")
_THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"
_UNIT = r"(?i)(?<=\d) ?([°º%×x]|deg|degrees?|rad|px|pixels?|[mc]m|m?s)$"
_LIKE_A_NUMBER = r"[-−+]?[.,]?\d"


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    levels: list[str]  # in order, each as "angle=30"; trials without a value are the last, if there are any
    codes: Indices  # each trial's place among them
    blank: Mask
    numbers: Float64 | None = None  # each trial's own value, if the column is numeric
    not_a_number: str | None = None  # a value that keeps it from being so, where most look like numbers

    def cell(self, level: int) -> Mask:
        return np.asarray(self.codes == level)

    def filled(self, rows: Mask) -> list[int]:
        """The levels that these trials have, without the blank one."""
        return list(np.unique(self.codes[rows & ~self.blank]).tolist())


def names_in(by: By) -> list[str]:
    """As the table reader spells them."""
    parts = [by] if isinstance(by, str) else by or []
    names = [_spelling(name) for part in parts for name in str(part).split(",") if name.strip()]
    if by and not names:
        raise ProbeError("--by names no column. Name one, or leave it out.")
    return list(dict.fromkeys(names))


def require_columns(sets: Sequence[StimulusSet], by: By) -> None:
    """Refuses a name that none of the sets has."""
    known = dict.fromkeys([*(name for each in sets for name in _available(each.trials)), DISTANCE])
    for name in names_in(by):
        if sets and name not in known:
            where = listing([each.name for each in sets], MOST_NAMED)
            raise unknown("column", name, known, f"For {where}, --by takes: {', '.join(known)}.")


def prepare(held_out: HeldOut, by: By) -> None:
    """Before the model runs: refuses what cannot be done, says what will be lacking, and derives the distance."""
    names = names_in(by)
    require_columns(held_out.sets, names)
    if DISTANCE in names:
        held_out.change(_with_distance_in_its_own_pixels)
        if not any(DISTANCE in _available(each.trials) for each in held_out.sets):
            if held_out.sets[0].task == ODD_ONE_OUT:
                raise ProbeError("--by distance is for two objects, and odd-one-out shows four. Name another column.")
            raise ProbeError(
                f"--by distance needs the boxes of two objects, which {held_out.sets[0].name} does not give, and which "
                "could not be found. Add boxes or a column called distance to its table."
            )
    for stimuli in held_out.sets if names else ():
        for line in _what_is_lacking(stimuli, names):
            held_out.skipped.append(line)
            say(line)


def columns_of(trials: pd.DataFrame, task: Task, by: By) -> list[Column]:
    """Those that the table has."""
    available = _available(trials)
    values = {name: trials[available[name]] for name in names_in(by) if name in available}
    return [_of_labels(each, task) if name == "label" else _read(name, each) for name, each in values.items()]


def with_distance(trials: pd.DataFrame) -> pd.DataFrame:
    """So that `by` finds the distance between the boxes that the table has now."""
    return trials.assign(**{PREFIX + DISTANCE: _between_centres(trials)})


def _spelling(name: str) -> str:
    return "_".join(name.lower().split())


def _available(trials: pd.DataFrame) -> dict[str, str]:
    return {_spelling(name): column for name, column in as_given(trials).items()}


def _between_centres(boxes: pd.DataFrame) -> Float64:
    first, second = (boxes[box_columns(slot)].to_numpy(float) for slot in "ab")
    offset = first[:, :2] + first[:, 2:] / 2 - second[:, :2] - second[:, 2:] / 2
    return np.asarray(np.hypot(*offset.T).round(2))


def _with_distance_in_its_own_pixels(stimuli: StimulusSet) -> StimulusSet:
    """Those of its files, whatever size a model takes. A trial whose objects are not found stays, without a value."""
    if DISTANCE in _available(stimuli.trials):
        return stimuli
    try:
        boxed = stimuli.with_boxes()
    except Unsuitable:
        return stimuli
    if boxed.slots != "ab":
        return stimuli
    boxes = boxed.listed.loc[boxed.trials["file"]] if isinstance(boxed, FinishedSet) else boxed.trials
    distance = pd.Series(_between_centres(boxes), boxed.trials.index)
    return replace(stimuli, trials=stimuli.trials.assign(**dict.fromkeys([DISTANCE, PREFIX + DISTANCE], distance)))


def _of_labels(labels: pd.Series[int], task: Task) -> Column:
    """Those that occur, in the task's order."""
    occurring, codes = np.unique(labels.to_numpy(np.int64), return_inverse=True)
    blank = np.zeros(len(labels), bool)
    return Column("label", _named("label", [task.choices[label] for label in occurring], blank), codes, blank)


def _read(name: str, values: pd.Series[Any]) -> Column:
    text = values.astype(object).where(values.notna(), "").astype(str).str.split().str.join(" ")
    blank = text.isin(["", BLANK]).to_numpy()
    if _NAMES.fullmatch(name):
        return _of_words(name, text, blank)
    numbers = _numbers(_without_unit(text))
    is_number, is_missing = np.isfinite(numbers), blank | text.str.lower().isin(_NO_NUMBER).to_numpy()
    if is_number.any() and (is_number | is_missing).all():
        return _of_numbers(name, numbers, is_missing)
    column = _of_words(name, text.str.casefold(), blank, text)
    if text[~is_missing].str.match(_LIKE_A_NUMBER).mean() > 0.5:
        return replace(column, not_a_number=text[~is_number & ~is_missing].iloc[0])
    return column


def _without_unit(text: pd.Series[str]) -> pd.Series[str]:
    """If all numbers but zero have the same one. Beside 50%, nothing says what a bare 0.5 is."""
    units = text.str.extract(_UNIT, expand=False).str.lower()
    is_bare = units.isna() & text.str.contains("[1-9]")
    return text.str.replace(_UNIT, "", regex=True) if units.nunique() == 1 and not is_bare.any() else text


def _numbers(text: pd.Series[str]) -> Float64:
    """With a decimal point or a decimal comma. 1,000 is neither, unless another value shows which is meant."""
    text = text.str.replace("−", "-")
    if not (text.str.fullmatch(_THOUSANDS) == text.str.contains(",")).all():
        text = text.str.replace(",", ".")
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(float)
    # Rounded, so that 0.1 + 0.2 is the level 0.3. A whole number, such as a time stamp, keeps all its digits.
    return np.array([float(f"{number:z.0f}" if number.is_integer() else f"{number:z.12g}") for number in numbers])


def _of_words(name: str, keys: pd.Series[str], blank: Mask, spellings: pd.Series[str] | None = None) -> Column:
    """Values with one key are one level, under their commonest spelling."""
    written = (keys if spellings is None else spellings)[~blank]
    commonest = written.groupby(keys[~blank].to_numpy()).agg(lambda each: each.mode().iloc[0])
    order = sorted(commonest.index, key=_natural_order)
    codes = keys.map({key: place for place, key in enumerate(order)}).fillna(len(order)).to_numpy(np.intp)
    return Column(name, _named(name, [commonest[key] for key in order], blank), codes, blank)


def _natural_order(word: str) -> list[str | float]:
    """Puts 9 px before 10 px."""
    parts = re.split(r"((?:^-)?\d+(?:\.\d+)?)", word)
    return [float(part) if place % 2 else part for place, part in enumerate(parts)]


def _of_numbers(name: str, numbers: Float64, blank: Mask) -> Column:
    values, level, counts = np.unique(numbers[~blank], return_inverse=True, return_counts=True)
    words = [f"{value:.15g}" for value in values]
    if len(values) > MOST_VALUES:  # into bins of about equally many trials, and no value in two of them
        bins = np.unique(BINS * (counts.cumsum() - counts / 2) // counts.sum(), return_inverse=True)[1]
        ends = [values[bins == number][[0, -1]] for number in range(bins.max() + 1)]
        words, level = _ranges(np.array(ends)), bins[level]
    codes = np.full(len(numbers), len(words))
    codes[~blank] = level
    return Column(name, _named(name, words, blank), codes, blank, np.where(blank, np.nan, numbers))


def _ranges(ends: Float64) -> list[str]:
    """Each bin's least and greatest value, with enough digits to tell all of them apart."""
    for digits in range(6, 16):
        written = [[f"{end:.{digits}g}" for end in pair] for pair in ends]
        if len(np.unique(written)) == len(np.unique(ends)):
            break
    return ["..".join(dict.fromkeys(pair)) for pair in written]


def _named(name: str, words: list[str], blank: Mask) -> list[str]:
    return [f"{name}={word}" for word in ([*words, BLANK] if blank.any() else words)]


def _what_is_lacking(stimuli: StimulusSet, names: list[str]) -> Iterator[str]:
    columns = columns_of(stimuli.trials, stimuli.task, names)
    codes = {column: column.codes for column in columns}
    cells = sum(len(set(zip(*map(codes.__getitem__, crossed), strict=True))) for crossed in crossings(columns))
    if cells > MOST_CELLS:
        raise ProbeError(
            f"--by {','.join(names)} gives {stimuli.name} {cells:,} cells, and at most {MOST_CELLS} are shown. "
            "Name fewer columns, or add one that groups the values."
        )
    if absent := [name for name in names if name not in {column.name for column in columns}]:
        yield f"{stimuli.name} has no {listing(absent)}, so it is not broken down by that."
    for column in columns:
        if column.blank.any():
            yield (
                f"{stimuli.name}: {column.name} is empty in {column.blank.sum():,} of {len(stimuli):,} trials, such as "
                f"{stimuli.trials['trial'][column.blank].iloc[0]}. They count under “all” and “{column.levels[-1]}”, "
                "and in no change or curve."
            )
        if column.not_a_number:
            yield f"{stimuli.name}: {column.name} gets no curve, since “{column.not_a_number}” in it is not a number."
    for crossed in crossings(columns):
        if len(crossed) == 2 and (empty := _empty_cells(*crossed)):
            yield (
                f"{stimuli.name} has no trials with {listing(empty, MOST_NAMED)}, so the interactions that need "
                "those cells are left out."
            )


def _empty_cells(first: Column, second: Column) -> list[str]:
    met = set(zip(first.codes.tolist(), second.codes.tolist(), strict=True))
    cells = product(first.filled(~first.blank), second.filled(~second.blank))
    return [f"“{first.levels[a]},{second.levels[b]}”" for a, b in cells if (a, b) not in met]
