"""The picture to explain, and those that it is set beside."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from probe.arrays import Mask
from probe.errors import ProbeError
from probe.files import distinct_names
from probe.stimuli.pictures.ground import ground_of, ink_on
from probe.stimuli.pictures.image_io import fit_square, is_in_lossy_format, place_in_square
from probe.stimuli.pictures.loose import LoosePictures
from probe.stimuli.pictures.pixels import Pixels
from probe.stimuli.pictures.two_objects import TwoObjects

COPIES = {"identity": "a copy", "mirrored": "a mirror image", "rotated_180": "an upside-down copy"}
MOST_CHANGED = 0.4  # of the pixels; where two pictures differ in more, "where they differ" says little


@dataclass(frozen=True, eq=False)
class Shown:
    """A picture as the model gets it."""

    name: str
    file: str  # empty if it was given in memory, or made
    image: Pixels
    frame: tuple[int, int, int, int]  # x, y, width and height; the rest is padding
    lossy: bool

    @classmethod
    def each_of(cls, loose: LoosePictures) -> list[Shown]:
        """A file that was named twice counts once."""
        rows = {Path(file).resolve() if file else row: row for row, file in enumerate(loose.files)}.values()
        files = [loose.files[row] for row in rows if loose.files[row]]
        names, shown = dict(zip(files, distinct_names(files), strict=True)), []
        for row in rows:
            file = loose.files[row]
            _check_name(file)
            picture = loose.read(row)
            frame = place_in_square(picture.size, loose.canvas)
            was_resampled = frame[2:] != picture.size
            name = names.get(file, f"picture {row + 1}")
            image = fit_square(picture, loose.canvas).copy()  # Pillow's own is read-only, which torch warns of
            given = loose.pictures[row]
            was_compressed = not isinstance(given, np.ndarray) and is_in_lossy_format(given)
            shown.append(cls(name, file, image, frame, was_resampled or was_compressed))
        return shown

    @property
    def inside(self) -> tuple[slice, slice]:
        x, y, width, height = self.frame
        return slice(y, y + height), slice(x, x + width)

    @property
    def picture(self) -> Pixels:
        """Without the padding."""
        return self.image[self.inside]

    def changed_to(self, name: str, picture: Pixels) -> Shown:
        image = self.image.copy()
        image[self.inside] = picture
        return Shown(name, "", image, self.frame, self.lossy)

    def ink(self) -> Mask | None:
        """None if the ground is not plain."""
        if (ground := ground_of(self.picture)) is None:
            return None
        marked = np.zeros(self.image.shape[:2], bool)
        marked[self.inside] = ink_on(self.picture, ground, self.lossy)
        return marked


def _check_name(file: str) -> None:
    """The page has to name it. Archives from Windows leave names in older encodings."""
    if (readable := file.encode(errors="replace").decode()) != file:
        raise ProbeError(f"The name of {readable} is not in UTF-8. Rename it.")


def without_objects(shown: Shown, objects: TwoObjects | None) -> dict[str, Shown]:
    """By condition: the blank canvas, and each object alone. They need a plain ground."""
    if (ground := ground_of(shown.picture)) is None:
        return {}
    parts = {"blank": shown.changed_to("a blank canvas", ground)}
    for which, place in enumerate(objects.places if objects else ()):
        assert objects
        parts[f"{place}_alone"] = shown.changed_to(f"the {place} object alone", objects.alone(which))
    return parts


def matches(shown: Shown, objects: TwoObjects) -> list[Shown]:
    """The pictures in which the second object is a copy of the first, as it is or transformed."""
    first, second = objects.places
    found = []
    for transform, words in COPIES.items():
        copied = objects.with_copy(transform)
        if copied is not None and not np.array_equal(copied, shown.picture):
            name = f"the picture with {words} of the {first} object in place of the {second} one"
            found.append(shown.changed_to(name, copied))
    return found


def regions_between(shown: Shown, other: Shown) -> dict[str, Mask]:
    """The parts of the picture to patch, by name. Each takes only what those before it leave."""
    difference = np.maximum(shown.image, other.image) - np.minimum(shown.image, other.image)
    changed = ink_on(difference, np.zeros(3, np.uint8)) if shown.lossy or other.lossy else difference.any(axis=-1)
    whole, in_either = np.ones_like(changed), np.zeros_like(changed)
    in_either[shown.inside] = in_either[other.inside] = True  # two panoramas agree in their padding alone
    if changed[in_either].mean() > MOST_CHANGED:
        return _quarters(len(changed))
    if (ink := shown.ink()) is None:
        return {"changed": changed, "unchanged": whole}
    return {"changed": changed, "objects": ink, "background": whole}


def _quarters(size: int) -> dict[str, Mask]:
    is_second = np.arange(size) >= size // 2
    rows, columns = {"top": ~is_second, "bottom": is_second}, {"left": ~is_second, "right": is_second}
    return {f"{row}_{column}": np.outer(rows[row], columns[column]) for row, column in product(rows, columns)}
