"""Finds the weights of a saved folder or a Hugging Face repository, and the settings saved with them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from probe.errors import ProbeError, Unavailable
from probe.files import read_text

SUFFIXES = {".pt", ".pth", ".ckpt", ".bin", ".safetensors"}
INDEX = ".index.json"
# What the libraries call their weights, in the order of preference.
WEIGHTS = (
    "open_clip_model.safetensors",
    "model.safetensors",
    f"model.safetensors{INDEX}",
    "open_clip_pytorch_model.bin",
    "pytorch_model.bin",
    f"pytorch_model.bin{INDEX}",
)


def is_repository(source: object, beside: Path = Path()) -> bool:
    """OWNER/NAME, unless that could be meant as a path."""
    return (
        isinstance(source, str)
        and re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) is not None
        and Path(source).suffix.lower() not in SUFFIXES
        and not (beside / Path(source).parent).exists()
    )


def download(repository: str, weights: bool = True) -> Path:
    """The folder in Hugging Face's cache, with the settings and the weights."""
    from huggingface_hub import snapshot_download

    try:
        for wanted in (WEIGHTS[:3], WEIGHTS[3:]):  # safetensors, or else torch files
            parts = wanted[1].replace(".", "-*-of-*.")
            patterns = ["*config.json", *([*wanted, parts] if weights else [])]
            folder = Path(snapshot_download(repository, allow_patterns=patterns))
            if not weights or weight_files(folder):
                break
    except Exception as error:  # the hub's client and its HTTP library each have errors of their own
        raise Unavailable(
            f"There is no checkpoint at {repository}, and huggingface.co gave no model of that name "
            f"({type(error).__name__}). Check the name and the connection."
        ) from error
    return folder


def weight_files(folder: Path) -> list[Path]:
    """The one that a library would load, or else all that look like weights."""
    usual = [folder / name for name in WEIGHTS if (folder / name).is_file()]
    return usual[:1] or sorted(p for p in folder.iterdir() if p.suffix.lower() in SUFFIXES and p.name[0] != ".")


def weights_in(folder: Path) -> Path:
    if not (files := weight_files(folder)):
        raise ProbeError(f"{folder} holds no weights, such as model.safetensors. Name the checkpoint file itself.")
    if len(files) > 1:
        raise ProbeError(f"{folder} holds several checkpoints, such as {files[0].name} and {files[1].name}. Name one.")
    return files[0]


def shards(path: Path) -> Iterator[Path]:
    """The files that an index lists; any other file stands for itself."""
    if not path.name.endswith(INDEX):
        yield path
        return
    listed = read_settings(path).get("weight_map")
    if not isinstance(listed, dict):
        raise ProbeError(f"{path} lists no weights. Save the model again.")
    yield from sorted({path.parent / Path(str(name)).name for name in listed.values()})


def read_settings(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        return msgspec.json.decode(read_text(path), type=dict[str, Any]) if path.is_file() else {}
    except msgspec.DecodeError as error:
        raise ProbeError(f"{path} is damaged: {error}. Copy it again.") from error
