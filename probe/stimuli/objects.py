"""Objects, and the pool that a set draws them from."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from probe.stimuli.pictures.ground import Box
from probe.stimuli.pictures.pixels import Pixels, content_key, family_key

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
    # These are for pictures from files. A generated object is known exactly by its origin, and lies on white.
    looks: tuple[str, ...] = ()
    frame: Box | None = None  # the part of the tile that the picture fills
    copy_of: str = ""  # the id of the first of its suspected copies, itself included

    @cached_property
    def content(self) -> str:
        return content_key(self.tile)

    @cached_property
    def family(self) -> str:
        return family_key(self.tile)

    @property
    def keys(self) -> frozenset[str]:
        """A model has met this object if it has met any of them."""
        return frozenset({self.origin, self.family, *self.looks})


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


def with_their_copies(objects: Iterable[Object]) -> list[Group]:
    """Each object alone, or with those that are suspected to be copies of it."""
    kinds: dict[str, list[Object]] = {}
    for member in objects:
        kinds.setdefault(member.copy_of or member.id, []).append(member)
    return [tuple(kind) for kind in kinds.values()]


def split_in_proportion(objects: Sequence[Object], least: int) -> dict[str, Group]:
    """The paper's 1,200 / 300 / 100, scaled, with copies counted as one. Too few make a test-only set."""
    kinds = with_their_copies(objects)
    if len(kinds) < least * len(SPLITS):
        return {"test": tuple(objects)}
    val, test = (max(least, round(share * len(kinds))) for share in SPLIT_SHARES.values())
    train = len(kinds) - val - test
    parts = kinds[:train], kinds[train : train + val], kinds[train + val :]
    return {split: tuple(chain.from_iterable(part)) for split, part in zip(SPLITS, parts, strict=True)}


def box_for(members: Group, canvas: int) -> tuple[int, int]:
    """Width and height of a box that holds any of the objects: square if two such fit, so that they can turn."""
    height, width = (max(member.tile.shape[axis] for member in members) for axis in (0, 1))
    side = max(width, height)
    return (side, side) if 2 * side <= canvas else (width, height)
