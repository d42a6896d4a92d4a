"""Which parts of the picture support the answer, and which methods of saying so can be trusted?"""

from typing import Unpack

from probe.analyses import selection
from probe.analyses.held_out import HeldOut, SetOptions, Stimuli
from probe.analyses.registry import analysis
from probe.analyses.result import Result
from probe.analyses.sections import own_answers
from probe.analyses.sections.map_measuring import measure, summarise
from probe.analyses.sections.map_presenting import present
from probe.errors import ProbeError, Unsuitable
from probe.tasks import SAME_DIFFERENT
lazy from probe.models.model import Model
lazy from probe.models.readouts.classifier import as_classifier

MOST_BY_DEFAULT = 200  # of a folder of another task, which may hold thousands


@analysis(needs=["classes"])
def attribution(
    model: Model,
    stimuli: Stimuli = None,
    *,
    trials: int = 40,
    steps: int = 64,
    baseline: int = 128,
    **options: Unpack[SetOptions],
) -> Result:
    """Six attribution methods, with the checks that say which to trust and which to use.

    Integrated gradients take `steps` gradients, from a plain picture of the grey level `baseline`. A published
    classifier, such as one of ImageNet's classes, takes any folder of pictures.
    """
    if not model.has_insides:
        raise Unsuitable(f"{model.name} only answers trials, and attribution looks inside a model.")
    if steps < 4 or not 0 <= baseline <= 255:
        raise ProbeError(f"Attribution needs at least 4 steps and a baseline in 0..255, not {steps} and {baseline}.")
    folders = own_answers.folders_in(stimuli)
    classifier = as_classifier(model) if folders else model
    is_labelled = not (folders and classifier.has_published_classes)
    if is_labelled:
        held_out = _labelled_sets(model, stimuli, trials, options)
    else:
        held_out = own_answers.labelled_by(classifier, folders, trials, options)
    measured = [
        measure(classifier, each, steps, baseline, held_out)._replace(is_labelled=is_labelled) for each in held_out.sets
    ]
    return present(model.name, held_out, measured, [summarise(each) for each in measured], steps, baseline)


def _labelled_sets(model: Model, stimuli: Stimuli, trials: int, options: SetOptions) -> HeldOut:
    if not model.can_answer:
        raise Unsuitable(f"To explain the classes that it has, pass a folder. {model.lacks_head(model.task.name)}")
    selection.require_a_set(model, stimuli)
    held_out = HeldOut.gather(model, stimuli, selection.DEFAULT_SETS, trials, options)
    held_out.map(lambda each: model.task.require(each.task, each.name))
    if model.task == SAME_DIFFERENT:
        held_out.change(lambda each: each.with_boxes())
    else:
        held_out.change(lambda each: each.sample(max(trials, MOST_BY_DEFAULT), held_out.seed))
    return held_out
