"""Recipes: every choice that shapes a training run."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

from probe.errors import ProbeError, unknown
from probe.stimuli.transforms.meaning import Meaning, Transform, Variety

Count = Annotated[int, Meta(ge=1, le=10**8)]
Rate = Annotated[float, Meta(gt=0, le=1e30)]

VALIDATIONS_A_RUN = 4
DECAYING_SHARE = 0.4
EXPONENTIAL_DECAY = 0.95
PLATEAU_PATIENCE, PLATEAU_DECAY = 2, 0.1
CHOICES = {"different": get_args(Transform), "same": get_args(Transform), "vary": get_args(Variety)}
EXTRAS = {*CHOICES, "sketch_weight", "blank_patches"}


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
    different: tuple[Transform, ...] = ()
    same: tuple[Transform, ...] = ()
    vary: tuple[Variety, ...] = ()
    sketch_weight: Annotated[float, Meta(ge=0, le=1e3)] = 0.0
    blank_patches: Count | None = None  # the most that an image keeps; None fills it up to the batch's fullest

    @property
    def meaning(self) -> Meaning:
        return Meaning(self.different, self.same, self.vary)

    def identity(self) -> dict[str, Any]:
        """What names a run. Extras that are off are left out, so a new one renames no run that was saved."""
        return {name: value for name, value in msgspec.to_builtins(self).items() if value or name not in EXTRAS}


FAST = Recipe(
    name="fast",
    steps=800,
    batch_size=32,
    head_learning_rate=1e-3,
    scheduler="linear",
    warmup_steps=60,
    clip_norm=1.0,
    fresh_trials=True,
    drop_blank_patches=True,
    validation_trials=400,
    validate="each_quarter",
)
RECIPES = {
    "fast": FAST,
    "strict": msgspec.structs.replace(
        FAST,
        name="strict",
        steps=1800,
        batch_size=16,
        warmup_steps=30,
        validation_trials=100,
        different=CHOICES["different"],
        vary=CHOICES["vary"],
        sketch_weight=2.0,
        blank_patches=3,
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
    changes |= {field: _chosen(field, changes[field]) for field in CHOICES if field in changes}
    if both := [each for each in changes.get("same", ()) if each in changes.get("different", ())]:
        raise ProbeError(f"A {both[0]} copy cannot be both different and the same. Name it once.")
    for given, other in (("same", "different"), ("different", "same")):
        fields[other] = [each for each in fields[other] if each not in changes.get(given, ())]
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


def _chosen(field: str, names: object) -> list[str]:
    """From a list, or from words with commas between them, to their standard order. "none" names none."""
    listed = names if isinstance(names, list | tuple | set | frozenset) else str(names).split(",")
    words = {str(name).strip().lower() for name in listed} - {"", "none"}
    for word in sorted(words - set(CHOICES[field])):
        raise unknown("variety" if field == "vary" else "transform", word, CHOICES[field])
    return [choice for choice in CHOICES[field] if choice in words]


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
