"""`probe analyze` and `probe predict`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import probe
from probe.cli.options import (
    MODEL_HELP,
    Canvas,
    Data,
    Device,
    NoCache,
    Objects,
    ObjectSize,
    Precision,
    StimulusSeed,
    Stroke,
)

if TYPE_CHECKING:
    from probe.analyses import Result


def analyze(
    models: Annotated[list[str], Argument(metavar="MODEL...", help=MODEL_HELP)],
    suite: Annotated[str, Option(metavar="NAME[,NAME]", help="Suites from `probe list`.")],
    stimuli: Annotated[
        list[str] | None,
        Option(metavar="SET[,SET]", help="Sets or folders to test on. Each suite has its defaults."),
    ] = None,
    trials: Annotated[int | None, Option(help="Images for each set and condition.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE.html", help="The report (reports/MODEL-SUITE.html).")] = None,
    layer: Annotated[str | None, Option(help="What probes and similarity read, such as before_projection.")] = None,
    seed: StimulusSeed = 0,
    objects: Objects = None,
    object_size: ObjectSize = None,
    canvas: Canvas = None,
    stroke: Stroke = None,
    data: Data = None,
    device: Device = "auto",
    precision: Precision = "auto",
    no_cache: NoCache = False,
) -> None:
    """Run suites of analyses on one model or several, and write a report."""
    from probe.analyses.registry import in_suites
    from probe.files import distinct_names, slug
    from probe.report.writer import check_destination

    in_suites(suite.split(","))  # mistakes first, before the seconds that loading takes
    names = distinct_names(models)
    out = out or Path("reports", slug("-".join([*names, suite])) + ".html")
    check_destination(out)
    loaded = [
        probe.load(source, name=name, device=device, precision=precision, cache=not no_cache)
        for source, name in zip(models, names, strict=True)
    ]
    results = probe.analyses.run(
        loaded, suite, stimuli or None, trials=trials, layer=layer, seed=seed, objects=objects, object_size=object_size,
        canvas=canvas, stroke=stroke, data=data,
    )  # fmt: skip
    show(results, probe.report(results, out))


def predict(
    model: Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP)],
    pictures: Annotated[list[Path], Argument(metavar="IMAGE_OR_DIR...", help="Pictures of two objects.")],
    device: Device = "auto",
    precision: Precision = "auto",
    no_cache: NoCache = False,
) -> None:
    """Print the model's answer to each picture, as CSV."""
    from probe.tables import to_csv

    loaded = probe.load(model, device=device, precision=precision, cache=not no_cache)
    print(to_csv(probe.predict(loaded, *pictures)), end="")


def show(results: Sequence["Result"], report: Path) -> None:
    for result in results:
        print(result.finding, *(f"  {line}" for line in result.details), sep="\n")
    print(f"Report: {report}")
