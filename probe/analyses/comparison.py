"""Differences between models, paired on the trials that both were given."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from probe.analyses.naming import told_apart
from probe.analyses.result import Result, cell_name, crossings, stack
from probe.analyses.wording import listing
from probe.arrays import Mask
from probe.console import say
from probe.stats.intervals import Units, difference, mean
from probe.trial_table import identity_columns

COLUMNS = ["model", "minus", "analysis", "stimuli", "condition", "metric", "value", "low", "high", "n"]
REFERENCE = "_reference"
MOST_NAMED = 4
OF_PICTURES = ("object_size", "canvas", "stroke")  # options that change a trial's picture, and not its name
TOGETHER = "Run them together, with analyses.run([first, second], ...) or one probe analyze, to give them the same."


def compare(results: Sequence[Result]) -> pd.DataFrame:
    """Each model minus the first, for every analysis and task that several of them have.

    An ablated model is set against its intact one instead, if that is there.

    Where results cannot be paired, or only in part, a line on standard error says why. The table's
    `attrs["unpaired"]` has those lines.
    """
    results = told_apart(list(results))
    table, unpaired = paired(results)
    lines = [line for each in unpaired.values() for line in each]
    if table.empty and not lines:
        lines = [f"There is nothing to compare: {_why_no_pair(results)}"]
    for line in lines:
        say(line)
    table.attrs["unpaired"] = lines
    return table


def paired(results: Sequence[Result]) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """The differences of results that have been told apart; and, by analysis, why some are lacking or in doubt."""
    pairable = [result for result in results if result.paired]
    first = {(result.analysis, result.task): result.model for result in reversed(pairable)}
    rows: list[tuple[object, ...]] = []
    unpaired: dict[str, list[str]] = {}
    for result in pairable:
        kind = (result.analysis, result.task)
        if result.model == first[kind]:
            continue
        alike = [each for each in pairable if (each.analysis, each.task) == kind]
        minus = _intact_model(result, alike) or first[kind]
        references = [each for each in alike if each.model == minus]  # it may have a result for each set
        shared = [_shared_trials(result, reference) for reference in references]
        lines = unpaired.setdefault(result.analysis, [])
        for reference, trials in zip(references, shared, strict=True):
            names = (result.model, reference.model, result.analysis)
            rows += [(*names, *row) for row in _differences(result, reference, trials)]
            lines += _paired_in_part(result, reference, trials)
        met = {name for trials in shared for name in trials["stimuli"].unique()}
        lines += _why_unpaired(result, references, met)
    own = [table for result in results for table in result.tables_with_role("differences").values()]
    return stack([pd.DataFrame(rows, columns=COLUMNS), *own]), unpaired


def _intact_model(result: Result, others: Sequence[Result]) -> str | None:
    """If this is an ablated model's result, the name of the model that it was made from."""
    match result.provenance:
        case {"ablation": {"intact_weights": weights, "intact_name": name}}:
            intact = [each.model for each in others if each.provenance.get("weights") == weights]
            return name if name in intact else next(iter(intact), None)
    return None


def _shared_trials(result: Result, reference: Result) -> pd.DataFrame:
    keys = [name for name in identity_columns(result.trials) if name in reference.trials]
    return result.trials_as_summarised.merge(reference.trials_as_summarised, on=keys, suffixes=("", REFERENCE))


def _differences(result: Result, reference: Result, shared: pd.DataFrame) -> Iterator[tuple[object, ...]]:
    by = [column for column in result.by if column in reference.by]
    for (stimuli, condition), trials in shared.groupby(["stimuli", "condition"], sort=False):
        units = Units(trials.dropna(axis=1, how="all"))
        cells = _cells(trials, str(condition), by)
        if by:  # in the order of the levels, which the summary has
            in_order = result.summary["condition"][result.summary["stimuli"] == stimuli]
            cells = {name: cells[name] for name in [str(condition), *in_order.unique()] if name in cells}
        for name, rows in cells.items():
            for metric, column in result.paired.items():
                if reference.paired.get(metric) != column:  # one of them was saved by another release
                    continue
                ours, theirs = trials[column].astype(float), trials[column + REFERENCE].astype(float)
                if (known := rows & (ours.notna() & theirs.notna()).to_numpy()).any():
                    binary = np.isin([ours[known], theirs[known]], [0, 1]).all()
                    gap = difference(units, ours, theirs, known) if binary else mean(units, ours - theirs, known)
                    yield stimuli, name, metric, gap.value, gap.low, gap.high, gap.n


def _cells(shared: pd.DataFrame, condition: str, by: Sequence[str]) -> dict[str, Mask]:
    cells = {condition: np.ones(len(shared), bool)}
    for crossed in crossings(by):
        levels, agreed = shared[list(crossed)], _in_the_same_cell(shared, crossed)
        for parts in levels[agreed].dropna().drop_duplicates().itertuples(index=False):
            cells[cell_name(condition, *parts)] = agreed & (levels == list(parts)).all(axis=1).to_numpy()
    return cells


def _in_the_same_cell(shared: pd.DataFrame, by: Sequence[str]) -> Mask:
    """Bins follow the trials, so two results may put one trial in different cells."""
    ours, theirs = (shared[[column + suffix for column in by]].fillna("").to_numpy() for suffix in ("", REFERENCE))
    return np.asarray((ours == theirs).all(axis=1))


def _paired_in_part(result: Result, reference: Result, shared: pd.DataFrame) -> Iterator[str]:
    """Why the differences are not those of the two summaries, or not those of the models alone."""
    if shared.empty:
        return
    start = f"In {result.analysis}, {result.model} and {reference.model}"
    keys = ["stimuli", "condition"]
    met = shared[keys].drop_duplicates()
    ours, theirs = (len(each.trials_as_summarised[keys].merge(met)) for each in (result, reference))
    if len(shared) < max(ours, theirs):
        yield f"{start} are compared only on the {len(shared):,} trials that they share, of {ours:,} and {theirs:,}."

    options = [each.run_facts.get("options", {}) for each in (result, reference)]
    if changed := [name for name in OF_PICTURES if options[0].get(name) != options[1].get(name)]:
        yield (
            f"{start} were not given the same {listing(changed)}, so their differences may be due to the "
            f"pictures. {TOGETHER}"
        )

    alike = {each for each in result.by if each in reference.by and _in_the_same_cell(shared, [each]).all()}
    if unlike := [each.removeprefix("by_") for each in dict.fromkeys(result.by + reference.by) if each not in alike]:
        yield f"{start} are not broken down alike by {listing(unlike)}, so only cells that both have are compared."


def _why_unpaired(result: Result, references: Sequence[Result], met: set[str]) -> Iterator[str]:
    """`met` are the sets on which some trials are shared."""
    ours = list(result.trials["stimuli"].unique())
    theirs = [name for reference in references for name in reference.trials["stimuli"].unique()]
    start = f"{result.model} and {references[0].model} share no trials of {result.analysis}"
    if not set(ours) & set(theirs):
        yield (
            f"{start}: the one was tested on {listing(ours, MOST_NAMED)}, and the other on "
            f"{listing(theirs, MOST_NAMED)}. {TOGETHER}"
        )
    elif apart := [name for name in ours if name in theirs and name not in met]:
        yield (
            f"{start} on {listing(apart, MOST_NAMED)}: they were shown other pictures or objects, as happens with "
            f"another seed or number of trials, or when each leaves out what it was trained on. {TOGETHER}"
        )


def _why_no_pair(results: Sequence[Result]) -> str:
    suites = list(dict.fromkeys(result.analysis for result in results))
    tasks = list(dict.fromkeys(result.task.describe() for result in results))
    if len({result.model for result in results}) < 2:
        return "it takes the results of two models."
    if len(tasks) > 1:
        return f"these results share no trials, since they are of {listing(tasks)}."
    if len(suites) > 1:
        return f"no two models have a suite with paired figures in common, among {listing(suites)}."
    return f"{suites[0]} gives no figures for each trial that could be paired."
