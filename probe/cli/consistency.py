"""`probe consistency`. It does not import torch."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import probe
from probe.cli.analysis import show
lazy from probe.reporting.destination import check_destination, default_report


def consistency(
    trials: Annotated[
        list[Path],
        Argument(metavar="TRIALS.csv...", help="Trials in model-vs-human's layout, or what `probe predict` printed."),
    ],
    humans: Annotated[
        Path | None,
        Option(metavar="DIR", help="People's trials: a folder or a file. Without it, the files are compared."),
    ] = None,
    stimuli: Annotated[
        Path | None, Option(metavar="DIR", help="For same-different trials, the folder that `probe stimuli` wrote.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE.html", help="The report (reports/consistency.html).")] = None,
) -> None:
    """Compare files of trials with people's: error consistency, confusion and shape bias."""
    if out:
        check_destination(out)
    result = probe.analyses.consistency(*trials, humans=humans, stimuli=stimuli)
    # Only now, so that a mistyped path does not take the usual name.
    out = out or default_report("consistency", [*trials, humans] if humans else trials)
    show([result], probe.report(result, out))
