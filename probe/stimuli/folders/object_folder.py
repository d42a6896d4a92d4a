"""A folder of pictures as a pool of objects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from probe.errors import ProbeError, Unsuitable
from probe.randomness import random_stream
from probe.stimuli.objects import Object
from probe.stimuli.options import Options
from probe.stimuli.pictures.ground import COMPRESSION_NOISE, silhouette_of
from probe.stimuli.pictures.image_io import (
    check_pictures,
    find_pictures,
    fit_square,
    is_lossy,
    place_in_square,
    read_picture,
)
from probe.stimuli.pictures.likeness import looks_of
from probe.stimuli.pictures.pixels import Pixels, content_key, filled, ink, masked
from probe.stimuli.pictures.recognition import first_of_its_kind


def folder_objects(folder: Path, options: Options, size: int) -> Iterator[Object]:
    """One object a picture. Their order, and so their splits, follow their content and not their names."""
    objects, by_stem = [], dict[Path, Pixels]()
    check_pictures(paths := find_pictures(folder))
    for path in sorted(paths, key=lambda path: path.suffix.lower() != ".png"):
        image = read_picture(path)
        picture, tile = np.asarray(image), fit_square(image, size)
        if not ink(tile).any():
            raise ProbeError(f"The picture {path} is blank on a white background. Remove it or darken it.")
        # cat.png and cat.jpg are one object if they differ only by compression.
        twin = by_stem.setdefault(path.with_suffix(""), tile)
        if twin is not tile and abs(twin.astype(int) - tile)[ink(twin)].mean() < COMPRESSION_NOISE:
            continue
        left, top, width, height = place_in_square(image.size, size)
        name, frame = path.relative_to(folder).as_posix(), (slice(top, top + height), slice(left, left + width))
        objects.append(Object(name, tile, content_key(picture), looks=looks_of(picture), frame=frame))
    return iter(sorted(objects, key=lambda member: random_stream(options.seed, member.origin).random()))


def with_copies_marked(objects: Sequence[Object]) -> list[Object]:
    """Suspected copies all name the first of them. None is dropped, since a near copy may be there by design."""
    firsts = first_of_its_kind([member.keys for member in objects])
    counts = np.bincount(firsts, minlength=len(objects))
    return [
        replace(member, copy_of=objects[first].id) if counts[first] > 1 else member
        for member, first in zip(objects, firsts, strict=True)
    ]


def masked_tile(member: Object) -> Pixels:
    """A picture's own ground is left out of its mask."""
    if member.frame is None:
        return masked(member.tile)
    found = silhouette_of(member.tile[member.frame], is_lossy(member.id))
    if found is None:
        raise Unsuitable(f"-M needs objects on a plain ground, and {member.id} has none. Leave that ending out.")
    silhouette = np.zeros(member.tile.shape[:2], bool)
    silhouette[member.frame] = found
    return filled(silhouette)
