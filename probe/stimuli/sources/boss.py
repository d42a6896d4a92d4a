"""36 photographs from the Bank of Standardized Stimuli. They are of the same kind as NAT, and may be republished."""

from collections.abc import Iterator
from pathlib import Path

from probe.errors import Unavailable
from probe.files import cache_folder
from probe.stimuli.folders.object_folder import folder_objects
from probe.stimuli.objects import Object
from probe.stimuli.options import Options
from probe.stimuli.sources.downloads import data_folder, download_together, fetch_by_hand

NAME, FOLDER = "BOSS-photos", "photos"
CREDIT = "Photographs: the Bank of Standardized Stimuli (Brodeur et al. 2010), CC BY-SA 3.0."
ADDRESS = (
    "https://raw.githubusercontent.com/dharmatarha/commgame_experiment/27b3bb6cfbc45ddfac01f1eaf5aa867daf04e9e4"
    "/exp/sorted_BOSS_NOUN_rs_100x100/"
)
CHECKSUM = "02b07c51b1e405c094f14016401a7db10aaa0dc98afd4240b30978900400650e"
_OBJECTS = """
aloe01 artichoke01b ballofstring cactus chainsaw cherrytomato01 daffodil daisy dandelion englishcucumber garbagebin
gardengnome02 gardenutilityvehicle hose ladder lawnmower lawnmowertractor leafblower01 leafrake outdoorchair
patiochair patioumbrella pitchfork plantpot poolnet pumpkin rainboot safarihat shovel01 snowshovel sprouts
sunflowerseeds tractor tulip02 turnip wheelbarrow01
"""
FILES = [f"{name}_RE_{number}.png" for number, name in enumerate(_OBJECTS.split(), start=8)]


def photographs(options: Options, size: int) -> Iterator[Object]:
    folder = _folder(options.data)
    if data_folder(options.data) is None:
        download_together(ADDRESS, FILES, CHECKSUM, folder, NAME, fetch_by_hand(ADDRESS, Path("DIR", FOLDER)))
    elif not is_at_hand(options.data):
        raise Unavailable(f"{NAME} is not in {folder.parent}. {fetch_by_hand(ADDRESS, folder)}")
    return (member for member in folder_objects(folder, options, size) if member.id in FILES)


def is_at_hand(data: Path | None) -> bool:
    return all((_folder(data) / name).is_file() for name in FILES)


def _folder(data: Path | None) -> Path:
    return (data_folder(data) or cache_folder()) / FOLDER
