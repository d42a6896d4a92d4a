"""A folder of pictures as a pool of objects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from probe.errors import ProbeError
from probe.stimuli.ground import COMPRESSION_NOISE, ground_of, ink_on
from probe.stimuli.likeness import look_of
from probe.stimuli.objects import Object
from probe.stimuli.options import Options, random_stream
from probe.stimuli.pictures import check_pictures, find_pictures, fit_square, is_lossy, read_picture
from probe.stimuli.pixels import WHITE, Pixels, content_key, ink
from probe.stimuli.recognition import first_of_its_kind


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
        name, silhouette = path.relative_to(folder).as_posix(), _silhouette(image, tile, is_lossy(path))
        objects.append(Object(name, tile, content_key(picture), look=look_of(picture), silhouette=silhouette))
    return iter(sorted(objects, key=lambda member: random_stream(options.seed, member.origin).random()))


def with_copies_marked(objects: Sequence[Object]) -> list[Object]:
    """Suspected copies all name the first of them. None is dropped, since a near copy may be there by design."""
    firsts = first_of_its_kind([member.keys for member in objects])
    counts = np.bincount(firsts, minlength=len(objects))
    return [
        replace(member, copy_of=objects[first].id) if counts[first] > 1 else member
        for member, first in zip(objects, firsts, strict=True)
    ]


def _silhouette(image: Image.Image, tile: Pixels, lossy: bool) -> NDArray[np.bool_] | None:
    """None if it is simply what is not white in the tile."""
    ground = ground_of(np.asarray(image))
    if ground is None or ((ground == WHITE).all() and not lossy):
        return None
    on_its_ground = tile if image.width == image.height else fit_square(image, len(tile), tuple(ground.tolist()))
    marked = ink_on(on_its_ground, ground, lossy)
    return marked if marked.any() else None  # a picture of one colour is all object
