"""What a run is to do, and the key that names it. All of this is known before a named model is loaded."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import msgspec
import xxhash

from probe.models.loading.opening import identity
from probe.models.model import Model
from probe.stimuli import StimulusSet
from probe.tasks import SAME_DIFFERENT
from probe.training import splits
from probe.training.recipe import Recipe


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    training: StimulusSet
    validation: StimulusSet
    seed: int
    settings: dict[str, Any]  # equal for runs that differ in nothing but the machine
    trained: frozenset[str]  # keys of what the weights will have been fitted to, in this run or an earlier one
    validated: frozenset[str]

    @property
    def run_key(self) -> str:
        return xxhash.xxh3_64_hexdigest(msgspec.json.encode(self.settings, order="sorted"))


def make_plan(start: Model | str, stimuli: StimulusSet, recipe: Recipe, named: Collection[str], seed: int) -> Plan:
    """`start` is a checkpoint or a model's name, and `named` the fields of the recipe that the user gave."""
    stimuli.check_labels()  # its table may have been edited since it was made
    earlier = start.training if isinstance(start, Model) else None
    training, validation = splits.training_and_validation(stimuli, earlier)
    recipe, training = splits.fit_meaning(recipe, training, named)
    trained, validated = training.keys(), validation.keys()
    settings = recipe.identity() | {
        "model": identity(start) if isinstance(start, Model) else start,
        "stimuli": splits.identity(training, validation, trained | validated),
        "seed": seed,
    }
    if stimuli.task != SAME_DIFFERENT:  # the default is left out, as the recipe's extras are
        settings["task"] = [stimuli.task.name, *stimuli.task.choices]
    if stimuli.hold_out != "objects":
        settings["hold_out"] = stimuli.hold_out
        training = training.noting("Images are held out, not objects, so validation may show objects from training.")
    if earlier:
        trained |= splits.trained_keys(earlier, stimuli)
    return Plan(recipe, training, validation, seed, settings, trained, validated)
