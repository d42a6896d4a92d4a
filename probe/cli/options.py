"""Options that several commands share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from probe.errors import ProbeError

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
TaskName = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="same-different, odd-one-out, or classify for a folder of classes. By default, the model's.",
    ),
]
HoldOut = Annotated[
    str | None,
    Option(metavar="WHAT", help="objects, or images where objects recur by design. A checkpoint remembers it."),
]
Ablate = Annotated[
    list[str] | None,
    Option(metavar="L.H[,L.H]", help="Heads, as layer.head from 0, that give their mean output at each position."),
]
AblateOver = Annotated[
    str | None, Option(metavar="SET", help="The set or folder that those means are taken over (the training set).")
]
Classes = Annotated[
    list[str] | None,
    Option(metavar="A,B", help="Prompts for CLIP, or the names of a head's outputs. Repeat it if they hold commas."),
]

SET_HELP = "A built-in set, or a folder of object pictures, meshes, finished stimuli or classes."
MODEL_HELP = "A checkpoint or saved folder, a short name from `probe list`, or a timm, open_clip or Hugging Face name."
OBSERVER_HELP = "Or cosine:MODEL, vlm:REPOSITORY, api:NAME, or a Python file that defines an `observer`."

# For observers that were never fine-tuned.
Shift = Annotated[int | None, Option(metavar="PIXELS", help="How far cosine: shifts each object at most (4).")]
FitOn = Annotated[str | None, Option(metavar="SET", help="Fit cosine: on this set, and not on each tested one.")]
NoBaselines = Annotated[bool, Option("--no-baselines", help="Run cosine: without raw pixels and a random encoder.")]
Wording = Annotated[
    list[str] | None,
    Option(metavar="TEXT", help="A question for vlm: or api:, with {choices} or {yes=same, no=different}. Repeat it."),
]
Tiling = Annotated[bool, Option("--tiling", help="Let vlm: cut each picture into tiles, which is far slower.")]
MaxTokens = Annotated[int | None, Option(metavar="N", help="The longest reply of vlm: (16) or api: (1,024).")]
BaseUrl = Annotated[str | None, Option(metavar="URL", help="The server of api:. Any key is read from OPENAI_API_KEY.")]
Concurrency = Annotated[int | None, Option(metavar="N", help="Requests that api: makes at once (8).")]

# For a checkpoint from elsewhere. They are lists, since with several checkpoints each may be FILE=VALUE.
Values = list[str] | None
HINTS = ("model", "activation", "heads", "pooling", "epsilon", "normalization", "size", "labels", "part")
ARCHITECTURE_HELP = "The architecture that a checkpoint from elsewhere holds, or the model that it was tuned from."
Architecture = Annotated[Values, Option("--model", "--architecture", metavar="NAME", help=ARCHITECTURE_HELP)]
Activation = Annotated[Values, Option(metavar="NAME", help="Its activation: gelu, quick_gelu, gelu_tanh, relu, silu.")]
Heads = Annotated[Values, Option(metavar="N", help="Its attention heads in each block.")]
Pooling = Annotated[Values, Option(metavar="NAME", help="What its head reads: token, mean, token+mean or pooler.")]
Epsilon = Annotated[Values, Option(metavar="NUMBER", help="The epsilon of its LayerNorms, such as 1e-6.")]
Normalization = Annotated[
    Values,
    Option(
        "--normalization",
        "--normalisation",
        metavar="NAME",
        help="Its input: imagenet, clip, half, none or MEAN/STD.",
    ),
]
Size = Annotated[Values, Option(metavar="PIXELS", help="The side of its input.")]
Labels = Annotated[Values, Option(metavar="A,B", help="Its labels: different,same or same,different; or classes.")]
Part = Annotated[Values, Option(metavar="KEY", help="Which of the models in the file to read, such as model_ema.")]


def classes_from(flags: list[str] | None) -> str | list[str] | None:
    """Given once, the flag lists all the classes."""
    return flags[0] if flags and len(flags) == 1 else flags or None


def observer_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those that were given, as `probe.load` takes them."""
    options = {name: arguments.get(name) for name in ("shift", "fit_on", "max_tokens", "base_url", "concurrency")}
    options |= {"wordings": arguments.get("wording") or None, "tiling": arguments.get("tiling") or None}
    options["baselines"] = False if arguments.get("no_baselines") else None
    return {name: value for name, value in options.items() if value is not None}


def hints_for(source: str, sources: Sequence[str], arguments: Mapping[str, Any]) -> dict[str, str]:
    """The value of each flag for one of the models. FILE=VALUE holds for that file, and a bare value for the rest."""
    hints = {}
    for flag in HINTS:
        values = arguments["architecture" if flag == "model" else flag]
        by_file = dict(value.rpartition("=")[::2] for value in values or ())
        if strays := [file for file in by_file if file and file not in sources]:
            raise ProbeError(f"--{flag} names {strays[0]}, which is not among the models. Spell it as it is there.")
        if len(by_file) < len(values or ()):
            raise ProbeError(f"--{flag} is given twice. For one checkpoint among several, write --{flag} FILE=VALUE.")
        if (value := by_file.get(source, by_file.get(""))) is not None:
            hints[flag] = value
    return hints
