"""Does the cosine threshold that was fitted on one set suit the others?"""

from collections.abc import Mapping

import pandas as pd

from probe.analyses import scoring
from probe.analyses.charts import Heatmap
from probe.analyses.result import Result, stack, summary_rows
from probe.analyses.wording import percent
from probe.observers.cosine_rules import COSINE, THRESHOLD
from probe.stats.intervals import Estimate

START = "threshold_of_"
CAPTION = "Accuracy on each set with each set’s threshold, which is in brackets. The diagonal is the observer’s own."


def add(result: Result, scored: Mapping[tuple[str, str], pd.DataFrame]) -> None:
    """`scored` has the plain condition of each set."""
    sets = {name: trials for (name, _), trials in scored.items() if THRESHOLD in trials}
    thresholds = {name: float(trials[THRESHOLD].iloc[0]) for name, trials in sets.items()}
    if len(set(thresholds.values())) < 2:
        return
    accuracy = {
        (source, name): _accuracy(trials, None if source == name else threshold)
        for source, threshold in thresholds.items()
        for name, trials in sets.items()
    }
    rows = [summary_rows(name, START + source, {"accuracy": each}) for (source, name), each in accuracy.items()]
    result.summary = stack([result.summary, *rows])
    result.labels = result.labels | {START + name: f"With the threshold of {name}" for name in sets}
    result.folded = result.folded | {START: "With each set’s threshold"}

    values = tuple(tuple(accuracy[source, name].value for name in sets) for source in sets)
    texts = tuple(tuple(f"{value:.0%}" for value in row) for row in values)
    sources = tuple(f"{name} ({threshold:.3f})" for name, threshold in thresholds.items())
    title = "One set’s threshold on another"
    result.charts.append(Heatmap(title, "Fitted on", "Tested on", sources, tuple(sets), values, texts, CAPTION, 0.5))

    carried = [pair for pair in accuracy if pair[0] != pair[1]]
    source, name = max(carried, key=lambda pair: accuracy[pair[1], pair[1]].value - accuracy[pair].value)
    result.details.append(
        f"Each set has a threshold of its own. Another set’s does worst on {name}, where that of {source} gives "
        f"{percent(accuracy[source, name])}, against {percent(accuracy[name, name])} with its own."
    )


def _accuracy(trials: pd.DataFrame, threshold: float | None) -> Estimate:
    """Without a threshold, that of the answers as given, whose fit left each trial's objects out."""
    if threshold is not None:
        trials = trials.assign(decision=(trials[COSINE] > threshold).astype(int))
    return scoring.measure(trials.drop(columns="margin"))["accuracy"]
