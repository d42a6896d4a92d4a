"""`probe.train`: one run, from a model and a stimulus set to a checkpoint."""

import math
import os
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import nn

from probe import provenance
from probe.console import say
from probe.errors import ProbeError
from probe.files import StrPath
from probe.models.loading import backbones, checkpoint
from probe.models.loading.importers.settings import as_hints
from probe.models.loading.opening import announce, is_checkpoint, open_model
from probe.models.metadata import Training
from probe.models.model import Model
from probe.models.running.runtime import Runtime, can_compile
from probe.models.running.vit_shortcuts import reads_class_token
from probe.randomness import random_stream
from probe.stimuli import ComposedSet, Design, StimulusSet
from probe.stimuli.options import Options
from probe.tasks import Task
from probe.training import resume, splits
from probe.training.batches import Feed, trials_of
from probe.training.distributed import Team, joined
from probe.training.loop import Loop
from probe.training.plan import Plan, make_plan
from probe.training.recipe import Recipe, make_recipe, suited_learning_rate
from probe.training.step import Learner, fitting_micro_batch, has_batch_norm
from probe.training.training_set import training_set

# Compiling costs 15 seconds or more, which a GPU wins back only over this many images.
IMAGES_THAT_REPAY_COMPILING = 400_000


def train(
    model: StrPath = "clip-vit-b16",
    stimuli: StrPath | StimulusSet = "SQU",
    *,
    out: StrPath,
    recipe: str = "fast",
    task: Task | str | None = None,
    hold_out: str | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
    precision: str = "auto",
    data: StrPath | None = None,
    overwrite: bool = False,
    micro_batch: int | None = None,
    compile: bool | None = None,
    save_every: float = 120,
    hints: Mapping[str, Any] | None = None,
    **changes: Any,
) -> Model:
    """Fine-tune a named model or a checkpoint, write it to `out`, and return it.

    `changes` are fields of the recipe, such as `steps` or `learning_rate`. `seed` draws the batches; the
    objects and their splits belong to the set. An interrupted call resumes, and a finished one is not repeated.
    `hints` are those of `probe.load`, for a checkpoint from elsewhere. The model learns the set's task, and a
    folder that records none is read under the checkpoint's. `task` and `hold_out` are those of `probe.stimuli.load`.
    """
    out, hints = Path(out).expanduser(), hints or {}
    chosen = make_recipe(recipe, **changes)
    _check_arguments(model, out, seed, micro_batch)

    # A checkpoint is known by its weights. A named model is loaded only if there is work to do.
    open_start = partial(open_model, model, Runtime.choose("cpu"), as_hints(hints), headless=True, seed=seed)
    start = open_start() if is_checkpoint(model) else None
    stimuli = training_set(start, stimuli, task, hold_out, data=data)
    named = [field for field, value in changes.items() if value is not None]
    plan = make_plan(start or str(model), stimuli, chosen, named, seed)

    with joined(device, precision) as team, resume.sole_writer(out) if team.leads else nullcontext():
        if out.exists() and not overwrite:
            return _finished(out, plan.run_key, team)
        state = resume.load_progress(out, plan.settings, overwrite)
        if state and micro_batch is None:
            micro_batch = state["micro_batch"]
        tuned = start or open_start()
        announce([tuned], [hints])
        for note in plan.training.notes[len(stimuli.notes) :]:
            say(note)

        with backbones.seeded(seed), torch.enable_grad():
            feed = _make_ready(tuned, plan, team.runtime)
            learner = _learner(feed, team, micro_batch, compile)
            loop = Loop(learner, feed, _validation_trials(plan), out, plan.settings, save_every)
            if state:
                loop.restore(state)
                state.clear()  # a gigabyte that has now been copied
            loop.run()
        _save(loop, plan)
    return tuned.marked_as_loaded()


def starting_checkpoint(model: StrPath, hints: Mapping[str, Any]) -> Model | None:
    """For a caller that loads the `training_set` itself. None if the model is a name."""
    if not is_checkpoint(model):
        return None
    return open_model(model, Runtime.choose("cpu"), as_hints(hints), headless=True)


def _check_arguments(model: object, out: Path, seed: int, micro_batch: int | None) -> None:
    if not isinstance(model, str | os.PathLike):  # a checkpoint records its start, and a loaded model may be edited
        raise ProbeError(
            f"train loads its own model, and cannot take a {type(model).__name__}. "
            "Pass a model's name or a checkpoint's path."
        )
    Options(seed=seed)  # refuses a seed that is out of range
    if out.is_dir():
        raise ProbeError(f"{out} is a folder. Give --out a file name, such as {out / 'model.pt'}.")
    if micro_batch is not None and micro_batch < 1:
        raise ProbeError(f"--micro-batch must be at least 1, not {micro_batch}.")


def _finished(out: Path, run_key: str, team: Team) -> Model:
    try:
        model = checkpoint.load(out, team.runtime)
    except ProbeError:
        model = None
    if not (model and model.training and model.training.run_key == run_key):
        raise ProbeError(f"{out} exists, and is not this run's. Choose another --out, or pass --overwrite.")
    say(f"{out} is already trained with these settings. Pass --overwrite to train it again.")
    return model


def _make_ready(model: Model, plan: Plan, runtime: Runtime) -> Feed:
    """Puts the model on its device, with a head for the set's task, and gives its batches."""
    model.runtime, model.cache = runtime, False
    model.backbone.to(runtime.device)
    training = plan.training.for_input(model.preprocessing.size)
    recipe = _suit(plan.recipe, model, training)
    if model.task != training.task and model.can_answer:
        say(f"{model.name} has {model.task.describe()}. It gets a new head for {training.task.describe()}.")
    if model.task != training.task or not model.can_answer:
        model.head = _new_head(model, training, recipe)
    assert model.head is not None
    model.head.to(runtime.device)
    model.task = training.task
    return Feed(training, model, recipe, plan.seed)


def _suit(recipe: Recipe, model: Model, training: StimulusSet) -> Recipe:
    """Fill in the learning rate, and turn off what is not valid for this model or set."""
    origin = model.training.model if model.training else model.name
    if model.architecture and (model.origin or (model.training and model.training.origin)):
        origin = model.architecture.name  # a file's name says nothing of its pretraining
    # A frozen backbone cannot adapt to whatever dropping patches changes.
    on_ink = recipe.drop_blank_patches and reads_class_token(model.backbone) and not recipe.frozen
    on_ink = on_ink and not training.task.classifies  # white may be part of a picture, or what tells its class
    sketches = bool(recipe.sketch_weight) and on_ink and isinstance(training, ComposedSet)
    return msgspec.structs.replace(
        recipe,
        learning_rate=recipe.learning_rate or suited_learning_rate(origin, has_batch_norm(model.backbone)),
        drop_blank_patches=on_ink,
        sketch_weight=recipe.sketch_weight if sketches else 0.0,
        fresh_trials=recipe.fresh_trials and training.is_design,
    )


def _new_head(model: Model, training: StimulusSet, recipe: Recipe) -> nn.Linear:
    width = model.embeddings(training.where(np.arange(len(training)) == 0)).shape[1]
    head = nn.Linear(width, len(training.task.choices))
    if recipe.head_learning_rate:  # so that its first, random gradients do not disturb the backbone
        nn.init.zeros_(head.weight)
        nn.init.zeros_(head.bias)
    return head


def _learner(feed: Feed, team: Team, micro_batch: int | None, compiled: bool | None) -> Learner:
    """What the user left open is suited to the hardware."""
    model, recipe = feed.model, feed.recipe
    if micro_batch is None:
        micro_batch = min(team.gather(fitting_micro_batch(model, recipe, next(feed.batches(0)))))
    if compiled and not can_compile(team.runtime.device):
        raise ProbeError("This machine cannot compile: it lacks a compiler, or on a GPU Triton. Leave --compile out.")
    if compiled is None:
        device, is_long = team.runtime.device, feed.steps * recipe.batch_size >= IMAGES_THAT_REPAY_COMPILING
        compiled = device.type == "cuda" and is_long and can_compile(device)
    return Learner(model, recipe, team, micro_batch, compiled)


def _validation_trials(plan: Plan) -> StimulusSet:
    recipe, validation = plan.recipe, plan.validation
    count = min(recipe.validation_trials or len(validation), len(validation))
    if recipe.meaning:
        return trials_of(validation, recipe, count, random_stream(0, "validation"))
    return validation.sample(count) if recipe.validation_trials else validation


def _save(loop: Loop, plan: Plan) -> None:
    """The model becomes the checkpoint that it is saved as."""
    model, team = loop.feed.model, loop.learner.team
    model.training = _record(loop, plan)
    model.name, model.cache, model.origin = loop.out.stem, True, None
    loop.learner.classifier.eval().requires_grad_()
    if team.leads:
        checkpoint.save(model, loop.out)
        resume.resume_path(loop.out).unlink(missing_ok=True)
    team.gather(None)


def _record(loop: Loop, plan: Plan) -> Training:
    model, learner, training, earlier = loop.feed.model, loop.learner, loop.feed.stimuli, loop.feed.model.training
    notes = list(training.notes)
    if earlier:
        notes.append(f"Training went on from {model.name}, which had been tuned on {earlier.stimuli}.")
    if model.origin:
        notes += [f"It started from {model.name}, whose own training is not recorded.", *model.origin.notes]
    share = min(learner.micro_batch, math.ceil(learner.recipe.batch_size / learner.team.size))
    if has_batch_norm(model.backbone) and share < learner.recipe.batch_size and not learner.recipe.frozen:
        notes.append(f"Batch normalisation saw at most {share} images at a time.")
    seen = plan.trained | plan.validated | model.seen
    is_the_papers_set = isinstance(training, Design) and training.is_design and training.at_published_size
    starts_like_the_papers = earlier.like_the_papers if earlier else not model.origin
    departs = learner.recipe.frozen or learner.recipe.meaning or learner.recipe.sketch_weight
    origin_weights = plan.settings["model"] if model.origin else ""
    return Training(
        model=earlier.model if earlier else model.name,
        stimuli=f"{earlier.stimuli}+{training.name}" if earlier and earlier.stimuli != training.name else training.name,
        recipe=msgspec.to_builtins(learner.recipe),
        seed=loop.feed.seed,
        run_key=plan.run_key,
        objects=splits.ids_of(training),
        seen=sorted(seen),
        only_validated=sorted(seen - plan.trained),
        notes=notes,
        losses=loop.losses,
        validations=loop.validations,
        device=model.runtime.hardware,
        precision=model.runtime.precision,
        processes=learner.team.size,
        seconds=loop.seconds,
        command=provenance.command(),
        like_the_papers=is_the_papers_set and training.comparable and not departs and starts_like_the_papers,
        weights_seed=earlier.weights_seed if earlier else loop.feed.seed,
        origin=earlier.origin if earlier else model.origin,
        origin_weights=earlier.origin_weights if earlier else origin_weights,
        hold_out=training.hold_out,
    )
