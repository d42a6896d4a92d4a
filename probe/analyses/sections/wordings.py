"""An observer that is asked in words: what it was asked, how much the wording decides, and how often it evades."""

from collections.abc import Callable, Iterator, Mapping

import pandas as pd

from probe.analyses import people, scoring
from probe.analyses.charts import Dots
from probe.analyses.result import Result, TableStyle
from probe.analyses.wording import listing
from probe.metrics import Metric
from probe.observers.api.observer import BOUNDED, LEFT_OUT, Api
from probe.observers.prompted import NEITHER, WORDING, Prompted
from probe.stats.intervals import Estimate
from probe.tasks import NO_ANSWER

MOST = 0.5  # of the probability
MOST_SPREADS = 8
COLUMNS = {
    NEITHER: Metric("On no choice", "The mean probability of a reply that starts with none of the answers.", "%"),
    "unanswered": Metric("No answer", "The share of replies that were refusals, or could not be read.", "%"),
}

Place = tuple[str, str]  # a set and a condition
Found = Mapping[Place, Mapping[str, Mapping[str, Estimate]]]  # by place, reading and metric


def add(result: Result, observer: Prompted, found: Found, plain: list[Place], named: Callable[[str, str], str]) -> None:
    """`plain` has each set's plain condition. `named` gives the summary's name for a reading under a condition."""
    trials, keys = result.trials, list(observer.reading_names)
    if "tested" in trials and "response" in trials:  # a comparison with people, whose answers are among the trials
        trials = trials[trials["tested"].astype(bool)]
    answers = _answers(trials, keys)
    if answers.empty:
        return
    result.folded = result.folded | {WORDING: "By wording"}
    result.tables["wordings"] = _table(observer, trials, answers)
    result.table_styles = result.table_styles | {"wordings": TableStyle("Ways of asking", "listed", COLUMNS)}
    if len(keys) > 1:
        result.details += _spreads(result, found, plain) if found else _spreads_by_set(trials, answers)
        result.charts += _charts(result, found, plain, named)
    if len(comparable := answers[answers.count(axis=1) > 1]):
        disagree = (comparable.nunique(axis=1) > 1).mean()
        which = "trials" if len(comparable) == len(answers) else "trials that several of them answer"
        result.finding += f" The {len(keys)} ways of asking disagree on {disagree:.0%} of the {which}."
    if unread := answers.isna().sum(axis=None):
        result.finding += f" {unread:,} of the {answers.size:,} replies were refusals or could not be read."
    if NEITHER in trials and trials[NEITHER].notna().any():
        _on_neither(result, observer, trials)
    result.details += _of_margins(trials, answers)


def _answers(trials: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """A column for each way of asking, with NaN for no answer."""
    for kind, none in (("decision", NO_ANSWER), ("response", people.NO_ANSWER)):
        if set(columns := [scoring.of_reading(kind, key) for key in keys]) <= set(trials):
            answers = trials[columns].dropna().set_axis(keys, axis=1)
            return answers.mask(answers == none)
    return pd.DataFrame()


def _table(observer: Prompted, trials: pd.DataFrame, answers: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (key, name), way in zip(observer.reading_names.items(), observer.ways, strict=True):
        stand_for = [f"{word} = {choice}" for word, choice in zip(way.words, observer.task.choices, strict=True)]
        said = trials[scoring.of_reading("said", key)].dropna().astype(str).value_counts(normalize=True)
        row: dict[str, object] = {"model": observer.name, "way": name, "text": way.text}
        row["answers"] = None if way.words == observer.task.choices else ", ".join(stand_for)
        row["commonest_reply"] = f"“{scoring.shortened(str(said.index[0]))}” ({said.iloc[0]:.0%})"
        if (column := scoring.of_reading(NEITHER, key)) in trials:
            row[NEITHER] = trials[column].mean()
        if isinstance(observer, Api):
            row["unanswered"] = answers[key].isna().mean()
        rows.append(row)
    return pd.DataFrame(rows).dropna(axis=1, how="all")


def _spreads(result: Result, found: Found, plain: list[Place]) -> Iterator[str]:
    """If the conditions are many, only of the plain ones, and of that in which the accuracies lie farthest apart."""

    def values(place: Place, metric: str) -> list[float]:
        readings = found[place].values()
        return [each[metric].value for each in readings] if all(metric in each for each in readings) else []

    def width(place: Place) -> float:
        return max(values(place, "accuracy")) - min(values(place, "accuracy"))

    for place in dict.fromkeys(found if len(found) <= MOST_SPREADS else [*plain, max(found, key=width)]):
        spreads = [f"accuracy {_span(values(place, 'accuracy'), '.1%')}"]
        if aucs := values(place, "auc"):
            spreads.append(f"AUC {_span(aucs, '.2f')}")
        yield f"Over the ways of asking, on {result.place_in_words(*place)}, {listing(spreads)}."


def _spreads_by_set(trials: pd.DataFrame, answers: pd.DataFrame) -> Iterator[str]:
    """For a suite whose summary has no accuracy by condition, such as a comparison with people."""
    truth = "label" if "decision" in trials else "truth"
    if not {"stimuli", truth} <= set(trials):
        return
    for name, shown in trials.loc[answers.index].groupby("stimuli", sort=False):
        given = answers.loc[shown.index]
        is_right = given.eq(shown[truth], axis=0)
        spreads = [f"accuracy {_span(is_right.mean().tolist(), '.1%')}"]
        if truth == "truth" and "texture" in shown and shown["texture"].notna().all():
            conflicts = shown["truth"] != shown["texture"]
            shapes, textures = is_right[conflicts].sum(), given.eq(shown["texture"], axis=0)[conflicts].sum()
            if (shapes + textures).all():
                spreads.append(f"shape bias {_span((shapes / (shapes + textures)).tolist(), '.1%')}")
        yield f"Over the ways of asking, on all the trials of {name}, {listing(spreads)}."


def _span(values: list[float], form: str) -> str:
    least, most = f"{min(values):{form}}", f"{max(values):{form}}"
    return f"is always {least}" if least == most else f"runs from {least} to {most}"


def _charts(result: Result, found: Found, plain: list[Place], named: Callable[[str, str], str]) -> Iterator[Dots]:
    for name, condition in plain:
        keys = found[name, condition]
        rows = [(name, named(key, condition), f"Wording {key.removeprefix(WORDING)}") for key in keys]
        rows.insert(0, (name, condition, "Pooled"))
        yield Dots(f"{name}, by way of asking", scoring.charted(result.trials), tuple(rows), result.task.chance)


def _on_neither(result: Result, observer: Prompted, trials: pd.DataFrame) -> None:
    on_none = "on neither answer" if len(observer.task.choices) == 2 else "on none of the answers"
    result.details.append(f"On average, {trials[NEITHER].mean():.1%} of the probability falls {on_none}.")
    by_set = trials.groupby("stimuli", sort=False)[NEITHER].mean() if "stimuli" in trials else pd.Series()
    evaded = [f"{share:.0%} on {name}" for name, share in by_set.items() if share > MOST]
    if evaded and (not isinstance(observer, Api) or "margin" in trials):  # an api's answers are what it said
        result.finding += (
            f" Caution: most of the probability falls {on_none} ({listing(evaded, 4)}), so the scores compare replies "
            "that it would seldom give. Read what it said, and try another --wording."
        )
        return
    columns = {name: scoring.of_reading(NEITHER, key) for key, name in observer.reading_names.items()}
    if evaded := [
        name.lower() for name, column in columns.items() if column in trials and trials[column].mean() > MOST
    ]:
        result.details.append(f"Caution: most of the probability falls {on_none} under {listing(evaded, 4)}.")


def _of_margins(trials: pd.DataFrame, answers: pd.DataFrame) -> Iterator[str]:
    """What a server's log-probabilities left open."""
    if BOUNDED in trials and (count := trials[BOUNDED].sum()):
        yield (
            f"For {count:,.0f} of the {answers.size:,} replies, the other answer was not among the listed tokens. It "
            "was given the probability of the least of them, so those margins are nearer to 0 than the true ones."
        )
    if LEFT_OUT in trials and (count := trials[LEFT_OUT].sum()):
        yield (
            f"{count:,.0f} of the {answers.size:,} replies have an answer but no margin, as when they do not start "
            "with it. An AUC is given only where every answered trial has a margin."
        )
