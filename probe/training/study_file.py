"""The TOML file of a study. See docs/studies.md."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from probe.errors import ProbeError
from probe.files import read_text

Names = Annotated[list[str], Meta(min_length=1)]
Count = Annotated[int, Meta(ge=1)]


class Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in msgspec.structs.asdict(self).items() if value is not None}


class SetOptions(Table, frozen=True, kw_only=True):
    objects: int | None = None
    trials: int | None = None
    object_size: int | None = None
    canvas: int | None = None
    stroke: float | None = None
    seed: int | None = None


class AnalysisOptions(SetOptions, frozen=True, kw_only=True):
    suites: Names | None = None  # beside generalization, which the matrix needs
    stimuli: Names | None = None  # by default, the training sets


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


class StudyFile(Table, frozen=True, kw_only=True):
    title: str | None = None
    models: Names
    training_sets: Names
    seeds: Annotated[list[Annotated[int, Meta(ge=0, lt=2**32)]], Meta(min_length=1)] = field(
        default_factory=lambda: [0]
    )
    recipe: dict[str, Any] = field(default_factory=dict)  # a list of values is searched
    hints: dict[str, dict[str, Any]] = field(default_factory=dict)  # by entry of `models`
    stimuli: SetOptions = field(default_factory=SetOptions)
    analysis: AnalysisOptions = field(default_factory=AnalysisOptions)
    slurm: Slurm | None = None


def read_study_file(path: Path) -> StudyFile:
    if not path.is_file():
        raise ProbeError(f"There is no study file at {path}. Check the path.")
    try:
        return msgspec.convert(tomllib.loads(read_text(path)), StudyFile)
    except tomllib.TOMLDecodeError as error:
        raise ProbeError(f"{path} is not valid TOML: {error}.") from error
    except msgspec.ValidationError as error:
        problem, key = re.findall(r"(?s)^(.*?)(?: - at `\$\.?(.*)`)?$", str(error))[0]
        raise ProbeError(f"{path}{', key ' + key if key else ''}: {problem}. Correct that key.") from error
