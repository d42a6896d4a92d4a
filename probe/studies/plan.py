"""Checks everything that a study names, and lays out its runs, before any of them starts."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probe.errors import ProbeError, unknown
from probe.files import StrPath, distinct_names, is_script, split_kind
from probe.models.loading import backbones
from probe.models.loading.importers.settings import as_hints
from probe.models.loading.importers.sources import is_repository
from probe.models.loading.observers import load
from probe.models.loading.opening import identity, is_checkpoint
from probe.observers.script import observer_in
from probe.stimuli.catalog import locate
from probe.studies.grid import GridLayout, Search
from probe.studies.run_spec import Start
from probe.studies.schema import Grid, StudyFile, at_key, once_each, read_study_file


@dataclass(frozen=True)
class Plan:
    file: StudyFile
    folder: Path
    searches: list[Search]
    skipped: list[str]
    development_sets: list[str]  # as results name them

    @classmethod
    def read(
        cls, path: Path, checkpoints: StrPath | None = None, data: StrPath | None = None, scale: str | None = None
    ) -> Plan:
        file, grids = read_study_file(path, scale)
        folder = Path(checkpoints or Path("checkpoints", file.checkpoint_folder or path.stem)).absolute()
        seen, skipped = set[str](), list[str]()
        starts, data = _starts(path, file, grids, seen), Path(data).absolute() if data else None
        layouts = [GridLayout(path, file, key, grid, starts, data, seen, skipped) for key, grid in grids.items()]
        # Analyses are laid out only now, when it is known what all the runs will have seen.
        searches = [search for layout in layouts for search in layout.searches(folder)]
        if not searches:
            raise ProbeError(f"{path} has no training set that can be had. {' '.join(skipped)}")
        groups: dict[str, list[Search]] = {}
        for search in searches:
            groups.setdefault(search.candidates[0].group, []).append(search)
        with at_key(path, "also"):
            for group, parts in groups.items():
                _check_seeds_of_one_setting(group, parts)
        missing = [f"/{name}/" for layout in layouts for name in layout.missing]
        for key, group in _groups_named(file):
            with at_key(path, key):
                if group not in groups and not any(name in f"{group}/" for name in missing):
                    raise unknown("group of runs", group, groups)
        for number, change in enumerate(file.changes):
            with at_key(path, f"changes[{number}]"):
                _check_one_start([*groups.get(change.before, ()), *groups.get(change.after, ())])
        with at_key(path, "development_sets"):
            development = _as_results_name(file.development_sets, layouts)
        return cls(file, folder, searches, skipped, development)

    def describe(self) -> Iterator[str]:
        for search in self.searches:
            first, *others = search.candidates
            known = search.candidates if others else search.with_every_seed(first)
            yield from (f"{run.full_name}  (finished)" if run.is_trained else run.full_name for run in known)
            if others:
                yield from (f"{run.name}  (with the best of those)" for run in search.with_every_seed(first)[1:])


def _groups_named(file: StudyFile) -> Iterator[tuple[str, str]]:
    yield from ((f"claims[{number}].runs", claim.runs) for number, claim in enumerate(file.claims))
    for number, change in enumerate(file.changes):
        yield from ((f"changes[{number}].{key}", group) for key, group in change.given().items())


def _check_one_start(searches: list[Search]) -> None:
    if len({search.candidates[0].start.name for search in searches}) > 1:
        raise ProbeError("These runs start from two models, whose heads do not correspond. Compare runs of one.")


def _as_results_name(spellings: list[str], layouts: list[GridLayout]) -> list[str]:
    tested = {spelling: names for layout in layouts for spelling, names in layout.tested.items()}
    for spelling in spellings:
        if spelling not in tested:
            raise unknown("set", spelling, tested, "Spell it as in analysis.stimuli.")
    return [name for spelling in spellings for name in tested[spelling]]


def _check_seeds_of_one_setting(group: str, searches: list[Search]) -> None:
    """Runs of one name share a median, so grids may share a name only to add seeds."""
    runs = [run for search in searches for run in search.candidates]
    settings = [(run.training_set, run.recipe, run.analyses[0]) for run in runs]
    seeds = [seed for search in searches for seed in search.seeds]
    if len(searches) > 1 and (len(set(seeds)) < len(seeds) or any(each != settings[0] for each in settings)):
        raise ProbeError(f"Two grids have the runs {group}, and not just for more seeds. Give one of them a `name`.")


def _starts(path: Path, file: StudyFile, grids: dict[str, Grid], seen: set[str]) -> dict[str, Start]:
    """By their spelling in the file. A checkpoint also adds to what has been seen."""
    keys = {name: f"{start}models" for start, grid in grids.items() for name in grid.models}
    for name, hints in file.hints.items():
        with at_key(path, f"hints.{name}"):
            if name in keys and split_kind(name)[0]:  # its options are checked as it is loaded
                continue
            as_hints(hints)
            if name not in keys or not is_checkpoint(name, path.parent):
                raise ProbeError("No checkpoint in `models` has this name. Spell it as it is there.")
    sources = {name: _source(name, path.parent) for name in keys}
    for start, grid in grids.items():
        with at_key(path, f"{start}models"):
            once_each([sources[name] for name in grid.models])
    with at_key(path, "models"):
        names = distinct_names(list(sources.values()))
    starts = {}
    for (spelling, source), name in zip(sources.items(), names, strict=True):
        with at_key(path, keys[spelling]):
            is_trained = any(spelling in grid.models and grid.training_sets for grid in grids.values())
            if is_trained and (is_script(source) or split_kind(source)[0]):
                raise ProbeError(f"{spelling} defines an observer, which cannot be trained. Set training_sets = [].")
            starts[spelling], met = _start(name, source, _located(file.hints.get(spelling, {}), path.parent))
        seen |= met
    return starts


def _start(name: str, source: str, hints: dict[str, Any]) -> tuple[Start, frozenset[str]]:
    """Also gives what it has seen."""
    if is_script(source) or split_kind(source)[0]:
        observer = observer_in(source, name) if is_script(source) else load(source, device="cpu", **hints)
        return Start(name, source, hints, source, is_random=False, task=observer.task), observer.seen
    if is_checkpoint(source):
        model = load(source, device="cpu", headless=True, **hints)
        return Start(name, source, hints, identity(model), is_random=False, task=model.task), model.seen
    return Start(name, source, hints, source, is_random=backbones.resolve(source).weights is None), frozenset()


def _located(hints: dict[str, Any], beside: Path) -> dict[str, Any]:
    return hints | {"fit_on": locate(str(hints["fit_on"]), beside)} if "fit_on" in hints else hints


def _source(name: str, beside: Path) -> str:
    kind, inner = split_kind(name)
    if kind:
        return f"{kind}:{inner if kind == 'api' else _source(inner, beside)}"
    is_local = is_script(name) or (is_checkpoint(name, beside) and not is_repository(name, beside))
    return str((beside / Path(name).expanduser()).absolute()) if is_local else name
