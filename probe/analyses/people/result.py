"""A table of answers becomes a Result."""

from collections.abc import Sequence

import pandas as pd

from probe.analyses.people import NO_ANSWER, charts, estimates, text
from probe.analyses.people.experiment import Experiment
from probe.analyses.people.metrics import METRICS
from probe.analyses.result import SUMMARY_COLUMNS, Result, TableStyle, stack

TABLE_STYLES = {
    "differences": TableStyle(role="differences"),
    "observers": TableStyle(columns={"accuracy": METRICS["accuracy"]}),
    **dict.fromkeys(["pairs", "confusion", "missing"], TableStyle(role="saved")),
}


def assemble(answers: pd.DataFrame, analysis: str, notices: Sequence[str] = (), brief: bool = False) -> Result:
    """`brief` leaves out what a same-different suite already shows."""
    experiments = [Experiment(part) for _, part in answers.groupby("stimuli", sort=False)]
    tuned = answers.filter(["observer", "tuned_from"]).drop_duplicates().dropna()
    tuned_from = dict(tuned.to_numpy().tolist()) if "tuned_from" in tuned else {}
    parts = [_part(each, {a: b for a, b in tuned_from.items() if a in each.tested}, brief) for each in experiments]
    leads = [part.finding for part in parts]
    tables = {name: stack(part.tables[name] for part in parts) for name in parts[0].tables}
    names = list(dict.fromkeys(name for each in experiments for name in each.tested if name not in tuned_from.values()))
    if "differences" in tables:
        tables["differences"].insert(2, "analysis", analysis)
    return Result(
        analysis=analysis,
        model=", ".join(names) if len(names) <= 3 else f"{len(names)} observers",
        title=parts[0].title,
        finding=leads[0],
        details=leads[1:] + [line for part in parts for line in part.details],
        summary=stack(part.summary for part in parts).assign(analysis=analysis)[SUMMARY_COLUMNS],
        trials=answers.reset_index(drop=True),
        method=text.method(experiments),
        skipped=[*notices, *(line for part in parts for line in part.skipped)],
        charts=[chart for part in parts for chart in part.charts],
        metrics=METRICS,
        tables=tables,
        table_styles={name: style for name, style in TABLE_STYLES.items() if name in tables},
    )


def _part(experiment: Experiment, tuned_from: dict[str, str], brief: bool) -> Result:
    summary, pairs = estimates.summary(experiment), estimates.pairs(experiment)
    finding, *details = text.findings(experiment, summary, list(tuned_from.values()))
    drawn = [*charts.kappas(experiment, summary), *charts.kappa_matrix(experiment, pairs)]
    tables = {"pairs": pairs}
    if not brief:
        drawn += [*charts.shape_bias(experiment, summary), *charts.confusions(experiment)]
        tables |= {
            "differences": estimates.differences(experiment, tuned_from),
            "observers": _observers(experiment),
            "confusion": _by_observer(experiment, {name: _cells(experiment, name) for name in experiment.reported}),
            "missing": _by_observer(experiment, experiment.missing),
        }
        details += [text.tuning(*pair, summary, tables["differences"]) for pair in tuned_from.items()]
    return Result(
        title="Comparison with people" if experiment.people else "Consistency between models",
        finding=finding,
        details=[*details, *text.undefined(experiment, summary, pairs)],
        summary=summary,
        trials=pd.DataFrame(),
        skipped=text.missing(experiment),
        charts=drawn,
        tables=tables,
    )


def _observers(experiment: Experiment) -> pd.DataFrame:
    unanswered = [*experiment.categories, NO_ANSWER].index(NO_ANSWER)
    return pd.DataFrame(
        {
            "stimuli": experiment.name,
            "observer": name,
            "counted_as": "a person" if name in experiment.people else "a model",
            "trials_used": shown.sum(),
            "unanswered": (experiment.responses[name] == unanswered).sum(),
            "accuracy": (~experiment.wrong(name)).sum() / shown.sum() if shown.any() else float("nan"),
        }
        for name, shown in experiment.shown.items()
    )


def _cells(experiment: Experiment, name: str) -> pd.DataFrame:
    cells = estimates.confusion(experiment, name).melt(value_name="count", ignore_index=False).reset_index()
    return cells[cells["count"] > 0]


def _by_observer(experiment: Experiment, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    named = (table.assign(stimuli=experiment.name, observer=name) for name, table in tables.items())
    return stack(table[["stimuli", "observer", *table.columns[:-2]]] for table in named)
