"""The one reader of picture files."""

import io
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from probe.errors import ProbeError, brief
from probe.files import StrPath
from probe.stimuli.pictures.pixels import WHITE, Pixels

# Formats that Pillow cannot read are listed too, so that such a file is named rather than passed over.
SUFFIXES = frozenset(
    [
        ".apng",
        ".avif",
        ".bmp",
        ".dib",
        ".exr",
        ".gif",
        ".heic",
        ".heif",
        ".ico",
        ".j2k",
        ".jfif",
        ".jp2",
        ".jpe",
        ".jpeg",
        ".jpg",
        ".jxl",
        ".mpo",
        ".pbm",
        ".pcx",
        ".pgm",
        ".png",
        ".pnm",
        ".ppm",
        ".psd",
        ".qoi",
        ".svg",
        ".tga",
        ".tif",
        ".tiff",
        ".webp",
    ]
)
MAX_FILES = 1_000_000
MAX_MEGAPIXELS = 120
LOSSY_SUFFIXES = frozenset([".avif", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo", ".webp"])
LOSSY_FORMATS = frozenset(["AVIF", "JPEG", "MPO", "WEBP"])


class _UnknownRange(Exception):
    """The file does not say which of its values is white."""


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in {
        "__MACOSX",
        "@eaDir",
        "$RECYCLE.BIN",
        "System Volume Information",
        "lost+found",
    }


def is_picture(path: PurePath) -> bool:
    return path.suffix.lower() in SUFFIXES and not any(map(is_hidden, path.parts))


def is_lossy(path: StrPath) -> bool:
    return PurePath(path).suffix.lower() in LOSSY_SUFFIXES


def is_in_lossy_format(picture: Path | Image.Image) -> bool:
    """Whatever its name says: a downloaded JPEG may be called .png, or have no ending."""
    if isinstance(picture, Image.Image):
        return picture.format in LOSSY_FORMATS
    with _opened(picture) as image:
        return is_in_lossy_format(image)


def find_pictures(folder: Path) -> list[Path]:
    """Every picture under the folder, in a fixed order, without what operating systems leave behind."""
    found: list[Path] = []
    visited = set()
    for parent, folders, files in os.walk(folder, onerror=_unlistable, followlinks=True):
        visited.add(Path(parent).resolve())
        folders[:] = [f for f in folders if not is_hidden(f) and Path(parent, f).resolve() not in visited]
        found += (Path(parent, name) for name in files if is_picture(PurePath(name)))
        if len(found) > MAX_FILES:
            raise ProbeError(f"{folder} holds more than {MAX_FILES:,} pictures. Choose a smaller folder.")
    if not found:
        raise ProbeError(f"{folder} holds no pictures. Add PNG or JPEG files, or choose another folder.")
    return sorted(found)


def read_picture(source: Path | bytes, name: str = "") -> Image.Image:
    """What a viewer shows on white: upright, sRGB, 8 bits a channel."""
    with _opened(source, name) as image:
        return _upright_on_white(image)


def as_shown(image: Image.Image, name: str) -> Image.Image:
    """As `read_picture`, for one that is open already."""
    with _naming_faults(name):
        return _upright_on_white(image)


def check_pictures(paths: Iterable[Path]) -> None:
    """Reads only the headers, so that a file past the limit, or one that is no picture, is refused before any work."""
    for path in paths:
        with _opened(path):
            pass


@contextmanager
def _opened(source: Path | bytes, name: str = "") -> Iterator[Image.Image]:
    with (
        _naming_faults(name or str(source)),
        # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles one that is tagged as turned.
        io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file,
        Image.open(file) as image,
    ):
        if image.width * image.height > MAX_MEGAPIXELS * 1e6:
            raise Image.DecompressionBombError
        yield image


@contextmanager
def _naming_faults(name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of a size that we check ourselves, or of odd metadata
            yield
    except Exception as error:  # each format's decoder has errors of its own
        problem = f"{brief(error)}. Repair or remove it"
        if isinstance(error, Image.DecompressionBombError):
            problem = f"it has more than {MAX_MEGAPIXELS} megapixels. Scale it down"
        elif isinstance(error, _UnknownRange):
            problem = f"{error}. Save it with 8 bits a channel"
        elif isinstance(error, UnidentifiedImageError):
            problem = "its format is not recognised. Save it as PNG or JPEG, or remove it"
        raise ProbeError(f"Cannot read the picture {name}: {problem}.") from error


def fit_square(image: Image.Image, side: int) -> Pixels:
    """Scaled to fit and centred on white: never cropped or stretched."""
    if image.size == (side, side):
        return np.asarray(image)
    left, top, width, height = place_in_square(image.size, side)
    square = Image.new("RGB", (side, side), "white")
    square.paste(image.resize((width, height), Image.Resampling.BICUBIC), (left, top))
    return np.asarray(square)


def place_in_square(size: Sequence[int], side: int) -> tuple[int, int, int, int]:
    """The box that `fit_square` gives a picture of this size."""
    width, height = (max(1, round(length * side / max(size))) for length in size)
    return (side - width) // 2, (side - height) // 2, width, height


def _unlistable(error: OSError) -> None:
    raise ProbeError(f"Cannot list the folder {error.filename}: {error.strerror}. Move it, or allow access.") from error


def _upright_on_white(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I") or image.mode == "F":
        image = _eight_bit(image)
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if profile:
        mode = "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"
        colours = image.convert("RGBA" if alpha else mode).convert(mode)
        with suppress(ImageCms.PyCMSError):  # viewers ignore a profile that is damaged, or is for other channels
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(colours, io.BytesIO(profile), srgb, outputMode="RGB") or image
    opaque = image.convert("RGBA" if alpha else "RGB").convert("RGB")
    return Image.composite(opaque, Image.new("RGB", image.size, "white"), alpha) if alpha else opaque


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow clips deep greyscale at 255 where a viewer scales it."""
    values = np.asarray(image)
    full = 1 if image.mode == "F" else 2**16 - 1
    levels = (values * (WHITE / full)).round()
    is_outside = not (levels.min() >= 0 and levels.max() <= WHITE)  # NaN too
    is_nearly_black = image.mode != "F" and 0 < values.max() < 2**12  # 8 or 12 bits in a deeper file
    if is_outside or is_nearly_black:
        raise _UnknownRange(f"its values run from {values.min():g} to {values.max():g}, and white would be {full}")
    grey = levels.astype(np.uint8)
    grey[values == image.info.get("transparency")] = WHITE
    return Image.fromarray(grey)
