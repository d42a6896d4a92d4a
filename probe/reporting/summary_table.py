"""The tidy summary, rearranged for reading: a row for each condition and a column for each metric."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from probe.analyses.result import Result, stack


class Metric(NamedTuple):
    heading: str
    decimals: int = 2
    unit: str = ""  # a share is shown in percent or in points


METRICS = {
    "accuracy": Metric("Accuracy", 1, "%"),
    "auc": Metric("AUC", 3),
    "p_same": Metric("Answered “same”", 1, "%"),
    "false_same_rate": Metric("Wrongly “same”", 1, "%"),
    "as_taught": Metric("As taught", 1, "%"),
    "d_prime": Metric("d′"),
    "criterion": Metric("Criterion"),
    "refit_accuracy": Metric("Refitted", 1, "%"),
    "grid_effect": Metric("Grid effect", 1, " pts"),
    "phase_effect": Metric("Phase effect", 1, " pts"),
    "distance_effect": Metric("Far minus near", 1, " pts"),
    "weight": Metric("Weight", 1, " pts"),
    "agreement": Metric("Agreement", 1, "%"),
    "mean_cosine": Metric("Mean cosine", 3),
    "object_cosine": Metric("Cosine of objects", 3),
    "gain_over_label": Metric("Gain over the label", 1, " pts"),
    "error_auc": Metric("AUC for errors", 3),
    "kappa": Metric("Kappa", 3),
    "kappa_min": Metric("Least kappa"),
    "kappa_max": Metric("Most kappa"),
    "js_classwise": Metric("Class-wise JS", 3),
    "js_interclass": Metric("Inter-class JS", 3),
    "shape_bias": Metric("Shape bias", 1, "%"),
    "sets_predicted": Metric("Sets predicted", 1, "%"),
    "within": Metric("Own object", 1, "%"),
    "partner": Metric("Partner", 1, "%"),
    "partner_lead": Metric("Partner minus own", 1, " pts"),
    "other_pair": Metric("Other pair", 1, "%"),
    "background": Metric("Background", 1, "%"),
    "prefix": Metric("Prefix tokens", 1, "%"),
    "corresponding_same": Metric("Corresponding, “same”", 1, "%"),
    "corresponding_different": Metric("Corresponding, “different”", 1, "%"),
    "rollout_objects": Metric("Rollout: objects", 1, "%"),
    "rollout_background": Metric("Background", 1, "%"),
    "rollout_prefix": Metric("Prefix tokens", 1, "%"),
    "onset_layer": Metric("First layer to favour the partner", 0),
    "faithfulness": Metric("Faithfulness", 1, " pts"),
    "deletion": Metric("Deletion", 1, "%"),
    "insertion": Metric("Insertion", 1, "%"),
    "over_ink": Metric("Over the ink order", 1, " pts"),
    "on_objects": Metric("On the objects", 1, "%"),
    "like_shuffled": Metric("Like shuffled weights"),
    "completeness_error": Metric("Completeness error", 1, "%"),
    "gap": Metric("Gap"),
    "shift": Metric("Shift"),
    "shift_to_same": Metric("Shift to “same”"),
    "shift_to_different": Metric("Shift to “different”"),
    "recovered": Metric("Recovered", 1, "%"),
    "recovered_to_same": Metric("To “same”", 1, "%"),
    "recovered_to_different": Metric("To “different”", 1, "%"),
    "minus_random": Metric("Minus random heads", 1, " pts"),
    "turned": Metric("Counterfactual", 1, "%"),
    "turned_control": Metric("Control", 1, "%"),
    "over_control": Metric("Over the control", 1, " pts"),
    "probe_accuracy": Metric("Probe accuracy", 1, "%"),
}
# These stay in summary.csv: the page says them in words, or draws them.
NOT_SHOWN = {
    "hit_rate",
    "excess_over_rotated",
    "refit_gain",
    "margin_same",
    "margin_different",
    "over_random",
    "after_deletion",
    "after_insertion",
    "class_shape_bias",
    "shape_or_texture",
    # These only pick the heads to patch, and can be far from the exact effect.
    "estimated_shift",
    "estimated_recovered",
}
# Rows whose condition names a place in the model are many, so their tables start folded.
PLACES = {"layer_": "By layer", "stage_": "By stage", "head_": "By head"}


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
    folded: str = ""  # the line that opens it


def summary_tables(results: Sequence[Result]) -> list[SummaryTable]:
    parts = []
    for result in results:
        summary = result.summary.assign(model=result.model if len(results) > 1 else "", paper=float("nan"))
        if result.summary["model"].nunique() > 1:  # observers are then the rows, under the heading of their set
            whose = f"{result.model} · " if len(results) > 1 else ""
            summary = summary.assign(model=whose + result.summary["stimuli"], stimuli=result.summary["model"])
        if len(published := result.tables.get("paper", ())):
            keys = ["stimuli", "condition", "metric"]
            summary["paper"] = summary[keys].merge(pd.DataFrame(published), how="left", on=keys)["value"].to_numpy()
        parts.append(summary)
    return _tables(stack(parts), {key: words for result in results for key, words in result.labels.items()}, METRICS)


def difference_tables(differences: pd.DataFrame, labels: Mapping[str, str]) -> list[SummaryTable]:
    in_points = {name: metric._replace(unit=metric.unit and " pts") for name, metric in METRICS.items()}
    named = differences.assign(model=[f"{a} − {b}" for a, b in differences[["model", "minus"]].to_numpy()])
    if "kappa" in set(named["metric"]):  # as in the summary, observers are the rows
        named = named.assign(model=named["stimuli"], stimuli=named["model"])
    return _tables(named.assign(paper=float("nan")), labels, in_points)


def _tables(summary: pd.DataFrame, labels: Mapping[str, str], metrics: Mapping[str, Metric]) -> list[SummaryTable]:
    """Conditions that lead with the same metric share a table."""
    by_lead: dict[tuple[str, str], list[Any]] = {}
    shown = summary[~summary["metric"].isin(NOT_SHOWN)]
    for (model, stimuli, condition), rows in shown.groupby(["model", "stimuli", "condition"], sort=False):
        cells = {row["metric"]: _cell(row, metrics) for row in rows.to_dict("records")}
        place = next((words for start, words in PLACES.items() if str(condition).startswith(start)), "")
        by_lead.setdefault((place, next(iter(cells))), []).append(
            (str(model), str(stimuli), str(condition), rows["n"].max(), cells)
        )
    tables = ((place, _table(entries, labels, metrics)) for (place, _), entries in by_lead.items())
    named = (
        table._replace(folded=place and f"{place}: {', '.join(table.headings[:4]).lower()}") for place, table in tables
    )
    return sorted(named, key=lambda table: bool(table.folded))


def _table(entries: list[Any], labels: Mapping[str, str], metrics: Mapping[str, Metric]) -> SummaryTable:
    columns = list(dict.fromkeys(metric for *_, cells in entries for metric in cells))
    # With one condition, the sets are the rows and need no heading each.
    one_condition = len({condition for _, _, condition, _, _ in entries}) == 1
    groups: dict[str, list[Row]] = {}
    for model, stimuli, condition, n, cells in entries:
        words = labels.get(condition, "" if condition == "all" else condition)
        heading, name = (words, stimuli) if one_condition else (stimuli, words or "All")
        row = Row(name, n, [cells.get(metric, Cell()) for metric in columns])
        groups.setdefault(" · ".join(filter(None, [model, heading])), []).append(row)
    return SummaryTable([metrics.get(metric, Metric(metric)).heading for metric in columns], groups)


def _cell(row: Mapping[Any, Any], metrics: Mapping[str, Metric]) -> Cell:
    metric = metrics.get(row["metric"], Metric(""))

    def number(value: float, decimals: int = metric.decimals) -> str:
        return f"{value * (100 if metric.unit else 1):z.{decimals}f}".replace("-", "−")

    if pd.isna(row["value"]):
        return Cell("undefined")
    interval = f"{number(row['low'])} to {number(row['high'])}" if pd.notna(row["low"]) else ""
    printed = number(row["paper"], 2 if row["metric"] == "auc" else metric.decimals) + metric.unit
    return Cell(number(row["value"]) + metric.unit, interval, printed if pd.notna(row["paper"]) else "")
