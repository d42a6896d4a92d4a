"""Recipes: every choice that shapes a training run."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from probe.errors import ProbeError, unknown

Count = Annotated[int, Meta(ge=1, le=10**8)]
Rate = Annotated[float, Meta(gt=0, le=1e30)]

VALIDATIONS_A_RUN = 4
DECAYING_SHARE = 0.4
EXPONENTIAL_DECAY = 0.95
PLATEAU_PATIENCE, PLATEAU_DECAY = 2, 0.1


class Recipe(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    steps: Count | None = None
    epochs: Count | None = None
    batch_size: Annotated[int, Meta(ge=2, le=65536)]
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    learning_rate: Rate | None = None  # None suits it to the model
    head_learning_rate: Rate | None = None  # if set, a new head starts at zero; if not, it is like any layer
    weight_decay: Annotated[float, Meta(ge=0)] | None = None  # None is the optimiser's default
    scheduler: Literal["linear", "exponential", "plateau"]
    warmup_steps: Annotated[int, Meta(ge=0)] = 0
    clip_norm: Rate | None = None
    fresh_trials: bool  # new pairs and positions at every step, rather than a fixed set
    drop_blank_patches: bool
    frozen: bool = False
    validation_trials: Annotated[int, Meta(ge=2)] | None = None  # None is the whole split
    validate: Literal["at_end", "each_quarter", "each_epoch"]


RECIPES = {
    "fast": Recipe(
        name="fast",
        steps=800,
        batch_size=32,
        head_learning_rate=1e-3,
        scheduler="linear",
        warmup_steps=15,
        clip_norm=1.0,
        fresh_trials=True,
        drop_blank_patches=True,
        validation_trials=400,
        validate="each_quarter",
    ),
    "paper": Recipe(
        name="paper",
        epochs=70,
        batch_size=128,
        learning_rate=2e-6,
        scheduler="plateau",
        fresh_trials=False,
        drop_blank_patches=False,
        validate="each_epoch",
    ),
}


def make_recipe(name: str = "fast", **changes: Any) -> Recipe:
    """A named recipe with some fields changed. Changes that are None are not made."""
    if str(name).lower() not in RECIPES:
        raise unknown("recipe", str(name), RECIPES)
    changes = {field: value for field, value in changes.items() if value is not None}
    if "steps" in changes and "epochs" in changes:
        raise ProbeError("Give either steps or epochs, not both.")
    fields = msgspec.to_builtins(RECIPES[name.lower()])
    if "steps" in changes:
        fields |= {"epochs": None, "validate": "at_end"}
    if "epochs" in changes:
        fields["steps"] = None
    if changes.get("frozen") and fields["head_learning_rate"] and "learning_rate" in changes:
        fields["head_learning_rate"] = changes["learning_rate"]  # the head is all that learns
    try:
        return msgspec.convert(fields | changes, Recipe)
    except msgspec.ValidationError as error:
        raise ProbeError(f"The recipe is not valid: {str(error).replace('$.', '')}.") from error


def suited_learning_rate(pretraining: str, has_batch_norm: bool) -> float:
    """Higher rates wipe out the features that let a network compare at all. See docs/training.md."""
    delicate = any(word in pretraining.lower() for word in ("clip", "dino", ":"))  # ":" is open_clip
    if has_batch_norm:
        return 2e-5 if delicate else 3e-5
    return 1e-5 if delicate else 5e-5


def validation_steps(recipe: Recipe, steps: int, steps_per_epoch: int) -> set[int]:
    interval = {
        "at_end": steps,
        "each_quarter": math.ceil(steps / VALIDATIONS_A_RUN),
        "each_epoch": steps_per_epoch,
    }
    return {*range(interval[recipe.validate], steps, interval[recipe.validate]), steps}


def rate_factor(recipe: Recipe, step: int, steps: int, steps_per_epoch: int, accuracies: Sequence[float]) -> float:
    """What the learning rate is multiplied by. It has no state of its own, so a resumed run needs none."""
    warmup = min(1, (step + 1) / max(recipe.warmup_steps, 1))
    if recipe.scheduler == "linear":
        return min(warmup, (steps - step) / (DECAYING_SHARE * steps))
    if recipe.scheduler == "exponential":
        return warmup * EXPONENTIAL_DECAY ** (step // steps_per_epoch)
    best, stalled, cuts = -math.inf, 0, 0
    for accuracy in accuracies:
        best, stalled = (accuracy, 0) if accuracy > best else (best, stalled + 1)
        if stalled > PLATEAU_PATIENCE:
            cuts, stalled = cuts + 1, 0
    return warmup * PLATEAU_DECAY**cuts
