"""The keys of a finished image, and of its objects as far as they can be told."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import xxhash

from probe.stimuli.pictures.ground import find_pair, ground_of
from probe.stimuli.pictures.likeness import look_of
from probe.stimuli.pictures.pixels import Pixels, family_key


@dataclass(frozen=True)
class ImageKeys:
    """They come from the file's own pixels, whatever its folder is called and however it is shown."""

    digest: str
    look: str
    objects: Sequence[Set[str]]
    origins: Set[str]  # of objects that cannot be matched to those above
    digests_as_shown: Set[str]  # older checkpoints kept one of these

    @property
    def whole(self) -> set[str]:
        return {self.digest, *self.digests_as_shown}

    @property
    def kept(self) -> set[str]:
        """What a model has seen once it has seen the image. Shrinking can make images alike, so not as it is shown."""
        return {self.digest, self.look}.union(self.origins, *self.objects)

    @property
    def sought(self) -> set[str]:
        """If a model has seen any of these, the image is not new to it."""
        # Two pairs of small objects look alike as a whole if they merely lie alike.
        return self.whole.union(self.origins, *self.objects or [{self.look}])


def keys_of_objects(picture: Pixels, tiles: Sequence[Pixels], names: Sequence[str], lossy: bool) -> list[Set[str]]:
    """`tiles` and `names` are those of the picture's objects, if they are known. Without tiles, they are sought."""
    ground = ground_of(picture)

    def keys_of(tile: Pixels) -> set[str]:
        return {family_key(tile), look_of(tile, ground)}

    named = [{name} for name in names]
    if tiles:
        return [keys | name for keys, name in zip_longest(map(keys_of, tiles), named, fillvalue=set[str]())]
    found = [] if ground is None else find_pair(picture, ground, lossy)
    return [*named, *map(keys_of, found)]  # which of the two has which name is unknown


def digest_of(picture: Pixels) -> str:
    return xxhash.xxh3_64_hexdigest(np.ascontiguousarray(picture).data)
