"""One run of a study: what it trains, how it is analysed, and what it is called."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from probe.files import slug
from probe.stimuli.options import OBJECTS, TRIALS
from probe.tasks import SAME_DIFFERENT, Task
from probe.training.recipe import make_recipe


@dataclass(frozen=True)
class Start:
    """The model that a run starts from."""

    name: str  # as the report names it
    source: str  # its name or path
    hints: dict[str, Any]
    identity: str
    is_random: bool  # each seed then draws its own weights
    task: Task = SAME_DIFFERENT


@dataclass(frozen=True)
class TrainingSet:
    name: str
    source: str
    options: dict[str, Any]
    varied: dict[str, Any]  # the options that tell it from the grid's other forms of this set
    identity: str
    task: Task

    @property
    def is_resized(self) -> bool:
        return (self.options.get("objects", OBJECTS), self.options.get("trials", TRIALS)) != (OBJECTS, TRIALS)


@dataclass(frozen=True, kw_only=True)
class Run:
    start: Start
    training_set: TrainingSet | None  # None analyses the model as it is
    variant: str | None
    seed: int
    searched: dict[str, Any]  # the hyperparameters that this run tries
    recipe: dict[str, Any]
    analyses: list[dict[str, Any]]  # each holds the arguments of one `analyses.run`
    folder: Path

    @property
    def trained_on(self) -> str:
        chosen = self.training_set
        return _path(chosen.name, self.variant, _settings(chosen.varied)) if chosen else ""

    @property
    def group(self) -> str:
        """What the seeds of one setting have in common."""
        return _path(self.start.name, self.trained_on)

    @property
    def name(self) -> str:
        return _path(self.group, f"seed{self.seed}") if self.training_set else self.group

    @property
    def full_name(self) -> str:
        return _path(self.group, _settings(self.searched), f"seed{self.seed}") if self.searched else self.name

    @property
    def checkpoint(self) -> Path:
        """Named for all that shapes the run, so an edited study neither reuses nor overwrites the wrong one."""
        assert self.training_set
        content = self.start.identity + self.training_set.identity
        key = xxhash.xxh3_64_hexdigest(msgspec.json.encode([content, make_recipe(**self.recipe).identity()]))
        start, stimuli = (slug(name, ascii_only=True) for name in (self.start.name, self.training_set.name))
        return self.folder / start / stimuli / f"seed{self.seed}-{key[:10]}.pt"

    @property
    def is_trained(self) -> bool:
        return self.training_set is not None and self.checkpoint.exists()


def _settings(values: Mapping[str, Any]) -> str:
    return ",".join(f"{name}={value}" for name, value in values.items())


def _path(*parts: str | None) -> str:
    return "/".join(filter(None, parts))
