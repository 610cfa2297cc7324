"""What this computer has sent to an inbox, so that `sda upload` can go on where it was.

It holds no key. The keys of an unfinished upload follow from a seed that is here together with the upload's ID, which
only the node keeps, and only until the upload has ended.
"""

import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields

import platformdirs

from sda_common.errors import SdaError

_SET_UP = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS uploads (
        inbox, filepath, stamp, plain_size, recipient, upload_id_sha256, seed, header, size, sha256, plain_crc,
        is_proven, PRIMARY KEY (inbox, filepath)
    );
"""
_GET = "SELECT * FROM uploads WHERE inbox = ? AND filepath = ?"
_PUT = "INSERT OR REPLACE INTO uploads VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_PROVEN = """
    UPDATE uploads SET is_proven = true, upload_id_sha256 = NULL, seed = NULL, header = NULL
    WHERE inbox = ? AND filepath = ? AND sha256 = ?
"""
_FORGET = "DELETE FROM uploads WHERE inbox = ? AND filepath = ?"


@dataclass(frozen=True, slots=True)
class Sent:
    filepath: str
    stamp: str
    plain_size: int
    recipient: bytes
    # Of an upload in parts, until the node has proven it.
    upload_id_sha256: str | None = None
    seed: bytes | None = None
    header: bytes | None = None
    # Known once all of it has been read.
    size: int | None = None
    sha256: str | None = None
    plain_crc: bytes | None = None
    is_proven: bool = False


class History:
    """Any thread may use it, and so may several runs on one computer."""

    def __init__(self, inbox: str) -> None:
        """`inbox` names the node and the user."""
        folder = platformdirs.user_state_path("sda")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self._path = folder / "uploads.sqlite"
        self._path.touch(0o600)
        self._inbox = inbox
        self._lock = threading.Lock()
        with self._using():
            self._database = sqlite3.connect(self._path, timeout=60, check_same_thread=False)
            self._database.executescript(_SET_UP)

    def get(self, filepath: str) -> Sent | None:
        with self._using():
            row = self._database.execute(_GET, (self._inbox, filepath)).fetchone()
        return Sent(*row[1:]) if row else None

    def put(self, sent: Sent) -> None:
        self._change(_PUT, [[getattr(sent, each.name) for each in fields(Sent)]])

    def note_proven(self, checksums: Mapping[str, str]) -> None:
        self._change(_PROVEN, checksums.items())

    def forget(self, filepaths: Iterable[str]) -> None:
        self._change(_FORGET, [[filepath] for filepath in filepaths])

    def close(self) -> None:
        with self._using():
            self._database.close()

    def _change(self, statement: str, rows: Iterable[Iterable[object]]) -> None:
        with self._using(), self._database:
            self._database.executemany(statement, [(self._inbox, *row) for row in rows])

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            raise HistoryFails(
                f"Cannot use {self._path}: {error}. Without that file, everything is sent anew."
            ) from None


class HistoryFails(SdaError):
    pass
