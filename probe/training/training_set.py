"""The set of a run, as the user's options and the checkpoint that it starts from say it should be read."""

from contextlib import suppress
from functools import partial
from typing import Any

from probe import stimuli as stimulus_sets
from probe.files import StrPath
from probe.models.model import Model
from probe.stimuli import StimulusSet
from probe.stimuli.folders.class_set import ClassSet
from probe.stimuli.options import NotApplicable, as_hold_out
from probe.tasks import SAME_DIFFERENT, Task, as_task, asks_for_classes


def training_set(
    start: Model | None, source: StrPath | StimulusSet, task: Task | str | None, hold_out: str | None, **options: Any
) -> StimulusSet:
    """`options` are those of `probe.stimuli.load`. While its task stays, a checkpoint holds out what it did before."""
    if isinstance(source, StimulusSet):
        if task and not (asks_for_classes(task) and source.task.classifies):
            as_task(task).require(source.task, source.name)
        return _in_order_of(start, source if hold_out is None else source.holding_out(as_hold_out(hold_out)))
    default_task = start.task if start else SAME_DIFFERENT
    load = partial(stimulus_sets.load, source, task=task, default_task=default_task, **options)
    if start and start.hold_out == "images" and hold_out is None:
        with suppress(NotApplicable):
            stimuli = _in_order_of(start, load(hold_out="images"))
            if stimuli.task == start.task:
                return stimuli
    return _in_order_of(start, load(hold_out=hold_out))


def _in_order_of(start: Model | None, stimuli: StimulusSet) -> StimulusSet:
    """A checkpoint keeps its head for the same classes, however they are spelt. For others it gets a new one."""
    if not (start and start.task.classifies and isinstance(stimuli, ClassSet)):
        return stimuli
    are_same = {start.task.label_named(choice) for choice in stimuli.task.choices} == set(start.task.labels)
    return stimuli.under(start.task) if are_same else stimuli
