"""The keys by which a model is known to have seen an image or an object. A checkpoint keeps them."""

from collections.abc import Hashable, Iterable, Sequence, Set

import numpy as np
from numpy.typing import NDArray

from probe.stimuli.pictures.likeness import looks_among, suspected_pairs

UNRECORDED = "unrecorded"
"""The key of a model that has seen objects of unknown origin, which may be those of a generated set."""


def are_seen(keys: Sequence[Set[str]], seen: Set[str]) -> NDArray[np.bool_]:
    """For each thing, whether one of its keys has been seen, or a look like one of its own."""
    looks = sorted({look for own in keys for look in looks_among(own)})
    resembling = {looks[place] for place, _ in suspected_pairs(looks, looks_among(seen))}
    return np.array([not (own.isdisjoint(seen) and own.isdisjoint(resembling)) for own in keys], bool)


def first_of_its_kind(keys: Sequence[Set[str]]) -> list[int]:
    """For each thing, the place of the first one that shared keys or like looks lead to."""
    looks = sorted({look for own in keys for look in looks_among(own)})
    links: list[tuple[Hashable, Hashable]] = [(place, key) for place, own in enumerate(keys) for key in own]
    links += [(looks[one], looks[other]) for one, other in suspected_pairs(looks, looks)]
    return _first_connected(len(keys), links)


def first_linked(count: int, keys: Iterable[tuple[int, Hashable]]) -> NDArray[np.intp]:
    """For each of `count` things, the place of the first one that shared keys lead to. `keys` has (place, key)."""
    return np.array(_first_connected(count, ((place, (key,)) for place, key in keys)), np.intp)


def _first_connected(count: int, links: Iterable[tuple[Hashable, Hashable]]) -> list[int]:
    parents: dict[Hashable, Hashable] = {}

    def root(node: Hashable) -> Hashable:
        while (parent := parents.setdefault(node, node)) != node:
            parents[node] = parents[parent]
            node = parent
        return node

    for one, other in links:
        parents[root(one)] = root(other)
    firsts: dict[Hashable, int] = {}
    return [firsts.setdefault(root(place), place) for place in range(count)]
