"""Before and after: how two groups of runs differ in their answers, their layers and their heads."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from probe.analyses import Result
from probe.analyses.charts import Chart, HeadGrid, Heatmap
from probe.analyses.result import SUMMARY_COLUMNS, TableStyle, stack
from probe.analyses.wording import listing
from probe.metrics import Metric
from probe.stats.evidence import LEAST_TRIALS, widening
from probe.studies.jobs import Outcomes
from probe.studies.schema import Change
from probe.tasks import SAME_DIFFERENT

ROW = ["analysis", "stimuli", "condition", "metric"]
FIGURES = ["value", "low", "high", "n"]
# By analysis, metric and the ending of the condition.
OF_LAYERS = {
    ("attention", "partner", ""): "attention to the partner",
    ("patching", "recovered", "_partner"): "gap recovered at the partner",
    ("patching", "recovered", "_prefix"): "gap recovered at the prefix tokens",
}
OF_HEADS = {
    ("attention", "partner"): "attention to the partner",
    ("attention", "corresponding_same"): "attention to the corresponding patch",
    ("patching", "recovered"): "gap recovered",
}
LISTED = 5
HEADS_TABLE = "heads that changed most"
HEADS_STYLE = TableStyle(
    columns={
        "before": Metric("Before", "The median over the paired runs.", "%"),
        "after": Metric("After", "The median over the paired runs.", "%"),
        "change": Metric("Change", "The median of the pairs’ own changes.", "points"),
    }
)
METHOD = (
    "Each run before is paired with each run after that started from the same weights, so a head’s number names the "
    "same head in both. “Before” and “after” are medians over the paired runs, and a change is the median of the "
    "pairs’ own changes. A set or a head is named only if it moved the same way in every pair, and by more than the "
    "two runs’ intervals allow, once those are widened for the number of sets or heads. A head’s recovered gap is "
    "compared only if it was patched exactly in both. Each run’s intervals are in its own section."
)


def compare(change: Change, chosen: Outcomes, development_sets: Sequence[str]) -> Result:
    before, after = (_values(group, chosen) for group in (change.before, change.after))
    pairs = before.merge(after, on=[*ROW, "start"], suffixes=("_before", "_after"))
    pairs["change"] = pairs["value_after"] - pairs["value_before"]
    pairs = pairs.dropna(subset="change")
    pairs["direction"] = _reliable_direction(pairs)
    rows = pairs.groupby(ROW, sort=False, as_index=False).agg(
        before=("value_before", "median"),
        after=("value_after", "median"),
        change=("change", "median"),
        least=("direction", "min"),
        most=("direction", "max"),
        runs_before=("seed_before", "nunique"),
        runs_after=("seed_after", "nunique"),
    )
    rows["reliable"] = rows["least"] * rows["most"] > 0
    skipped = []
    if pairs["start"].nunique() > 1:
        rows = rows[~rows["condition"].str.startswith("head_")]
        skipped = ["Heads are not compared, since those of two random starts do not correspond. Use one seed."]
    heads = stack(_most_changed(part, words) for part, words in _of_heads(rows))
    behaviour = rows.query("analysis == 'generalization' and condition == 'all'")
    return Result(
        analysis="changes",
        model=f"{change.after} − {change.before}",
        title="Before and after",
        finding=_finding(change, behaviour[~behaviour["stimuli"].isin(development_sets)]),
        details=[*_heads_in_words(heads)],
        summary=pd.DataFrame(columns=SUMMARY_COLUMNS),
        trials=pd.DataFrame(),
        method=[METHOD],
        skipped=skipped,
        charts=[*_layer_charts(rows), *_head_charts(rows)],
        tables={HEADS_TABLE: heads},
        table_styles={HEADS_TABLE: HEADS_STYLE},
    )


def _values(group: str, chosen: Outcomes) -> pd.DataFrame:
    own = [
        result.summary[result.summary["model"] == result.model].assign(
            seed=run.seed, start=run.seed if run.start.is_random else 0
        )
        for run, outcome in chosen
        for result in outcome.results
        if run.group == group
    ]
    keys = dict.fromkeys(ROW, str) | {"seed": int, "start": int}
    return stack(own).reindex(columns=[*keys, *FIGURES]).astype(keys | dict.fromkeys(FIGURES, float))


def _reliable_direction(pairs: pd.DataFrame) -> pd.Series[float]:
    """1 for a rise and -1 for a fall that the two runs' intervals cannot explain, and otherwise 0."""
    rises = pairs["change"] > 0
    # Each interval counts on the side that faces the other run.
    before = (pairs["high_before"].where(rises, pairs["low_before"]) - pairs["value_before"]).abs()
    after = (pairs["low_after"].where(rises, pairs["high_after"]) - pairs["value_after"]).abs()
    trials = pairs[["n_before", "n_after"]].min(axis=1)
    # Sets compete with each other for a mention, and a set's heads do.
    of_sets = pairs.groupby(["analysis", "condition", "metric"])["stimuli"].transform("nunique")
    of_heads = pairs.groupby(["analysis", "stimuli", "metric"])["condition"].transform("nunique")
    among = of_heads.where(pairs["condition"].str.startswith("head_"), of_sets)
    reach = np.hypot(before, after) * [widening(*each) for each in zip(trials, among, strict=True)]
    return (2.0 * rises - 1).where((pairs["change"].abs() > reach) & (trials >= LEAST_TRIALS), 0)


def _located(rows: pd.DataFrame, analysis: str, metric: str, place: str) -> Iterator[pd.DataFrame]:
    """For each set, the rows whose condition matches `place`, with its named groups as numbers."""
    rows = rows[(rows["analysis"] == analysis) & (rows["metric"] == metric)]
    numbers = rows["condition"].str.extract(f"^{place}$").dropna().astype(int)
    return (part for _, part in rows.join(numbers, how="inner").groupby("stimuli", sort=False))


def _of_heads(rows: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, str]]:
    for measure, words in OF_HEADS.items():
        yield from ((part, words) for part in _located(rows, *measure, r"head_(?P<layer>\d+)_(?P<head>\d+)"))


def _most_changed(heads: pd.DataFrame, words: str) -> pd.DataFrame:
    steady = heads[heads["reliable"]].sort_values("change", key=abs, ascending=False)[:LISTED]
    named = steady.assign(measure=words, head=[f"{a}.{b}" for a, b in steady[["layer", "head"]].to_numpy()])
    return named[["stimuli", "measure", "head", "before", "after", "change", "runs_before", "runs_after"]]


def _heads_in_words(heads: pd.DataFrame) -> Iterator[str]:
    for (name, words), part in heads.groupby(["stimuli", "measure"], sort=False) if len(heads) else ():
        moves = [f"{row.head} ({row.before:z.0%} to {row.after:z.0%})" for row in part[:3].itertuples()]
        yield f"{name}: {words} changed reliably, and most in {'heads' if moves[1:] else 'head'} {listing(moves)}."


def _layer_charts(rows: pd.DataFrame) -> Iterator[Chart]:
    for (analysis, metric, ending), words in OF_LAYERS.items():
        for part in _located(rows, analysis, metric, rf"(?:layer|stage)_(?P<layer>\d+){ending}"):
            values: Sequence[Sequence[float]] = part[["before", "after"]].to_numpy().tolist()
            yield Heatmap(
                f"{part['stimuli'].iloc[0]}: {words}",
                row_label="Layer",
                column_label="",
                rows=tuple(map(str, part["layer"])),
                columns=("Before", "After"),
                values=tuple(map(tuple, values)),
                texts=tuple(tuple(f"{100 * value:z.0f}" for value in row) for row in values),
                caption="By layer, in percent.",
            )


def _head_charts(rows: pd.DataFrame) -> Iterator[Chart]:
    for part, words in _of_heads(rows):
        grid = part.pivot_table("change", "layer", "head")
        grid = grid.reindex(index=range(part["layer"].max() + 1), columns=range(part["head"].max() + 1))
        caption = "By head: after minus before. Grey heads were not measured in both."
        yield HeadGrid.of(f"{part['stimuli'].iloc[0]}: {words}", grid.to_numpy(), caption)


def _finding(change: Change, behaviour: pd.DataFrame) -> str:
    sets = behaviour[behaviour["metric"] == "accuracy"].sort_values("change", kind="stable")
    if sets.empty:
        return f"{change.before} and {change.after} have no runs that share their starting weights and a test set."
    moved = sets[sets["reliable"]]
    ends = {"gains": moved[moved["change"] > 0][-1:], "loses": moved[moved["change"] < 0][:1]}
    moves = [
        f"{verb} most on {row.stimuli} ({row.before:.1%} to {row.after:.1%})"
        for verb, end in ends.items()
        for row in end.itertuples()
    ]
    before, after = (
        "one run" if count == 1 else f"the median of {count} runs"
        for count in sets[["runs_before", "runs_after"]].max()
    )
    verdict = " and ".join(moves) or "does not reliably change on any set"
    words = f"From {change.before} ({before}) to {change.after} ({after}), accuracy {verdict}."
    named = behaviour[behaviour["stimuli"].isin(pd.concat(ends.values())["stimuli"])]
    return " ".join([words, *_single_answers(named)])


def _single_answers(behaviour: pd.DataFrame) -> Iterator[str]:
    """With the AUC, since such a change of accuracy may be that of the threshold alone."""
    for name, part in behaviour.groupby("stimuli", sort=False):
        figures = {when: dict(zip(part["metric"], part[when], strict=True)) for when in ("before", "after")}
        for when, own in figures.items():
            if own.get("p_same") in SAME_DIFFERENT.labels:
                auc = f", with AUC {own['auc']:.2f}" if "auc" in own else ""
                yield f"{when.capitalize()}, every answer on {name} is “{SAME_DIFFERENT.words[own['p_same']]}”{auc}."
