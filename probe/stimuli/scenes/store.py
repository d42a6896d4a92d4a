"""Keeps rendered pictures on disk, a file each, under a hash of all that decides their pixels."""

import inspect
import threading
import zipfile
import zlib
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from probe.console import progress, say
from probe.files import atomic_write, cache_folder, check_writable
from probe.stimuli.options import random_stream
from probe.stimuli.scenes import darkroom, meshes, paint, staging, surfaces, tracer
from probe.stimuli.scenes.staging import Shot

_one_at_a_time = threading.Lock()  # Mitsuba uses every core by itself


def render_missing(shots: Sequence[Shot], name: str, announce: bool = False) -> None:
    """Each picture is saved as soon as it is done, so an interruption loses one at most."""
    with _one_at_a_time:
        wanted = {_path(shot): shot for shot in shots}
        if not (missing := [path for path in wanted if not path.exists()]):
            return
        check_writable(missing[0])
        done = len(wanted) - len(missing)
        if announce:
            say(f"Rendering {len(missing):,} images of {name}" + (f"; {done:,} more are cached." if done else "."))
        with progress(f"Rendering {name}", len(wanted), done) as advance:
            for path in missing:
                exposure = tracer.expose(wanted[path])
                with atomic_write(path) as file:
                    np.savez_compressed(file, image=darkroom.develop(exposure), masks=exposure.masks)
                advance(1)


def read(shot: Shot, layer: str) -> NDArray[Any]:
    """The "image" or the "masks" of a shot that has been rendered. A damaged file is rendered again."""
    try:
        return _load(shot, layer)
    except (FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error):
        _path(shot).unlink(missing_ok=True)
        render_missing([shot], "a damaged image")
        return _load(shot, layer)


def _load(shot: Shot, layer: str) -> NDArray[Any]:
    with _path(shot).open("rb") as file:
        return np.load(file, allow_pickle=False)[layer]


def _path(shot: Shot) -> Path:
    stands = [(solid.digest, *place) for solid, *place in shot.stands]
    return (
        cache_folder() / "renders" / f"{xxhash.xxh3_128_hexdigest(repr([_renderer(), stands, shot[1:]]).encode())}.npz"
    )


@cache
def _renderer() -> str:
    code = [
        *map(inspect.getsource, (darkroom, meshes, paint, staging, surfaces, tracer)),
        inspect.getsource(random_stream),
    ]
    versions = map(metadata.version, ("mitsuba", "drjit", "numpy", "scipy"))
    return xxhash.xxh3_128_hexdigest(repr([*code, *versions, tracer.mitsuba().variant()]).encode())
