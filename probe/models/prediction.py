"""`probe.predict`: a model's answers to picture files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from probe.arrays import Indices
from probe.errors import ProbeError
from probe.files import StrPath
from probe.models.model import Model
from probe.stimuli.pictures.image_io import check_pictures, find_pictures, fit_square, read_picture
from probe.stimuli.pictures.pixels import Pixels


def predict(model: Model, *pictures: StrPath) -> pd.DataFrame:
    """One row for each picture, in files or folders: `file`, `margin`, `p_same` and `decision`."""
    files = list(_files(Path(picture).expanduser() for picture in pictures))
    check_pictures(files)
    margins = model.margins(_Pictures(files, model.preprocessing.size)).astype(float)
    return pd.DataFrame(
        {
            "file": map(str, files),
            "margin": margins,
            "p_same": np.exp(-np.logaddexp(0, -margins)),
            "decision": np.where(margins > 0, "same", "different"),
        }
    )


@dataclass
class _Pictures:
    files: Sequence[Path]
    canvas: int

    def __len__(self) -> int:
        return len(self.files)

    def images(self, rows: Indices) -> Pixels:
        return np.stack([fit_square(read_picture(self.files[row]), self.canvas) for row in rows])


def _files(paths: Iterable[Path]) -> Iterable[Path]:
    for path in paths:
        if not path.exists():
            raise ProbeError(f"There is no picture or folder at {path}. Check the path.")
        yield from find_pictures(path) if path.is_dir() else [path]
