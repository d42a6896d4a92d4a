"""A set of pictures that each belong to a class."""

import re
from collections.abc import Set
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from probe.arrays import Mask
from probe.console import say
from probe.errors import Unsuitable
from probe.stimuli.folders.class_pictures import ClassPictures
from probe.stimuli.folders.image_folder import FinishedSet
from probe.stimuli.pictures.recognition import UNRECORDED
from probe.tasks import Task
from probe.trial_table import objects_shown

_OBJECT_KEY = re.compile("[0-9a-f]{16}/")  # as `_object_keys` starts one, before the id


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClassSet(FinishedSet):
    """A picture is known as a whole, and its objects only by the ids that the table gives them."""

    pictures: ClassPictures  # of every row of `listed`

    def under(self, task: Task) -> Self:
        """With the labels of a task that has these classes, in any order, and perhaps others."""
        labels = {label: task.label_named(self.task.choices[label]) for label in self.trials["label"].unique()}
        if unknown := [self.task.choices[label] for label in sorted(labels) if labels[label] is None]:
            more = f", and {len(unknown) - 1:,} more," if len(unknown) > 1 else ","
            raise Unsuitable(
                f"{self.name} has the class “{unknown[0]}”{more} which {task.describe()} lacks. "
                "Rename or remove it, or train a model on these classes."
            )
        return replace(self, task=task, trials=self.trials.assign(label=self.trials["label"].map(labels)))

    def keys(self) -> frozenset[str]:
        pictures = self.pictures.keys(self.pictures.places(self.trials["file"]))
        return frozenset([*pictures, *self._object_keys(self.object_ids), UNRECORDED])

    def digests(self) -> list[str]:
        return [self.pictures.digests[place] for place in self.pictures.places(self.trials["file"])]

    def keys_of_objects(self) -> list[list[Set[str]]]:
        pictures = [{f"picture {original}"} for original in self._originals()]
        if self.hold_out == "images" or not self.object_ids:
            return [[picture] for picture in pictures]
        shown = objects_shown(self.trials).to_numpy().tolist()
        # A picture goes with its first object, so that each thing is counted once.
        return [
            [picture | {f"object {first}"}, *({f"object {other}"} for other in others)]
            for picture, (first, *others) in zip(pictures, shown, strict=True)
        ]

    def trials_among(self, seen: Set[str]) -> Mask:
        is_seen = self.pictures.among(seen)
        met = is_seen[self.pictures.places(self.trials["file"])]
        if self.hold_out == "objects" and self.object_ids:
            # Ids mean nothing outside their folder, but they do tell which other images show a seen one's objects.
            known = set(objects_shown(self.listed)[is_seen].to_numpy().ravel())
            keys = self._object_keys(self.object_ids)
            known |= {name for name, key in zip(self.object_ids, keys, strict=True) if key in seen}
            met |= objects_shown(self.trials).isin(known).any(axis=1).to_numpy()
        return np.asarray(met)

    def _without_seen(self, seen: Set[str]) -> Self:
        unseen = super()._without_seen(seen)
        if len(unseen) < len(self):
            say(f"{self.name}: {unseen.notes[-1]}")
        return unseen

    def _held_out_objects_in_words(self, seen: Set[str]) -> str:
        """A new picture of an old object is known only by its id, and another folder may number its objects alike."""
        trained_ids = {key.partition("/")[2] for key in seen if _OBJECT_KEY.match(key)}
        if namesakes := [name for name in self.object_ids if name in trained_ids]:
            warning = (
                f"{len(namesakes):,} of its {len(self.object_ids):,} tested objects, such as {namesakes[0]}, have "
                "the id of one that was trained or validated on in another folder. If they are the same objects, "
                "they were not held out: list both folders’ pictures in one table."
            )
            say(f"{self.name}: {warning}")
            return warning
        own_keys = self._object_keys(set(objects_shown(self.listed).to_numpy().ravel()))
        if not seen.isdisjoint(own_keys) or self.pictures.among(seen).any():  # the folder may have been moved
            return super()._held_out_objects_in_words(seen)
        return "Training used another folder, so new pictures of its objects would not be recognised here."

    def _originals(self) -> pd.Series[str]:
        originals = self.pictures.originals[self.pictures.places(self.trials["file"])]
        return pd.Series(self.pictures.files[originals], self.trials.index)
