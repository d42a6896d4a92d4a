"""Runs suites of analyses on one model or several."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import product
from typing import Any, Unpack, cast

import pandas as pd

from probe.analyses.ablating import ablated_for
from probe.analyses.adapting import adapted
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli
from probe.analyses.registry import Analysis, in_suites, names_all, none_takes
from probe.analyses.rehearsal import requests_announced
from probe.analyses.result import SUMMARY_COLUMNS, Result
from probe.analyses.sections.conditions_columns import By, require_columns
from probe.errors import ProbeError, Unsuitable
from probe.observers import Observer
from probe.observers.cosine import Cosine
lazy from probe.models.ablation import Heads, checked, heads_asked
lazy from probe.models.ablation_sample import Source


def run(
    models: Observer | Sequence[Observer],
    suites: str | Sequence[str],
    stimuli: Stimuli = None,
    *,
    trials: int | None = None,
    layer: str | None = None,
    by: By = None,
    target: str | None = None,
    ablate: Heads | None = None,
    ablate_over: Source | None = None,
    **options: Unpack[SetOptions],
) -> list[Result]:
    """One result for each analysis and model. All models get the same trials, which none of them has seen.

    Under the suite `all`, an analysis that does not apply gives a result that says why. `layer`, `by` and `target`
    go to the suites that take them. With `ablate`, each model is followed by its copy from `probe.ablate`.
    """
    models = list(models) if isinstance(models, Sequence) else [models]
    suites = suites.split(",") if isinstance(suites, str) else suites
    chosen, lenient = in_suites(suites), names_all(suites)
    _check_names(models)
    models = [adapted(model, stimuli, options.get("task"), layer) for model in models]
    # Observers that are not networks run without importing torch.
    heads = None if ablate is None and ablate_over is None else heads_asked(ablate, ablate_over)
    if heads:
        for model in models:
            checked(model, heads)
    keywords: dict[str, Any] = {**options, **({} if trials is None else {"trials": trials})}
    keywords["exclude"] = frozenset(options.get("exclude", ())).union(*(model.seen for model in models))
    keywords["lenient"] = lenient

    for_some = {name: value for name, value in {"layer": layer, "by": by, "target": target}.items() if value}
    is_layer_taken = any(isinstance(model, Cosine) for model in models)
    check_options(chosen, [name for name in for_some if not (name == "layer" and is_layer_taken)])
    for each in chosen:
        try:
            each.signature.bind(None, stimuli, **keywords)
        except TypeError as error:
            raise ProbeError(
                f"The analysis {each.name} must take (model, stimuli=None, **options): {error}."
            ) from error
    if not lenient:
        for each, model in product(chosen, models):
            each.check(model, options.get("task"))
    if by and models and stimuli is not None and not all(each.takes("by") for each in chosen):
        # The suites that would notice a misspelt column may not be the first to run.
        held_out = HeldOut.of(models[0], cast(SetOptions, keywords | {"trials": None}))
        require_columns(held_out.load(stimuli, optional=False), by)
    if heads:  # only now, since the means take a pass
        pairs = [(model, ablated_for(model, heads, ablate_over, stimuli, options)) for model in models]
        models = [model for pair in pairs for model in pair]
        _check_names(models)
        keywords["exclude"] = keywords["exclude"].union(*(model.seen for model in models))

    def run_one(each: Analysis, model: Observer) -> Result:
        own = {name: value for name, value in for_some.items() if each.takes(name)}
        try:
            return each.run(model, stimuli, **keywords | own)
        except Unsuitable as error:
            if not lenient:
                raise
            return _not_run(each, model, error)

    work = list(product(chosen, models))
    # Analyses of embeddings go first, since what they leave in the cache also gives the others their margins.
    in_turn = sorted(work, key=lambda pair: "embeddings" not in pair[0].needs)
    with requests_announced(models, [partial(run_one, each) for each in chosen]):
        done = {(each.name, model.name): run_one(each, model) for each, model in in_turn}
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


def check_options(chosen: Sequence[Analysis], options: Iterable[str]) -> None:
    """Refuses one that none of the chosen suites takes."""
    for option in options:
        if not any(each.takes(option) for each in chosen):
            reads_no_layer = "None of these suites reads a layer. Leave --layer out."
            raise ProbeError(reads_no_layer if option == "layer" else none_takes(option, chosen))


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
