"""What a run trains on, and what it validates on."""

from collections.abc import Collection, Set
from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd
import xxhash

from probe.console import say
from probe.errors import ProbeError, Unsuitable
from probe.stimuli import ComposedSet, StimulusSet
from probe.stimuli.meaning import NEED_A_CONTOUR
from probe.stimuli.objects import SPLIT_SHARES
from probe.stimuli.options import random_stream
from probe.training.recipe import Recipe


def training_and_validation(stimuli: StimulusSet) -> tuple[StimulusSet, StimulusSet]:
    if "train" in stimuli.splits and "val" in stimuli.splits:
        parts = stimuli.split("train"), stimuli.split("val")
        if not isinstance(stimuli, ComposedSet):  # whose splits never share an object
            parts = without_overlap(*parts, parts[0].keys())
    elif isinstance(stimuli, ComposedSet):
        raise ProbeError(
            f"{stimuli.name} has no training and validation splits: it is for testing only, or its "
            f"{len(stimuli.objects)} objects are too few. Train on another set."
        )
    elif "train" not in stimuli.splits and len(stimuli.splits) > 1:
        raise ProbeError(f"{stimuli.name} has splits, but none for training. Add a train split.")
    else:
        parts = _hold_out_images(stimuli)
    for part, purpose in zip(parts, ("training", "validation"), strict=True):
        if part.trials["label"].nunique() < 2:
            raise ProbeError(f'{stimuli.name} needs both "same" and "different" images for {purpose}. Add some.')
    return parts


def fit_meaning(recipe: Recipe, training: StimulusSet, named: Collection[str]) -> tuple[Recipe, StimulusSet]:
    """Pictures have no line to redraw. A recipe does without what needs one, unless the user `named` that field."""
    if not recipe.meaning:
        return recipe, training
    if not (isinstance(training, ComposedSet) and training.paired_with_others):
        raise ProbeError(
            f'{training.name} has labels of its own, so it cannot be given another meaning of "same". '
            "Train on a plain set such as SQU, or on a folder of objects."
        )
    if all(member.outline for member in training.objects.values()):
        return recipe, training
    kept, lost = {}, list[str]()
    for field, choices in msgspec.structs.asdict(recipe.meaning).items():
        kept[field] = tuple(choice for choice in choices if choice not in NEED_A_CONTOUR)
        lost += (unmet := [choice for choice in choices if choice in NEED_A_CONTOUR])
        if unmet and field in named:
            raise ProbeError(f"--{field} {unmet[0]} needs contours, and {training.name} has pictures. Leave it out.")
    if lost:
        note = f"{training.name} has pictures, so training does without what needs contours: {', '.join(lost)}."
        training = replace(training, notes=(*training.notes, note))
    return msgspec.structs.replace(recipe, **kept), training


def without_overlap(
    training: StimulusSet, validation: StimulusSet, trained_on: Set[str]
) -> tuple[StimulusSet, StimulusSet]:
    """Leave out of validation what has been trained on. If that is all of it, the checkpoint says so."""
    try:
        return training, validation.unseen_by(trained_on)
    except Unsuitable:
        note = "Validation shows objects that were trained on, so its accuracy overstates."
        say(note)
        return replace(training, notes=(*training.notes, note)), validation


def identity(training: StimulusSet, validation: StimulusSet, seen: Set[str]) -> str:
    """Equal for sets that show the same things, wherever their files lie."""
    digest = xxhash.xxh3_64(repr(sorted(seen)).encode())
    for part in (training, validation):
        digest.update(pd.util.hash_pandas_object(part.trials, index=False).to_numpy().tobytes())
        digest.update(part.images(slice(4)).tobytes())
    return digest.hexdigest()


def _hold_out_images(stimuli: StimulusSet) -> tuple[StimulusSet, StimulusSet]:
    """Finished stimuli without a validation split give up some of their images for it."""
    source = stimuli.split("train") if "train" in stimuli.splits else stimuli
    lots = pd.Series(random_stream(0, "hold out").random(len(source)), index=source.trials.index)
    by_label = lots.groupby(source.trials["label"])
    held = by_label.rank() <= np.ceil(SPLIT_SHARES["val"] * by_label.transform("size"))
    note = "Validation used held-out images, whose objects may also occur in training."
    return replace(source.where(~held), notes=(*source.notes, note)), source.where(held)
