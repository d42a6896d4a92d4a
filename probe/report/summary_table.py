"""The tidy summary, rearranged for reading: a row for each condition and a column for each metric."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from probe.analyses.result import Result

# Heading, and whether it is a share. Metrics that are not listed here stay in summary.csv.
METRICS = {
    "accuracy": ("Accuracy", True),
    "auc": ("AUC", False),
    "p_same": ("Answered “same”", True),
    "false_same_rate": ("Wrongly “same”", True),
    "d_prime": ("d′", False),
    "criterion": ("Criterion", False),
}
NOT_SHOWN = {"hit_rate", "excess_over_rotated"}


class Cell(NamedTuple):
    value: str = ""
    interval: str = ""
    paper: str = ""


class Row(NamedTuple):
    condition: str
    n: int
    cells: list[Cell]


class SummaryTable(NamedTuple):
    headings: list[str]
    groups: dict[str, list[Row]]  # by set, and by model if there are several


def summary_table(results: Sequence[Result]) -> SummaryTable:
    present = dict.fromkeys(metric for result in results for metric in result.summary["metric"])
    metrics = [metric for metric in present if metric not in NOT_SHOWN]
    groups: dict[str, list[Row]] = {}
    for result in results:
        published = result.tables.get("paper", pd.DataFrame())
        paper = {(row["stimuli"], row["condition"], row["metric"]): row["value"] for _, row in published.iterrows()}
        for (stimuli, condition), rows in result.summary.groupby(["stimuli", "condition"], sort=False):
            cells = {
                row["metric"]: _cell(row, paper.get((stimuli, condition, row["metric"]))) for _, row in rows.iterrows()
            }
            # Whole sets need no heading each: they are the rows, under their model.
            whole = condition == "all"
            group = " · ".join([result.model] * (len(results) > 1) + [str(stimuli)] * (not whole))
            words = str(stimuli) if whole else result.labels.get(str(condition), str(condition))
            groups.setdefault(group, []).append(Row(words, rows["n"].max(), [cells.get(m, Cell()) for m in metrics]))
    return SummaryTable([METRICS.get(metric, (metric,))[0] for metric in metrics], groups)


def _cell(row: "pd.Series[str]", paper: float | None) -> Cell:
    metric, is_share = row["metric"], METRICS.get(row["metric"], ("", False))[1]

    def number(value: object, unit: str = "") -> str:
        amount = float(str(value))
        return (f"{100 * amount:.1f}{unit}" if is_share else f"{amount:z.{3 if metric == 'auc' else 2}f}").replace(
            "-", "−"
        )

    interval = f"{number(row['low'])} to {number(row['high'])}" if pd.notna(row["low"]) else ""
    printed = "" if paper is None else number(paper, "%") if is_share else f"{paper:.2f}"
    return Cell(number(row["value"], "%"), interval, printed)
