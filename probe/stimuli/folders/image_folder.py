"""Sets whose images already exist as files."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import xxhash
from numpy.typing import NDArray
from PIL import Image

from probe.arrays import Ints
from probe.console import progress
from probe.errors import Unsuitable
from probe.randomness import random_stream
from probe.stimuli.folders.image_keys import ImageKeys, digest_of, keys_of_objects
from probe.stimuli.objects import SPLITS
from probe.stimuli.options import CANVAS, HoldOut
from probe.stimuli.pictures.ground import ground_of, ink_on, silhouette_of
from probe.stimuli.pictures.image_io import fit_square, is_lossy, place_in_square, read_picture
from probe.stimuli.pictures.likeness import look_of
from probe.stimuli.pictures.pair_boxes import find_boxes
from probe.stimuli.pictures.pixels import TRANSFORMS, Pixels, filled, greyscale, ink, masked
from probe.stimuli.pictures.recognition import UNRECORDED, are_seen
from probe.stimuli.stimulus_set import ALL, HOW_TO_GIVE_BOXES, Rows, StimulusSet
from probe.tasks import ODD_ONE_OUT, SAME_DIFFERENT
from probe.trial_table import IMAGE_UNIT, box_columns, objects_shown

FILE_SIZE = ["file_width", "file_height"]
LEAST_CLEAR_SHARE = 2 / 3  # with fewer, the set is not one of plain pairs, and the clear images may only seem so
HELD_OUT_OBJECTS = "Objects were held out: no tested image shows one that training or validation used."
HELD_OUT_IMAGES = (
    "Images were held out, not objects: the same objects may occur in training. The intervals resample images, and "
    "say nothing of other objects."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FinishedSet(StimulusSet):
    """Its table also has `file`, relative to `folder`. A picture is changed at its own size, and resized last."""

    folder: Path
    listed: pd.DataFrame  # every row of the folder, by file: its ids, and its boxes in a picture of FILE_SIZE
    grey: bool = False
    masked: bool = False
    origins: Mapping[str, str] = field(default_factory=dict)  # by object id; an export records them
    origins_by_file: Mapping[str, Set[str]] = field(default_factory=dict)  # for one split of an export
    pastes_copy: bool = False  # set by `with_copy`
    moves_odd_one: bool = False  # set by `with_odd_in`
    _keys_by_file: dict[str, ImageKeys] = field(default_factory=dict)  # shared by all parts of the set

    def images(self, rows: Rows = ALL) -> Pixels:
        chosen = np.arange(len(self))[rows]
        batch = np.empty((len(chosen), self.canvas, self.canvas, 3), np.uint8)
        for image, row in zip(batch, chosen, strict=True):
            image[:] = fit_square(self._picture(row), self.canvas)
        return batch

    def for_input(self, size: int) -> Self:
        return self if size == self.canvas else self.on_canvas(size)

    def on_canvas(self, canvas: int) -> Self:
        trials = self.trials.copy()
        if "x_a" in trials:
            listed = self.listed.loc[trials["file"]]
            sizes = listed[FILE_SIZE].to_numpy()
            frames = np.array([place_in_square(size, canvas) for size in sizes.tolist()]).reshape(-1, 4)
            for slot in self.slots:
                boxes = _scaled(listed[box_columns(slot)].to_numpy(), frames[:, 2:] / sizes)
                boxes[:, :2] += frames[:, :2]
                trials[box_columns(slot)] = boxes
        return replace(self, trials=trials, canvas=canvas)

    def with_boxes(self) -> Self:
        # Only this task says that a picture holds two objects, and those of a scene may hide each other.
        if "x_a" in self.trials or self.task != SAME_DIFFERENT or len(self.slots) > 2 or "extent_x_a" in self.trials:
            return super().with_boxes()
        found = {}
        with progress(f"Finding the objects of {self.name}", len(self)) as advance:
            for file in self.trials["file"]:
                found[file] = self._found_boxes(file)
                advance(1)
        is_clear = self.trials["file"].map(lambda file: found[file] is not None)
        if not len(self) or is_clear.mean() < LEAST_CLEAR_SHARE:
            raise Unsuitable(
                f"{self.name} does not say where its objects are, and only {is_clear.sum():,} of its {len(self):,} "
                f"images show two objects well apart on a plain ground. {HOW_TO_GIVE_BOXES}"
            )
        note = "Its objects were found on the plain ground, on either side of the widest blank band."
        if not is_clear.all():
            unclear = self.trials["trial"][~is_clear]
            note += (
                f" In {len(unclear):,} of {len(self):,} images, such as {unclear.iloc[0]}, that was ambiguous, and they"
                " are left out. Objects that lie close together are therefore rarer here than in the whole set."
            )
        clear = self.where(is_clear).noting(note)
        files = clear.trials["file"].drop_duplicates()
        boxes = pd.DataFrame([found[file] for file in files], files, [*box_columns("a"), *box_columns("b"), *FILE_SIZE])
        trials = clear.trials.join(boxes.drop(columns=FILE_SIZE), on="file")
        return replace(clear, trials=trials, listed=boxes.join(self.listed), _keys_by_file={}).on_canvas(self.canvas)

    def tile(self, row: int, slot: str) -> Pixels:
        return self.tile_and_ground(row, slot)[0]

    def ground(self, row: int) -> Pixels | None:
        return ground_of(np.asarray(self._picture(row)))

    def tile_and_ground(self, row: int, slot: str) -> tuple[Pixels, Pixels | None]:
        picture = self._picture(row)
        x, y, width, height = self.boxes[row, self.slots.index(slot)]
        tile = fit_square(picture, self.canvas)[y : y + height, x : x + width].copy()  # a view keeps the whole picture
        return tile, ground_of(np.asarray(picture))

    def keys(self) -> frozenset[str]:
        is_recorded = self.object_ids and set(self.object_ids) <= set(self.origins)
        keys = frozenset().union(*(each.kept for each in self.image_keys()))
        return keys if is_recorded else keys | {UNRECORDED}

    def image_keys(self) -> list[ImageKeys]:
        return [self._keys_of(file) for file in self.trials["file"]]

    def digests(self) -> list[str]:
        """Of each trial's picture."""
        return [each.digest for each in self.image_keys()]

    def file_digests(self) -> list[str]:
        """Of each trial's file, which is not decoded. Two folders may give one name to different pictures."""
        return [xxhash.xxh3_64_hexdigest((self.folder / file).read_bytes()) for file in self.trials["file"]]

    def holding_out(self, what: HoldOut) -> Self:
        if what == self.hold_out:
            return self
        trials = self.trials
        if what == "images":
            trials = trials.assign(**{IMAGE_UNIT: self._originals()})
        elif self.object_ids:
            trials = trials.drop(columns=IMAGE_UNIT, errors="ignore")
        return replace(self, trials=trials, hold_out=what)

    def keys_of_objects(self) -> list[list[Set[str]]]:
        if self.hold_out == "images":
            return [[{digest}] for digest in self.digests()]
        return [[*each.objects] or [each.kept] for each in self.image_keys()]

    def unseen_by(self, seen: Set[str]) -> Self:
        # A model from elsewhere may have trained on this folder's other splits without recording it.
        split = next(split for split in reversed(SPLITS) if split in self.splits)
        tested = self.split(split)
        if len(tested) < len(self):
            tested = tested.noting(f"Only its {split} split is tested: {len(tested):,} of {len(self):,} images.")
        tested = tested._without_seen(seen)
        if self.hold_out == "images":
            return tested.noting(HELD_OUT_IMAGES)
        if self.object_ids and self.task != SAME_DIFFERENT and seen - {UNRECORDED}:
            return tested.noting(tested._held_out_objects_in_words(seen))
        return tested

    def trials_among(self, seen: Set[str]) -> NDArray[np.bool_]:
        if self.hold_out == "images":
            return np.array([not each.whole.isdisjoint(seen) for each in self.image_keys()], bool)
        met = are_seen([each.sought for each in self.image_keys()], seen)
        if "object_a" in self.listed and not self.origins:
            # Ids mean nothing outside their folder, but they do tell which other images show a seen one's objects.
            shown = [not self._keys_of(file).whole.isdisjoint(seen) for file in self.listed.index]
            known = set(objects_shown(self.listed)[shown].to_numpy().ravel())
            met |= objects_shown(self.trials).isin(known).any(axis=1).to_numpy()
        if self.origins and "x_a" in self.listed:  # an object that is known in one pose is known in all
            ids = objects_shown(self.trials)
            is_known = are_seen([keys for each in self.image_keys() for keys in each.objects], seen)
            met |= ids.isin(set(ids.to_numpy().ravel()[is_known])).any(axis=1).to_numpy()
        return met

    def with_copy(self, transform: str = "identity") -> Self:
        if self.boxes.size == 0:
            return self._copied(self._copy_trials(transform), transform)
        listed = self.listed.loc[self.trials["file"]]
        sizes = np.array([listed[box_columns(slot)[2:]].to_numpy() for slot in self.slots])
        fits = np.all((sizes[0, :, ::-1] if transform == "rotated_90" else sizes[0]) == sizes[1:], axis=(0, 2))
        if self.task == ODD_ONE_OUT:  # two of the boxes take the copy as it is
            fits &= np.all(sizes[0] == sizes, axis=(0, 2))
        return replace(self._copied(self._copy_trials(transform)[fits], transform), pastes_copy=True)

    def with_odd_in(self, quarters: Ints) -> Self:
        traded = super().with_odd_in(quarters)
        # Boxes of one size on the canvas may differ in a larger file.
        listed = self.listed.loc[traded.trials["file"]]
        sizes = np.array([listed[box_columns(slot)[2:]].to_numpy() for slot in self.slots])
        return replace(traded.where((sizes == sizes[0]).all(axis=(0, 2))), moves_odd_one=True)

    def _held_out_objects_in_words(self, seen: Set[str]) -> str:
        return HELD_OUT_OBJECTS

    def _how_to_get_unseen(self, seen: Set[str]) -> str:
        if self.holding_out("images").trials_among(seen).sum() < self.trials_among(seen).sum():
            return "Use other objects, or if they recur by design, pass --hold-out images."
        if "test" not in self.splits:
            return "Add a test split."
        return "Use other images." if self.task.classifies else super()._how_to_get_unseen(seen)

    def _originals(self) -> pd.Series[str]:
        """For each trial, the first file that holds its picture."""
        return self.trials["file"].groupby(np.array(self.digests())).transform("first")

    def _object_keys(self, ids: Iterable[str]) -> list[str]:
        place = xxhash.xxh3_64_hexdigest(bytes(self.folder.resolve()))  # other folders may use the same ids
        return [self.origins.get(each) or f"{place}/{each}" for each in ids]

    def _picture(self, row: int) -> Image.Image:
        file = self.trials["file"].iloc[row]
        image = read_picture(self.folder / file)
        if not (self.grey or self.masked or self.pastes_copy or self.moves_odd_one):
            return image
        picture = np.asarray(image)
        if self.grey:
            picture = greyscale(picture)
        if self.masked:
            if (silhouette := silhouette_of(picture, is_lossy(file))) is None:
                raise Unsuitable(f"-M needs objects on a plain ground, and {file} has none. Leave that ending out.")
            picture = filled(silhouette)
        if self.task == ODD_ONE_OUT and (self.pastes_copy or self.moves_odd_one):
            picture = self._rearranged(picture.copy(), row)
        elif self.pastes_copy:
            picture = picture.copy()
            first, second = self._cut_out(picture, file)
            second[:] = TRANSFORMS[self.trials["transform_b"].iloc[row]](first)
        return Image.fromarray(picture)

    def _rearranged(self, picture: Pixels, row: int) -> Pixels:
        """Changes an odd-one-out picture in place, from what its file shows to what the table says."""
        trial = self.trials.iloc[row]
        boxes, in_file, wanted = (
            self._cut_out(picture, trial["file"]),
            self.listed["label"][trial["file"]],
            trial["label"],
        )
        boxes[in_file][:], boxes[wanted][:] = boxes[wanted].copy(), boxes[in_file].copy()
        if self.pastes_copy:
            # Into every box, since the file's other three may only be of one kind, and then no copy would be odd.
            source = boxes[self.copied_slots[row]].copy()
            for slot, box in zip(self.slots, boxes, strict=True):
                box[:] = TRANSFORMS[trial[f"transform_{slot}"]](source)
        return picture

    def _found_boxes(self, file: str) -> list[int] | None:
        """Box a, box b and the picture's size."""
        image = read_picture(self.folder / file)
        picture = np.asarray(image)
        if (boxes := find_boxes(picture, is_lossy(file))) is None:
            return None
        # Suites swap object b, which must not always be the lower or the right-hand one.
        order = random_stream(0, "slots", digest_of(picture)).permutation(2)
        return [*boxes[order].ravel().tolist(), *image.size]

    def _cut_out(self, picture: Pixels, file: str) -> list[Pixels]:
        """Views of the picture's boxes; none if they are unknown."""
        if "x_a" not in self.listed:
            return []
        listed = self.listed.loc[file]
        boxes = np.array([[listed[name] for name in box_columns(slot)] for slot in self.slots])
        scale = np.divide(picture.shape[1::-1], [listed[name] for name in FILE_SIZE])
        return [picture[y : y + height, x : x + width] for x, y, width, height in _scaled(boxes, scale)]

    def _ink(self, rows: Rows, in_boxes: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """These pictures need not be on white. Their ground is the median colour outside the boxes."""
        images, files = self.images(rows), self.trials["file"].to_numpy()[rows]
        marked = ink(images)
        for image, file, boxes, its_ink in zip(images, files, in_boxes, marked, strict=True):
            left, top, width, height = place_in_square(self.listed.loc[[file], FILE_SIZE].to_numpy()[0], self.canvas)
            frame = slice(top, top + height), slice(left, left + width)
            if len(outside := image[frame][~boxes[frame]]):
                its_ink[frame] = ink_on(image[frame], np.median(outside, axis=0).astype(np.uint8), is_lossy(file))
        return marked

    def _keys_of(self, file: str) -> ImageKeys:
        if file not in self._keys_by_file:
            self._keys_by_file[file] = self._read_keys(file)
        return self._keys_by_file[file]

    def _read_keys(self, file: str) -> ImageKeys:
        image = read_picture(self.folder / file)
        picture, shown = np.asarray(image), [fit_square(image, side) for side in {self.canvas, CANVAS}]
        ids = [str(self.listed.at[file, f"object_{slot}"]) for slot in self.slots if f"object_{slot}" in self.listed]
        names = self._object_keys(ids)
        tiles = self._cut_out(picture, file)
        if self.task == ODD_ONE_OUT and not tiles:  # each quarter holds one object
            tiles = [quarter for half in np.array_split(picture, 2) for quarter in np.array_split(half, 2, axis=1)]
        return ImageKeys(
            digest=digest_of(picture),
            look=look_of(picture),
            objects=keys_of_objects(picture, tiles, names, is_lossy(file)),
            origins=self.origins_by_file.get(file, frozenset()),
            digests_as_shown={digest_of(form) for each in shown for form in (each, greyscale(each), masked(each))},
        )


def _scaled(boxes: NDArray[np.int64], scale: NDArray[np.float64]) -> NDArray[np.int64]:
    corners, sizes = boxes[:, :2] * scale, np.maximum(boxes[:, 2:] * scale, 1)
    return (np.hstack([corners, sizes]) + 1e-9).astype(np.int64)
