"""`probe demo`, `probe train` and `probe study`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import probe
from probe.cli.analysis import show
from probe.cli.options import (
    ARCHITECTURE_HELP,
    MODEL_HELP,
    SET_HELP,
    Activation,
    Canvas,
    Data,
    Device,
    Epsilon,
    Heads,
    HoldOut,
    Labels,
    NoCache,
    Normalization,
    Objects,
    ObjectSize,
    Overwrite,
    Part,
    Pooling,
    Precision,
    Size,
    Stroke,
    TaskName,
    TrialsPerSplit,
    Values,
    hints_for,
)
from probe.tasks import ODD_ONE_OUT
lazy from probe.demo import REPORT, run_demo
lazy from probe.files import default_path, distinct_names, slug
lazy from probe.studies.plan import Plan
lazy from probe.training.run import starting_checkpoint
lazy from probe.training.training_set import training_set


def demo(data: Data = None, device: Device = "auto", precision: Precision = "auto", no_cache: NoCache = False) -> None:
    """Fine-tune CLIP on squiggles and test it with mirror images."""
    show([run_demo(data=data, device=device, precision=precision, cache=not no_cache)], REPORT)


def train(
    context: Context,
    model: Annotated[str, Option(help=MODEL_HELP)] = "clip-vit-b16",
    stimuli: Annotated[str, Option(metavar="SET", help=SET_HELP)] = "SQU",
    out: Annotated[
        Path | None, Option(metavar="FILE.pt", help="The checkpoint (checkpoints/MODEL-SET-SEED.pt).")
    ] = None,
    task: TaskName = None,
    hold_out: HoldOut = None,
    recipe: Annotated[str, Option(help="fast, strict, or the paper's protocol: paper.")] = "fast",
    steps: Annotated[
        int | None, Option(help="Train for exactly this many steps, and validate only at the end.")
    ] = None,
    epochs: Annotated[int | None, Option(help="Train for this many passes over the set.")] = None,
    batch_size: Annotated[int | None, Option(help="Images in a step, over all processes.")] = None,
    seed: Annotated[int, Option(help="Draws the batches. The objects and their splits stay the same.")] = 0,
    learning_rate: Annotated[
        float | None, Option("--learning-rate", "--lr", help="By default, suited to the model.")
    ] = None,
    optimizer: Annotated[str | None, Option(help="adamw, adam or sgd.")] = None,
    scheduler: Annotated[str | None, Option(help="linear, exponential or plateau.")] = None,
    different: Annotated[
        str | None,
        Option(
            metavar="NAME[,NAME]",
            help="Copies that count as different: mirrored, rotated, stretched, resized, edited, rearranged, or none.",
        ),
    ] = None,
    same: Annotated[str | None, Option(metavar="NAME[,NAME]", help="Copies that count as the same.")] = None,
    vary: Annotated[
        str | None, Option(metavar="NAME[,NAME]", help="What varies between trials: size, form, stroke, fill, or none.")
    ] = None,
    frozen: Annotated[bool, Option("--frozen", help="Train the head alone.")] = False,
    micro_batch: Annotated[int | None, Option(help="Images in one pass. By default, as many as fit.")] = None,
    compile: Annotated[bool | None, Option(help="Use torch.compile. By default, for long runs on a GPU.")] = None,
    overwrite: Overwrite = False,
    objects: Objects = None,
    trials: TrialsPerSplit = None,
    object_size: ObjectSize = None,
    canvas: Canvas = None,
    stroke: Stroke = None,
    data: Data = None,
    device: Device = "auto",
    precision: Precision = "auto",
    no_cache: Annotated[bool, Option("--no-cache", hidden=True)] = False,  # training never uses the cache
    architecture: Annotated[Values, Option(metavar="NAME", help=ARCHITECTURE_HELP)] = None,
    activation: Activation = None,
    heads: Heads = None,
    pooling: Pooling = None,
    epsilon: Epsilon = None,
    normalization: Normalization = None,
    size: Size = None,
    labels: Labels = None,
    part: Part = None,
) -> None:
    """Fine-tune a model on a stimulus set. Run it again to resume."""
    hints = hints_for(model, [model], context.params)
    with _naming_the_architecture_flag():
        start = starting_checkpoint(model, hints)
    made = training_set(
        start,
        stimuli,
        task,
        hold_out,
        objects=objects,
        trials=trials,
        object_size=object_size,
        canvas=canvas,
        stroke=stroke,
        data=data,
    )
    del start  # training opens its own
    set_name = f"{made.name}-{made.task.name}" if made.task == ODD_ONE_OUT else made.name  # a pool serves both tasks
    usual = Path("checkpoints", slug(f"{distinct_names([model])[0]}-{set_name}-seed{seed}") + ".pt")
    out = out or default_path(usual, [model, stimuli, f"seed{seed}", *(part or ())])
    with _naming_the_architecture_flag():
        tuned = probe.train(
            model, made, out=out, recipe=recipe, seed=seed, device=device, precision=precision, overwrite=overwrite,
            micro_batch=micro_batch, compile=compile, steps=steps, epochs=epochs, batch_size=batch_size,
            learning_rate=learning_rate, optimizer=optimizer, scheduler=scheduler, frozen=frozen, hints=hints,
            different=different, same=same, vary=vary,
        )  # fmt: skip
    if tuned.training and os.environ.get("RANK", "0") == "0":
        last = tuned.training.validations[-1]
        print(f"{out}: {last.accuracy:.1%} of {last.trials:,} validation images right after {last.step:,} steps")


@contextmanager
def _naming_the_architecture_flag() -> Iterator[None]:
    try:
        yield
    except probe.ProbeError as error:
        error.args = (str(error).replace("--model", "--architecture"),)  # here --model is the checkpoint itself
        raise


def study(
    file: Annotated[Path, Argument(metavar="FILE.toml", help="The study.")],
    scale: Annotated[str | None, Option(metavar="NAME", help="One of the file's scales, such as laptop.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE.html", help="The report (reports/NAME.html).")] = None,
    checkpoints: Annotated[Path | None, Option(metavar="DIR", help="Where the runs go (checkpoints/NAME).")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the runs, and start none.")] = False,
    slurm: Annotated[
        bool | None, Option("--slurm/--local", help="By default, Slurm if the file has a [slurm] table.")
    ] = None,
    data: Data = None,
    device: Annotated[str, Option(metavar="DEVICE[,DEVICE]", help="A worker for each. auto is every GPU.")] = "auto",
    precision: Precision = "auto",
    no_cache: NoCache = False,
) -> None:
    """Train a grid of runs, select on validation data, analyse, and write one report."""
    if dry_run:
        print(*Plan.read(file, checkpoints, data, scale).describe(), sep="\n")
        return
    outcome = probe.study(
        file, scale=scale, out=out, checkpoints=checkpoints, slurm=slurm, data=data, device=device,
        precision=precision, cache=not no_cache,
    )  # fmt: skip
    show(outcome.results[:1], outcome.report)
    if outcome.failures:
        raise probe.ProbeError(f"These runs failed: {', '.join(outcome.failures)}. Run the study again to retry them.")
