"""Reads .db3 files, including damaged ones and those of a killed recorder, without writing to their directory.

After a kill, the last commits are in a write-ahead log, or a rollback journal contains an open transaction's old pages.
SQLite's recovery handles both, on a virtual file system (VFS) that keeps every write in memory.
"""

import io
import os
import struct
import sys
import threading
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import cache, partial
from pathlib import Path
from typing import Any

import apsw

from ..images.decoding import MAX_BYTES
from ..prefetch import prefetch
from .compression import TooLargeError
from .container import Connection, Container, Span
from .message_store import Message
from .parts import SQLITE_JOURNALS, DatabaseInUseError, list_database_paths

SQLITE_HEADER = struct.Struct(">16xH10xI")  # page size, page count
MAX_UNWRITTEN_FRACTION = 0.25  # of the pages; a file that lacks more is an incomplete copy
MIN_BLOB_BYTES = 4096  # a smaller message is read by the query itself
VFS_NAME = "rgbd-saliency-copy-on-write"
SECTOR_BYTES = 4096
LINUX_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid
SQLITE_LOCK_RANGE = 2**30, 512  # offset and length of the bytes that SQLite locks in a database


class Db3Reader(Container):
    """Unlike rosbags' reader, it delivers the messages that precede a corrupt page."""

    def __init__(self, path: Path) -> None:
        self.path, self.connections = path.absolute(), []
        self._cleanup, self._file_status = ExitStack(), path.stat()

    def open(self) -> None:
        self._journaled = _find_journaled_database(self.path)
        self._is_damaged = self._has_partial_commit = not self._journaled and _has_partial_commit(self.path)
        self._database = self._connect(self._cleanup)
        ((page_count, page_bytes),) = self._query_rows("SELECT * FROM pragma_page_count, pragma_page_size")
        # SQLite would pad the last page with zeros. If there is a journal, it may contain the last pages.
        if not self._journaled and self.path.stat().st_size < page_count * page_bytes:
            raise ValueError("its last page is malformed")
        topics = list(self._query_rows("SELECT id, name, type FROM topics"))
        counts: Counter[int] = Counter()
        try:
            for (topic_id,) in self._query_rows("SELECT topic_id FROM messages ORDER BY id"):
                counts[topic_id] += 1
        except apsw.CorruptError:
            if not counts:
                raise
            self._is_damaged = True
        self.connections = [Connection(key, name, message_type, counts[key]) for key, name, message_type in topics]

    def close(self) -> None:
        self._cleanup.close()

    def read_messages(self, topics: Mapping[int, str], start: int | None) -> Generator[Message, None, None]:
        query = (
            f"SELECT rowid, topic_id, timestamp, iif(length(data) < {MIN_BLOB_BYTES}, data, NULL) FROM messages "
            f"WHERE topic_id IN ({','.join('?' * len(topics))})"
        )
        if self._is_damaged:  # the timestamp index may be corrupt too
            rows = self._query_rows(f"{query} ORDER BY id", *topics)
        else:
            rows = self._query_rows(f"{query} AND timestamp >= ? ORDER BY timestamp", *topics, start or -(2**63))
        if self._journaled:  # each further connection would recover it again
            for row_id, key, time, data in rows:
                message = Message(topics[key], time, _read_blob(self._database, row_id) if data is None else data)
                self._journaled.check_unchanged()
                yield message
        else:
            yield from self._load_messages(rows, topics)
        if self._has_partial_commit:
            raise ValueError("its last pages are missing")

    def list_spans(self, connection_id: int) -> list[Span]:
        query = "SELECT timestamp FROM messages WHERE topic_id = ?"
        return [] if self._is_damaged else [Span(time, time, 1) for (time,) in self._query_rows(query, connection_id)]

    def _connect(self, cleanup: ExitStack) -> apsw.Connection:
        if self._journaled:
            database = self._journaled.connect()
        else:
            uri = f"{self.path.absolute().as_uri()}?immutable=1"
            database = apsw.Connection(uri, flags=apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI)
        cleanup.callback(database.close)
        if not os.path.samestat(self.path.stat(), self._file_status):
            raise ValueError("another file has replaced it")
        database.config(apsw.SQLITE_DBCONFIG_WRITABLE_SCHEMA, self._has_partial_commit)  # accepts the page count
        database.config(apsw.SQLITE_DBCONFIG_ENABLE_VIEW, 0)  # a view can be endless
        database.limit(apsw.SQLITE_LIMIT_LENGTH, MAX_BYTES)
        return database

    def _load_messages(self, rows: Iterator[tuple], topics: Mapping[int, str]) -> Generator[Message, None, None]:
        """Reads the blobs in parallel, with a connection for each thread."""
        thread_state = threading.local()

        def load_message(row_id: int, key: int, time: int, data: bytes | None) -> Message:
            if data is None and not hasattr(thread_state, "database"):
                thread_state.database = self._connect(cleanup)
            return Message(topics[key], time, _read_blob(thread_state.database, row_id) if data is None else data)

        with ExitStack() as cleanup:
            yield from prefetch(partial(load_message, *row) for row in rows)

    def _query_rows(self, query: str, *values: int) -> Iterator[tuple]:
        try:
            yield from self._database.execute(query, values)
        except apsw.TooBigError as error:
            raise TooLargeError from error


def _read_blob(database: apsw.Connection, row_id: int) -> bytes:
    """Reads the pages directly into the result. A query copies them through SQLite's cache and its own buffer."""
    with closing(database.blob_open("main", "messages", "data", row_id, False)) as blob:
        if blob.length() > MAX_BYTES:
            raise TooLargeError
        return blob.read()


def _has_partial_commit(path: Path) -> bool:
    """The SDK and rosbag2 keep their journal in memory, and a commit writes the header before the new pages."""
    with path.open("rb") as file:
        page_bytes, page_count = SQLITE_HEADER.unpack(file.read(SQLITE_HEADER.size).ljust(SQLITE_HEADER.size, b"\0"))
    written_count, remainder = divmod(path.stat().st_size, page_bytes if page_bytes > 1 else 65536)
    return not remainder and (1 - MAX_UNWRITTEN_FRACTION) * page_count < written_count < page_count


class _JournaledDatabase:
    """Takes no lock, so it rejects a database that a recorder is still writing."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._initial_state = self._get_file_state()

    def connect(self) -> apsw.Connection:
        if _is_locked(self._path):
            raise DatabaseInUseError(self._path)
        _register_vfs()
        connection = apsw.Connection(str(self._path), flags=apsw.SQLITE_OPEN_READWRITE, vfs=VFS_NAME)
        connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)  # a checkpoint would copy the log into memory
        connection.pragma("locking_mode", "exclusive")  # keeps the log's index in memory, and not in a -shm file
        return connection

    def check_unchanged(self) -> None:
        """A writer reuses the log, so pages that were read after a change may belong to other rows."""
        if self._get_file_state() != self._initial_state:
            raise DatabaseInUseError(self._path)

    def _get_file_state(self) -> list[tuple[int, int]]:
        statuses = (path.stat() for path in (self._path, *_list_journals(self._path)))
        return [(status.st_size, status.st_mtime_ns) for status in statuses]


def _find_journaled_database(part: Path) -> _JournaledDatabase | None:
    """Returns None unless `part` has a non-empty journal. Readers leave empty journals behind."""
    for path in list_database_paths(part):
        if any(journal.stat().st_size for journal in _list_journals(path)):
            return _JournaledDatabase(path)
    return None


def _list_journals(database: Path) -> list[Path]:
    return [journal for suffix in SQLITE_JOURNALS if (journal := Path(f"{database}{suffix}")).exists()]


def _is_locked(database: Path) -> bool:
    """Queries the locks without taking one. On other systems, only `check_unchanged` detects a writer."""
    if sys.platform != "linux":
        return False
    import fcntl

    query = LINUX_FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, *SQLITE_LOCK_RANGE, 0)
    with database.open("rb") as file:
        try:
            return LINUX_FLOCK.unpack(fcntl.fcntl(file, fcntl.F_GETLK, query))[0] != fcntl.F_UNLCK
        except OSError:  # the file system has no locks
            return False


class _CopyOnWriteFile:
    """SQLite rewrites entire pages and reads them from their start, so the offset identifies a write."""

    def __init__(self, path: Path, is_database: bool) -> None:
        self._file = io.FileIO(path) if path.exists() else io.BytesIO()
        self._size, self._is_database = self._file.seek(0, os.SEEK_END), is_database
        self._writes: dict[int, bytes] = {}

    def xRead(self, amount: int, offset: int) -> bytes:
        if offset in self._writes:
            return self._writes[offset][:amount]
        self._file.seek(offset)
        data = self._file.read(max(0, min(amount, self._size - offset)))
        if self._is_database and len(data) < amount:  # SQLite would pad the page with zeros
            raise apsw.CorruptError("a page is malformed")
        return data

    def xWrite(self, data: bytes, offset: int) -> None:
        self._writes[offset] = bytes(data)
        self._size = max(self._size, offset + len(data))

    def xTruncate(self, size: int) -> None:
        self._size = size

    def xFileSize(self) -> int:
        return self._size

    def xSectorSize(self) -> int:
        return SECTOR_BYTES

    def xClose(self) -> None:
        self._file.close()

    def _ignore_call(self, *_: Any) -> bool:
        return False

    xSync = xLock = xUnlock = xCheckReservedLock = xFileControl = xDeviceCharacteristics = _ignore_call


class _CopyOnWriteVfs(apsw.VFS):
    def xOpen(self, name: Any, flags: list[int]) -> Any:
        if name is None:  # a temporary file, for sorting
            return super().xOpen(name, flags)
        flags[1] = flags[0]
        path = Path(name.filename() if isinstance(name, apsw.URIFilename) else name)
        return _CopyOnWriteFile(path, is_database=bool(flags[0] & apsw.SQLITE_OPEN_MAIN_DB))

    def xFullPathname(self, name: str) -> str:
        """The name is absolute already, and resolving a link could separate the database from its journal."""
        return name

    def xDelete(self, filename: str, syncdir: bool) -> None:
        """Does not delete the file. With an exclusive lock, SQLite does not check for it again."""


@cache
def _register_vfs() -> apsw.VFS:
    """The VFS stays registered for as long as the cache references it."""
    return _CopyOnWriteVfs(VFS_NAME, base="", iVersion=1)
