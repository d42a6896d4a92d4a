"""Published object collections: read from the user's data folder, or downloaded once and checked."""

import hashlib
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
lazy import pooch

from probe.console import say
from probe.errors import ProbeError, Unavailable, brief
from probe.files import cache_folder
from probe.randomness import random_stream
from probe.stimuli.objects import Object
from probe.stimuli.options import Options
from probe.stimuli.pictures.image_io import fit_square, is_picture, read_picture
from probe.stimuli.pictures.likeness import looks_of

CONNECTIONS = 8


@dataclass(frozen=True)
class Collection:
    name: str
    folder: str  # within the data folder, and within the cache
    address: str
    checksums: dict[str, str]  # by archive
    local_archives: str  # the pattern that finds them in the data folder
    object_id: Callable[[PurePosixPath], str]

    def objects(self, options: Options, size: int) -> Iterator[Object]:
        """The first picture of each object, in a seeded order."""
        members: dict[str, tuple[str, bytes]] = {}
        for archive in self.archives(options.data):
            try:
                with zipfile.ZipFile(archive) as opened:
                    for member in sorted(map(PurePosixPath, opened.namelist())):
                        if is_picture(member) and (name := self.object_id(member)) not in members:
                            members[name] = f"{member} in {archive}", opened.read(str(member))
            except (zipfile.BadZipFile, zlib.error) as error:
                raise ProbeError(f"{archive} is damaged: {brief(error)}. Download it again.") from error
        for name in sorted(members, key=lambda name: random_stream(options.seed, name).random()):
            where, content = members[name]
            image = read_picture(content, where)
            yield Object(name, fit_square(image, size), name, looks=looks_of(np.asarray(image)))

    def archives(self, data: Path | None) -> list[Path]:
        if (data := data_folder(data)) is None:
            return [self._download(archive) for archive in self.checksums]
        if found := self._local(data):
            return found
        raise Unavailable(f"{self.name} is not in {data}. {self._remedy(data)}")

    def is_at_hand(self, data: Path | None) -> bool:
        if (data := data_folder(data)) is None:
            return all((cache_folder() / self.folder / archive).exists() for archive in self.checksums)
        return bool(self._local(data))

    def _local(self, data: Path) -> list[Path]:
        return sorted((data / self.folder).glob(self.local_archives))

    def _download(self, archive: str) -> Path:
        path = cache_folder() / self.folder / archive
        if not path.exists():
            say(f"Downloading {self.address}{archive}")
        return download(self.address + archive, self.checksums[archive], path, self.name, self._remedy(Path("DIR")))

    def _remedy(self, data: Path) -> str:
        addresses = " and ".join(self.address + archive for archive in self.checksums)
        return f"Put {addresses} in {data / self.folder}{os.sep}."


def download(address: str, checksum: str | None, path: Path, what: str, remedy: str) -> Path:
    """Unless `path` already holds it."""
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(address, checksum, path.name, path.parent))
    except (OSError, ValueError) as error:  # pooch reports a wrong checksum as a ValueError
        cause = "failed" if isinstance(error, OSError) else "does not match its checksum"
        raise Unavailable(f"The download of {what} {cause}. {remedy} Then pass --data DIR.") from error


def download_together(address: str, names: Sequence[str], checksum: str, folder: Path, what: str, remedy: str) -> None:
    """Many small files. `checksum` is the SHA-256 of their SHA-256s, in hexadecimal and in the order of their names."""

    def digest(name: str) -> str:
        return hashlib.sha256(download(address + name, None, folder / name, what, remedy).read_bytes()).hexdigest()

    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        if hashlib.sha256("".join(pool.map(digest, sorted(names))).encode()).hexdigest() != checksum:
            for name in names:
                (folder / name).unlink()
            raise Unavailable(f"The files of {what} did not match their checksum, and were deleted. Try again.")


def fetch_by_hand(address: str, folder: Path) -> str:
    """The remedy for files that cannot be had."""
    return f"Put the files under {address} in {folder}{os.sep}."


def data_folder(given: Path | None) -> Path | None:
    chosen = given or os.environ.get("PROBE_DATA")
    if chosen and not Path(chosen).is_dir():
        raise ProbeError(f"The data folder {chosen} does not exist. Correct --data or PROBE_DATA.")
    return Path(chosen) if chosen else None


OMNIGLOT = Collection(
    name="ALPH",
    folder="omniglot",
    address="https://github.com/brendenlake/omniglot/raw/master/python/",
    checksums={
        "images_background.zip": "md5:68d2efa1b9178cc56df9314c21c6e718",
        "images_evaluation.zip": "md5:6b91aef0f799c5bb55b94e3f2daec811",
    },
    local_archives="images_*.zip",
    # An object is a character, not a drawing, which keeps a character out of two splits.
    object_id=lambda member: "-".join(["alph", *member.parts[-3:-1]]),
)

BRADY = Collection(
    name="NAT",
    folder="nat",
    address="https://bradylab.ucsd.edu/stimuli/",
    checksums={"ObjectsAll.zip": "md5:34361346f8f1a39dc48d42fc6bb3b413"},
    local_archives="ObjectsAll.zip",
    object_id=lambda member: f"nat-{member.name}",
)
