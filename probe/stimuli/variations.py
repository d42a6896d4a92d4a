"""Trials that teach a meaning of "same", drawn afresh from the objects of a set."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from probe.errors import ProbeError
from probe.stimuli.composed import ComposedSet
from probe.stimuli.figures import Figure, Rng, extent
from probe.stimuli.meaning import Meaning, Transform
from probe.stimuli.objects import Group, Object
from probe.stimuli.pairing import DIFFERENT, SAME, Trial
from probe.stimuli.pixels import Pixels, look_alike
from probe.stimuli.transforms import TRANSFORMS
from probe.stimuli.variety import in_pieces, vary

OTHER = "other"
# How often each kind of "different" is drawn, relative to the rest.
WEIGHTS = {OTHER: 1, "mirrored": 4, "rotated": 1.5, "stretched": 2.5, "resized": 1, "edited": 1, "rearranged": 3}
# Two of these can add up to a third: a half turn and a left-right mirror make a top-bottom one.
LINEAR = {"mirrored", "rotated", "stretched", "resized"}
MARGIN = 8  # pixels that drawing may add to a figure, beside its stroke
ATTEMPTS = 200


def variations(stimuli: ComposedSet, meaning: Meaning, trials: int, rng: Rng) -> ComposedSet:
    """Each drawn figure is in two trials, one of either label, so no figure gives the label away."""
    members = list(stimuli.objects.values())
    trios = [_trio(stimuli, members, meaning, str(number), rng) for number in range(-(-trials // 2))]
    design = replace(stimuli.design, rule=_in_turn)
    varied = replace(stimuli, design=design, groups={"varied": trios}, paired_with_others=False, comparable=False)
    return varied.redrawn(trials, rng)


def _in_turn(trios: Sequence[Group], rng: Rng) -> Iterator[Trial]:
    for trio in trios:
        figure, same, different = trio
        yield Trial(SAME, (figure, same), neighbours=trio)
        yield Trial(DIFFERENT, (figure, different), neighbours=trio)


def _trio(stimuli: ComposedSet, members: Sequence[Object], meaning: Meaning, name: str, rng: Rng) -> Group:
    """A figure, one that is the same, and one that differs. Symmetry can undo a change; then all is drawn again."""
    kinds: list[str] = [OTHER, *meaning.different]
    weights = np.array([WEIGHTS[kind] for kind in kinds])
    for _ in range(ATTEMPTS):
        kind, look = kinds[rng.choice(len(kinds), p=weights / weights.sum())], rng.integers(2**63)
        member, other = (members[i] for i in rng.choice(len(members), 2, replace=False))
        first = vary(member, meaning.vary, np.random.default_rng(look))
        if kind == "rearranged":
            first = in_pieces(first, rng)
        if kind == OTHER:  # in the same look, so that only its shape differs
            second = vary(other, meaning.vary, np.random.default_rng(look))
        else:
            second = TRANSFORMS[kind](first, rng)
        if rng.random() < 0.5:
            first, second = second, first
        harmless = [each for each in meaning.same if not {each, kind} <= LINEAR and rng.random() < 0.5]
        figures = [first, _changed(first, harmless, rng), _changed(second, harmless, rng)]
        tiles = _drawn(figures, stimuli, rng)
        if all(tile.size for tile in tiles) and not look_alike(tiles[0], tiles[2]):
            roles = ("figure", "same", kind)
            return tuple(Object(f"{name}-{role}", tile, member.origin) for role, tile in zip(roles, tiles, strict=True))
    raise ProbeError(f"The objects of {stimuli.name} are too faint or too alike to be varied. Use clearer ones.")


def _changed(figure: Figure, transforms: Sequence[Transform], rng: Rng) -> Figure:
    for transform in transforms:
        figure = TRANSFORMS[transform](figure, rng)
    return figure


def _drawn(figures: Sequence[Figure], stimuli: ComposedSet, rng: Rng) -> list[Pixels]:
    """All shrunk alike, if need be, until two fit side by side."""
    room = stimuli.canvas // 2 - MARGIN - max(getattr(figure, "stroke", 0) for figure in figures)
    scale = min(1, max(room, 2) / max(extent(figure.points) for figure in figures))
    tiles = [figure.mapped(np.eye(2) * scale).draw(rng) for figure in figures]
    for form in stimuli.design.forms:
        tiles = [form(tile) for tile in tiles]
    return tiles
