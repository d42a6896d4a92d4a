"""Operations on pictures: white-backed uint8 RGB arrays, [..., height, width, 3]."""

from collections.abc import Callable

import numpy as np
import xxhash
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[np.uint8]

WHITE = 255
MASK_GREY = 100

TRANSFORMS: dict[str, Callable[[Pixels], Pixels]] = {
    "identity": lambda tile: tile,
    "mirrored": lambda tile: tile[:, ::-1],
    "mirrored_top_bottom": lambda tile: tile[::-1],
    "rotated_90": lambda tile: np.rot90(tile),
    "rotated_180": lambda tile: tile[::-1, ::-1],
}

# Blurred differences below this share of an object's contrast are rasterisation, not shape.
SYMMETRY_TOLERANCE = 0.15


def ink(pixels: Pixels) -> NDArray[np.bool_]:
    """True wherever a pixel is not white."""
    return np.asarray((pixels[..., 0] & pixels[..., 1] & pixels[..., 2]) != WHITE)


def greyscale(picture: Pixels) -> Pixels:
    return np.asarray(Image.fromarray(picture).convert("L").convert("RGB"))


def masked(picture: Pixels) -> Pixels:
    return filled(ink(picture))


def filled(silhouette: NDArray[np.bool_]) -> Pixels:
    return to_rgb(np.where(silhouette, np.uint8(MASK_GREY), np.uint8(WHITE)))


def is_grey(pixels: Pixels) -> bool:
    return np.array_equal(pixels[..., 0], pixels[..., 1]) and np.array_equal(pixels[..., 0], pixels[..., 2])


def to_rgb(grey: Pixels) -> Pixels:
    return np.stack([grey, grey, grey], axis=-1)


def crop_to_ink(tile: Pixels) -> Pixels:
    marked = ink(tile)
    rows, columns = np.flatnonzero(marked.any(1)), np.flatnonzero(marked.any(0))
    return tile[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] if len(rows) else tile[:0, :0]


def content_key(tile: Pixels) -> str:
    """Equal for tiles that show the same pixels, wherever in the tile they lie."""
    return _digest(crop_to_ink(tile))


def family_key(tile: Pixels) -> str:
    """Like `content_key`, but also equal for mirror images and quarter turns."""
    red, green, blue = np.moveaxis(crop_to_ink(tile).astype(np.uint32), -1, 0)
    packed = red << 16 | green << 8 | blue  # one number a pixel turns much faster than three
    return min(_digest(np.rot90(form, turns)) for form in (packed, packed.T) for turns in range(4))


def is_symmetric(tile: Pixels, transform: str, ground: Pixels | None = None) -> bool:
    """Whether the transform gives the same object back, up to a shift and rasterisation."""
    return look_alike(tile, TRANSFORMS[transform](tile), ground)


def look_alike(tile: Pixels, other: Pixels, ground: Pixels | None = None) -> bool:
    """Whether they show the same thing, up to a shift and rasterisation. They lie on white, or on this colour."""
    colour = np.full(3, WHITE, np.float32) if ground is None else ground.astype(np.float32)
    side = max(*tile.shape[:2], *other.shape[:2]) * 3 // 2  # room to centre a lopsided object
    channels = 1 if is_grey(tile) and is_grey(other) else 3
    before, after = (_centred_blur(colour[:channels] - form[..., :channels], side) for form in (tile, other))
    return bool(abs(before - after).max() <= SYMMETRY_TOLERANCE * abs(before).max())


def _centred_blur(contrast: NDArray[np.floating], side: int) -> NDArray[np.float32]:
    """Each channel's contrast with the ground, blurred by one pixel, with its centre of mass in a square's middle."""
    darkness = np.moveaxis(contrast, -1, 0)
    mass = abs(darkness).sum(0) + 1e-9
    kernels = []
    for profile in (mass.sum(1), mass.sum(0)):
        position = np.arange(len(profile))
        offset = position - np.average(position, weights=profile)
        distance = np.arange(side)[:, None] - side / 2 - offset
        kernels.append(np.where(abs(distance) < 5, np.exp(-0.5 * distance**2), 0).astype(np.float32))
    return np.asarray(kernels[0] @ darkness @ kernels[1].T)


def _digest(array: NDArray[np.uint8] | NDArray[np.uint32]) -> str:
    return xxhash.xxh3_64_hexdigest(array.tobytes(), seed=array.shape[1])
