"""Sets whose images already exist as files."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from probe.errors import Unsuitable
from probe.stimuli.objects import SPLITS
from probe.stimuli.options import random_stream
from probe.stimuli.pictures import COMPRESSION_NOISE, fit_square, read_picture
from probe.stimuli.pixels import TRANSFORMS, WHITE, Pixels, family_key, ink
from probe.stimuli.stimulus_set import ALL, Rows, StimulusSet, labels_in_turn, objects_shown


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FinishedSet(StimulusSet):
    """Its table also has `file`, relative to `folder`."""

    folder: Path
    forms: tuple[Callable[[Pixels], Pixels], ...] = ()
    origins: Mapping[str, str] = field(default_factory=dict)  # by object id; an export records them
    pastes_copy: bool = False  # set by `with_copy`

    def images(self, rows: Rows = ALL) -> Pixels:
        chosen = np.arange(len(self))[rows]
        batch = np.empty((len(chosen), self.canvas, self.canvas, 3), np.uint8)
        for image, row in zip(batch, chosen, strict=True):
            image[:] = fit_square(read_picture(self.folder / self.trials["file"].iloc[row]), self.canvas)
            for form in self.forms:
                image[:] = form(image)
            if self.pastes_copy:
                transform = TRANSFORMS[self.trials["transform_b"].iloc[row]]
                self._box(image, row, "b")[:] = transform(self._box(image, row, "a"))
        return batch

    def tile(self, row: int, slot: str) -> Pixels:
        return self._box(self.images([row])[0], row, slot)

    def keys(self) -> frozenset[str]:
        return frozenset().union(*self._keys_by_trial)

    def unseen_by(self, seen: Set[str]) -> Self:
        # A model from elsewhere may have trained on this folder's other splits without recording it.
        tested = self.split(next(split for split in reversed(SPLITS) if split in self.splits))
        if tested.splits != ["test"]:
            note = f"It has no test split, so its {tested.splits[0]} split is tested."
            tested = replace(tested, notes=(*self.notes, note))
        if not seen:
            return tested
        fresh = np.array([keys.isdisjoint(seen) for keys in tested._keys_by_trial])
        if fresh.all():
            return tested
        if tested.trials["label"][fresh].nunique() < tested.trials["label"].nunique():
            raise Unsuitable(
                f"The images or objects of {self.name} were used in training or validation, which leaves "
                "too few to test. Add a test folder with other objects."
            )
        note = f"{(~fresh).sum():,} images that show what training or validation used are not tested."
        return replace(tested.where(fresh), notes=(*tested.notes, note))

    def sample(self, trials: int, seed: int | np.random.Generator = 0) -> Self:
        if trials >= len(self):
            return self
        rng = seed if isinstance(seed, np.random.Generator) else random_stream(seed, "sample")
        shuffled = self.trials.iloc[rng.permutation(len(self))]
        note = f"A subset: {trials:,} of {len(self):,} images."
        return replace(self, trials=labels_in_turn(shuffled).iloc[:trials].sort_index(), notes=(*self.notes, note))

    def with_copy(self, transform: str = "identity") -> Self:
        sizes = self.boxes[..., 2:]
        copy_size = sizes[:, 0, ::-1] if transform == "rotated_90" else sizes[:, 0]
        fits = (copy_size == sizes[:, 1]).all(axis=1)
        return replace(self, trials=self._copy_trials(transform)[fits], pastes_copy=True)

    def _ink(self, images: Pixels, in_boxes: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """These pictures need not be on white. Their ground is the median colour outside the boxes."""
        marked = ink(images)
        for image, boxes, its_ink in zip(images, in_boxes, marked, strict=True):
            if not boxes.all() and ((ground := np.median(image[~boxes], axis=0)) < WHITE).any():
                its_ink[:] = abs(image - ground).max(axis=-1) > COMPRESSION_NOISE
        return marked

    def _box(self, image: Pixels, row: int, slot: str) -> Pixels:
        x, y, width, height = self.boxes[row, self.slots.index(slot)]
        return image[y : y + height, x : x + width]

    @cached_property
    def _keys_by_trial(self) -> list[set[str]]:
        """Each image's own key, and those of its objects as far as they are known."""
        keys, by_id, folder_name = [], dict[str, str](), self.folder.resolve().name
        for row, names in enumerate(objects_shown(self.trials).to_numpy().tolist()):
            image = self.images([row])[0]
            own = {xxhash.xxh3_64_hexdigest(image.data)}
            own |= {self.origins.get(name) or f"{folder_name}/{name}" for name in names}
            for number, slot in enumerate(self.slots if "x_a" in self.trials else ""):
                name = names[number] if names else f"{row}{slot}"
                if name not in by_id:
                    by_id[name] = family_key(self._box(image, row, slot))
                own.add(by_id[name])
            keys.append(own)
        return keys
