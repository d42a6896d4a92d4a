"""What a run trains on, and what it validates on."""

import math
from collections.abc import Collection, Set
from dataclasses import replace
from itertools import chain

import msgspec
import numpy as np
import pandas as pd
import xxhash
from numpy.typing import NDArray

from probe.errors import ProbeError
from probe.models.metadata import Training
from probe.randomness import random_stream
from probe.stimuli import ComposedSet, Design, FinishedSet, StimulusSet
from probe.stimuli.objects import SPLIT_SHARES, SPLITS, with_their_copies
from probe.stimuli.pictures.likeness import looks_among
from probe.stimuli.pictures.recognition import UNRECORDED, first_of_its_kind
from probe.stimuli.transforms.meaning import NEED_A_CONTOUR
from probe.tasks import ODD_ONE_OUT, SAME_DIFFERENT
from probe.training.recipe import Recipe

Parts = tuple[StimulusSet, StimulusSet]  # training, validation

LEAST_HELD_OF_A_LABEL = 3
OVERSTATES = "Validation shows objects that were trained on, so its accuracy overstates."


def training_and_validation(stimuli: StimulusSet, earlier: Training | None = None) -> Parts:
    """Validation shows nothing that this run trains on, or that the `earlier` ones did."""
    if isinstance(stimuli, Design) and stimuli.is_design:
        if not {"train", "val"} <= set(stimuli.splits):
            count = len(with_their_copies(stimuli.objects.values()))
            raise ProbeError(
                f"{stimuli.name} has no training and validation splits: it is for testing only, or its "
                f"{count} distinct objects are too few. Train on another set."
            )
        if earlier:
            stimuli = _with_untrained_validation(stimuli, trained_keys(earlier, stimuli))
        return stimuli.of_split("train"), stimuli.of_split("val")

    if "train" not in stimuli.splits and len(stimuli.splits) > 1:
        raise ProbeError(f"{stimuli.name} has splits, but none for training. Add a train split.")
    parts = _parts_of_table(stimuli, trained_keys(earlier, stimuli) if earlier else frozenset())
    for part, purpose in zip(parts, ("training", "validation"), strict=True):
        if missing := _missing_choices(part):
            raise ProbeError(f'{stimuli.name} has no "{missing[0]}" images for {purpose}. Add some.')
    return parts


def trained_keys(earlier: Training, stimuli: StimulusSet) -> frozenset[str]:
    """What a checkpoint's weights were fitted to. One that did not keep this may have been fitted to all it saw."""
    validated: Set[str] = set(earlier.only_validated or ())
    if earlier.only_validated is None and earlier.stimuli == stimuli.name and "val" in stimuli.splits:
        same_split = stimuli.of_split("train")
        if set(earlier.objects) == set(ids_of(same_split)):
            validated = stimuli.of_split("val").keys() - same_split.keys()
    return frozenset(earlier.seen) - validated - {UNRECORDED}


def ids_of(stimuli: StimulusSet) -> list[str]:
    return sorted(member.id for member in stimuli.objects_in_use) if isinstance(stimuli, Design) else stimuli.object_ids


def fit_meaning(recipe: Recipe, training: StimulusSet, named: Collection[str]) -> tuple[Recipe, StimulusSet]:
    """Pictures have no line to redraw. A recipe does without what needs one, unless the user `named` that field."""
    if not recipe.meaning:
        return recipe, training
    if training.task == ODD_ONE_OUT:
        raise ProbeError(
            'A meaning of "same" (--recipe strict, --same, --different or --vary) is taught on pairs, not on '
            "odd-one-out. Leave it out. For an odd one that is a mirror image, train on a set such as SQU-flipped."
        )
    if not (isinstance(training, ComposedSet) and training.paired_with_others and training.task == SAME_DIFFERENT):
        raise ProbeError(
            f'{training.name} has labels of its own, so it cannot be given another meaning of "same". '
            "Train on a plain set such as SQU, or on a folder of objects."
        )
    if not training.is_design:
        training = Design.of(training.noting('A meaning of "same" has trials of its own, drawn from its objects.'))
    if all(member.outline for member in training.objects.values()):
        return recipe, training
    kept, lost = {}, list[str]()
    for field, choices in msgspec.structs.asdict(recipe.meaning).items():
        kept[field] = tuple(choice for choice in choices if choice not in NEED_A_CONTOUR)
        unmet = [choice for choice in choices if choice in NEED_A_CONTOUR]
        lost += unmet
        if unmet and field in named:
            raise ProbeError(f"--{field} {unmet[0]} needs contours, and {training.name} has pictures. Leave it out.")
    if lost:
        note = f"{training.name} has pictures, so training does without what needs contours: {', '.join(lost)}."
        training = training.noting(note)
    return msgspec.structs.replace(recipe, **kept), training


def identity(training: StimulusSet, validation: StimulusSet, seen: Set[str]) -> str:
    """Equal for sets that show the same things under the same labels, wherever their files lie."""
    # A look may round otherwise on another machine, and a folder's ids are keyed by where it lies.
    exact = set() if isinstance(training, FinishedSet) else seen - set(looks_among(seen))
    digest = xxhash.xxh3_64(repr(sorted(exact)).encode())
    for part in (training, validation):
        digest.update(pd.util.hash_pandas_object(part.trials, index=False).to_numpy().tobytes())
        digest.update(part.images(slice(4)).tobytes())
        if isinstance(part, FinishedSet):
            digest.update(repr([part.grey, part.masked, *part.digests()]).encode())
        elif not part.is_design:
            digest.update(b"fixed")
    return digest.hexdigest()


def _with_untrained_validation(design: Design, trained: Set[str]) -> Design:
    """Validation objects that were trained on change places with training objects that were not."""
    known = design.objects_among(trained)
    train, val, test = (with_their_copies(chain(*design.groups[split])) for split in SPLITS)
    spoilt = [kind for kind in val if kind[0].id in known]
    if not spoilt:
        return design
    least = design.composition.least_objects
    val = [kind for kind in val if kind not in spoilt]
    val += [kind for kind in train if kind[0].id not in known][: len(spoilt)]
    val += [kind for kind in test if kind[0].id not in known][: max(0, least - len(val))]
    if len(val) < least:
        raise ProbeError(
            f"The checkpoint was trained on nearly all the objects of {design.name}, which leaves too few to "
            "validate on. Add other objects."
        )
    held = set(val)
    parts = {"train": [kind for kind in train + spoilt if kind not in held], "val": val}
    groups = {split: [tuple(chain(*kinds))] for split, kinds in parts.items()}
    note = f"{len(spoilt):,} validation objects had been trained on, so they were moved to the training split."
    count = int((design.trials["split"] == "train").sum())
    return replace(design.noting(note), groups=groups, comparable=False).redrawn(count, random_stream(0, "trials"))


def _parts_of_table(stimuli: StimulusSet, trained: Set[str]) -> Parts:
    """Its own validation split if any of that is new, or else a part of its training split."""
    source = stimuli.split("train") if "train" in stimuli.splits else stimuli
    if "train" in stimuli.splits and "val" in stimuli.splits:
        validation = stimuli.split("val")
        met = validation.trials_among((source.keys() | trained) - {UNRECORDED})
        if not met.any():
            return source, validation
        if not _missing_choices(validation.where(~met)):
            note = f"{met.sum():,} validation images show what was trained on, or seem to, and are not used."
            return source.noting(note), validation.where(~met)
        return _hold_out_objects(source, trained) or (source.noting(OVERSTATES), validation)
    if source.task.classifies and (sizes := source.trials["label"].value_counts()).min() == 1:
        raise ProbeError(
            f"The class “{source.task.choices[sizes.index[-1]]}” of {source.name} has only one picture to train "
            "on, which leaves none for validation. Add pictures, correct or remove the class, or add a val split."
        )
    if parts := _hold_out_objects(source, trained):
        return parts
    held = _some_of_each_label(source, np.ones(len(source), bool), _quotas(source))
    note = f"Its objects recur too often to be set apart, so validation used held-out images. {OVERSTATES}"
    return source.where(~held).noting(note), source.where(held)


def _hold_out_objects(source: StimulusSet, trained: Set[str]) -> Parts | None:
    """Validation takes some trials, and training loses all that show their objects. None if too little is left."""
    keys = source.keys_of_objects()
    kinds = pd.Series(first_of_its_kind([*chain(*keys)]), np.repeat(np.arange(len(source)), [*map(len, keys)]))
    is_new = ~source.trials_among(trained) if trained else np.ones(len(source), bool)
    quotas = _quotas(source)

    def showing_only(chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return kinds.isin(kinds[chosen[kinds.index]]).groupby(level=0).all().to_numpy() & is_new

    # One label first, since its objects often bring trials of the others along, as "different" does for "same".
    first, *others = source.task.labels
    labels = source.trials["label"].to_numpy()
    fair_count = int(SPLIT_SHARES["val"] * kinds.nunique() / len(quotas))
    starting_count = min(quotas[first], max(LEAST_HELD_OF_A_LABEL, fair_count))
    within = showing_only(_some_of_each_label(source, is_new, {first: starting_count}))

    # The other labels follow in proportion: from among those objects if they can, and otherwise from outside.
    first_count = min(quotas[first], int((within & (labels == first)).sum()))
    wanted = {label: math.ceil(first_count * quota / max(quotas[first], 1)) for label, quota in quotas.items()}
    held = _some_of_each_label(source, within, wanted)
    lacking = {label: wanted[label] - int((held & (labels == label)).sum()) for label in others}
    held |= _some_of_each_label(source, is_new & ~within, lacking)

    touched = kinds.isin(kinds[held[kinds.index]]).groupby(level=0).any().to_numpy()
    training, validation = source.where(~touched), source.where(held)
    if _missing_choices(training) or _missing_choices(validation):
        return None
    note = f"Validation used {held.sum():,} held-out images."
    if shared := (touched & ~held).sum():
        note += f" Another {shared:,} show the same objects, and were not trained on."
    if any(len(each) < 2 for each in keys) and source.hold_out == "objects" and not source.task.classifies:
        note += " Objects that could not be told apart in their images may also occur in training."
    return training.noting(note), validation


def _quotas(source: StimulusSet) -> dict[int, int]:
    """By label, the most trials that validation takes."""
    labels = source.trials["label"]
    return {label: math.ceil(SPLIT_SHARES["val"] * (labels == label).sum()) for label in source.task.labels}


def _some_of_each_label(source: StimulusSet, among: NDArray[np.bool_], counts: dict[int, int]) -> NDArray[np.bool_]:
    order, chosen = np.argsort(random_stream(0, "hold out").random(len(source))), np.zeros(len(source), bool)
    for label, count in counts.items():
        eligible = among & (source.trials["label"] == label).to_numpy()
        chosen[order[eligible[order]][:count]] = True
    return chosen


def _missing_choices(stimuli: StimulusSet) -> list[str]:
    present = set(stimuli.trials["label"].unique())
    return [choice for label, choice in stimuli.task.words.items() if label not in present]
