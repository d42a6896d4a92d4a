"""`probe explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import probe
from probe.cli.analysis import load_model
from probe.cli.options import (
    MODEL_HELP,
    Ablate,
    AblateOver,
    Activation,
    Architecture,
    Classes,
    Device,
    Epsilon,
    Heads,
    Labels,
    NoCache,
    Normalization,
    Part,
    Pooling,
    Size,
)
lazy from probe.files import distinct_names, slug
lazy from probe.reporting.destination import check_destination, default_report


def explain(
    context: Context,
    model: Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP)],
    pictures: Annotated[list[Path], Argument(metavar="IMAGE...", help="A few pictures, or a folder of them.")],
    against: Annotated[Path | None, Option(metavar="IMAGE", help="The picture to patch activations from.")] = None,
    target: Annotated[str | None, Option(metavar="CLASS", help="The class to explain (the model's answer).")] = None,
    classes: Classes = None,
    methods: Annotated[
        str | None, Option(metavar="NAME[,NAME]", help="Attribution methods (all but integrated_gradients, occlusion).")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE.html", help="The page (reports/MODEL-explain-IMAGE.html).")
    ] = None,
    ablate: Ablate = None,
    ablate_over: AblateOver = None,
    device: Device = "auto",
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
    """Write a page on why the model gave its answers to a few pictures."""
    [name] = distinct_names([model])
    asked = [*(each for each in (against, target, methods, ablate_over) if each), *(classes or ()), *(ablate or ())]
    out = out or default_report(slug(f"{name}-explain-{pictures[0].stem}"), [model, *pictures, *asked])
    check_destination(out)
    loaded = load_model("explain", model, name, device, "fp32", context.params)
    results = probe.explain(loaded, *pictures, against=against, target=target, methods=methods, out=out)
    for result in results:
        print(f"{result.title}: {result.finding}", *(f"  {line}" for line in result.details), sep="\n")
    print(f"Report: {out}")
