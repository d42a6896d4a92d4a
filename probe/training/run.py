"""`probe.train`: one run, from a model and a stimulus set to a checkpoint."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
import xxhash
from torch import nn

from probe import provenance
from probe import stimuli as stimulus_sets
from probe.console import say
from probe.errors import ProbeError
from probe.files import StrPath
from probe.models.loading import backbones, checkpoint
from probe.models.loading.importers.settings import as_hints
from probe.models.loading.opening import announce, identity, is_checkpoint, open_model
from probe.models.metadata import Training
from probe.models.model import Model
from probe.models.running.runtime import Runtime, can_compile
from probe.models.running.vit_shortcuts import reads_class_token
from probe.randomness import random_stream
from probe.stimuli import ComposedSet, Design, StimulusSet
from probe.stimuli.options import Options
from probe.training import resume, splits
from probe.training.batches import Feed, trials_of
from probe.training.distributed import Team, joined
from probe.training.loop import Loop
from probe.training.recipe import Recipe, make_recipe, suited_learning_rate
from probe.training.step import Learner, fitting_micro_batch, has_batch_norm

# Compiling costs 15 seconds or more, which a GPU wins back only over this many images.
IMAGES_THAT_REPAY_COMPILING = 400_000


def train(
    model: StrPath = "clip-vit-b16",
    stimuli: StrPath | StimulusSet = "SQU",
    *,
    out: StrPath,
    recipe: str = "fast",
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
    `hints` are those of `probe.load`, for a checkpoint from elsewhere.
    """
    out, chosen = Path(out).expanduser(), make_recipe(recipe, **changes)
    Options(seed=seed)  # refuses a seed that is out of range
    if out.is_dir():
        raise ProbeError(f"{out} is a folder. Give --out a file name, such as {out / 'model.pt'}.")
    if micro_batch is not None and micro_batch < 1:
        raise ProbeError(f"--micro-batch must be at least 1, not {micro_batch}.")
    if not isinstance(stimuli, StimulusSet):
        stimuli = stimulus_sets.load(stimuli, data=data)
    # A checkpoint is known by its weights. A named model is loaded only if there is work to do.
    loaded = partial(open_model, model, Runtime.choose("cpu"), as_hints(hints or {}), headless=True, seed=seed)
    start = loaded() if is_checkpoint(model) else None
    training, validation = splits.training_and_validation(stimuli, start.training if start else None)
    chosen, training = splits.fit_meaning(chosen, training, [name for name in changes if changes[name] is not None])
    trained, validated = training.keys(), validation.keys()
    settings: dict[str, Any] = chosen.identity() | {
        "model": identity(start) if start else str(model),
        "stimuli": splits.identity(training, validation, trained | validated),
        "seed": seed,
    }
    run_key = xxhash.xxh3_64_hexdigest(msgspec.json.encode(settings, order="sorted"))

    with joined(device, precision) as team, resume.sole_writer(out) if team.leads else nullcontext():
        if out.exists() and not overwrite:
            return _finished(out, run_key, team)
        state = resume.load_progress(out, settings, overwrite)
        tuned = start or loaded()
        announce([tuned], [hints or {}])
        for note in training.notes[len(stimuli.notes) :]:
            say(note)
        tuned.runtime, tuned.cache = team.runtime, False
        tuned.backbone.to(team.runtime.device)
        with backbones.seeded(seed), torch.enable_grad():
            training = training.for_input(tuned.preprocessing.size)
            chosen = _suit(chosen, tuned, training)
            head = tuned.head if tuned.judges_pairs else None
            tuned.head = (head or _new_head(tuned, training, chosen)).to(team.runtime.device)
            feed = Feed(training, tuned, chosen, seed)
            learner = _learner(feed, team, micro_batch or (state["micro_batch"] if state else None), compile)
            if chosen.meaning:
                count = chosen.validation_trials or len(validation)
                validation = trials_of(validation, chosen, min(count, len(validation)), random_stream(0, "validation"))
            elif chosen.validation_trials:
                validation = validation.sample(min(chosen.validation_trials, len(validation)))
            loop = Loop(learner, feed, validation, out, settings, save_every)
            if state:
                loop.restore(state)
                state.clear()  # a gigabyte that has now been copied
            loop.run()

        if tuned.training:
            trained |= splits.trained_keys(tuned.training, stimuli)
        tuned.training = _record(loop, trained, validated, run_key, settings["model"])
        tuned.name, tuned.cache, tuned.origin = out.stem, True, None
        learner.classifier.eval().requires_grad_()
        if team.leads:
            checkpoint.save(tuned, out)
            resume.resume_path(out).unlink(missing_ok=True)
        team.gather(None)
    return tuned.marked_as_loaded()


def _finished(out: Path, run_key: str, team: Team) -> Model:
    try:
        model = checkpoint.load(out, team.runtime)
    except ProbeError:
        model = None
    if not (model and model.training and model.training.run_key == run_key):
        raise ProbeError(f"{out} exists, and is not this run's. Choose another --out, or pass --overwrite.")
    say(f"{out} is already trained with these settings. Pass --overwrite to train it again.")
    return model


def _suit(recipe: Recipe, model: Model, training: StimulusSet) -> Recipe:
    """Fill in the learning rate, and turn off what is not valid for this model or set."""
    origin = model.training.model if model.training else model.name
    if model.architecture and (model.origin or (model.training and model.training.origin)):
        origin = model.architecture.name  # a file's name says nothing of its pretraining
    # A frozen backbone cannot adapt to whatever dropping patches changes.
    on_ink = recipe.drop_blank_patches and reads_class_token(model.backbone) and not recipe.frozen
    sketches = bool(recipe.sketch_weight) and on_ink and isinstance(training, ComposedSet)
    return msgspec.structs.replace(
        recipe,
        learning_rate=recipe.learning_rate or suited_learning_rate(origin, has_batch_norm(model.backbone)),
        drop_blank_patches=on_ink,
        sketch_weight=recipe.sketch_weight * sketches,
        fresh_trials=recipe.fresh_trials and training.is_design,
    )


def _new_head(model: Model, training: StimulusSet, recipe: Recipe) -> nn.Linear:
    width = model.embeddings(training.where(np.arange(len(training)) == 0)).shape[1]
    head = nn.Linear(width, 2)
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


def _record(loop: Loop, trained: frozenset[str], validated: frozenset[str], run_key: str, start: str) -> Training:
    model, learner, training, earlier = loop.feed.model, loop.learner, loop.feed.stimuli, loop.feed.model.training
    notes = list(training.notes)
    if earlier:
        notes.append(f"Training went on from {model.name}, which had been tuned on {earlier.stimuli}.")
    if model.origin:
        notes += [f"It started from {model.name}, whose own training is not recorded.", *model.origin.notes]
    share = min(learner.micro_batch, -(-learner.recipe.batch_size // learner.team.size))
    if has_batch_norm(model.backbone) and share < learner.recipe.batch_size and not learner.recipe.frozen:
        notes.append(f"Batch normalisation saw at most {share} images at a time.")
    seen = trained | validated | model.seen
    is_the_papers_set = isinstance(training, Design) and training.is_design and training.at_published_size
    starts_like_the_papers = earlier.like_the_papers if earlier else not model.origin
    departs = learner.recipe.frozen or learner.recipe.meaning or learner.recipe.sketch_weight
    return Training(
        model=earlier.model if earlier else model.name,
        stimuli=f"{earlier.stimuli}+{training.name}" if earlier and earlier.stimuli != training.name else training.name,
        recipe=msgspec.to_builtins(learner.recipe),
        seed=loop.feed.seed,
        run_key=run_key,
        objects=splits.ids_of(training),
        seen=sorted(seen),
        only_validated=sorted(seen - trained),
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
        origin_weights=earlier.origin_weights if earlier else start if model.origin else "",
    )
