"""The study as a result of its own: the train-by-test matrix, and what became of each run."""

from collections.abc import Sequence
from statistics import median

import pandas as pd

from probe import provenance
from probe.analyses import Result
from probe.analyses.charts import Heatmap
from probe.analyses.result import SUMMARY_COLUMNS, stack
from probe.training.jobs import Outcome
from probe.training.study_plan import Run

METHOD = (
    "Where hyperparameters were searched, each candidate was trained with the first seed. The one with the highest "
    "validation accuracy, then the lowest validation loss, was trained with the other seeds; test data played no "
    "part. Every run was tested on the same trials, with no object that any run had trained or validated on."
)


def summarise(passed_over: Sequence[tuple[Run, Outcome]], chosen: Sequence[tuple[Run, Outcome]]) -> Result:
    matrix = _matrix(chosen)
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
    sets = stack(outcome.results[0].tables["stimuli"] for _, outcome in chosen if outcome.results)
    return Result(
        analysis="study",
        model="study",
        title="Study",
        finding=_finding(matrix) + (f" {len(failures)} of {len(runs)} runs failed." if failures else ""),
        summary=pd.DataFrame(columns=SUMMARY_COLUMNS),
        trials=pd.DataFrame(),
        method=[METHOD],
        skipped=failures,
        charts=[_chart(str(model), cells) for model, cells in matrix.groupby("model", sort=False)],
        tables={
            "stimuli": sets.drop_duplicates(),
            "matrix": matrix,
            "runs": runs.sort_values("run", ignore_index=True),
        },
        provenance={"command": provenance.command()},
    )


def _matrix(chosen: Sequence[tuple[Run, Outcome]]) -> pd.DataFrame:
    rows = []
    for run, outcome in chosen:
        for result in (result for result in outcome.results if result.analysis == "generalization"):
            published = result.tables["paper"].query("metric == 'accuracy'").set_index("stimuli")["value"]
            for name, value in result.summary.query("metric == 'accuracy'")[["stimuli", "value"]].to_numpy():
                rows.append((run.model, run.training_set, name, run.seed, value, published.get(name, float("nan"))))
    cell = ["model", "trained_on", "tested_on"]
    matrix = pd.DataFrame(rows, columns=[*cell, "seed", "accuracy", "paper"])
    matrix.insert(5, "median", matrix.groupby(cell)["accuracy"].transform("median"))
    return matrix.iloc[matrix.groupby(cell, sort=False).ngroup().argsort(kind="stable")].reset_index(drop=True)


def _chart(model: str, cells: pd.DataFrame) -> Heatmap:
    rows, columns = tuple(cells["trained_on"].unique()), tuple(cells["tested_on"].unique())
    seeds = cells.groupby(["trained_on", "tested_on"])["accuracy"].agg(list).to_dict()
    grid = [[seeds.get((row, column), []) for column in columns] for row in rows]

    def text(values: list[float]) -> str:
        each = " ".join(f"{100 * value:.0f}" for value in values) if len(values) > 1 else ""
        return f"{100 * median(values):.1f}\n{each}".strip() if values else ""

    return Heatmap(
        model,
        "Trained on",
        "Tested on",
        rows,
        columns,
        values=tuple(tuple(median(values) if values else None for values in row) for row in grid),
        texts=tuple(tuple(map(text, row)) for row in grid),
        caption="Accuracy in percent: the median over seeds, with each seed below it.",
        palest=0.45,
    )


def _finding(matrix: pd.DataFrame) -> str:
    if matrix.empty:
        return "No run could be analysed."
    cells = matrix.drop_duplicates(["model", "trained_on", "tested_on"])
    elsewhere = cells[cells["trained_on"] != cells["tested_on"]]
    scores = (elsewhere if len(elsewhere) else cells).groupby(["model", "trained_on"])["median"].mean()
    where = "the sets it was not trained on" if len(elsewhere) else "unseen objects of that set"
    best = scores.reset_index().sort_values("median", kind="stable").iloc[-1]
    rank = f", the best of {len(scores)} combinations" if len(scores) > 1 else ""
    return f"Trained on {best['trained_on']}, {best['model']} averages {best['median']:.1%} on {where}{rank}."
