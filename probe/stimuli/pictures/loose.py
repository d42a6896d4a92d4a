"""Pictures without a table of trials: files, folders, PIL images and NumPy arrays."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from probe.arrays import Indices
from probe.errors import ProbeError
from probe.files import StrPath
from probe.stimuli.pictures.image_io import as_shown, check_pictures, find_pictures, fit_square, read_picture
from probe.stimuli.pictures.pixels import WHITE, Pixels

CHANNELS = (1, 3, 4)  # grey, RGB and RGBA

type Picture = Path | Image.Image | NDArray[Any]
type Given = StrPath | Image.Image | NDArray[Any] | Sequence[Given]


@dataclass(frozen=True, eq=False)
class LoosePictures:
    """Each is read when it is asked for, and scaled to fit the canvas."""

    pictures: list[Picture]
    canvas: int

    @classmethod
    def of(cls, given: Given, canvas: int) -> Self:
        pictures = list(_one_by_one(given))
        if not pictures:
            raise ProbeError("There are no pictures to run. Pass at least one.")
        check_pictures(picture for picture in pictures if isinstance(picture, Path))
        return cls(pictures, canvas)

    def __len__(self) -> int:
        return len(self.pictures)

    @property
    def files(self) -> list[str]:
        """Empty for a picture that was given in memory."""
        return [str(picture) if isinstance(picture, Path) else "" for picture in self.pictures]

    def images(self, rows: Indices) -> Pixels:
        return np.stack([fit_square(self.read(row), self.canvas) for row in rows])

    def read(self, row: int) -> Image.Image:
        picture, name = self.pictures[row], f"at index {row}"
        if isinstance(picture, Path):
            return read_picture(picture)
        return as_shown(picture if isinstance(picture, Image.Image) else _from_array(picture, name), name)


def _one_by_one(given: Given) -> Iterator[Picture]:
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        if not path.exists():
            raise ProbeError(f"There is no picture or folder at {path}. Check the path.")
        yield from find_pictures(path) if path.is_dir() else [path]
    elif isinstance(given, Image.Image):
        yield given
    elif isinstance(given, np.ndarray) and given.dtype.kind not in "OU":  # those hold paths or images
        _check_shape(given.shape)
        yield from given if given.ndim == 4 else [given]
    elif isinstance(given, list | tuple | np.ndarray | pd.Series):
        for part in given:
            yield from _one_by_one(part)
    elif isinstance(given, Iterator):
        # The frames of a film may all be one object, which is refilled or closed as soon as the next is asked for.
        for part in given:
            yield from (each if isinstance(each, Path) else each.copy() for each in _one_by_one(part))
    else:
        raise ProbeError(
            f"A {type(given).__name__} is not a picture. Pass paths, PIL images or NumPy arrays, or a list of them."
        )


def _check_shape(shape: tuple[int, ...]) -> None:
    """Three planes could be one picture with its channels first, or three grey ones, so they are refused."""
    has_channels_last = len(shape) in (3, 4) and shape[-1] in CHANNELS
    if 0 in shape or not (len(shape) == 2 or has_channels_last):
        raise ProbeError(
            f"An array of shape {shape} is not a picture. Pass [height, width], [height, width, channels] or "
            "[pictures, height, width, channels], with 1, 3 or 4 channels."
        )


def _from_array(values: NDArray[Any], name: str) -> Image.Image:
    if values.dtype != np.uint8:
        if values.dtype.kind not in "bf" or not (values.min() >= 0 and values.max() <= 1):  # NaN too
            raise ProbeError(
                f"The picture {name} holds {values.dtype} values from {values.min():g} to {values.max():g}. "
                "Pass uint8, or floats from 0 to 1. probe normalises them for the model itself."
            )
        values = np.rint(values.astype(np.float32) * WHITE).astype(np.uint8)
    return Image.fromarray(values[..., 0] if values.shape[2:] == (1,) else values)
