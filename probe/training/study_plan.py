"""Checks everything that a study names, and lays out its runs, before any of them starts."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from probe import stimuli as stimulus_sets
from probe.analyses.held_out import HeldOut
from probe.analyses.registry import in_suites, is_script
from probe.errors import ProbeError
from probe.files import StrPath, distinct_names, slug
from probe.models import backbones
from probe.models.foreign.facts import as_hints
from probe.models.foreign.sources import is_repository
from probe.models.loading import identity, is_checkpoint, load
from probe.stimuli.catalog import locate
from probe.stimuli.options import Options
from probe.training import splits
from probe.training.recipe import make_recipe
from probe.training.study_file import StudyFile, read_study_file

APPEARANCE = ("object_size", "canvas", "stroke")


@dataclass(frozen=True)
class Run:
    model: str  # as the report names it
    training_set: str
    seed: int
    searched: dict[str, Any]  # the hyperparameters that this run tries
    source: str  # the model's name or path
    stimuli: str  # likewise for the set
    set_options: dict[str, Any]
    recipe: dict[str, Any]
    content: str  # identifies the starting weights and the stimuli
    folder: Path
    hints: dict[str, Any]

    @property
    def name(self) -> str:
        return f"{self.model}/{self.training_set}/seed{self.seed}"

    @property
    def hyperparameters(self) -> str:
        return ",".join(f"{name}={value}" for name, value in self.searched.items())

    @property
    def full_name(self) -> str:
        return "/".join(filter(None, [self.model, self.training_set, self.hyperparameters, f"seed{self.seed}"]))

    @property
    def checkpoint(self) -> Path:
        """Named for all that shapes the run, so an edited study neither reuses nor overwrites the wrong one."""
        key = xxhash.xxh3_64_hexdigest(msgspec.json.encode([self.content, make_recipe(**self.recipe)]))
        return self.folder / slug(self.model) / slug(self.training_set) / f"seed{self.seed}-{key[:10]}.pt"


@dataclass(frozen=True)
class Plan:
    file: StudyFile
    folder: Path
    searches: list[list[Run]]  # for each model and training set, its candidates at the first seed
    suites: list[str]
    test_sets: list[str]
    test_options: dict[str, Any]  # they exclude all that any run has seen, so every run gets the same trials

    @classmethod
    def read(cls, path: Path, checkpoints: StrPath | None = None, data: StrPath | None = None) -> "Plan":
        file = read_study_file(path)
        folder = Path(checkpoints or Path("checkpoints", path.stem)).absolute()
        data = Path(data).absolute() if data else None
        for key in ("models", "training_sets", "seeds"):
            with _key(path, key):
                _once_each(getattr(file, key))
        with _key(path, "analysis.suites"):
            named = ["generalization", *(file.analysis.suites or [])]
            suites = [
                str(path.parent.absolute() / Path(name).expanduser()) if is_script(name) else name for name in named
            ]
            in_suites(suites)
        recipes = _recipes(path, file.recipe)
        analysis_options = msgspec.structs.replace(file.analysis, suites=None, stimuli=None)
        for key, table in (("stimuli", file.stimuli), ("analysis", analysis_options)):
            for name, value in table.given().items():
                with _key(path, f"{key}.{name}"):
                    Options(**{name: value})

        seen: set[str] = set()
        for name, hints in file.hints.items():
            with _key(path, f"hints.{name}"):
                as_hints(hints)
                if name not in file.models or not is_checkpoint(name, path.parent):
                    raise ProbeError("No checkpoint in `models` has this name. Spell it as it is there.")
        with _key(path, "models"):
            sources = {_source(name, path.parent): file.hints.get(name, {}) for name in file.models}
            _once_each([_source(name, path.parent) for name in file.models])
            models = {
                name: (source, _weights(source, hints, seen))
                for name, (source, hints) in zip(distinct_names(list(sources)), sources.items(), strict=True)
            }
        set_options: dict[str, Any] = file.stimuli.given() | {"data": data}
        sets: dict[str, tuple[str, str]] = {}
        for name in file.training_sets:
            with _key(path, "training_sets"):
                whole = stimulus_sets.load(source := locate(name, path.parent), **set_options)
                _once_each([*sets, whole.name])
                training, validation = splits.training_and_validation(whole)
            keys = training.keys() | validation.keys()
            sets[whole.name] = source, splits.identity(training, validation, keys)
            seen |= keys

        # Test sets look like the training sets unless the file says otherwise.
        inherited = {name: value for name, value in file.stimuli.given().items() if name in APPEARANCE}
        test_options: dict[str, Any] = inherited | analysis_options.given() | {"data": data}
        with _key(path, "analysis.stimuli"):
            test_sets = [locate(name, path.parent) for name in file.analysis.stimuli or file.training_sets]
            HeldOut(seen, test_options | {"trials": None}).add(test_sets, trials=2)

        searches = [
            [
                Run(
                    model,
                    set_name,
                    file.seeds[0],
                    searched,
                    source,
                    stimuli,
                    set_options,
                    recipe,
                    weights + shown,
                    folder,
                    sources[source],
                )
                for searched, recipe in recipes
            ]
            for model, (source, weights) in models.items()
            for set_name, (stimuli, shown) in sets.items()
        ]
        return cls(file, folder, searches, suites, test_sets, test_options | {"exclude": frozenset(seen)})

    def with_every_seed(self, run: Run) -> list[Run]:
        return [replace(run, seed=seed) for seed in self.file.seeds]

    def describe(self) -> Iterator[str]:
        for candidates in self.searches:
            known = candidates if len(candidates) > 1 else self.with_every_seed(candidates[0])
            yield from (run.full_name + "  (finished)" * run.checkpoint.exists() for run in known)
            if len(candidates) > 1:
                yield from (f"{run.name}  (with the best of those)" for run in self.with_every_seed(candidates[0])[1:])


@contextmanager
def _key(path: Path, key: str) -> Iterator[None]:
    try:
        yield
    except ProbeError as error:
        raise ProbeError(f"{path}, key {key}: {error}") from error


def _once_each(values: Sequence[object]) -> None:
    if repeated := [value for value in values if values.count(value) > 1]:
        raise ProbeError(f"{repeated[0]} occurs twice. Name it once.")


def _source(name: str, beside: Path) -> str:
    is_local = is_checkpoint(name, beside) and not is_repository(name, beside)
    return str((beside / Path(name).expanduser()).absolute()) if is_local else name


def _weights(source: str, hints: dict[str, Any], seen: set[str]) -> str:
    """What identifies the starting weights. A checkpoint also adds to what has been seen."""
    if not is_checkpoint(source):
        backbones.resolve(source)
        return source
    model = load(source, device="cpu", headless=True, **hints)
    seen |= model.seen
    return identity(model)


def _recipes(path: Path, table: dict[str, Any]) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Every combination of the listed values: (those values, the whole table with them)."""
    lists = {key: value for key, value in table.items() if isinstance(value, list)}
    for key, values in lists.items():
        with _key(path, f"recipe.{key}"):
            _once_each(values)
            if not values:
                raise ProbeError("The list is empty. Give at least one value.")
    for key, value in table.items():
        with _key(path, f"recipe.{key}"):
            for each in lists.get(key, [value]):
                make_recipe(**{key: each})
    with _key(path, "recipe"):
        combinations = [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]
        make_recipe(**table | combinations[0])
    return [(searched, table | searched) for searched in combinations]
