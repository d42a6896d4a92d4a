"""Checks one grid of a study, and lays out its runs."""

import itertools
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from probe import stimuli as stimulus_sets
from probe.analyses.held_out import HeldOut
from probe.analyses.registry import in_suites
from probe.analyses.running import check_options
from probe.analyses.sections.conditions_columns import require_columns
from probe.errors import ProbeError, unknown
from probe.files import is_script, split_kind
from probe.stimuli.catalog import locate
from probe.stimuli.options import Options
from probe.studies.run_spec import Run, Start, TrainingSet
from probe.studies.schema import Appearance, Grid, Raw, StudyFile, Suite, at_key, once_each
from probe.tasks import Task
from probe.training import splits
from probe.training.recipe import CHOICES, make_recipe


@dataclass(frozen=True)
class Search:
    """One model on one training set."""

    candidates: list[Run]  # at the first seed
    seeds: list[int]

    def with_every_seed(self, run: Run) -> list[Run]:
        return [replace(run, seed=seed) for seed in self.seeds]


@dataclass
class GridLayout:
    path: Path
    file: StudyFile
    keys_start: str
    grid: Grid
    starts: dict[str, Start]  # by their spelling in the file
    data: Path | None
    seen: set[str]  # this and `skipped` are shared by all the grids, and each adds to them
    skipped: list[str]

    def __post_init__(self) -> None:
        for key in ("training_sets", "seeds"):
            with self._key(key):
                once_each(getattr(self.grid, key))
        with self._key("name"):
            if self.grid.name and not self.grid.training_sets:
                raise ProbeError("Models that are not trained keep their own names. Leave it out.")
        self.searched = self._combinations("recipe", self.grid.recipe, make_recipe)
        with self._key("recipe"):
            self.recipes = [make_recipe(**self.grid.recipe | each) for each in self.searched]
            if len({recipe.meaning for recipe in self.recipes}) > 1:
                raise ProbeError('A search would favour the easiest meaning of "same". Give each an [[also]] table.')
        self.starting_task = self.starts[self.grid.models[0]].task
        if self.grid.training_sets:
            with self._key("models"):
                _check_one_task(self.starts[model].task for model in self.grid.models)
        self.missing = set(self.grid.training_sets)
        self.tested: dict[str, list[str]] = {}  # by their spelling in the file, the names of the test sets
        self.training_sets = self._training_sets()

    def searches(self, folder: Path) -> list[Search]:
        grid = self.grid
        if grid.training_sets and not self.training_sets:  # all of them are missing
            return []
        task = self.training_sets[0].task if self.training_sets else self.starting_task
        shared: Raw = {"variant": grid.name, "seed": grid.seeds[0], "analyses": self._analyses(task), "folder": folder}

        def search(start: Start, chosen: TrainingSet | None) -> Search:
            tried, seeds = (self.searched, grid.seeds) if chosen else ([{}], grid.seeds[:1])
            runs = [Run(start=start, training_set=chosen, searched=x, recipe=grid.recipe | x, **shared) for x in tried]
            return Search(runs, seeds)

        sets: list[TrainingSet | None] = [*self.training_sets]
        return [search(self.starts[model], chosen) for model in grid.models for chosen in sets or [None]]

    def _key(self, key: str) -> AbstractContextManager[None]:
        return at_key(self.path, self.keys_start + key)

    def _combinations(self, where: str, table: Raw, check: Callable[..., object]) -> list[Raw]:
        """Of the values that are lists, once `check` has passed each value of the table."""
        lists = {key: value for key, value in table.items() if isinstance(value, list) and key not in CHOICES}
        for key, value in table.items():
            with self._key(f"{where}.{key}"):
                once_each(values := lists.get(key, [value]))
                if not values:
                    raise ProbeError("The list is empty. Give at least one value.")
                for each in values:
                    check(**{key: each})
        return [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]

    def _training_sets(self) -> list[TrainingSet]:
        table, found = self.grid.stimuli.given(), list[TrainingSet]()
        sizes = {key: value for key, value in table.items() if key != "task"}
        forms, notices = self._combinations("stimuli", sizes, Options), HeldOut(set(), {}, skipped=self.skipped)
        with self._key("training_sets"):
            for name, varied in itertools.product(self.grid.training_sets, forms):
                options: Raw = table | varied | {"data": self.data, "default_task": self.starting_task}
                with notices.skipping(name, self.file.skip_missing):
                    whole = stimulus_sets.load(source := locate(name, self.path.parent), **options)
                    once_each([*(other.name for other in found if other.varied == varied), whole.name])
                    training, validation = splits.training_and_validation(whole)
                    for recipe in self.recipes:
                        splits.fit_meaning(recipe, training, named=self.grid.recipe)
                    self.seen |= (keys := training.keys() | validation.keys())
                    shown = splits.identity(training, validation, keys)
                    found.append(TrainingSet(whole.name, source, options, varied, shown, whole.task))
                    self.missing.discard(name)
            _check_one_task(each.task for each in found)
        return found

    def _analyses(self, task: Task) -> list[Raw]:
        """The arguments of each `analyses.run`."""
        grid, calls = self.grid, []
        main_suites = ["generalization", *grid.analysis.suites] if grid.training_sets else grid.analysis.suites
        if main_suites:
            with self._key("analysis.suites"):
                suites = self._located_suites(main_suites)
            calls.append(self._call("analysis", suites, grid.analysis, grid.training_sets, task))
        for name, table in grid.suite.items():
            with self._key(f"suite.{name}"):
                suites = self._located_suites([name])
            calls.append(self._call(f"suite.{name}", suites, table, [], task))
        with self._key("suite"):
            once_each([each.name for call in calls for each in in_suites(call["suites"])])
            if not calls:
                raise ProbeError("Nothing is trained, and nothing analysed. Name a suite or a training set.")
        return calls

    def _located_suites(self, names: list[str]) -> list[str]:
        beside = self.path.parent.absolute()
        suites = [str(beside / Path(name).expanduser()) if is_script(name) else name for name in names]
        in_suites(suites)  # refuses one that does not exist
        return suites

    def _call(self, where: str, suites: list[str], table: Suite, by_default: list[str], task: Task) -> Raw:
        """The suites, sets and options. Each set is loaded now, so that a mistake does not wait for the training."""
        options = self._set_options(where, table)
        excluded = frozenset(self.seen if self.file.same_trials else ())
        held_out = HeldOut(excluded, {"task": task} | options | {"trials": None}, skipped=self.skipped)

        sources = {spelling: locate(spelling, self.path.parent) for spelling in table.stimuli or by_default}
        names: dict[str, list[str]] = {}  # by spelling; none for a set that is skipped
        with self._key(f"{where}.stimuli"):
            for spelling, source in sources.items():
                names[spelling] = [each.name for each in held_out.add([source], 2, self.file.skip_missing)]
            if sources:
                held_out.checked()
        self.tested |= names

        if table.by:
            with self._key(f"{where}.by"):
                check_options(in_suites(suites), ["by"])
                require_columns(held_out.sets, table.by)
            options["by"] = table.by
        if counts := self._trial_counts(where, table, names):
            options["trials_of"] = counts
        at_hand = [source for spelling, source in sources.items() if names[spelling]]
        return {"suites": suites, "stimuli": at_hand or None, "exclude": excluded} | options

    def _set_options(self, where: str, table: Suite) -> Raw:
        """Test sets look like the training sets, unless the table differs."""
        of_the_call = ("suites", "stimuli", "trials_of", "by")
        own = {key: value for key, value in table.given().items() if key not in of_the_call}
        self._combinations(where, own, Options)  # refuses what is out of range
        looks = {key: value for key, value in self.grid.stimuli.given().items() if key in Appearance.__struct_fields__}
        is_untuned = any(split_kind(model)[0] for model in self.grid.models)  # it takes any task that it is given
        task = {"task": self.grid.stimuli.task} if is_untuned and self.grid.stimuli.task else {}
        return looks | own | task | {"data": self.data}

    def _trial_counts(self, where: str, table: Suite, names: dict[str, list[str]]) -> dict[str, int]:
        """`trials_of`, under the names that results give the sets."""
        counts: dict[str, int] = {}
        for given, count in (table.trials_of or {}).items():
            with self._key(f"{where}.trials_of.{given}"):
                Options(trials=count)  # refuses what is out of range
                meant = [each for each in names if given.lower() in (each.lower(), Path(each).name.lower())]
                if not meant:
                    raise unknown("set", given, names, f"Spell it as in {where}.stimuli.")
            counts |= {name: count for spelling in meant for name in names[spelling]}
        return counts


def _check_one_task(tasks: Iterable[Task]) -> None:
    """The runs of a grid share their folders, whose labels can have only one meaning."""
    distinct = list(dict.fromkeys(tasks))
    if len(distinct) > 1:
        raise ProbeError(
            f"These mix {distinct[0].describe()} with {distinct[1].describe()}. Give each task an [[also]] table."
        )
