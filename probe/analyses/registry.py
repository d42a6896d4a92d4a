"""The analyses that `probe analyze` can run."""

import functools
import inspect
import os
import runpy
from annotationlib import Format
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from numbers import Real
from pathlib import Path
from typing import Any, Concatenate, NamedTuple, cast

import msgspec

from probe import provenance
from probe.analyses.ablating import ablated_for
from probe.analyses.adapting import adapted, as_asked
from probe.analyses.caveats import disclose
from probe.analyses.held_out import Stimuli, count_left_to_the_suite
from probe.analyses.own_columns import keep_what_was_overwritten
from probe.analyses.rehearsal import requests_announced
from probe.analyses.result import HOOKED, SUMMARY_COLUMNS, Result
from probe.analyses.scoring import is_model
from probe.analyses.sections import readings
from probe.analyses.wording import listing
from probe.errors import ProbeError, Unsuitable, unknown
from probe.files import is_script, script_at
from probe.models.hooks import analysing
from probe.observers import Observer
from probe.observers.cosine import Cosine
from probe.observers.prompted import Prompted
from probe.observers.untuned import Untuned
from probe.stimuli import StimulusSet
from probe.tasks import CLASSIFY, SAME_DIFFERENT, TASKS, as_task, asks_for_classes
lazy from probe.interpret.patching import streams
lazy from probe.models.ablation import heads_asked
lazy from probe.models.model import Model
lazy from probe.models.readouts.classifier import has_classes


class Need(NamedTuple):
    """What an analysis can ask of an observer, and what to say of one that lacks it."""

    is_met: Callable[[Any], bool]
    complaint: str
    needs_insides: bool = True


_NO_HEAD = "has no same-different head. Fine-tune it first: probe train --model {name} --out ckpt.pt"
NEEDS = {
    "answers": Need(lambda observer: observer.can_answer, _NO_HEAD, needs_insides=False),
    "classes": Need(
        lambda observer: observer.can_answer or has_classes(observer), _NO_HEAD, needs_insides=False
    ),  # its task's, or those that it was published with
    "same-different": Need(
        lambda observer: observer.task == SAME_DIFFERENT,
        "has the task {task}, and this suite needs same-different pairs.",
        needs_insides=False,
    ),
    "comparison": Need(
        lambda observer: observer.task in TASKS.values(),
        "has the task {task}, and this suite needs same-different pairs or odd-one-out.",
        needs_insides=False,
    ),
    "head": Need(lambda model: model.judges_pairs, _NO_HEAD),
    "embeddings": Need(
        lambda model: bool(model.layers),
        "gives only logits. Pass its backbone and head apart: probe.load(backbone, head=head, ...)",
    ),
    "sites": Need(
        lambda model: bool(streams(model)), "has no named sites to patch. They are found in CNNs and timm's ViTs."
    ),
    "tokens": Need(
        lambda model: any(site.endswith("hook_resid_pre") for site in model.sites),
        "has no tokens that probe can reach. This needs a timm ViT.",
    ),
    "attention": Need(
        lambda model: _has_axis(model, "key"), "has no attention that probe can reach. This needs a timm ViT."
    ),
}


def _has_axis(model: Model, axis: str) -> bool:
    return any(axis in site.axes for site in model.sites.values())


@dataclass(frozen=True)
class Analysis:
    name: str
    description: str
    needs: Collection[str]
    run: Callable[..., Result]

    @property
    def signature(self) -> inspect.Signature:
        """Its annotations are not evaluated, since they may name what only a type checker imports."""
        return inspect.signature(self.run, annotation_format=Format.STRING)

    def takes(self, option: str) -> bool:
        """By name, as only some suites take `by`, `layer` and `target`."""
        return option in self.signature.parameters

    @property
    def needs_answers(self) -> bool:
        return not {"answers", "classes", "head"}.isdisjoint(self.needs)

    def check(self, observer: Observer, task: Any = None) -> None:
        """`task` is the one that the user named, if any."""
        asked = CLASSIFY if asks_for_classes(task) else as_task(task or observer.task).name
        if asked != observer.task.name and asked != SAME_DIFFERENT.name:
            if "same-different" in self.needs:
                raise Unsuitable(f"{self.name} needs same-different pairs, and the task is {asked}.")
            if "comparison" in self.needs and asked not in TASKS:
                raise Unsuitable(f"{self.name} needs same-different pairs or odd-one-out, and the task is {asked}.")
            if self.needs_answers and is_model(observer):
                can_classify = observer.can_answer or ("classes" in self.needs and has_classes(observer))
                if asked in TASKS or not can_classify:
                    raise observer.lacks_head(asked)
        for need in map(NEEDS.__getitem__, self.needs):
            if need.needs_insides and not observer.has_insides:
                raise Unsuitable(f"{observer.name} only answers trials, and {self.name} looks inside a model.")
            if not need.is_met(observer):
                source = observer.intact_name if is_model(observer) else observer.name
                raise Unsuitable(f"{observer.name} {need.complaint.format(name=source, task=observer.task.name)}")


ANALYSES: dict[str, Analysis] = {}
ABLATION_OPTIONS = ("ablate", "ablate_over")


type Suite[Observed, **P] = Callable[Concatenate[Observed, P], Result]


def analysis[Observed: Observer, **P](
    needs: Collection[str] = (),
) -> Callable[[Suite[Observed, P]], Suite[Observed, P]]:
    """Register a function as an analysis, and as the suite of the same name.

    The function takes the observer, `stimuli`, and keyword options. Its result gets its provenance here.
    With the option `ablate`, it is given the ablated model.
    """

    def register(function: Suite[Observed, P]) -> Suite[Observed, P]:
        name = function.__name__.lower()
        for need in set(needs) - set(NEEDS):
            raise unknown("need", need, NEEDS)
        if name == "all" or (name in ANALYSES and ANALYSES[name].run.__module__.startswith("probe.")):
            raise ProbeError(f"There is a suite called {name} already. Give the function another name.")

        @functools.wraps(function)
        def run(model: Observed, *args: P.args, **options: P.kwargs) -> Result:
            if not isinstance(model, Observer):
                raise ProbeError(f"{name} takes a model from probe.load or an Observer, not a {type(model).__name__}.")
            if isinstance(model, Untuned):
                stimuli = described.signature.bind_partial(model, *args).arguments.get(
                    "stimuli", options.get("stimuli")
                )
                layer = options.pop("layer", None) if isinstance(model, Cosine) else None
                model = adapted(model, cast(Stimuli, stimuli), cast(Any, options.get("task")), cast(Any, layer))
                if isinstance(model, Cosine):
                    model = model.loading_with(options)
            described.check(model, options.get("task"))
            is_built_in = function.__module__.startswith("probe.")
            if is_built_in and not described.takes("by") and options.pop("by", None):
                raise ProbeError(none_takes("by", [described]))
            of_ablation = [None if described.takes(key) else options.pop(key, None) for key in ABLATION_OPTIONS]
            given = described.signature.bind_partial(model, *args, **options).arguments
            if any(value is not None for value in of_ablation):
                model = cast(Observed, _ablated(model, of_ablation, given | options))
            announced = requests_announced([model], [lambda stand_in: function(stand_in, *args, **options)])
            with analysing(), count_left_to_the_suite("trials" not in given | options), announced:
                result = function(model, *args, **options)
            if not isinstance(result, Result):
                raise ProbeError(f"{name} must return a probe.Result, not a {type(result).__name__}.")
            if model.task != SAME_DIFFERENT and result.task == SAME_DIFFERENT and "answers" in needs:
                result.task = model.task  # a suite of one's own need not say
            if isinstance(model, Prompted) and result.task != SAME_DIFFERENT:
                model = as_asked(model, result.task, given.get("stimuli"))
            sign(result, f"probe.analyses.{name}", model, args, options)
            disclose(model, result, needs, described.needs_answers)
            if isinstance(model, Untuned):  # after the caveats, which are about the observer's own answers
                readings.add(result, model)
            keep_what_was_overwritten(result)
            return result

        ANALYSES[name] = described = Analysis(name, (function.__doc__ or "").partition("\n")[0], needs, run)
        return run  # type: ignore[return-value]

    return register


def _ablated(model: Observer, of_ablation: Sequence[Any], arguments: dict[str, Any]) -> Model:
    heads, over = of_ablation
    return ablated_for(model, heads_asked(heads, over) or (), over, arguments.get("stimuli"), arguments)


def none_takes(option: str, chosen: Sequence[Analysis]) -> str:
    """What to say of an option that would have no effect."""
    others = [name for name, each in ANALYSES.items() if each.takes(option)]
    remedy = f"Leave it out, or choose from: {', '.join(others)}." if others else "Leave it out."
    return f"--{option} does not apply to {listing([each.name for each in chosen])}. {remedy}"


def in_suites(suites: Sequence[str]) -> list[Analysis]:
    """A suite is a name, or a Python file, which stands for the analyses that it registers."""
    names: list[str] = []
    for suite in map(str.strip, suites):
        names += _registered_by(script_at(suite)) if is_script(suite) else [suite.lower()]
    for name in names:
        if name not in (*ANALYSES, "all"):
            raise unknown("suite", name, [*ANALYSES, "all"])
    return [ANALYSES[name] for name in (ANALYSES if "all" in names else dict.fromkeys(names))]


def _registered_by(script: Path) -> list[str]:
    before = dict(ANALYSES)
    runpy.run_path(str(script))
    if names := [name for name, each in ANALYSES.items() if each is not before.get(name)]:
        return names
    raise ProbeError(f"{script} registers no analysis. Put @probe.analyses.analysis() above a function in it.")


def names_all(suites: Sequence[str]) -> bool:
    return "all" in (suite.strip().lower() for suite in suites)


def sign(result: Result, function: str, observer: Observer, args: Sequence[Any], options: dict[str, Any]) -> None:
    """Records in the result who was run, and by which call. `function` is its name as a user imports it."""
    result.analysis, result.model = function.rpartition(".")[2], observer.name
    result.gather_descriptions()
    observers = result.summary.get("model", observer.name)  # a comparison with people has rows for them too
    result.summary = result.summary.assign(model=observers, analysis=result.analysis)[SUMMARY_COLUMNS]
    if getattr(observer, "is_hooked", False):
        result.details.append(HOOKED)
    result.provenance = _provenance(function, observer, args, options)


def _provenance(function: str, observer: Observer, args: Sequence[Any], options: dict[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in options.items() if value is not None and key not in ("exclude", "lenient")}
    shown = [*map(_source, args), *(f"{key}={_source(value)}" for key, value in given.items())]
    model = observer.ablation.record.call() if is_model(observer) and observer.ablation else "model"
    record = {
        "command": provenance.command() or f"{function}({', '.join([model, *shown])})",
        "date": datetime.now(UTC).date().isoformat(),
        "versions": provenance.versions(),
        "options": {key: str(value) for key, value in given.items() if isinstance(value, str | Real)},
    }
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(observer.describe() | record, enc_hook=repr))
    return plain


def _source(value: object) -> str:
    """An argument as it would be typed."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_source, value))}]"
    if isinstance(value, StimulusSet):
        task = "" if value.task == SAME_DIFFERENT else ", task=model.task"
        return f"probe.stimuli.load({value.name!r}{task})"
    return repr(os.fspath(value) if isinstance(value, os.PathLike) else value)
