"""The TOML file of a study. See docs/studies.md."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from probe.errors import ProbeError, unknown
from probe.files import read_text

Names = Annotated[list[str], Meta(min_length=1)]
Count = Annotated[int, Meta(ge=1)]
Seeds = Annotated[list[Annotated[int, Meta(ge=0, lt=2**32)]], Meta(min_length=1)]
Raw = dict[str, Any]


class Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    def given(self) -> Raw:
        return {name: value for name, value in msgspec.structs.asdict(self).items() if value is not None}


class Appearance(Table, frozen=True, kw_only=True):
    object_size: int | None = None
    canvas: int | None = None
    stroke: float | None = None


class TrainingSets(Appearance, frozen=True, kw_only=True):
    objects: int | list[int] | None = None  # each value of a list gets runs of its own
    trials: int | list[int] | None = None
    task: str | None = None  # by default, that of the models
    seed: int | None = None


class Suite(Appearance, frozen=True, kw_only=True):
    stimuli: Names | None = None
    objects: int | None = None
    trials: int | None = None
    trials_of: dict[str, int] | None = None  # for the sets that get another count
    by: str | Names | None = None  # the columns to break the results down by
    seed: int | None = None


class Analysis(Suite, frozen=True, kw_only=True):
    suites: list[str] = []  # beside generalization, which the matrix needs


class Claim(Table, frozen=True, kw_only=True):
    """That the median, over the seeds of `runs`, of one row of the summary lies within bounds."""

    says: str
    runs: str
    stimuli: str
    analysis: str = "generalization"
    condition: str = "all"
    metric: str = "accuracy"
    at_least: float | None = None
    at_most: float | None = None

    def __post_init__(self) -> None:
        if self.at_least is None and self.at_most is None:
            raise ValueError("A claim needs `at_least` or `at_most`")


class Change(Table, frozen=True, kw_only=True):
    """Two groups of runs to set side by side."""

    before: str
    after: str


class Slurm(Table, frozen=True, kw_only=True):
    """The names are submitit's."""

    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    gres: str | None = None
    gpus_per_node: Count | None = None
    cpus_per_task: Count | None = None
    mem: str | None = None
    time: Annotated[int, Meta(ge=3)] = 240  # minutes; a job that needs longer is requeued
    array_parallelism: Count = 64
    setup: list[str] | None = None


class Grid(Table, frozen=True, kw_only=True):
    """Models × training sets × seeds, with their analyses."""

    name: Annotated[str, Meta(pattern=r"^[^/]+$")] | None = None
    models: Names
    training_sets: list[str]  # with none, the models are analysed as they are
    seeds: Seeds = field(default_factory=lambda: [0])
    recipe: Raw = {}  # a list of values is searched
    stimuli: TrainingSets = field(default_factory=TrainingSets)
    analysis: Analysis = field(default_factory=Analysis)
    suite: dict[str, Suite] = {}  # more suites, each with sets and counts of its own


class StudyFile(Grid, frozen=True, kw_only=True):
    title: str | None = None
    about: list[str] = []
    checkpoint_folder: Annotated[str, Meta(pattern=r"^\w[\w.-]*$")] | None = None
    skip_missing: bool = False
    same_trials: bool = True
    hints: dict[str, Raw] = {}  # by entry of `models`
    claims: list[Claim] = []
    changes: list[Change] = []
    development_sets: list[str] = []  # test sets that guided the design, and so are not evidence
    slurm: Slurm | None = None
    also: list[Raw] = []  # more grids, as changes to this one
    scale: dict[str, Raw] = {}  # other versions of the whole file, likewise


def read_study_file(path: Path, scale: str | None = None) -> tuple[StudyFile, dict[str, Grid]]:
    """The file at this scale, and its grids by the start of their keys."""
    if not path.is_file():
        raise ProbeError(f"There is no study file at {path}. Check the path.")
    try:
        raw = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise ProbeError(f"{path} is not valid TOML: {error}.") from error
    with _validating(path, ""):
        file = msgspec.convert(raw, StudyFile)
    if scale is not None:
        if scale not in file.scale:
            raise unknown("scale", scale, file.scale, "" if file.scale else f"{path} has none: leave --scale out.")
        with _validating(path, f"scale.{scale}."):
            file = msgspec.convert(raw := _changed(raw, file.scale[scale]), StudyFile)
    grids: dict[str, Grid] = {"": file}
    inherited = {key: value for key, value in raw.items() if key in Grid.__struct_fields__ and key != "name"}
    for number, changes in enumerate(file.also):
        with _validating(path, start := f"also[{number}]."):
            grids[start] = msgspec.convert(_changed(inherited, changes), Grid)
    return file, grids


@contextmanager
def at_key(path: Path, key: str) -> Iterator[None]:
    try:
        yield
    except ProbeError as error:
        raise ProbeError(f"{path}, key {key}: {error}") from error


def once_each(values: Sequence[object]) -> None:
    if repeated := [value for value in values if values.count(value) > 1]:
        raise ProbeError(f"{repeated[0]} occurs twice. Name it once.")


def _changed(raw: Raw, changes: Raw) -> Raw:
    """Most keys are replaced. These tables are changed key by key, but a recipe with a `name` starts afresh."""
    merged = raw | changes
    for key in ("recipe", "stimuli", "analysis", "slurm"):
        if isinstance(table := changes.get(key), dict) and "name" not in table:
            merged[key] = raw.get(key, {}) | table
    if isinstance(table := changes.get("recipe"), dict):
        for given, other in (("steps", "epochs"), ("epochs", "steps")):
            if given in table and other not in table:
                merged["recipe"].pop(other, None)
    return merged


@contextmanager
def _validating(path: Path, start: str) -> Iterator[None]:
    try:
        yield
    except msgspec.ValidationError as error:
        problem, key = re.findall(r"(?s)^(.*?)(?: - at `\$\.?(.*)`)?$", str(error))[0]
        key = (start + key).rstrip(".")
        raise ProbeError(f"{path}{', key ' + key if key else ''}: {problem}. Correct that key.") from error
