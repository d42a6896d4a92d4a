"""An observer that was never fine-tuned takes its task, and a cosine observer its layer, from the analysis."""

from pathlib import Path

from probe.analyses.held_out import Stimuli, as_list
from probe.observers import Observer
from probe.observers.cosine import Cosine
from probe.observers.prompted import Prompted
from probe.observers.untuned import Untuned
from probe.stimuli import StimulusSet, catalog
from probe.stimuli.folders.reader import task_of
from probe.stimuli.sources import cue_conflict
from probe.tasks import CLASSIFY, Task, as_task, asks_for_classes


def adapted[O: Observer](observer: O, stimuli: Stimuli, task: Task | str | None, layer: str | None) -> O:
    if isinstance(observer, Cosine) and layer is not None:
        observer = observer.at(layer)
    if isinstance(observer, Untuned):
        return observer.under(_task_of(stimuli, task, observer.task))
    return observer


def as_asked[P: Prompted](observer: P, task: Task, stimuli: Stimuli) -> P:
    """For a suite that sets a task of its own. The user's wordings are for that only if its experiment was named."""
    if task == observer.task:
        return observer
    is_named = any(str(each).lower() == cue_conflict.NAME for each in as_list(stimuli))
    return (observer if is_named else observer.in_default_words()).under(task)


def _task_of(stimuli: Stimuli, asked: Task | str | None, own: Task) -> Task:
    """The one that was asked for, or else that of the first set, if it has one."""
    first = next(iter(as_list(stimuli)), None)
    if asks_for_classes(asked) and own.classifies:
        return own
    if asked is not None and not (asks_for_classes(asked) and first is not None):
        return as_task(asked)
    if isinstance(first, StimulusSet):
        return first.task
    if first is None:
        return own
    if asked is not None:
        return catalog.load(first, task=CLASSIFY).task
    folder = Path(catalog.locate(str(first), Path()))
    return task_of(folder, None, own) if folder.is_absolute() and folder.is_dir() else own
