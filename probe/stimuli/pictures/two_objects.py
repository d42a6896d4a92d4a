"""A finished picture of two objects, taken apart: each object alone, and one copied over the other."""

from dataclasses import dataclass
from typing import Self

import numpy as np
lazy from scipy import ndimage

from probe.arrays import Mask
from probe.stimuli.pictures.ground import MOST_SIZE_RATIO, ground_of, ink_on
from probe.stimuli.pictures.pair_boxes import find_boxes
from probe.stimuli.pictures.pixels import TRANSFORMS, Pixels

EDGE = 2  # pixels beside an object that are its own, though too faint to count as ink


@dataclass(frozen=True, eq=False)
class TwoObjects:
    picture: Pixels
    ground: Pixels
    masks: tuple[Mask, Mask]  # of each one's ink, in the order of `places`
    places: tuple[str, str]

    @classmethod
    def find(cls, picture: Pixels, lossy: bool) -> Self | None:
        """None unless the ground is plain, and it is clear which ink is whose."""
        if (ground := ground_of(picture)) is None:
            return None
        marked = ink_on(picture, ground, lossy)
        masks = _in_boxes(picture, marked, lossy) or _connected(marked)
        if not masks:
            return None
        down, across = np.subtract(ndimage.center_of_mass(masks[1]), ndimage.center_of_mass(masks[0]))
        places, offset = (("left", "right"), across) if abs(across) >= abs(down) else (("upper", "lower"), down)
        first, second = masks if offset > 0 else reversed(masks)
        return cls(picture, ground, (first, second), places)

    def alone(self, which: int) -> Pixels:
        """All that lies nearer to the other object goes, with any halo that compression left."""
        own, other = (ndimage.distance_transform_edt(~self.masks[each]) for each in (which, 1 - which))
        return np.where((own <= other)[..., None], self.picture, self.ground)

    def with_copy(self, transform: str) -> Pixels | None:
        """The second object gives way to a transformed copy of the first. None if that would touch the first."""
        # With a margin, so that an object at the border keeps its edge, and with it its centre.
        result = np.pad(self.alone(0), [(EDGE, EDGE), (EDGE, EDGE), (0, 0)], mode="edge")
        first, second = (np.pad(mask, EDGE) for mask in self.masks)
        with_edge = ndimage.binary_dilation(first, iterations=EDGE)
        [source] = ndimage.find_objects(with_edge.astype(int))
        tile, shown = TRANSFORMS[transform](result[source]).copy(), TRANSFORMS[transform](with_edge[source])

        [replaced] = ndimage.find_objects(second.astype(int))
        size, room = np.array(shown.shape), np.array(with_edge.shape)
        corner = np.array([side.start + side.stop for side in replaced]) - size
        top, left = np.clip(corner // 2, 0, room - size)
        place = np.s_[top : top + size[0], left : left + size[1]]
        if (size > room).any() or (first[place] & shown).any():
            return None
        result[place][shown] = tile[shown]
        return result[EDGE:-EDGE, EDGE:-EDGE]


def _in_boxes(picture: Pixels, marked: Mask, lossy: bool) -> list[Mask]:
    boxes = find_boxes(picture, lossy)
    masks = []
    for x, y, width, height in [] if boxes is None else boxes:
        inside = np.zeros_like(marked)
        inside[y : y + height, x : x + width] = True
        masks.append(marked & inside)
    return masks


def _connected(marked: Mask) -> list[Mask]:
    """For objects that no straight band parts: exactly two figures of like size, of which neither holds the other."""
    figures, count = ndimage.label(ndimage.binary_fill_holes(marked), np.ones((3, 3)))
    if count != 2:
        return []
    smaller, larger = sorted(max(figures[box].shape) for box in ndimage.find_objects(figures))
    return [marked & (figures == number) for number in (1, 2)] if larger <= MOST_SIZE_RATIO * smaller else []
