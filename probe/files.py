"""Where files go, and how they get there whole."""

import os
import re
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import charset_normalizer
import platformdirs

from probe.errors import ProbeError, brief

StrPath = str | os.PathLike[str]


def cache_folder() -> Path:
    return Path(os.environ.get("PROBE_CACHE") or platformdirs.user_cache_dir("probe"))


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path` and rename, so that a crash or a full disk leaves the old file intact."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:  # torch.save reports a failed write as a RuntimeError
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise ProbeError(f"Cannot write {path}: {brief(cause)}. Free some space or choose another path.") from error
    finally:
        partial.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    """Find out now, rather than after the work."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise ProbeError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


def read_text(path: Path) -> str:
    """As editors and spreadsheets save it."""
    text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if text is None:
        raise ProbeError(f"{path} is not text that can be read. Save it as UTF-8.")
    return str(text).removeprefix("\ufeff")


def remove_partial_writes(path: Path) -> None:
    """Delete what a killed `atomic_write` left behind. The caller must be the only writer of `path`."""
    for leftover in path.parent.glob(".*.partial"):
        if leftover.name.rsplit(".", 2)[0] == f".{path.name}":
            leftover.unlink()


def slug(text: str) -> str:
    """Text as a file name that is safe on every system."""
    return re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-")[:80]


def distinct_names(models: Sequence[str]) -> list[str]:
    """A checkpoint goes by its file's stem, with as much of its path as tells it from the others."""

    def parts(model: str) -> tuple[str, ...]:
        path = Path(model).resolve()
        return (path.with_suffix("") if path.is_file() else path).parts if path.exists() else (model,)

    paths = [parts(model) for model in models]
    for depth in range(1, max(map(len, paths), default=0) + 1):
        names = ["/".join(path[-depth:]) for path in paths]
        if len(set(names)) == len(names):
            return names
    if len({Path(model).resolve() for model in models}) < len(models):
        raise ProbeError("The same model is named twice. Name each once.")
    return list(models)
