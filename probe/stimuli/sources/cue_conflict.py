"""Geirhos et al.'s cue-conflict experiment: 1,280 images of one shape in another texture, and ten people's answers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probe.console import progress, say
from probe.errors import Unavailable
from probe.files import cache_folder
from probe.randomness import random_stream
from probe.stimuli.options import CANVAS
from probe.stimuli.pictures.image_io import fit_square, read_picture
from probe.stimuli.pictures.pixels import Pixels
from probe.stimuli.sources.downloads import data_folder, download, download_together, fetch_by_hand
from probe.tasks import classify

NAME = "cue-conflict"
CREDIT = (
    "The images (CC BY 4.0) and the published people’s answers are from Geirhos, Rubisch, Michaelis, Bethge, "
    "Wichmann and Brendel, ICLR 2019."
)
IMAGE_FOLDER, PEOPLE_FOLDER = "stimuli/style-transfer-preprocessed-512", "human/cue-conflict"
_HOST = "https://raw.githubusercontent.com"
IMAGE_ADDRESS = f"{_HOST}/rgeirhos/texture-vs-shape/ccd0c01d42c0a8a834e90ec141e7f24fa915dc23/{IMAGE_FOLDER}/"
PEOPLE_ADDRESS = f"{_HOST}/bethgelab/model-vs-human/79ed7cd1d9ac3a114e71b6638f0a98bdd627316c/raw-data/cue-conflict/"
# The SHA-256 of each person's file, from subject-01 on.
PEOPLE_CHECKSUMS = (
    "8e100c7aad0e4ab891cb16a1fea9768edc882f9e47369549d45aa765b0897b1a",
    "e9988e3eee0d4f9500fdf626d043e8382e96032a3f791b0d4886807a46e632ad",
    "d3907fee2e612e6cd13c316a069f2e5fd41b0a55218b79be9537e1276c507d88",
    "1d7b093f1174229a68e3bfac2f68877b2747bac001ad4aadbff5d5f89a44630e",
    "f7e69864b7a981f6daaf51d9fc9945b185020e482956b38f477bf8eec9a5fa86",
    "b63d7b4c52374a583f5e342aab46de5c445ef314501abc4b36736531c4d5f532",
    "75959b12b8ccb9a265e20cb2beef05ac0dbf4052746742dd7e88818e69e2774c",
    "b50f6956933c0a20eaf19e846c1fb5896068550da4597e8a7fc30aaf557ea02f",
    "c94aba7fb9bf6887ec2fd0f554b145a6ed66c295b26a5c19594e1c0174253878",
    "aa7b4f124bf605fd614b704d7556bb1a8088364b3113f9f918257b5cd3925f1b",
)
# By shape: the SHA-256 of its 80 images' SHA-256s, in hexadecimal and in the order of their names.
IMAGE_CHECKSUMS = {
    "airplane": "02465c801df09c7238dd5ef005755c8a0069f45aaf68113f77b2ff77c38d1878",
    "bear": "75fb8f12e4771997c890327f801faa6d5b9408ff81e1d443cc5e2ed3ceee37cb",
    "bicycle": "136b5a85caa837bf1bceaa99516790c9207084b04cabfdc8a9bdfde8fa29237a",
    "bird": "79a06475be18cfab3d9398dfaf32690b226497f681fad9fa5b09198486f113d2",
    "boat": "f8da4a8b4be4efcaec787a1a66908ddc35a52beb9fb7783f74667654760aaace",
    "bottle": "d22232afb1a81d25c8e9aaa754b80da7aa794f943482b2c1ecb9d192c83705d7",
    "car": "d8190dc0552459f6fe7b81bc7d7af54e648ff38d60fc976851f3d35c64c5a0b0",
    "cat": "16b2ff3743e98688ad029558bc00ee265751b726bd3c6b84f9779b069ecc90a5",
    "chair": "de8a2db8b9fe8006a369a373f36a4e85c5ac349e47d76f49c245c4592c41e603",
    "clock": "accce932c7370471fcca90348f71c2356d44486f3aa88beb1e1a722929702a54",
    "dog": "d2f41d69b4605567772c3d51840352ed04368afedc5e34d7d0813a2cefd79e7b",
    "elephant": "b4ac0713e83039653d3ab149666297acad00d148585f61b7579930cc6327b2aa",
    "keyboard": "d87175e23f696de2b887277885b000eca8079bcbd865d4ed7b877a6b9447ac37",
    "knife": "75e429abf10bbb63bff376c3e8cde7651e796330430cf7e437de6058e4376e8a",
    "oven": "3752a79c183b7e45c58de26dcc689ef441784408675db4d942647a6b4b2794d4",
    "truck": "698221ee626f3fdc158f7fd72ea9a88c1d1db03116250d5533d7026cf5764e1d",
}
CATEGORIES = tuple(IMAGE_CHECKSUMS)
TASK = classify(CATEGORIES)


def cues(name: str) -> tuple[str, str]:
    """The shape and the texture: cat and elephant for cat7-elephant1.png. Both are empty for any other name."""
    match = re.fullmatch(r"([a-z]+)\d+-([a-z]+)\d+\.png", name)
    return (match[1], match[2]) if match and {match[1], match[2]} <= set(CATEGORIES) else ("", "")


@dataclass(frozen=True)
class Images:
    folder: Path
    names: Sequence[str]

    def __len__(self) -> int:
        return len(self.names)

    def images(self, rows: NDArray[np.intp]) -> Pixels:
        return np.stack([fit_square(read_picture(self.folder / _place(self.names[row])), CANVAS) for row in rows])

    def sample(self, count: int | None, seed: int) -> Images:
        """As many of each shape as can be."""
        shuffled = pd.Series(random_stream(seed, "sample").permutation(self.names))
        in_turn = shuffled.groupby([cues(name)[0] for name in shuffled]).cumcount().argsort(kind="stable")
        return Images(self.folder, sorted(shuffled.iloc[in_turn[:count]]))


def people_files(data: Path | None) -> list[Path]:
    if folder := data_folder(data):
        if found := sorted((folder / PEOPLE_FOLDER).glob("[!.]*subject-*.csv")):
            return found
        raise Unavailable(
            f"The people's trials are not in {folder}. {fetch_by_hand(PEOPLE_ADDRESS, folder / PEOPLE_FOLDER)}"
        )
    files = {
        f"{NAME}_subject-{number:02d}_session_1.csv": checksum for number, checksum in enumerate(PEOPLE_CHECKSUMS, 1)
    }
    remedy, folder = fetch_by_hand(PEOPLE_ADDRESS, Path("DIR", PEOPLE_FOLDER)), cache_folder() / PEOPLE_FOLDER
    return [
        download(PEOPLE_ADDRESS + name, checksum, folder / name, "the people's trials", remedy)
        for name, checksum in files.items()
    ]


def load(names: Sequence[str], data: Path | None) -> Images:
    """All of the images that the people saw, or those of them that the data folder has."""
    if not (folder := data_folder(data)):
        return _downloaded(names)
    if found := [name for name in names if (folder / IMAGE_FOLDER / _place(name)).is_file()]:
        return Images(folder / IMAGE_FOLDER, found)
    raise Unavailable(f"The {NAME} images are not in {folder}. {fetch_by_hand(IMAGE_ADDRESS, folder / IMAGE_FOLDER)}")


def _downloaded(names: Sequence[str]) -> Images:
    folder, remedy = cache_folder() / IMAGE_FOLDER, fetch_by_hand(IMAGE_ADDRESS, Path("DIR", IMAGE_FOLDER))

    if not all((folder / _place(name)).exists() for name in names):
        say(f"Downloading the {NAME} images (136 MB) from {IMAGE_ADDRESS}")
    with progress(f"Fetching the {NAME} images", len(names)) as advance:
        for shape, checksum in IMAGE_CHECKSUMS.items():
            own = [name for name in names if cues(name)[0] == shape]
            download_together(f"{IMAGE_ADDRESS}{shape}/", own, checksum, folder / shape, f"{NAME}/{shape}", remedy)
            advance(len(own))
    return Images(folder, names)


def _place(name: str) -> str:
    return f"{cues(name)[0]}/{name}"
