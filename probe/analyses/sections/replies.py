"""The answers to each way of asking, in the columns of a comparison with people."""

import pandas as pd

from probe.analyses import people, scoring
from probe.observers.prompted import NEITHER, Prompted
from probe.tasks import Task


def by_wording(scored: pd.DataFrame, observer: Prompted) -> pd.DataFrame:
    kept = scored.filter(regex=f"^(said_of_|{NEITHER})")
    for key in observer.reading_names:
        if (decisions := scoring.of_reading("decision", key)) in scored:
            kept[scoring.of_reading("response", key)] = in_words(scored[decisions], observer.task)
    return kept


def in_words(decisions: pd.Series[int], task: Task) -> pd.Series[str]:
    return decisions.map(task.words).fillna(people.NO_ANSWER)
