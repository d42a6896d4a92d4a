"""Trials that teach a meaning of "same", drawn afresh from the objects of a set."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from probe.errors import ProbeError
from probe.stimuli.composed import ComposedSet
from probe.stimuli.design import Design
from probe.stimuli.layouts.pairing import Trial
from probe.stimuli.layouts.placement import PATCH
from probe.stimuli.objects import Group, Object
from probe.stimuli.pictures.pixels import Pixels, is_symmetric, look_alike
from probe.stimuli.transforms.appearance import in_pieces, vary
from probe.stimuli.transforms.changes import TRANSFORMS
from probe.stimuli.transforms.geometry import Figure, Rng, extent
from probe.stimuli.transforms.meaning import Meaning, Transform
from probe.tasks import DIFFERENT, SAME

OTHER = "other"
# How often each kind of "different" is drawn, relative to the rest.
WEIGHTS = {OTHER: 1, "mirrored": 4, "rotated": 1.5, "stretched": 2.5, "resized": 1, "edited": 1, "rearranged": 3}
# (same, different) that are not applied together: a left-right mirror makes a half turn a top-bottom mirror.
CANCELLING = {("mirrored", "rotated"), ("stretched", "resized"), ("edited", "rearranged"), ("rearranged", "edited")}
HANDED = {"mirrored", "rotated"}  # one and the same for a symmetric figure
MARGIN = 8  # pixels that drawing may add to a figure, beside its stroke
ATTEMPTS = 200


def variations(stimuli: ComposedSet, meaning: Meaning, trials: int, rng: Rng, easy: float = 0) -> ComposedSet:
    """Each drawn figure is in two trials, one of either label, so no figure gives the label away.

    `easy` is the share of the figures whose "different" is kept for another object.
    """
    stimuli = Design.of(stimuli)
    trios = [_trio(stimuli, meaning, str(number), rng, easy) for number in range(math.ceil(trials / 2))]
    composition = replace(stimuli.composition, rule=_in_turn)
    varied = replace(stimuli, composition=composition, groups={"varied": trios}, paired_with_others=False)
    return varied.redrawn(trials, rng).split("varied")


def _in_turn(trios: Sequence[Group], rng: Rng) -> Iterator[Trial]:
    """In either order, so that an odd count favours no label."""
    for trio in trios:
        figure, same, different = trio
        same_trial = Trial(SAME, (figure, same), neighbours=trio)
        different_trial = Trial(DIFFERENT, (figure, different), neighbours=trio)
        yield from _in_either_order(same_trial, different_trial, rng)


def _trio(stimuli: ComposedSet, meaning: Meaning, name: str, rng: Rng, easy: float) -> Group:
    """A figure, one that is the same, and one that differs. Symmetry can undo a change; then all is drawn again."""
    members = list(stimuli.objects.values())
    for _ in range(ATTEMPTS):
        kind = _kind_of_difference(meaning, easy, rng)
        harmless = [each for each in meaning.same if (each, kind) not in CANCELLING and rng.random() < 0.5]
        member, other = (members[i] for i in rng.choice(len(members), 2, replace=False))
        needs_hand = kind in HANDED and not HANDED.isdisjoint(meaning.same)
        if needs_hand and any(is_symmetric(member.tile, axis) for axis in ("mirrored", "mirrored_top_bottom")):
            continue

        look = rng.integers(2**62)
        originals = [vary(member, meaning.vary, np.random.default_rng(look), may_be_symmetric=not needs_hand)]
        if kind == OTHER:  # mostly in the same look, so that only its shape differs
            other_look = look + 1 if rng.random() < easy / 2 else look
            originals.append(vary(other, meaning.vary, np.random.default_rng(other_look)))
        if "rearranged" in (kind, *harmless):
            originals = [in_pieces(figure, rng) for figure in originals]
        unlike = originals[1] if kind == OTHER else TRANSFORMS[kind](originals[0], rng)

        if tiles := _drawn(*_in_either_order(originals[0], unlike, rng), harmless, stimuli, rng):
            roles = ("figure", "same", kind)
            return tuple(Object(f"{name}-{role}", tile, member.origin) for role, tile in zip(roles, tiles, strict=True))
    raise ProbeError(f"The objects of {stimuli.name} are too faint or too alike to be varied. Use clearer ones.")


def _kind_of_difference(meaning: Meaning, easy: float, rng: Rng) -> str:
    if rng.random() < easy:
        return OTHER
    kinds: list[str] = [OTHER, *meaning.different]
    weights = np.array([WEIGHTS[kind] for kind in kinds])
    return kinds[rng.choice(len(kinds), p=weights / weights.sum())]


def _drawn(
    figure: Figure, unlike: Figure, harmless: Sequence[Transform], stimuli: ComposedSet, rng: Rng
) -> list[Pixels]:
    """The tiles of the figure, of its "same" and of its "different". None if the difference cannot be seen."""
    figures = _fitted([figure, _changed(figure, harmless, rng), _changed(unlike, harmless, rng), unlike], stimuli)
    offsets = rng.integers(2**62, size=3).tolist()
    offsets.append(offsets[0])  # the last only checks the first, so it lies on the pixels as that does
    tiles = [each.draw(np.random.default_rng(offset)) for each, offset in zip(figures, offsets, strict=True)]
    if not all(tile.size for tile in tiles) or look_alike(tiles[0], tiles[-1]):
        return []
    # A mask hides a change of fill, and makes much of a faint pixel, so the change must show in every form.
    for form in stimuli.composition.forms:
        tiles = [form(tile) for tile in tiles]
        if look_alike(tiles[0], tiles[-1]):
            return []
    return tiles[:-1]


def _in_either_order[T](one: T, other: T, rng: Rng) -> tuple[T, T]:
    return (other, one) if rng.choice([False, True]) else (one, other)


def _changed(figure: Figure, transforms: Sequence[Transform], rng: Rng) -> Figure:
    for transform in transforms:
        figure = TRANSFORMS[transform](figure, rng)
    return figure


def _fitted(figures: Sequence[Figure], stimuli: ComposedSet) -> list[Figure]:
    """All shrunk alike, if need be, until two fit side by side, on the patch grid too."""
    room = stimuli.canvas // 2 // PATCH * PATCH - MARGIN - max(getattr(figure, "stroke", 0) for figure in figures)
    scale = min(1, max(room, 2) / max(extent(figure.points) for figure in figures))
    return [figure.mapped(np.eye(2) * scale) for figure in figures]
