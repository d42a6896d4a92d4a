"""Keeps a model's outputs on disk, under the content of all that produced them."""

import io
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from probe import provenance
from probe.arrays import Arrays, Float32
from probe.code_digest import code_digest
from probe.files import cache_folder

MAX_BYTES = 4 * 2**30
FILE = "outputs.sqlite"


def key(*parts: str | bytes | NDArray[Any]) -> bytes:
    """A hash of the parts, and of the versions of all that computes on them."""
    digest = xxhash.xxh3_128(_versions())
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype.hasobject:  # its bytes are addresses
            digest.update(repr(part.tolist()).encode())
        elif isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).data)
        else:
            digest.update(repr(part).encode())
    return digest.digest()


@cache
def _versions() -> bytes:
    return repr([provenance.versions(), *map(metadata.version, ("open_clip_torch", "umap-learn"))]).encode()


def remembered(compute: Callable[..., Float32], *arguments: NDArray[Any], enabled: bool) -> Float32:
    """`compute(*arguments)`, flattened, for a slow function of a model's outputs that depends on nothing else."""

    def flattened() -> Float32:
        return np.asarray(compute(*arguments), np.float32).ravel()

    if not enabled:
        return flattened()
    name = key(code_digest(compute), *arguments)
    if name not in (known := get([name])):
        known = {name: flattened()}
        put(known)
    return known[name]


def remembered_arrays(name: bytes, compute: Callable[[], Arrays]) -> Arrays:
    if stored := get([name]):
        with np.load(io.BytesIO(stored[name].tobytes()), allow_pickle=False) as archive:
            return dict(archive)
    arrays, buffer = compute(), io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    buffer.write(bytes(-buffer.tell() % 4))  # entries are whole floats, and a zip file may have a tail
    put({name: np.frombuffer(buffer.getbuffer(), np.float32)})
    return arrays


def get(keys: Sequence[bytes]) -> dict[bytes, Float32]:
    found = {}
    with _best_effort(), _transaction() as database:
        marks = ",".join("?" * len(keys))
        rows = database.execute(f"SELECT key, value, checksum FROM outputs WHERE key IN ({marks})", keys)
        for name, value, checksum in rows.fetchall():
            if isinstance(value, bytes) and checksum == _checksum(name, value):
                found[name] = np.frombuffer(value, np.float32)
        database.executemany("UPDATE outputs SET used = ? WHERE key = ?", [(time.time(), name) for name in found])
    return found


def put(outputs: Mapping[bytes, Float32]) -> None:
    rows = [(name, row.tobytes(), _checksum(name, row.tobytes()), time.time()) for name, row in outputs.items()]
    with _best_effort(), _transaction() as database:
        database.executemany("INSERT OR REPLACE INTO outputs VALUES (?, ?, ?, ?)", rows)
        size, pages, free = (
            database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_size", "page_count", "freelist_count")
        )
        if size * (pages - free) > MAX_BYTES:
            oldest_half = "SELECT key FROM outputs ORDER BY used LIMIT (SELECT count(*) / 2 FROM outputs)"
            database.execute(f"DELETE FROM outputs WHERE key IN ({oldest_half})")


@contextmanager
def _transaction() -> Iterator[sqlite3.Connection]:
    cache_folder().mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(cache_folder() / FILE)) as database, database:
        database.execute("PRAGMA synchronous = OFF")  # every row carries its own checksum
        database.execute("CREATE TABLE IF NOT EXISTS outputs (key BLOB PRIMARY KEY, value, checksum, used)")
        yield database


@contextmanager
def _best_effort() -> Iterator[None]:
    """A cache that is busy, read-only or damaged costs time, and never stops an analysis."""
    try:
        yield
    except sqlite3.OperationalError, OSError:
        pass
    except sqlite3.DatabaseError:
        with suppress(OSError):
            (cache_folder() / FILE).unlink(missing_ok=True)


def _checksum(name: bytes, value: bytes) -> bytes:
    return xxhash.xxh3_64_digest(name + value)
