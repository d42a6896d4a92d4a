"""Any folder of pictures, as a set without labels."""

from pathlib import Path

import pandas as pd

from probe.randomness import random_stream
from probe.stimuli.folders.image_folder import FinishedSet
from probe.stimuli.folders.reader import pictures_in
from probe.stimuli.pictures.image_io import check_pictures
from probe.tasks import Task


def read_unlabelled(folder: Path, task: Task, canvas: int, most: int, seed: int = 0) -> FinishedSet:
    """All of its pictures, or `most` of them at random."""
    present = pictures_in(folder)
    files = sorted(random_stream(seed, "sample").permutation(present)[:most].tolist())
    check_pictures(folder / file for file in files)
    trials = pd.DataFrame({"trial": files, "split": "test", "file": files})
    return FinishedSet(
        name=folder.resolve().name,
        trials=trials,
        canvas=canvas,
        task=task,
        notes=(f"A subset: {len(files):,} of {len(present):,} images.",) if len(files) < len(present) else (),
        folder=folder,
        listed=trials.set_index("file"),
    )
