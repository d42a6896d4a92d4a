"""Where files go, and how they get there whole."""

import os
import re
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import charset_normalizer
import platformdirs
import xxhash

from probe.errors import ProbeError, brief

StrPath = str | os.PathLike[str]
SLUG_BYTES = 80


def cache_folder() -> Path:
    return Path(os.environ.get("PROBE_CACHE") or platformdirs.user_cache_dir("probe"))


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path` and rename, so that a crash or a full disk leaves the old file intact."""
    check_writable(path)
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


def replace_files(folder: Path, files: Mapping[str, bytes], earlier: Set[str], listing: str, meanwhile: bytes) -> None:
    """Put `files` in the place of the `earlier` ones, and touch no other.

    `listing` is the one that names the rest. Until they are written it holds `meanwhile`, which names the earlier
    ones too, so that a folder left half written is still known for ours.
    """
    for name in files.keys() - earlier - {listing}:
        if (folder / name).exists():
            raise ProbeError(f"{folder / name} is in the way, and probe did not write it. Move it, or save elsewhere.")

    def write(name: str, content: bytes) -> None:
        with atomic_write(folder / name) as file:
            file.write(content)

    write(listing, meanwhile)
    for name in earlier - files.keys():
        (folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            (folder / name).parent.rmdir()
    for name in sorted(files, key=lambda name: name == listing):
        write(name, files[name])


def visible_in(folder: Path) -> set[str]:
    """Empty if there is no such folder."""
    return {path.name for path in folder.glob("[!.]*")}


def check_writable(path: Path) -> None:
    """Find out now, rather than after the work."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise ProbeError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


def split_kind(source: StrPath) -> tuple[str | None, str]:
    """An observer's kind and the rest, as of `cosine:clip-vit-b16`. The kind of any other source is None."""
    kind, colon, rest = os.fspath(source).partition(":")
    if not (isinstance(source, str) and colon and kind.lower() in ("cosine", "vlm", "api")):
        return None, os.fspath(source)
    if not rest:
        raise ProbeError(f"{source} names no model. Put one after the colon.")
    return kind.lower(), rest


def is_script(source: StrPath) -> bool:
    return os.fspath(source).lower().endswith(".py") and split_kind(source)[0] is None


def script_at(source: StrPath) -> Path:
    if not (path := Path(source).expanduser().resolve()).is_file():
        raise ProbeError(f"There is no file {path}. Check the path.")
    return path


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


def slug(text: str, ascii_only: bool = False) -> str:
    """Text as a file name that is safe on every system. Two texts may give the same."""
    name = re.sub(r"\W+", "-", text.lower(), flags=re.ASCII if ascii_only else re.UNICODE).strip("-")
    return name.encode()[:SLUG_BYTES].decode(errors="ignore")


def default_path(usual: Path, sources: Sequence[StrPath], looks_taken: bool = False) -> Path:
    """`usual` for the first sources that ask for it, and for any others that name with a hash of theirs.

    A hidden file beside it says whose it is. If there is none yet and the name `looks_taken`, nobody gets it.
    """
    key = xxhash.xxh3_64_hexdigest(ascii([identity_of(source) for source in sources]).encode())
    check_writable(usual)
    with usual.with_name(f".{usual.name}.owner").open("a+") as owners:  # of two at once, the first to append wins
        if not owners.tell() and not looks_taken:
            print(key, file=owners, flush=True)
        owners.seek(0)
        is_ours = owners.readline().strip() == key
    return usual if is_ours else usual.with_stem(f"{usual.stem}-{key[:8]}")


def identity_of(source: StrPath) -> str:
    """A file or a name, however it is spelt. It stays the same when the working folder moves with its files."""
    if not os.path.exists(path := os.path.expanduser(source)):  # noqa: PTH110, PTH111 (Path raises on odd text)
        return os.fspath(source).strip().lower()
    whole, here = Path(path).resolve(), Path.cwd().resolve()
    return str(whole.relative_to(here) if whole.is_relative_to(here) else whole)


def distinct_names(models: Sequence[str]) -> list[str]:
    """A checkpoint goes by its file's stem, with as much of its path as tells it from the others."""

    def parts(model: str) -> tuple[str, ...]:
        path = Path(model).resolve()
        return (path.with_suffix("") if path.is_file() else path).parts if path.exists() else (model,)

    split = [split_kind(model) for model in models]
    prefixes = [f"{kind}:" if kind else "" for kind, _ in split]
    paths = [(rest,) if kind == "api" else parts(rest) for kind, rest in split]
    for depth in range(1, max(map(len, paths), default=0) + 1):
        names = [prefix + "/".join(path[-depth:]) for prefix, path in zip(prefixes, paths, strict=True)]
        if len(set(names)) == len(names):
            return names
    if len({Path(model).resolve() for model in models}) < len(models):
        raise ProbeError("The same model is named twice. Name each once.")
    return list(models)
