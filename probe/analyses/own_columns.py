"""The columns of a user's table survive every suite, even one that writes a column of the same name."""

import re
from dataclasses import replace

import pandas as pd

from probe.analyses.result import Result
from probe.stimuli import StimulusSet

PREFIX = "given_"
ANSWERS = ["margin", "decision", "correct", "said"]  # in a result, these are always the model's
OURS = re.compile(r"trial|split|label|file|noise_seed|(object|copy_of|transform|x|y|width|height)_[a-z]")


def with_spare_copies(stimuli: StimulusSet) -> StimulusSet:
    trials = stimuli.trials
    own = [name for name in trials.columns if not OURS.fullmatch(str(name)) and f"{PREFIX}{name}" not in trials]
    trials = trials.assign(**{f"{PREFIX}{name}": trials[name] for name in own})
    return replace(stimuli, trials=trials.drop(columns=ANSWERS, errors="ignore"))


def as_given(trials: pd.DataFrame) -> dict[str, str]:
    """For each column of a set, the column that has its values now, whatever a suite has written since."""
    names = [str(name) for name in trials.columns]
    # A user's own `given_x` has a copy too, which tells it from the copy of `x`.
    copies = {name for name in names if name.startswith(PREFIX) and f"{PREFIX}{name}" not in names}
    return {name: name for name in names if name not in copies} | {copy.removeprefix(PREFIX): copy for copy in copies}


def keep_what_was_overwritten(result: Result) -> None:
    """A copy stays, as `given_NAME`, only if the suite needed that name. Its `condition` of "all" gives way."""
    trials = result.trials
    for copy in [name for name in trials.columns if str(name).startswith(PREFIX)]:
        name, given = copy.removeprefix(PREFIX), trials[copy].dropna()
        if name == "condition" and name in trials and (trials[name] == "all").all():
            trials = trials.assign(condition=trials[copy]).drop(columns=copy)
            result.keeps_given_conditions = True
        elif name in trials and (trials[name][given.index] == given).all():
            trials = trials.drop(columns=copy)
    result.trials = trials
