"""`probe analyze` and `probe predict`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

import probe
from probe.cli.options import (
    MODEL_HELP,
    OBSERVER_HELP,
    Ablate,
    AblateOver,
    Activation,
    Architecture,
    BaseUrl,
    Canvas,
    Classes,
    Concurrency,
    Data,
    Device,
    Epsilon,
    FitOn,
    Heads,
    HoldOut,
    Labels,
    MaxTokens,
    NoBaselines,
    NoCache,
    Normalization,
    Objects,
    ObjectSize,
    Part,
    Pooling,
    Precision,
    Shift,
    Size,
    StimulusSeed,
    Stroke,
    TaskName,
    Tiling,
    Wording,
    classes_from,
    hints_for,
    observer_options,
)
lazy from probe.analyses import Result
lazy from probe.analyses.registry import in_suites, names_all
lazy from probe.files import distinct_names, is_script, slug, split_kind
lazy from probe.models.ablation import heads_asked
lazy from probe.models.loading.importers.settings import as_hints
lazy from probe.models.loading.observers import cosine_of, encoder_of, options_for, refuse_options_of_others
lazy from probe.models.loading.opening import announce, open_model
lazy from probe.models.mean_heads import Head
lazy from probe.models.model import Model
lazy from probe.models.readouts.classifier import as_classifier
lazy from probe.models.running.runtime import Runtime
lazy from probe.observers import Observer
lazy from probe.observers.script import observer_in
lazy from probe.reporting.destination import check_destination, default_report
lazy from probe.tables import to_csv


def analyze(
    context: Context,
    models: Annotated[list[str], Argument(metavar="MODEL...", help=f"{MODEL_HELP} {OBSERVER_HELP}")],
    suite: Annotated[
        str, Option(metavar="NAME[,NAME]", help="Suites from `probe list`, or Python files that register analyses.")
    ],
    stimuli: Annotated[
        list[str] | None,
        Option(metavar="SET[,SET]", help="Sets or folders to test on. Each suite has its defaults."),
    ] = None,
    trials: Annotated[int | None, Option(help="Images for each set and condition.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE.html", help="The report (reports/MODEL-SUITE.html).")] = None,
    layer: Annotated[
        str | None, Option(help="What probes, similarity and cosine: read, such as before_projection.")
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN[,COLUMN]", help="Break behavioural results down by columns of the table.")
    ] = None,
    target: Annotated[str | None, Option(metavar="COLUMN", help="What probes read, in place of the label.")] = None,
    task: TaskName = None,
    hold_out: HoldOut = None,
    seed: StimulusSeed = 0,
    objects: Objects = None,
    object_size: ObjectSize = None,
    canvas: Canvas = None,
    stroke: Stroke = None,
    data: Data = None,
    ablate: Ablate = None,
    ablate_over: AblateOver = None,
    shift: Shift = None,
    fit_on: FitOn = None,
    no_baselines: NoBaselines = False,
    wording: Wording = None,
    tiling: Tiling = False,
    max_tokens: MaxTokens = None,
    base_url: BaseUrl = None,
    concurrency: Concurrency = None,
    device: Device = "auto",
    precision: Precision = "auto",
    no_cache: NoCache = False,
    architecture: Architecture = None,
    activation: Activation = None,
    heads: Heads = None,
    pooling: Pooling = None,
    epsilon: Epsilon = None,
    normalization: Normalization = None,
    size: Size = None,
    labels: Labels = None,
    part: Part = None,
) -> None:
    """Run suites of analyses on one model or several, and write a report."""
    chosen = in_suites(suite.split(","))  # mistakes first, before the seconds that loading takes
    names = distinct_names(models)
    ablated = _ablated_heads(ablate, ablate_over)
    of_ablation = [f"ablate {layer}.{head}" for layer, head in ablated or ()]
    sources = [*models, *suite.split(","), *(part or ()), *of_ablation, *([ablate_over] if ablate_over else ())]
    out = out or default_report(slug("-".join([*names, suite, *of_ablation])), sources)
    check_destination(out)
    # By name, so that a script among the suites is not run again.
    suites = ["all"] if names_all(suite.split(",")) else [each.name for each in chosen]
    headless = suites == ["all"] or not any(each.needs_answers for each in chosen)
    loaded = _load(dict(zip(models, names, strict=True)), device, precision, not no_cache, headless, context.params)
    results = probe.analyses.run(
        loaded, suites, stimuli or None, trials=trials, layer=layer, by=by, target=target, task=task, hold_out=hold_out,
        seed=seed, objects=objects, object_size=object_size, canvas=canvas, stroke=stroke, data=data,
        ablate=ablated, ablate_over=ablate_over,
    )  # fmt: skip
    show(results, probe.report(results, out))


def predict(
    context: Context,
    model: Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP)],
    pictures: Annotated[list[Path], Argument(metavar="IMAGE_OR_DIR...", help="Pictures, or folders of them.")],
    classes: Classes = None,
    ablate: Ablate = None,
    ablate_over: AblateOver = None,
    device: Device = "auto",
    precision: Precision = "auto",
    no_cache: NoCache = False,
    architecture: Architecture = None,
    activation: Activation = None,
    heads: Heads = None,
    pooling: Pooling = None,
    epsilon: Epsilon = None,
    normalization: Normalization = None,
    size: Size = None,
    labels: Labels = None,
    part: Part = None,
) -> None:
    """Print the model's answer to each picture, as CSV."""
    loaded = load_model("predict", model, model, device, precision, context.params)
    print(to_csv(probe.predict(loaded, *pictures)), end="")


def load_model(command: str, source: str, name: str, device: str, precision: str, flags: Mapping[str, Any]) -> Model:
    """For a command that takes one model, and no other observer."""
    ablated = _ablated_heads(flags["ablate"], flags["ablate_over"])
    [loaded] = _load({source: name}, device, precision, not flags["no_cache"], headless=False, flags=flags)
    if not isinstance(loaded, Model):
        raise probe.ProbeError(
            f"{command} takes a model, and {source} is another kind of observer. Use `probe analyze`."
        )
    classifier = as_classifier(loaded, classes_from(flags["classes"]))  # first, so that the means suit its task
    return probe.ablate(classifier, ablated, flags["ablate_over"]) if ablated else classifier


def _ablated_heads(ablate: list[str] | None, over: str | None) -> list[Head] | None:
    """The flag may be repeated."""
    return heads_asked(",".join(ablate) if ablate else None, over)


def _load(
    names: Mapping[str, str], device: str, precision: str, cache: bool, headless: bool, flags: Mapping[str, Any]
) -> list[Observer]:
    """By source, the name of each."""
    runtime = Runtime.choose(device, precision)
    encoders = {source: inner for source in names if not is_script(source) and (inner := encoder_of(source))}
    hints = {source: hints_for(source, list(names), flags) for source in encoders}
    if not hints and any(hints_for(source, list(names), flags) for source in names):
        raise probe.ProbeError("Such an observer has no checkpoint, and takes no flags for one. Leave them out.")
    given = observer_options(flags)
    options = {source: options_for(source, given) for source in names}
    refuse_options_of_others([key for key in given if not any(key in each for each in options.values())])
    models = {
        source: open_model(inner, runtime, as_hints(hints[source]), headless or inner != source)
        for source, inner in encoders.items()
    }
    models = {source: replace(model, name=names[source], cache=cache) for source, model in models.items()}
    announce(list(models.values()), list(hints.values()))

    def observer(source: str, name: str) -> Observer:
        if is_script(source):
            return observer_in(source, name)
        if source not in models:
            return probe.load(source, device=device, precision=precision, cache=cache, name=name, **options[source])
        if encoders[source] == source:
            return models[source]
        return cosine_of(replace(models[source], name=split_kind(name)[1]), precision, options[source])

    return [observer(source, name) for source, name in names.items()]


def show(results: Sequence[Result], report: Path) -> None:
    for result in results:
        if result.summary.empty and result.skipped:
            print(f"{result.title} is skipped. {result.skipped[0]}")
        else:
            print(result.finding, *(f"  {line}" for line in result.details), sep="\n")
    print(f"Report: {report}")
