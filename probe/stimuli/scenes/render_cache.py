"""Keeps rendered pictures on disk, a file each, under a hash of all that decides their pixels."""

import os
import threading
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray
lazy import joblib

from probe.code_digest import code_digest
from probe.console import progress, say
from probe.errors import ProbeError
from probe.files import atomic_write, cache_folder, check_writable
from probe.stimuli.scenes import postprocess, tracer
from probe.stimuli.scenes.layout import Shot

LEAST_SHOTS_A_WORKER = 4  # fewer do not repay its start

_one_at_a_time = threading.Lock()  # one call uses every core by itself


def render_missing(shots: Sequence[Shot], name: str, announce: bool = False) -> None:
    """Each picture is saved as soon as it is done, so an interruption loses only those under way."""
    with _one_at_a_time:
        wanted = {_path(shot): shot for shot in shots}
        if not (missing := [path for path in wanted if not path.exists()]):
            return
        check_writable(missing[0])
        done = len(wanted) - len(missing)
        if announce:
            say(f"Rendering {len(missing):,} images of {name}" + (f"; {done:,} more are cached." if done else "."))
        with progress(f"Rendering {name}", len(wanted), done) as advance:
            for path, layers in zip(missing, _rendered([wanted[path] for path in missing]), strict=True):
                _save(path, layers)
                advance(1)


def _rendered(shots: Sequence[Shot]) -> Iterator[dict[str, NDArray[Any]]]:
    """A process for each core. Unlike the standard library's, joblib's do not run the user's script again."""
    threads = os.environ.get("OMP_NUM_THREADS", "")  # as NumPy and torch do
    cores = int(threads) if threads.isdecimal() else joblib.cpu_count()
    workers = 1 if tracer.mitsuba().variant() == tracer.GPU_VARIANT else min(cores, len(shots) // LEAST_SHOTS_A_WORKER)
    return joblib.Parallel(max(1, workers), return_as="generator", max_nbytes=None)(map(joblib.delayed(_render), shots))


def _render(shot: Shot) -> dict[str, NDArray[Any]]:
    exposure = tracer.expose(shot)
    return {"image": postprocess.develop(exposure), "masks": exposure.masks}


def read(shot: Shot, layer: str) -> NDArray[Any]:
    """The "image" or the "masks" of a shot that has been rendered. A damaged file is rendered again."""
    try:
        with _path(shot).open("rb") as file:
            return np.load(file, allow_pickle=False)[layer]
    except OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error:
        with _one_at_a_time:
            layers = _render(shot)
        with suppress(ProbeError, OSError):  # the folder may be read-only
            _save(_path(shot), layers)
        return layers[layer]


def _save(path: Path, layers: dict[str, NDArray[Any]]) -> None:
    with atomic_write(path) as file:
        np.savez_compressed(file, allow_pickle=False, **layers)


def _path(shot: Shot) -> Path:
    stands = [(solid.digest, *place) for solid, *place in shot.stands]
    return (
        cache_folder() / "renders" / f"{xxhash.xxh3_128_hexdigest(repr([_renderer(), stands, shot[1:]]).encode())}.npz"
    )


@cache
def _renderer() -> str:
    versions = map(metadata.version, ("mitsuba", "drjit", "numpy", "scipy"))
    return xxhash.xxh3_128_hexdigest(repr([code_digest(_render), *versions, tracer.mitsuba().variant()]).encode())
