"""Runs suites of analyses on one model or several."""

from collections.abc import Sequence
from typing import Any, Unpack

import pandas as pd

from probe.analyses.held_out import SetOptions, Stimuli
from probe.analyses.registry import Analysis, in_suites, names_all
from probe.analyses.result import SUMMARY_COLUMNS, Result
from probe.errors import ProbeError, Unsuitable
from probe.observers import Observer


def run(
    models: Observer | Sequence[Observer],
    suites: str | Sequence[str],
    stimuli: Stimuli = None,
    *,
    trials: int | None = None,
    layer: str | None = None,
    **options: Unpack[SetOptions],
) -> list[Result]:
    """One result for each analysis and model. All models get the same trials, which none of them has seen.

    Under the suite `all`, an analysis that does not apply gives a result that says why.
    """
    models = list(models) if isinstance(models, Sequence) else [models]
    suites = suites.split(",") if isinstance(suites, str) else suites
    chosen, lenient = in_suites(suites), names_all(suites)
    _check_names(models)
    keywords: dict[str, Any] = {**options, **({} if trials is None else {"trials": trials})}
    keywords["exclude"] = frozenset(options.get("exclude", ())).union(*(model.seen for model in models))

    keywords["lenient"] = lenient

    work = [(each, model) for each in chosen for model in models]
    if layer and not any(_layer_option(each, layer) for each in chosen):
        raise ProbeError("None of these suites reads a layer. Leave --layer out.")
    for each in chosen:
        try:
            each.signature.bind(None, stimuli, **keywords)
        except TypeError as error:
            raise ProbeError(
                f"The analysis {each.name} must take (model, stimuli=None, **options): {error}."
            ) from error
    if not lenient:
        for each, model in work:
            each.check(model)
    done = {}
    # Analyses of embeddings go first, since what they leave in the cache also gives the others their margins.
    for each, model in sorted(work, key=lambda pair: "embeddings" not in pair[0].needs):
        try:
            done[each.name, model.name] = each.run(model, stimuli, **keywords | _layer_option(each, layer))
        except Unsuitable as error:
            if not lenient:
                raise
            done[each.name, model.name] = _not_run(each, model, error)
    results = [done[each.name, model.name] for each, model in work]
    if not any(len(result.summary) for result in results):
        raise Unsuitable(results[0].skipped[0] if results else "There is nothing to run. Name a model and a suite.")
    return results


def _check_names(observers: Sequence[Observer]) -> None:
    names = set()
    for observer in observers:
        if observer.name in names:
            how = "probe.load(..., name=...)" if observer.has_insides else "probe.Rule(..., name=...), or set its .name"
            raise ProbeError(f"Two observers have the same name, {observer.name}. Give each its own with {how}.")
        names.add(observer.name)


def _layer_option(each: Analysis, layer: str | None) -> dict[str, str]:
    return {"layer": layer} if layer and "layer" in each.signature.parameters else {}


def _not_run(each: Analysis, model: Observer, reason: Unsuitable) -> Result:
    return Result(
        analysis=each.name,
        model=model.name,
        title=each.name.capitalize(),
        finding=f"This analysis does not apply to {model.name} on these stimuli.",
        skipped=[str(reason)],
        summary=pd.DataFrame(columns=SUMMARY_COLUMNS),
        trials=pd.DataFrame(),
    )
