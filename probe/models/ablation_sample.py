"""The stimuli over which an ablated head's mean is taken. The same arguments always give the same images."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from probe.errors import ProbeError, Unsuitable
from probe.files import StrPath
from probe.models.model import Model
from probe.randomness import random_stream
from probe.stimuli import Design, StimulusSet
from probe.stimuli.catalog import load_with_what_applies, locate
from probe.stimuli.folders.image_folder import FinishedSet
from probe.stimuli.folders.unlabelled import read_unlabelled
from probe.stimuli.scenes.scene_set import SceneSet
from probe.tasks import CLASSIFY, TASKS, as_task, asks_for_classes

IMAGES = 128
USUAL_SET = "SQU"
# Not `seed`, `objects` or `trials`: with those, another test would be of another model.
OPTIONS = ("object_size", "canvas", "stroke", "task", "hold_out", "data")

type Source = StrPath | StimulusSet


class Sample(NamedTuple):
    stimuli: StimulusSet
    source: str | None  # the name or folder; None for a set that was given in memory

    @property
    def seen(self) -> frozenset[str]:
        if isinstance(self.stimuli, SceneSet):  # it gives no keys, since nothing may train on it
            return frozenset(self.stimuli.origins.values())
        return self.stimuli.keys()


def choose_sample(model: Model, over: Source | None, tested: Sequence[Source], options: Mapping[str, Any]) -> Sample:
    """A fixed table is taken as it is given. Of any other set, the part that a test can best do without."""
    if isinstance(over, StimulusSet) and not over.is_design:
        if not len(over):
            raise ProbeError(f"{over.name} has no trials to take a mean over. Check how its table was filtered.")
        return Sample(over, None)
    is_published = model.has_published_classes
    if is_published and isinstance(over, str | os.PathLike) and (folder := Path(over).expanduser()).is_dir():
        return Sample(read_unlabelled(folder, model.task, model.input_size, IMAGES), os.fspath(over))
    source, whole = _by_default(model, tested, options) if over is None else (over, _loaded(model, over, options))
    part = _training_part(model, whole)
    stimuli = (whole if part is None else part).sample(IMAGES, random_stream(0, "ablation"))
    return Sample(stimuli, None if isinstance(source, StimulusSet) else os.fspath(source))


def _by_default(model: Model, tested: Sequence[Source], options: Mapping[str, Any]) -> tuple[Source, StimulusSet]:
    """A checkpoint knows a built-in set by its name, but not where a folder lay."""
    if model.training and model.task in TASKS.values():
        last_tuned_on = model.training.stimuli.rpartition("+")[2]
        if _is_built_in(last_tuned_on):
            return last_tuned_on, _loaded(model, last_tuned_on, options)
    for source in tested:
        with suppress(ProbeError):  # it is for the suite to say what is wrong with a set
            whole = _loaded(model, source, options)
            if _training_part(model, whole) is not None:
                return source, whole
    if model.task not in TASKS.values():
        raise ProbeError(
            f"{model.name} has {model.task.describe()}, and no training images of it are at hand to take its heads' "
            "means over. Name a folder with --ablate-over, such as the one that it was trained on."
        )
    return USUAL_SET, _loaded(model, USUAL_SET, options)


def _is_built_in(source: StrPath) -> bool:
    return isinstance(source, str) and locate(source, Path()) == source and not Path(source).is_absolute()


def _loaded(model: Model, source: Source, options: Mapping[str, Any]) -> StimulusSet:
    if isinstance(source, StimulusSet):
        return source
    loading = {"task": CLASSIFY if model.task.classifies else model.task, "default_trials": 2, **options}
    if model.hold_out == "images":
        loading.setdefault("hold_out", "images")
    if _is_built_in(source) and (asks_for_classes(loading["task"]) or as_task(loading["task"]) not in TASKS.values()):
        loading |= {"task": None, "default_task": model.task}  # that task is for the folders that are tested
    return load_with_what_applies(source, loading)


def _training_part(model: Model, whole: StimulusSet) -> StimulusSet | None:
    """What the model was trained on if that is known, since no test has a use for it. Otherwise the training split."""
    has_splits = "train" in whole.splits and len(whole.splits) > 1
    if isinstance(whole, Design) and whole.is_design:
        return _known_objects(model, whole.of_split("train")) if has_splits else None
    if not isinstance(whole, FinishedSet):  # all of such a table is tested
        return None
    if has_splits:
        return whole.split("train")
    is_seen = whole.trials_among(model.seen) if model.training else None
    return whole.where(is_seen) if is_seen is not None and is_seen.any() else None


def _known_objects(model: Model, design: Design) -> StimulusSet:
    """All of them, if it knows too few to make trials of."""
    known = design.objects_among(model.seen)
    others = frozenset().union(*(member.keys for name, member in design.objects.items() if name not in known))
    with suppress(Unsuitable):
        return design.unseen_by(others)
    return design
