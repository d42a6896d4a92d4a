"""`probe list` and `probe stimuli`. Neither imports torch."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import probe
from probe.cli.options import (
    SET_HELP,
    Canvas,
    Data,
    Objects,
    ObjectSize,
    StimulusSeed,
    Stroke,
    TaskName,
    TrialsPerSplit,
)
lazy from probe.analyses.registry import ANALYSES
lazy from probe.models.loading.names import MODELS, RANDOM
lazy from probe.stimuli.catalog import MODIFIERS, NUMBERED
lazy from probe.stimuli.factors import from_options
lazy from probe.stimuli.options import flag
lazy from probe.stimuli.sources.built_in import SOURCES

CROSS_HELP = "Make a balanced factorial set over angle, scale, distance, mirrored or edit. Repeat it for each factor."


def list_all(data: Data = None) -> None:
    """Show the stimulus sets, models and suites, and what needs a download."""
    sets = {}
    for name, source in SOURCES.items():
        download = source.download and ("downloaded" if source.download(data) else "needs a download")
        remark = download or ("" if source.pool else "testing only")
        sets[name] = source.description + (f" [{remark}]" if remark else "")
    _section("Stimulus sets (or any folder of pictures)", sets)
    endings = {f"-{name}": words for name, words in MODIFIERS.items()}
    endings |= {f"-{name}N": f"{flag(option)} N, for this set alone" for name, (option, _) in NUMBERED.items()}
    _section("Endings for any set, as in SHA-G-flipped", endings)
    _section(
        f"Models (or a timm name, or open_clip's ARCHITECTURE:TAG; {RANDOM}NAME is untrained)",
        {
            name: entry.description if RANDOM in name else f"{entry.description} [downloads on first use]"
            for name, entry in MODELS.items()
        },
    )
    _section("Suites", {name: each.description for name, each in ANALYSES.items()} | {"all": "All that apply."})


def stimuli(
    name: Annotated[str, Argument(metavar="SET", help=SET_HELP)],
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    cross: Annotated[list[str] | None, Option(metavar="FACTOR=V1,V2,...", help=CROSS_HELP)] = None,
    task: TaskName = None,
    trials: TrialsPerSplit = None,
    seed: StimulusSeed = 0,
    objects: Objects = None,
    object_size: ObjectSize = None,
    canvas: Canvas = None,
    stroke: Stroke = None,
    data: Data = None,
) -> None:
    """Export a stimulus set as PNG files, with its trial table and a contact sheet."""
    factors: dict[str, Any] = from_options(cross or [])
    make = probe.stimuli.cross if factors else probe.stimuli.load
    made = make(
        name,
        objects=objects,
        trials=trials,
        object_size=object_size,
        canvas=canvas,
        stroke=stroke,
        seed=seed,
        data=data,
        task=task,
        **factors,
    )
    probe.stimuli.export(made, out)
    count = f" of {len(made.object_ids):,} objects" if made.object_ids else ""
    print(f"{made.name}: {len(made):,} images{count} in {out}", *made.notes, sep="\n")


def _section(heading: str, entries: dict[str, str]) -> None:
    print(heading, *(f"  {name:<19}{words}" for name, words in entries.items()), "", sep="\n")
