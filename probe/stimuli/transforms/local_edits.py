"""One part of a copy pushed out of place, in a picture that otherwise stays the same to the pixel."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import map_coordinates

from probe.arrays import Mask
from probe.randomness import random_stream
from probe.stimuli.composed import ComposedSet
from probe.stimuli.objects import Points
from probe.stimuli.pictures.pixels import WHITE, Pixels, ink
from probe.stimuli.transforms.geometry import Bump
from probe.stimuli.transforms.poses import STEEPEST_EDIT, before_bump, random_edit

LEAST_MOVE = 0.5  # in pixels: what would move less is left as it is


class Edit(NamedTuple):
    image: Pixels
    ink: Mask
    places: Mask  # [slots, canvas, canvas]: the matching place on object a, and the edit on object b


def copies_of(stimuli: ComposedSet, seed: int, whole_pool: bool = False) -> ComposedSet:
    """As many "same" pairs as the set has trials, at its positions. No object recurs before all have been used.

    The objects are those of its trials, or of the `whole_pool` that they were drawn from.
    """
    names = sorted(stimuli.objects) if whole_pool else stimuli.object_ids
    objects = random_stream(seed, "objects to edit").permutation(names)
    return stimuli.with_objects("a", np.resize(objects, len(stimuli)).tolist()).with_copy()


def edit_copy(copies: ComposedSet, row: int, size: float, seed: int) -> Edit:
    """Object b is pushed by this share of its extent. A trial is edited at the same place, whatever the size.

    The place of the edit is the ink that moves by at least half the push, both where it was and where it is.
    """
    [image], canvas = copies.images([row]), copies.canvas
    (partner, own), (height, width) = copies.layout.corners[row], copies.tile(row, "b").shape[:2]
    plane = np.arange(canvas) + 1j * np.arange(canvas)[:, None]
    on_partner, on_own = np.zeros((2, canvas, canvas), bool)
    for box, (x, y) in ((on_partner, partner), (on_own, own)):
        box[y : y + height, x : x + width] = True
    alone = np.where(on_own[..., None], image, WHITE).astype(np.uint8)

    points = plane[ink(alone)]
    bump = random_edit(points, size, random_stream(seed, "local edit", row))
    bump = bump._replace(reach=abs(bump.push) / STEEPEST_EDIT)  # as narrow as it can be
    if not _has_room(points, bump, on_partner):
        bump = bump._replace(push=-bump.push)

    sources = before_bump(bump, plane)
    moves = (abs(plane - sources) >= LEAST_MOVE) & ~on_partner
    edited, where = image.copy(), [sources[moves].imag, sources[moves].real]
    # The nearest pixel: blending would widen the lines, and then the edit would simply be where the most ink is.
    for channel in range(3):
        edited[moves, channel] = map_coordinates(alone[..., channel], where, order=0, mode="grid-constant", cval=WHITE)

    half = abs(bump.push) / 2
    place = (ink(alone) & (abs(bump(plane)) >= half)) | (ink(edited) & moves & (abs(plane - sources) >= half))
    matching, _ = _pixels(plane[place] + complex(*(partner - own)), canvas)
    return Edit(edited, ink(edited), np.stack([matching, place]))


def _has_room(points: Points, bump: Bump, on_partner: Mask) -> bool:
    reached, all_inside = _pixels(points + bump(points), len(on_partner))
    return all_inside and not (reached & on_partner).any()


def _pixels(points: Points, canvas: int) -> tuple[Mask, bool]:
    """Those that the points lie on, and whether all lie on the canvas."""
    places = np.rint([points.imag, points.real]).astype(int)
    inside = ((places >= 0) & (places < canvas)).all(axis=0)
    marked = np.zeros((canvas, canvas), bool)
    marked[*places[:, inside]] = True
    return marked, bool(inside.all())
