"""Finds the weights of a saved folder or a Hugging Face repository, and the settings saved with them."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import torch
lazy import huggingface_hub

from probe.errors import ProbeError, Unavailable
from probe.files import read_text
from probe.models.loading.importers.weights import MERGE_ADAPTER, flatten
from probe.models.loading.tensor_files import read_tensor_file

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
# What Hugging Face's Trainer and Accelerate save beside the weights.
TRAINING_STATE = re.compile(r"(optimizer|scheduler|scaler|sampler|rng_state|random_states|training_args)(_\d+)?")
ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors", "adapter_model.bin")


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
    try:
        for wanted in (WEIGHTS[:3], WEIGHTS[3:]):  # safetensors, or else torch files
            parts = wanted[1].replace(".", "-*-of-*.")
            patterns = ["*config.json", *([*wanted, parts] if weights else [])]
            folder = Path(huggingface_hub.snapshot_download(repository, allow_patterns=patterns))
            if not weights or weight_files(folder):
                break
    except Exception as error:  # the hub's client and its HTTP library each have errors of their own
        raise Unavailable(
            f"There is no checkpoint at {repository}, and huggingface.co gave no model of that name "
            f"({type(error).__name__}). Check the name and the connection."
        ) from error
    return folder


def weight_files(folder: Path) -> list[Path]:
    """All that look like weights, beginning with the one that a library would load."""
    usual = [folder / name for name in WEIGHTS if (folder / name).is_file()]
    listed = {shard for file in usual for shard in shards(file)}
    files = (file for file in folder.iterdir() if file.suffix.lower() in SUFFIXES and file.name[0] != ".")
    return usual + sorted(file for file in files if file not in listed and not TRAINING_STATE.fullmatch(file.stem))


def weights_in(folder: Path, repository: str | None = None) -> Path:
    """A folder of the user's must hold one model. A repository often offers its model to several libraries."""
    name = repository or str(folder)
    refuse_adapter(folder, name)
    if not (files := weight_files(folder)):
        raise ProbeError(f"{name} holds no weights, such as model.safetensors. Name the checkpoint file itself.")
    if repository:
        return files[0]
    if files[0].name in WEIGHTS:
        files = [file for file in files if file.name in WEIGHTS or _may_hold_weights(file)]
    if adapter := next(folder.glob(f"*/{ADAPTER_FILES[0]}"), None):
        raise ProbeError(f"{name} has an adapter in {adapter.parent.name}. {MERGE_ADAPTER} Or name {files[0]} alone.")
    if other := next((file for file in files[1:] if not _is_copy(file, files[0])), None):
        raise ProbeError(
            f"{name} holds several checkpoints, such as {files[0].name} and {other.name}. "
            "Name one. If they are parts of one model, save it as one state_dict()."
        )
    return files[0]


def refuse_adapter(folder: Path, source: str) -> None:
    """transformers applies an adapter that lies beside the weights, so they alone are another model."""
    if found := [name for name in ADAPTER_FILES if (folder / name).exists()]:
        raise ProbeError(f"{source} comes with a PEFT adapter ({found[0]}). {MERGE_ADAPTER}")


def _may_hold_weights(file: Path) -> bool:
    """An optimiser's state or saved predictions do not."""
    try:
        return any(True for _ in flatten(read_tensor_file(file)))
    except ProbeError:
        return True


def _is_copy(file: Path, original: Path) -> bool:
    """Libraries may save the same weights in two formats. Either may also be left over from an earlier run."""
    if file.name not in WEIGHTS:
        return False
    first, second = _weights(file), _weights(original)
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def _weights(path: Path) -> dict[str, torch.Tensor]:
    parts = (part for part in map(read_tensor_file, shards(path)) if isinstance(part, Mapping))
    return {key: x for part in parts for key, x in part.items() if torch.is_tensor(x) and x.is_floating_point()}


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
        raise ProbeError(f"{path} is damaged: {error}. Correct it, or copy it again.") from error
