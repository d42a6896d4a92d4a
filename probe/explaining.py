"""`probe.explain`: why a model gave its answers to a few pictures."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from probe.analyses.explanation.measuring import measure
from probe.analyses.explanation.pictures import Shown
from probe.analyses.explanation.presenting import present
from probe.analyses.registry import sign
from probe.analyses.result import Result
from probe.analyses.sections.map_checks import METHODS
from probe.console import progress
from probe.errors import ProbeError, unknown
from probe.files import StrPath
from probe.models.hooks import analysing
from probe.models.model import Model
from probe.models.readouts.classifier import Classes, as_classifier
from probe.publishing import report
from probe.reporting.destination import check_destination
from probe.stimuli.pictures.loose import Given, LoosePictures
from probe.tasks import MOST_CHOICES_NAMED, Task

MOST_PICTURES = 12
STILL_ATTEND = "An ablated head still attends, as the viewer shows, but passes on nothing of what it sees."


def explain(
    model: Model,
    *pictures: Given,
    against: Given | None = None,
    target: str | int | None = None,
    classes: Classes = None,
    methods: str | Sequence[str] | None = None,
    out: StrPath | None = None,
) -> list[Result]:
    """A result for each picture, in files, folders, PIL images or arrays. With `out`, they are written as one page.

    `target` is the class to explain, by name or number, in place of the model's answer. `against` is the picture to
    patch from. `classes` are prompts for CLIP, or the names of a head's outputs. `methods` are those of attribution.
    """
    if not isinstance(model, Model):
        raise ProbeError(f"explain looks inside a model from probe.load, and was given a {type(model).__name__}.")
    if out is not None:
        check_destination(Path(out).expanduser())
    chosen = _methods(methods)
    shown = _shown(pictures, model, MOST_PICTURES, f"explain takes at most {MOST_PICTURES} pictures")
    [other] = [None] if against is None else _shown(against, model, 1, "--against takes one picture")
    if other:
        other = replace(other, name=other.file or "the other picture")  # its stem may be that of one to explain
    # One pass may move a confident answer by less than half precision rounds it.
    classifier = replace(as_classifier(model, classes), runtime=model.runtime.exact)
    label = None if target is None else _label(classifier.task, target)

    options = {"against": other and other.name, "target": target, "classes": classes, "methods": methods}
    results = []
    with analysing(), progress("Explaining", len(shown)) as advance:
        for each in shown:
            measured = measure(classifier, each, other, label, chosen)
            result = present(model.name, classifier.task, measured, match_was_made=other is None)
            sign(result, "probe.explain", classifier, [each.file or each.name], options)
            if model.ablation:
                result.details += [model.ablation.record.describe(), STILL_ATTEND]
            results.append(result)
            advance(1)
    if out is not None:
        report(results, out, title=f"Explanation: {model.name}")
    return results


def _shown(given: Given, model: Model, most: int, limit: str) -> list[Shown]:
    loose = LoosePictures.of(given, model.input_size)
    if len(loose) > most:
        raise ProbeError(f"{limit}, and was given {len(loose):,}. Name fewer.")
    return Shown.each_of(loose)


def _methods(methods: str | Sequence[str] | None) -> list[str] | None:
    if methods is None:
        return None
    names = methods.split(",") if isinstance(methods, str) else methods
    names = [name.strip().lower().replace("-", "_").replace(" ", "_") for name in names]
    for name in names:
        if name not in METHODS:
            raise unknown("attribution method", name, METHODS)
    return list(dict.fromkeys(names))


def _label(task: Task, target: str | int) -> int:
    if (label := task.label_of(target)) is not None:
        return label
    alike = [choice for choice in task.choices if str(target).casefold() in choice.casefold()]
    remedy = f"Choose from: {', '.join(alike[:MOST_CHOICES_NAMED]) or task.some_choices}."
    raise unknown("class", str(target), task.choices, remedy)
