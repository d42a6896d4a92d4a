"""Trials that teach a meaning of "same", drawn afresh from the objects of a set."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from probe.errors import ProbeError
from probe.stimuli.composed import ComposedSet
from probe.stimuli.design import Design
from probe.stimuli.layouts.pairing import Trial
from probe.stimuli.layouts.placement import PATCH
from probe.stimuli.objects import Group, Object
from probe.stimuli.pictures.pixels import is_symmetric, look_alike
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
    trios = [_trio(stimuli, meaning, str(number), rng, easy) for number in range(-(-trials // 2))]
    composition = replace(stimuli.composition, rule=_in_turn)
    varied = replace(stimuli, composition=composition, groups={"varied": trios}, paired_with_others=False)
    return varied.redrawn(trials, rng).split("varied")


def _in_turn(trios: Sequence[Group], rng: Rng) -> Iterator[Trial]:
    """In either order, so that an odd count favours no label."""
    for trio in trios:
        figure, same, different = trio
        both = Trial(SAME, (figure, same), neighbours=trio), Trial(DIFFERENT, (figure, different), neighbours=trio)
        yield from both[:: rng.choice([1, -1])]


def _trio(stimuli: ComposedSet, meaning: Meaning, name: str, rng: Rng, easy: float) -> Group:
    """A figure, one that is the same, and one that differs. Symmetry can undo a change; then all is drawn again."""
    members = list(stimuli.objects.values())
    kinds: list[str] = [OTHER, *meaning.different]
    weights = np.array([WEIGHTS[kind] for kind in kinds])
    for _ in range(ATTEMPTS):
        kind = OTHER if rng.random() < easy else kinds[rng.choice(len(kinds), p=weights / weights.sum())]
        harmless = [each for each in meaning.same if (each, kind) not in CANCELLING and rng.random() < 0.5]
        member, other = (members[i] for i in rng.choice(len(members), 2, replace=False))
        needs_hand = kind in HANDED and not HANDED.isdisjoint(meaning.same)
        if needs_hand and any(is_symmetric(member.tile, axis) for axis in ("mirrored", "mirrored_top_bottom")):
            continue

        look = rng.integers(2**62)
        pair = [vary(member, meaning.vary, np.random.default_rng(look), may_be_symmetric=not needs_hand)]
        if kind == OTHER:  # mostly in the same look, so that only its shape differs
            pair.append(vary(other, meaning.vary, np.random.default_rng(look + (rng.random() < easy / 2))))
        if "rearranged" in (kind, *harmless):
            pair = [in_pieces(figure, rng) for figure in pair]
        if kind != OTHER:
            pair.append(TRANSFORMS[kind](pair[0], rng))
        first, second = pair[:: rng.choice([1, -1])]

        figures = _fitted([first, _changed(first, harmless, rng), _changed(second, harmless, rng), second], stimuli)
        offsets = rng.integers(2**62, size=3)[[0, 1, 2, 0]]  # the last lies on the pixels as the first does
        drawn = [figure.draw(np.random.default_rng(offset)) for figure, offset in zip(figures, offsets, strict=True)]
        forms = list(accumulate(stimuli.composition.forms, lambda tiles, form: [*map(form, tiles)], initial=drawn))
        # A mask hides a change of fill, and makes much of a faint pixel, so the change must show in every form.
        if all(tile.size for tile in drawn) and not any(look_alike(tiles[0], tiles[-1]) for tiles in forms):
            roles = ("figure", "same", kind)
            return tuple(Object(f"{name}-{role}", forms[-1][i], member.origin) for i, role in enumerate(roles))
    raise ProbeError(f"The objects of {stimuli.name} are too faint or too alike to be varied. Use clearer ones.")


def _changed(figure: Figure, transforms: Sequence[Transform], rng: Rng) -> Figure:
    for transform in transforms:
        figure = TRANSFORMS[transform](figure, rng)
    return figure


def _fitted(figures: Sequence[Figure], stimuli: ComposedSet) -> list[Figure]:
    """All shrunk alike, if need be, until two fit side by side, on the patch grid too."""
    room = stimuli.canvas // 2 // PATCH * PATCH - MARGIN - max(getattr(figure, "stroke", 0) for figure in figures)
    scale = min(1, max(room, 2) / max(extent(figure.points) for figure in figures))
    return [figure.mapped(np.eye(2) * scale) for figure in figures]
