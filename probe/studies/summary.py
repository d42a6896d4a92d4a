"""The study as a result of its own: its claims, the train-by-test matrix, and what became of each run."""

from collections.abc import Iterator
from statistics import median

import pandas as pd
from msgspec.structs import replace

from probe import provenance
from probe.analyses import Result
from probe.analyses.charts import Heatmap
from probe.analyses.result import SUMMARY_COLUMNS, TableStyle, stack
from probe.analyses.wording import listing
from probe.metrics import Metric
from probe.studies import claims as study_claims
from probe.studies.jobs import Outcomes
from probe.studies.plan import Plan

SELECTION = (
    "Where hyperparameters were searched, each candidate was trained with the first seed. The one with the highest "
    "validation accuracy, then the lowest validation loss, was trained with the other seeds; test data played no part."
)
TRIALS = {
    True: "Every run was tested on the same trials, with no object that any run had trained or validated on.",
    False: "Each run was tested on all the objects that it had not itself trained or validated on.",
}
NOT_TRAINED = "as it is"  # in place of a training set
CELL = ["model", "trained_on", "tested_on"]
MOST_COLUMNS = 6  # that a heatmap can show its small print in
METRICS = {"accuracy": "Accuracy", "auc": "AUC"}
TABLE_STYLES = {
    "claims": TableStyle(role="leading"),
    "development_claims": TableStyle("On development sets", role="leading"),
    "stimuli": TableStyle(always_open=True),
    "matrix": TableStyle(
        "Each seed",
        columns={
            "accuracy": Metric("Accuracy", "That of this seed.", "%"),
            "median": Metric("Median", "The median accuracy over the seeds.", "%"),
            "paper": Metric("Paper", "The accuracy that the paper gives.", "%"),
            "auc": Metric("AUC", "That of this seed.", decimals=3),
            "paper_auc": Metric("Paper’s AUC", "The AUC that the paper gives.", decimals=2),
        },
    ),
    "runs": TableStyle(columns={"validation_accuracy": Metric("Validation accuracy", "At the last check.", "%")}),
}


def summarise(plan: Plan, passed_over: Outcomes, chosen: Outcomes) -> Result:
    runs = pd.DataFrame(
        {
            "run": run.full_name,
            "validation_accuracy": outcome.validation.accuracy if outcome.validation else float("nan"),
            "status": "failed" if outcome.failure else status,
        }
        for status, group in (("analysed", chosen), ("not selected", passed_over))
        for run, outcome in group
    )
    failures = [
        f"{run.full_name} failed. {outcome.failure}" for run, outcome in [*passed_over, *chosen] if outcome.failure
    ]
    by_group: dict[str, list[Result]] = {}
    for run, outcome in chosen:
        by_group.setdefault(run.group, []).extend(outcome.results)
    development, matrix = plan.development_sets, _matrix(chosen)
    claims, guided = (
        study_claims.verdicts(each, by_group) for each in study_claims.apart(plan.file.claims, development)
    )
    developed = matrix["tested_on"].isin(development)
    findings = [study_claims.in_words(claims)] if len(claims) else [_finding(matrix[~developed], chosen)]
    if len(guided):
        findings.append(f"On development sets, {study_claims.in_words(guided)}")
    if failures:
        findings.append(f"{len(failures)} of {len(runs)} runs failed.")
    method = [f"{SELECTION} {TRIALS[plan.file.same_trials]}"]
    if plan.file.claims:
        method.append(study_claims.METHOD)
    tested = [result for results in by_group.values() for result in results if result.analysis == "generalization"]
    return Result(
        analysis="study",
        model="study",
        title="Study",
        finding=" ".join(findings),
        details=plan.file.about,
        summary=pd.DataFrame(columns=SUMMARY_COLUMNS),
        trials=pd.DataFrame(),
        method=method,
        skipped=plan.skipped + failures,
        charts=[
            *_charts(matrix[~developed], chosen),
            *(replace(chart, caption=development_note(development)) for chart in _charts(matrix[developed], chosen)),
        ],
        tables={
            "claims": claims,
            **({"development_claims": guided} if len(guided) else {}),
            "stimuli": stack(result.tables["stimuli"] for result in tested).drop_duplicates(),
            "matrix": matrix,
            "runs": runs.sort_values("run", ignore_index=True),
        },
        table_styles=dict(TABLE_STYLES),
        provenance={"command": provenance.command()},
    )


def development_note(names: list[str]) -> str:
    return f"Development sets: {listing(names)}. They guided the design, so they are not evidence that it transfers."


def _matrix(chosen: Outcomes) -> pd.DataFrame:
    rows = []
    for run, outcome in chosen:
        for result in (result for result in outcome.results if result.analysis == "generalization"):
            ours = result.summary.query("condition == 'all'").set_index(["stimuli", "metric"])["value"]
            theirs = result.published.set_index(["stimuli", "metric"])["value"]
            for name in result.summary["stimuli"].unique():
                values = [table.get((name, metric), float("nan")) for metric in METRICS for table in (ours, theirs)]
                rows.append((run.start.name, run.trained_on or NOT_TRAINED, name, run.seed, *values))
    matrix = pd.DataFrame(rows, columns=[*CELL, "seed", "accuracy", "paper", "auc", "paper_auc"])
    matrix.insert(5, "median", matrix.groupby(CELL)["accuracy"].transform("median"))
    return matrix.iloc[matrix.groupby(CELL, sort=False).ngroup().argsort(kind="stable")].reset_index(drop=True)


def _charts(matrix: pd.DataFrame, chosen: Outcomes) -> Iterator[Heatmap]:
    """Training set by test set; or, where both the objects and the trials were varied, one by the other."""
    sizes = pd.DataFrame(
        {"trained_on": run.trained_on, "set": run.trained_on.rpartition("/")[0], **run.training_set.varied}
        for run, _ in chosen
        if run.training_set and len(run.training_set.varied) == 2
    ).drop_duplicates()
    if len(sizes):
        for (model, trained_on, name), cells in matrix.merge(sizes).groupby(["model", "set", "tested_on"], sort=False):
            yield _heatmap(f"{model}: {trained_on} to {name}", cells, "accuracy", "objects", "trials")
        matrix = matrix[~matrix["trained_on"].isin(sizes["trained_on"])]
    for metric in METRICS:
        for title, cells in matrix.dropna(subset=metric).groupby("model", sort=False):
            tall = cells["tested_on"].nunique() > max(MOST_COLUMNS, cells["trained_on"].nunique())
            down, across = ("tested_on", "trained_on") if tall else ("trained_on", "tested_on")
            yield _heatmap(f"{title}: {METRICS[metric]}", cells, metric, down, across)


def _heatmap(title: str, cells: pd.DataFrame, metric: str, down: str, across: str) -> Heatmap:
    rows, columns = cells[down].unique(), cells[across].unique()
    by_cell = dict(iter(cells.groupby([down, across])))
    grid = [[by_cell.get((row, column), cells[:0]) for column in columns] for row in rows]

    def text(cell: pd.DataFrame) -> str:
        values, published = 100 * cell[metric], 100 * cell["paper" if metric == "accuracy" else "paper_auc"].dropna()
        seeds = " ".join(f"{value:.0f}" for value in values) if len(values) > 1 else ""
        lines = [f"{median(values):.1f}" if len(values) else "", seeds, *(f"paper {x:.3g}" for x in published[:1])]
        return "\n".join(filter(None, lines))

    return Heatmap(
        title,
        row_label=down.replace("_", " ").capitalize(),
        column_label=across.replace("_", " ").capitalize(),
        rows=tuple(map(str, rows)),
        columns=tuple(map(str, columns)),
        values=tuple(tuple(float(median(cell[metric])) if len(cell) else None for cell in row) for row in grid),
        texts=tuple(tuple(map(text, row)) for row in grid),
        caption="In percent: the median over seeds, with each seed and the paper’s value below it.",
        palest=0.45,
    )


def _finding(matrix: pd.DataFrame, chosen: Outcomes) -> str:
    if matrix.empty:
        count = sum(bool(outcome.results) for _, outcome in chosen)
        return f"{count} of {len(chosen)} models could be analysed." if count else "No run could be analysed."
    cells = matrix.drop_duplicates(CELL)
    elsewhere = cells[
        cells["trained_on"].str.replace("-aligned|/.*", "", regex=True)
        != cells["tested_on"].str.replace("-aligned", "")
    ]
    scores = (elsewhere if len(elsewhere) else cells).groupby(["model", "trained_on"])["median"].mean()
    where = "the sets it was not trained on" if len(elsewhere) else "unseen objects of that set"
    best = scores.reset_index().sort_values("median", kind="stable").iloc[-1]
    rank = f", the best of {len(scores)} combinations" if len(scores) > 1 else ""
    if best["trained_on"] == NOT_TRAINED:
        own = cells[(cells["model"] == best["model"]) & (cells["trained_on"] == NOT_TRAINED)]
        return f"{best['model']} averages {best['median']:.1%} on {listing(list(own['tested_on']))}{rank}."
    return f"Trained on {best['trained_on']}, {best['model']} averages {best['median']:.1%} on {where}{rank}."
