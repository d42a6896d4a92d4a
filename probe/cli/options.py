"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Precision = Annotated[str, Option(help="auto, fp32, bf16 or fp16.")]
NoCache = Annotated[bool, Option("--no-cache", help="Neither read nor write cached model outputs.")]
Data = Annotated[
    Path | None,
    Option(metavar="DIR", help="A folder of outside data to read instead of downloading (or PROBE_DATA)."),
]
Objects = Annotated[int | None, Option(help="Objects in the set, over all splits.")]
ObjectSize = Annotated[int | None, Option(help="Side of an object's tile in pixels (64).")]
Canvas = Annotated[int | None, Option(help="Side of an image in pixels (224).")]
Stroke = Annotated[float | None, Option(help="Width of a squiggle's line in pixels (2).")]
TrialsPerSplit = Annotated[int | None, Option(help="Images in each split (6,400).")]
StimulusSeed = Annotated[int, Option(help="Draws the objects, their splits, the pairs and the positions.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a finished checkpoint.")]

SET_HELP = "A built-in set, a folder of object pictures, or a folder of finished stimuli."
MODEL_HELP = "A checkpoint, a short name from `probe list`, or a timm or open_clip name."
