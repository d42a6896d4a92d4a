"""A server's replies, kept as they arrive. They were paid for, so none is evicted, or dropped in silence."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

import msgspec

from probe.errors import ProbeError, brief
from probe.files import cache_folder

FILE = "replies.sqlite"
SECONDS_TO_WAIT = 60  # for another process that is writing


class Token(msgspec.Struct, frozen=True):
    text: str
    likeliest: list[tuple[str, float]]  # the tokens that it might have been, with their log-probabilities


class Reply(msgspec.Struct, frozen=True):
    """As it was given, so that a better reading of it costs no new request."""

    text: str
    is_refusal: bool = False
    is_cut_off: bool = False
    tokens: list[Token] = []  # its first few, if the server gave log-probabilities
    without: list[str] = []  # the settings that the server would not take


class Replies:
    def __init__(self, on_disk: bool) -> None:
        self.on_disk, self._known, self._lock = on_disk, dict[bytes, Reply](), threading.Lock()

    def __getitem__(self, key: bytes) -> Reply:
        return self._known[key]

    def missing(self, keys: Iterable[bytes]) -> set[bytes]:
        wanted = set(keys) - self._known.keys()
        if wanted and self.on_disk:
            with self._database() as database:
                for key in wanted:
                    if row := database.execute("SELECT reply FROM replies WHERE key = ?", [key]).fetchone():
                        self._known[key] = msgspec.json.decode(row[0], type=Reply)
        return wanted - self._known.keys()

    def check_writable(self) -> None:
        """Before anything is paid for."""
        if self.on_disk:
            with self._database() as database:
                database.execute("PRAGMA user_version = 1")

    def add(self, key: bytes, reply: Reply) -> None:
        self._known[key] = reply
        if self.on_disk:
            with self._database() as database:
                database.execute("INSERT OR REPLACE INTO replies VALUES (?, ?)", [key, msgspec.json.encode(reply)])

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        path = cache_folder() / FILE
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with self._lock, closing(sqlite3.connect(path, timeout=SECONDS_TO_WAIT)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, reply)")
                yield database
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            raise ProbeError(
                f"The server's replies cannot be kept in {path}: {brief(error)}. Mend or move that file, set "
                "PROBE_CACHE to another folder, or pass --no-cache."
            ) from error
