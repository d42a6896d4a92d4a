"""Rows from several files become one table of answers. What is ambiguous is refused, and the rest is named."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd

from probe.analyses.people import NO_ANSWER, TRIAL, WHOLE
from probe.analyses.people.text import some
from probe.analyses.people.trial_files import BLANKS, files_at, read, refuse
from probe.analyses.scoring import LABELS
from probe.stimuli.sources import cue_conflict
from probe.trial_table import objects_shown

COLUMNS = ["observer", "tested", "person", "stimuli", *TRIAL, "truth", "response"]


def read_people(path: Path, besides: Collection[Path] = ()) -> tuple[pd.DataFrame, list[str]]:
    """Everyone in a file is a person. A folder may hold models' files too, as model-vs-human's do."""
    rows, tested = read(files_at(path)).assign(person=True), {file.resolve() for file in besides}
    if not path.is_dir():
        return rows, []
    untested = rows["path"].isin([name for name in rows["path"].unique() if Path(name).resolve() not in tested])
    signs = {
        "a name that starts with “subject”": rows["observer"].str.match("(?i)subject"),
        "response times": rows.groupby("observer")["timed"].transform("any"),
    }
    for sign, person in signs.items():
        if person.any():
            others = list(rows["observer"][untested & ~person].unique())
            notices = [f"Not counted as people, for lack of {sign}: {some(others)}."] if others else []
            return rows[person], notices
    return rows[untested] if untested.any() else rows, []


def join(rows: pd.DataFrame, name: str) -> tuple[pd.DataFrame, list[str]]:
    """`rows` have their `trial`, and say whether they came as a `person`. Also returns what to tell the reader."""
    rows = rows.assign(condition=_conditions(rows), tested=~rows["person"], stimuli=name)
    earlier = rows.sort_values("tested", kind="stable").groupby(TRIAL)[["truth", "path"]].transform("first")
    rows = rows.assign(other=earlier["truth"], other_path=earlier["path"])
    refuse(
        rows[rows["truth"] != rows["other"]],
        "the stimulus '{trial}' is '{truth}' here and '{other}' in {other_path}. Correct the category, or give "
        "the two images different names",
    )
    truths = set(rows["truth"].unique())
    choices = next((set(c) for c in (cue_conflict.CATEGORIES, LABELS.values()) if truths <= set(c)), truths)
    refuse(
        rows[~rows["response"].isin([*choices, NO_ANSWER])],
        "the response '{response}' is unknown. Write one of the categories, or na for no answer",
    )
    silent = (rows["response"] == NO_ANSWER).groupby(rows["observer"]).transform("all")
    refuse(rows[silent], "{observer} answers no trial. Fill in the responses, or leave this observer out")
    refuse(rows[~rows["observer"].duplicated(keep=False)], "'{observer}' has only this trial. Check the name")
    rows, notices = _without_repeats(rows)
    rows = _merge_roles(rows)
    cues = rows["trial"].map({trial: cue_conflict.cues(trial) for trial in rows["trial"].unique()})
    # A stray row from another experiment is compared with nobody, and must not hide the shape bias.
    shared = rows.duplicated(TRIAL, keep=False)
    if shared.any() and (cues.str[0] == rows["truth"])[shared].all():
        rows = rows.assign(stimuli=cue_conflict.NAME, texture=cues.str[1])
    return rows.filter([*COLUMNS, "texture", *objects_shown(rows)]), notices


def _conditions(rows: pd.DataFrame) -> pd.Series[str]:
    """A column with a single value is no condition. Its trials then get the one that the other files give them."""
    values = rows["condition"].map({value: _spelling(value) for value in rows["condition"].unique()})
    counts = values.groupby(rows["observer"].mask(rows["person"], "")).transform("nunique")
    if (counts < 2).all():
        return pd.Series(WHOLE, rows.index)
    refuse(rows[values == WHOLE], "'all' is the name of the mean over conditions. Call this condition otherwise")
    values = values.mask((values == "0") & ~values.isin(values[counts > 1]))
    elsewhere = values.groupby(rows["trial"])
    refuse(
        rows[values.isna() & (elsewhere.transform("nunique") != 1)],
        "it has no condition, and the other rows do not give '{trial}' exactly one. Fill in the column 'condition'",
    )
    return values.fillna(elsewhere.transform("first"))


def _spelling(condition: str) -> str | None:
    """0.10, 0.1 and 0,1 are one condition, as are True and TRUE."""
    if condition.lower() in BLANKS:
        return None
    try:
        return f"{float(condition.replace(',', '.')):.15g}"
    except ValueError:
        return condition.lower()


def _without_repeats(rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    answer = ["person", "observer", *TRIAL]
    repeated = rows.duplicated(answer)
    rows = rows.assign(other=rows.groupby(answer)["response"].transform("first"))
    refuse(
        rows[rows["response"] != rows["other"]],
        "{observer} repeats the trial '{trial}', with '{response}' after '{other}'. Keep one of the rows, or tell "
        "them apart in the column 'subj' or 'condition'",
    )
    named = [f"{trial} ({name})" for name, trial in rows.loc[repeated, ["observer", "trial"]].to_numpy()]
    notices = [f"Repeated with the same response, and counted once: {some(named)}."] if named else []
    return rows[~repeated], notices


def _merge_roles(rows: pd.DataFrame) -> pd.DataFrame:
    """A name on both sides is one person if the answers agree, and otherwise two observers."""
    for name in set(rows["observer"][rows["person"]].unique()) & set(rows["observer"][rows["tested"]].unique()):
        own = rows["observer"] == name
        answers = rows[own].groupby(TRIAL)["response"]
        if answers.size().max() == 2 and answers.nunique().max() == 1:
            rows = rows.assign(person=rows["person"] | own, tested=rows["tested"] | own)
        else:
            rows = rows.assign(observer=rows["observer"].mask(own & rows["person"], f"{name} (person)"))
    return rows.drop_duplicates(["observer", *TRIAL])
