"""Reads torch and safetensors files, whatever they are called, and runs nothing that is in them."""

import argparse
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from probe.errors import ProbeError

OLD_TORCH_MARK = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")
_NUMPY_BUILDERS = np.float64(0).__reduce__()[0], np.empty(0).__reduce__()[0]
# Plain data that training code keeps beside its weights. NumPy 1 spelled its module without the underscore.
PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    np.ndarray,
    np.dtype,
    *{type(np.dtype(code)) for code in np.typecodes["AllInteger"] + np.typecodes["AllFloat"] + "?SU"},
    *((f, f"numpy.{core}.multiarray.{f.__name__}") for f in _NUMPY_BUILDERS for core in ("core", "_core")),  # type: ignore[union-attr]
]


def read_tensor_file(path: Path) -> Any:
    if not path.is_file():
        raise ProbeError(f"There is no checkpoint at {path}. Check the path, or make one with `probe train`.")
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            start = file.read(32)
            if start[8:9] == b"{":  # the header's length, and then the header
                return safetensors.torch.load_file(path)
            if OLD_TORCH_MARK in start:
                raise ProbeError(
                    f"{path} is in the format of torch before 1.6, which torch cannot read safely. If you trust it, "
                    "load it with torch.load(..., weights_only=False), and save it again with torch.save."
                )
            file.seek(0)
            # Leaving the block would also withdraw what the user had allowed.
            added = [each for each in PLAIN_DATA if each not in torch.serialization.get_safe_globals()]
            with torch.serialization.safe_globals(added):
                return torch.load(file, map_location="cpu", weights_only=True)
    except PermissionError, ProbeError:
        raise
    except Exception as error:  # a damaged zip or pickle can raise almost anything
        if code := re.search(r"GLOBAL ([\w.]{1,200}) |TorchScript", str(error)):
            raise ProbeError(
                f"{path} is not a checkpoint of plain tensors: it holds {code[1] or 'TorchScript'}, and probe runs no "
                "code from a file. If you trust it, load it in Python and save the model's state_dict() alone."
            ) from error
        raise _damaged(path, f"or is neither a torch nor a safetensors file ({type(error).__name__})") from error


def check_archive(path: Path) -> None:
    """torch.save records a checksum for each tensor, which torch.load does not look at."""
    with path.open("rb") as file:
        if file.read(4) != b"PK\x03\x04":
            return
    try:
        with zipfile.ZipFile(path) as archive:
            wrong = any(member.CRC for member in archive.infolist()) and archive.testzip()
    except Exception as error:
        raise _damaged(path, "since its archive cannot be read") from error
    if wrong:
        raise _damaged(path, "since a checksum in it is wrong")


def _damaged(path: Path, detail: str) -> ProbeError:
    return ProbeError(f"{path} is damaged, {detail}. Copy it again, or train again.")
