"""What only a report on several models can show: whether they make the same errors."""

from collections.abc import Sequence

import pandas as pd

from probe import tasks
from probe.analyses.people import NO_ANSWER, TRIAL, text
from probe.analyses.people.experiment import PAIR_METRICS
from probe.analyses.people.result import assemble
from probe.analyses.result import SUMMARY_COLUMNS, Result, stack
from probe.errors import Unsuitable
from probe.trial_table import identity_columns, objects_shown

# Other suites' trials are a probe's answers, or those of a model that was interfered with.
DECIDING_SUITES = ("generalization", "reflection", "alignment", "bias")
MOST_MODELS = 60


def together(results: Sequence[Result]) -> list[Result]:
    """The results to report. Comparisons with people become one, and suites of decisions gain one of their own."""
    shown = list(results)
    groups: dict[tuple[str, tasks.Task], list[Result]] = {}
    for result in results:
        if len(result.summary):
            groups.setdefault((result.analysis, result.task), []).append(result)
    for (name, _), group in groups.items():
        if len(group) > 1 and name == "human" and (joint := _with_people(group)):
            shown = [joint if result is group[0] else result for result in shown if result not in group[1:]]
        elif len(group) > 1 and name in DECIDING_SUITES:
            shown += _between_models(group)
    return shown


def _with_people(results: Sequence[Result]) -> Result | None:
    """None if one name has two answers to a trial, for then these are not the same observers."""
    answer = ["observer", "stimuli", *TRIAL]
    answers = stack(result.trials for result in results).drop_duplicates([*answer, "response"])
    if answers.duplicated(answer).any():
        return None
    notices = [line for result in results for line in result.skipped if not line.startswith(text.SUBSET)]
    joint = assemble(answers, "human", list(dict.fromkeys(notices)))
    joint.task = results[0].task
    joint.notes = list(dict.fromkeys(line for result in results for line in result.notes))
    joint.tables["stimuli"] = stack(result.tables["stimuli"] for result in results).drop_duplicates()
    joint.galleries, joint.arrays = results[0].galleries, results[0].arrays
    return joint


def _between_models(results: Sequence[Result]) -> list[Result]:
    first = results[0]
    title, name = f"{first.title}: consistency between models", f"{first.analysis}-consistency"

    def left_out(reason: str) -> list[Result]:
        nothing = pd.DataFrame(columns=SUMMARY_COLUMNS)
        return [Result(analysis=name, title=title, finding=reason, summary=nothing, trials=pd.DataFrame())]

    if len(results) > MOST_MODELS:
        return left_out(f"It compares every pair, and so at most {MOST_MODELS} models. Report on fewer to see it.")
    trials = stack(result.trials_as_summarised.assign(observer=result.model) for result in results)
    if first.analysis == "bias":  # its dissociation trials have no right answer
        trials = trials[~trials["stimuli"].str.startswith("dissociation-")]
    trials["trial"] = (
        trials.groupby([name for name in identity_columns(trials) if name != "condition"], dropna=False)
        .ngroup()
        .astype(str)
    )
    trials = trials.drop_duplicates(["observer", *TRIAL])
    trials = trials[trials.duplicated(TRIAL, keep=False)]
    if trials.empty:
        return []
    categories = _categories(first.task)
    answers = pd.concat([trials[["observer", "stimuli", *TRIAL]], objects_shown(trials)], axis=1).assign(
        tested=True,
        person=False,
        truth=trials["label"].map(categories),
        response=trials["decision"].astype(int).map(categories),
    )
    try:
        result = assemble(answers, first.analysis, brief=True)
    except Unsuitable as error:
        return left_out(str(error))
    result.analysis, result.title, result.labels, result.skipped = name, title, first.labels, []
    result.task = first.task
    # The suite has the accuracies, and the answers too.
    result.summary = result.summary[result.summary["metric"].isin(PAIR_METRICS)].reset_index(drop=True)
    result.trials = pd.DataFrame()
    result.gather_descriptions()
    return [result]


def _categories(task: tasks.Task) -> dict[int, str]:
    """By label. A choice that is spelt like the lack of an answer is kept apart from it."""
    choices = {label: f"{word} (the choice)" if word == NO_ANSWER else word for label, word in task.words.items()}
    return choices | {tasks.NO_ANSWER: NO_ANSWER}
