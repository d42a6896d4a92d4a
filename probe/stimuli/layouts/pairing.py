"""Which objects meet in a trial.

Every rule yields an endless run of trials in which any prefix is balanced: both labels have occurred equally
often, and so has each object under both, to within one.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from probe.errors import ProbeError
from probe.stimuli.objects import Group, Object, with_their_copies
from probe.tasks import DIFFERENT, SAME


class Trial(NamedTuple):
    label: int
    objects: Group
    transforms: tuple[str, ...] = ("identity", "identity")
    neighbours: Group = ()  # all who could stand in its boxes, if they differ in size


Rule = Callable[[Sequence[Group], np.random.Generator], Iterator[Trial]]


def any_other(groups: Sequence[Group], rng: np.random.Generator) -> Iterator[Trial]:
    """ "Different" is any other object of the group, but not a suspected copy, if there are others."""
    for number, group in enumerate(_rounds(groups, rng)):
        kinds = with_their_copies(group)
        if len(kinds) in (1, len(group)):
            yield from _chain(group, rng.permutation(len(group)).tolist())
        elif order := _order_without_clashes(np.array([[each.copy_of or each.id] for each in group]), rng):
            yield from _chain(group, order)
        else:  # there are too many copies of one picture to keep them apart, so they take turns
            shown = tuple(kind[number % len(kind)] for kind in kinds)
            yield from _chain(shown, rng.permutation(len(shown)).tolist())


def unlike_in_every_feature(groups: Sequence[Group], rng: np.random.Generator) -> Iterator[Trial]:
    """ "Different" shares no feature."""
    for group in _rounds(groups, rng):
        order = _order_without_clashes(np.array([list(member.features.values()) for member in group]), rng)
        if not order:
            raise ProbeError(f"{len(group)} objects cannot be paired to differ in every feature. Raise --objects.")
        yield from _chain(group, order)


def mirror_image(groups: Sequence[Group], rng: np.random.Generator) -> Iterator[Trial]:
    """ "Different" is the object's own mirror image. Both forms occur under both labels."""
    for (member,) in _rounds(_singles(groups), rng):
        first, second = ("identity", "mirrored") if rng.random() < 0.5 else ("mirrored", "identity")
        for a, b in ((first, second), (second, second), (second, first), (first, first)):
            yield Trial(int(a == b), (member, member), (a, b), (member,))


def as_given(groups: Sequence[Group], rng: np.random.Generator) -> Iterator[Trial]:
    """Each group is one trial, so all have one label: two objects, or one object twice."""
    for group in _rounds(groups, rng):
        yield Trial(int(len(group) == 1), (group[0], group[-1]))


def match_to_sample(groups: Sequence[Group], rng: np.random.Generator) -> Iterator[Trial]:
    """Two pairs; the label says whether both show the same relation."""
    plain = ("identity",) * 4
    for group in _rounds(groups, rng):
        order = rng.permutation(len(group))
        for start in range(0, len(order) - 3, 4):
            p, other_p, q, other_q = (group[i] for i in order[start : start + 4])
            firsts, seconds = [(p, p), (p, other_p)], [(q, q), (q, other_q)]
            for i, j in ((0, 0), (0, 1), (1, 1), (1, 0)):
                yield Trial(int(i == j), firsts[i] + seconds[j], plain)


def _order_without_clashes(features: NDArray[Any], rng: np.random.Generator) -> list[int]:
    """A cycle in which no neighbours share any of their [objects, features]. Empty if none is found."""
    order = rng.permutation(len(features))
    if any(max(Counter(column).values()) > len(column) / 2 for column in features.T.tolist()):
        return []
    before = np.arange(len(order)) - 1
    for _ in range(1000):
        in_order = features[order]
        clashes = np.flatnonzero((in_order == in_order[before]).any(axis=1))
        if not len(clashes):
            return order.tolist()
        for here, there in zip(clashes, rng.integers(len(order), size=len(clashes)), strict=True):
            order[here], order[there] = order[there], order[here]
    return []


def _chain(group: Group, order: list[int]) -> Iterator[Trial]:
    """Walk a cycle: each object meets the next one, which then meets itself."""
    neighbours = group if len(group) == 2 else ()
    for a, b in pairwise(order):
        yield Trial(DIFFERENT, (group[a], group[b]), neighbours=neighbours)
        yield Trial(SAME, (group[b], group[b]), neighbours=neighbours)
    first, last = group[order[0]], group[order[-1]]
    yield Trial(SAME, (first, first), neighbours=neighbours)  # first, or it would be two "different" trials ahead
    yield Trial(DIFFERENT, (last, first), neighbours=neighbours)


def _rounds(groups: Sequence[Group], rng: np.random.Generator) -> Iterator[Group]:
    while True:
        yield from (groups[i] for i in rng.permutation(len(groups)))


def _singles(groups: Sequence[Group]) -> list[tuple[Object]]:
    return [(member,) for member in dict.fromkeys(member for group in groups for member in group)]
