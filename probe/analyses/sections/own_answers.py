"""Folders of pictures for a published classifier, which have no labels but its own answers."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from probe.analyses.held_out import HeldOut, SetOptions, Stimuli, as_list
from probe.errors import ProbeError
from probe.randomness import random_stream
from probe.stimuli import FinishedSet, StimulusSet
from probe.stimuli.folders.reader import pictures_in
from probe.stimuli.options import Options
from probe.stimuli.pictures.image_io import check_pictures
lazy from probe.models.model import Model

NOTE = (
    "Any labels are not used: the maps explain the model’s own answers, right or wrong. Intervals resample images, so "
    "they are too narrow if objects recur."
)


def folders_in(stimuli: Stimuli) -> list[Path]:
    """Empty unless every set is named as a folder."""
    sources = as_list(stimuli)
    folders = [Path(source).expanduser() for source in sources if not isinstance(source, StimulusSet)]
    return folders if len(folders) == len(sources) and all(map(Path.is_dir, folders)) else []


def labelled_by(classifier: Model, folders: list[Path], trials: int, options: SetOptions) -> HeldOut:
    """At most this many pictures of each folder, at random."""
    held_out = HeldOut.of(classifier, options)
    Options(trials=trials, seed=held_out.seed)  # refuses what is out of range
    held_out.sets = [_read(classifier, folder, trials, held_out.seed) for folder in folders]
    if len(held_out.by_name()) < len(folders):
        raise ProbeError("Two of these folders have one name. Name each once, or rename one.")
    return held_out


def _read(classifier: Model, folder: Path, trials: int, seed: int) -> FinishedSet:
    present = pictures_in(folder)
    files = sorted(random_stream(seed, "sample").permutation(present)[:trials].tolist())
    check_pictures(folder / file for file in files)
    subset = [f"A subset: {len(files):,} of {len(present):,} images."] if len(files) < len(present) else []
    table = pd.DataFrame({"trial": files, "split": "test", "file": files})
    unlabelled = FinishedSet(
        name=folder.resolve().name,
        trials=table,
        canvas=classifier.input_size,
        task=classifier.task,
        notes=(NOTE, *subset),
        folder=folder,
        listed=table.set_index("file"),
    )
    return replace(unlabelled, trials=table.assign(label=classifier.answer(unlabelled).labels))
