"""Objects, and the pool that a set draws them from."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from probe.stimuli.pixels import Pixels, content_key, family_key

SPLITS = ("train", "val", "test")
SPLIT_SHARES = {"val": 300 / 1600, "test": 100 / 1600}

Points = NDArray[np.complex128]


class Outline(NamedTuple):
    """The closed line that an object was drawn from."""

    points: Points
    stroke: float


@dataclass(frozen=True, eq=False)
class Object:
    id: str
    tile: Pixels
    origin: str  # names the object in every size, stroke and colour form, and in every folder
    features: Mapping[str, int] = field(default_factory=dict)
    outline: Outline | None = None

    @cached_property
    def content(self) -> str:
        return content_key(self.tile)

    @cached_property
    def family(self) -> str:
        return family_key(self.tile)

    @property
    def keys(self) -> frozenset[str]:
        """A model has met this object if it has met either key."""
        return frozenset({self.origin, self.family})


Group = tuple[Object, ...]
"""Objects that only ever meet each other: a whole split, or just a figure and its designated partner."""


def distinct(objects: Iterable[Object], key: Callable[[Object], str], limit: int | None) -> list[Object]:
    """The first `limit` objects whose keys differ. Later ones are never made."""

    def unique() -> Iterator[Object]:
        met = set()
        for candidate in objects:
            if key(candidate) not in met:
                met.add(key(candidate))
                yield candidate

    return list(islice(unique(), limit))


def split_in_proportion(objects: Sequence[Object], least: int) -> dict[str, Group]:
    """The paper's 1,200 / 300 / 100, scaled. Too few for `least` a split makes a test-only set."""
    if len(objects) < least * len(SPLITS):
        return {"test": tuple(objects)}
    val, test = (max(least, round(share * len(objects))) for share in SPLIT_SHARES.values())
    train = len(objects) - val - test
    parts = objects[:train], objects[train : train + val], objects[train + val :]
    return {split: tuple(part) for split, part in zip(SPLITS, parts, strict=True)}
