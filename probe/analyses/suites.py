"""Runs suites of analyses on one model or several."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

import pandas as pd

from probe.analyses.held_out import SetOptions, Stimuli
from probe.analyses.registry import Analysis, in_suites
from probe.analyses.result import SUMMARY_COLUMNS, Result
from probe.errors import ProbeError, Unsuitable

if TYPE_CHECKING:
    from probe.models.model import Model


def run(
    models: "Model | Sequence[Model]",
    suites: str | Sequence[str],
    stimuli: Stimuli = None,
    *,
    trials: int | None = None,
    **options: Unpack[SetOptions],
) -> list[Result]:
    """One result for each analysis and model. All models get the same trials, which none of them has seen.

    Under the suite `all`, an analysis that does not apply gives a result that says why.
    """
    models = list(models) if isinstance(models, Sequence) else [models]
    suites = suites.split(",") if isinstance(suites, str) else suites
    chosen, lenient = in_suites(suites), "all" in map(str.lower, suites)
    if len({model.name for model in models}) < len(models):
        raise ProbeError("Two of the models have the same name. Give each its own with probe.load(..., name=...).")
    keywords: dict[str, Any] = {**options, **({} if trials is None else {"trials": trials})}
    keywords["exclude"] = frozenset(options.get("exclude", ())).union(*(model.seen for model in models))

    work = [(each, model) for each in chosen for model in models]
    if not lenient:
        for each, model in work:
            each.check(model)
    results = []
    for each, model in work:
        try:
            results.append(each.run(model, stimuli, **keywords))
        except Unsuitable as error:
            if not lenient:
                raise
            results.append(_not_run(each, model, error))
    if not any(len(result.summary) for result in results):
        raise Unsuitable(results[0].skipped[0] if results else "There is nothing to run. Name a model and a suite.")
    return results


def _not_run(each: Analysis, model: "Model", reason: Unsuitable) -> Result:
    return Result(
        analysis=each.name,
        model=model.name,
        title=each.name.capitalize(),
        finding=f"This analysis does not apply to {model.name} on these stimuli.",
        skipped=[str(reason)],
        summary=pd.DataFrame(columns=SUMMARY_COLUMNS),
        trials=pd.DataFrame(),
    )
