"""`probe.predict`: a model's answers to picture files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from probe.arrays import Indices
from probe.errors import ProbeError
from probe.files import StrPath
from probe.models.model import Model, surprise
from probe.stimuli.pictures.image_io import check_pictures, find_pictures, fit_square, read_picture
from probe.stimuli.pictures.pixels import Pixels
from probe.tasks import SAME_DIFFERENT


def predict(model: Model, *pictures: StrPath) -> pd.DataFrame:
    """One row for each picture, in files or folders: `file`, `margin`, `p_same` and `decision`.

    For another task than same-different: `file`, `p_CHOICE` for each choice, and `decision`.
    """
    if not isinstance(model, Model):
        raise ProbeError(
            f"predict takes a model from probe.load, not a {type(model).__name__}. For another observer's answers, "
            "run the suite generalization on labelled stimuli, and read its trials."
        )
    files = list(_files(Path(picture).expanduser() for picture in pictures))
    check_pictures(files)
    answers, task = model.answer(_Pictures(files, model.preprocessing.size)), model.task
    assert answers.scores is not None
    columns = {f"p_{choice}": np.exp(-surprise(answers.scores, label)) for label, choice in task.words.items()}
    if task == SAME_DIFFERENT:
        assert answers.margins is not None
        columns = {"margin": answers.margins, "p_same": columns["p_same"]}
    return pd.DataFrame({"file": map(str, files), **columns, "decision": np.take(task.choices, answers.labels)})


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
