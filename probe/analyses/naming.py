"""Results that share a model's name get names of their own, so that none is taken for another."""

import json
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from probe.analyses.result import HOOKED, Result

OBSERVER_COLUMNS = ["model", "minus", "observer", "first", "second"]
INCIDENTAL = ("device", "precision", "training", "origin", "ways_of_asking")  # facts that make no other observer of it
LONGEST_FACT = 32


class _Variant(NamedTuple):
    key: Hashable  # equal for results that are to keep one name
    facts: list[str]  # what may tell it from its namesakes


def told_apart(results: Sequence[Result]) -> list[Result]:
    """Such as `ckpt` and `ckpt (hooked)`. Those that are renamed are copies."""
    named = list(results)
    for namesakes in (_other_models, _other_runs):
        for variants in namesakes(results):
            for place, label in _labels(variants).items():
                named[place] = _labelled(results[place], label)
        if any(new is not old for new, old in zip(named, results, strict=True)):
            return told_apart(named)
    return named


def _other_models(results: Sequence[Result]) -> Iterator[dict[int, _Variant]]:
    """One name for other weights, hooks, inputs or settings, under whatever suites."""
    for group in _grouped(results, lambda result: result.model):
        yield {place: _observer_variant(result) for place, result in group.items() if result.has_observer}


def _observer_variant(result: Result) -> _Variant:
    identity = {key: value for key, value in result.observer_facts.items() if key not in INCIDENTAL and value != []}
    facts = []
    for key, value in identity.items():
        if key == "weights":
            facts.append(f"weights {value!s:.6}")
        elif key == "ablation" and isinstance(value, dict):
            facts.append("ablated")
        elif isinstance(value, str | float | int) and len(f"{key}={value}") <= LONGEST_FACT:
            facts.append(f"{key}={value}")
    is_hooked = HOOKED in result.details
    if is_hooked:
        facts.append("hooked")
    return _Variant(json.dumps([identity, is_hooked], sort_keys=True, default=str), facts)


def _other_runs(results: Sequence[Result]) -> Iterator[dict[int, _Variant]]:
    """One model and suite, with the same figure more than once. Results on different sets are apart already."""

    def facts(result: Result) -> list[str]:
        options = result.run_facts.get("options", {})
        return [str(result.provenance.get("precision", "")), *(f"{name}={value}" for name, value in options.items())]

    def figures(result: Result) -> set[tuple[object, ...]]:
        return set(result.summary[["stimuli", "condition", "metric"]].itertuples(index=False))

    for group in _grouped(results, lambda result: (result.model, result.analysis)):
        each = [figures(result) for result in group.values()]
        if len(set().union(*each)) < sum(map(len, each)):
            yield {place: _Variant(place, facts(result)) for place, result in group.items()}


def _grouped(results: Sequence[Result], key: Callable[[Result], Hashable]) -> list[dict[int, Result]]:
    """The groups of two or more, each by its members' places in `results`."""
    groups: dict[Hashable, dict[int, Result]] = {}
    for place, result in enumerate(results):
        groups.setdefault(key(result), {})[place] = result
    return [group for group in groups.values() if len(group) > 1]


def _labels(variants: dict[int, _Variant]) -> dict[int, str]:
    """The facts that not all of them share, and a number where those are not enough."""
    labels: dict[int, str] = {}
    alike: dict[tuple[str, ...], list[Hashable]] = {}
    for place, (key, facts) in variants.items():
        own = [fact for fact in facts if fact and not all(fact in other.facts for other in variants.values())]
        keys = alike.setdefault(tuple(own), [])
        if key not in keys:
            keys.append(key)
        if number := keys.index(key):
            own.append(str(number + 1))
        if own:
            labels[place] = ", ".join(own)
    return labels


def _labelled(result: Result, label: str) -> Result:
    # A comparison of trial files has no model, and is about all its observers.
    observers = [] if result.has_observer else result.summary["model"].unique()
    names = {name: f"{name} ({label})" for name in (result.model, *observers)}

    def renamed(table: pd.DataFrame) -> pd.DataFrame:
        return table.replace({column: names for column in OBSERVER_COLUMNS if column in table})

    return replace(
        result,
        model=names[result.model],
        finding=f"{names[result.model]}: {result.finding.removeprefix(f'{result.model}: ')}",
        summary=renamed(result.summary),
        trials=renamed(result.trials),
        tables={name: renamed(table) for name, table in result.tables.items()},
    )
