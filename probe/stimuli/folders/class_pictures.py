"""What is kept of each picture in a folder of classes, from reading it once."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from probe.arrays import Indices, Mask
from probe.console import progress
from probe.stimuli.folders.image_keys import digest_of
from probe.stimuli.pictures import copies
from probe.stimuli.pictures.image_io import read_picture
from probe.stimuli.pictures.pixels import Pixels
from probe.stimuli.pictures.recognition import first_linked

# More near copies than both of these are no accident: they are trials that differ only a little, by design.
MOST_COPIES, MOST_COPIES_SHARE = 8, 1 / 3  # a number, and a share of their class
FOLDERS_KEPT = 4


@dataclass(frozen=True, eq=False)
class ClassPictures:
    """All arrays follow `files`."""

    files: pd.Index[str]
    digests: list[str]
    thumbnails: Pixels
    originals: Indices  # the place of the first of a picture's copies, itself included

    def places(self, files: pd.Series[str]) -> Indices:
        return self.files.get_indexer(pd.Index(files))

    def keys(self, places: Indices) -> set[str]:
        return {key for place in places for key in (self.digests[place], self._thumbnail_keys[place])}

    def among(self, seen: Set[str]) -> Mask:
        """Which pictures have been seen, or a copy of them has."""
        met = np.array([digest in seen for digest in self.digests])
        # Whether two pictures of this folder are copies is known from their files, which is surer than by thumbnails.
        elsewhere = copies.thumbnails_among(seen - {self._thumbnail_keys[place] for place in np.flatnonzero(met)})
        met |= copies.are_copied_from(self.thumbnails, self.originals, elsewhere)
        return np.isin(self.originals, self.originals[met])

    @cached_property
    def _thumbnail_keys(self) -> list[str]:
        return [copies.thumbnail_key(thumbnail) for thumbnail in self.thumbnails]


def read_class_pictures(folder: Path, files: Sequence[str], labels: Sequence[int]) -> ClassPictures:
    """Each suite loads its folder anew. The pictures are read again only if one of them has changed."""
    stats = ((folder / file).stat() for file in files if (folder / file).exists())
    state = hash(tuple((stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats))
    return _read(folder.absolute(), tuple(files), tuple(labels), state)


@lru_cache(maxsize=FOLDERS_KEPT)
def _read(folder: Path, files: tuple[str, ...], labels: tuple[int, ...], _state: int) -> ClassPictures:
    digests, thumbnails = [], np.empty((len(files), copies.SIDE, copies.SIDE, 3), np.uint8)
    with progress(f"Reading the pictures of {folder.name}", len(files)) as advance:
        for file, thumbnail in zip(files, thumbnails, strict=True):
            image = read_picture(folder / file)
            digests.append(digest_of(np.asarray(image)))
            thumbnail[:] = copies.thumbnail_of(image)
            advance(1)

    table = pd.DataFrame({"file": files, "label": labels, "digest": digests}).sort_values("file")
    links = [(place, digest) for place, digest in enumerate(digests)]
    for _, members in table.drop_duplicates(["label", "digest"]).groupby("label"):
        places = members.index.to_numpy()
        originals = _near_copies([folder / file for file in members["file"]], thumbnails[places])
        links += [(place, digests[places[original]]) for place, original in zip(places, originals, strict=True)]
    return ClassPictures(pd.Index(files), digests, thumbnails, first_linked(len(files), links))


def _near_copies(paths: Sequence[Path], thumbnails: Pixels) -> Indices:
    """Within one class, the place of the first of each picture's copies."""
    links = [(place, pair) for pair in copies.copied_pairs(paths, thumbnails) for place in pair]
    originals = first_linked(len(paths), links)
    by_design = np.bincount(originals)[originals] > max(MOST_COPIES, MOST_COPIES_SHARE * len(paths))
    return np.where(by_design, np.arange(len(paths)), originals)
