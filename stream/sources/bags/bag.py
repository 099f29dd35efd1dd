"""Opens and reads every bag container (.bag, .db3, .mcap and rosbag2 directories) through one interface."""

import bisect
import errno
from collections.abc import Collection, Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from ....support import temp_files
from ....support.errors import SaliencyError
from .compression import TooLargeError, decompress_file
from .container import Container, RepairableError
from .message_store import Message, MessageStore, Topic
from .parts import CONTAINER_SUFFIXES, find_parts, get_container_suffix, is_zstd_file

MAX_MESSAGE_COUNT = 10**12  # more than any disk holds


class SeekPoint(NamedTuple):
    """A start time in nanoseconds, and the number of a topic's messages that precede it."""

    time: int | None
    skipped_count: int


class Bag(MessageStore):
    """A read after `close` reopens the files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.parts = find_parts(path)
        self.is_ros1 = get_container_suffix(self.parts[0]) == ".bag"
        self._readers: list[Container] = []
        self._cleanup = ExitStack()
        self._seek_points: dict[str, list[SeekPoint]] = {}
        self.topics = {}
        for reader in self._get_readers():
            for connection in reader.connections:
                name, count = connection.topic, connection.message_count
                if count > MAX_MESSAGE_COUNT:
                    raise ValueError(f"{name} claims {count} messages")
                if count:
                    previous_count = self.topics[name].message_count if name in self.topics else 0
                    self.topics[name] = Topic(connection.message_type, previous_count + count)

    def _get_readers(self) -> list[Container]:
        if not self._readers:
            with ExitStack() as cleanup:
                self._readers = _open_readers(self.parts, cleanup)
                self._cleanup = cleanup.pop_all()
        return self._readers

    def close(self) -> None:
        self._readers = []
        self._cleanup.close()

    def read_messages(self, topics: Collection[str], start: int | None = None) -> Generator[Message, None, None]:
        for reader in self._get_readers():
            if topics_by_id := {item.id: item.topic for item in reader.connections if item.topic in topics}:
                yield from reader.read_messages(topics_by_id, start)

    def find_seek_point(self, topic: str, index: int, lead_seconds: float) -> SeekPoint:
        """Returns a seek point at least `lead_seconds` before message `index` of `topic`."""
        if index == 0:
            return SeekPoint(None, 0)
        if topic not in self._seek_points:
            self._seek_points[topic] = list(self._list_seek_points(topic))
        points = self._seek_points[topic]
        point_count = bisect.bisect_right(points, index, key=lambda point: point.skipped_count)
        latest_time = (points[point_count - 1].time or 0) - lead_seconds * 1e9 if point_count else -1
        earlier_count = bisect.bisect_right(points, latest_time, key=lambda point: point.time or 0)
        return points[earlier_count - 1] if earlier_count > 1 else SeekPoint(None, 0)

    def _list_seek_points(self, topic: str) -> Iterator[SeekPoint]:
        spans = sorted(
            span
            for reader in self._get_readers()
            for connection in reader.connections
            if connection.topic == topic
            for span in reader.list_spans(connection.id)
        )
        if sum(count for _, _, count in spans) != self.topics[topic].message_count:  # a part has no index
            return
        latest_time, skipped_count = -1, 0
        for start, end, count in spans:
            if start > latest_time:
                yield SeekPoint(start, skipped_count)
            latest_time, skipped_count = max(latest_time, end), skipped_count + count


def _open_readers(parts: list[Path], cleanup: ExitStack) -> list[Container]:
    """The readers stay open, and decompressed copies exist, until `cleanup` closes."""
    for part in parts:
        _validate_part(part)
    if any(map(is_zstd_file, parts)):
        directory = cleanup.enter_context(temp_files.register_temporary_path(temp_files.create_private_directory()))
        parts = [decompress_file(part, directory) if is_zstd_file(part) else part for part in parts]
    readers = []
    for part in parts:
        readers.append(cleanup.enter_context(closing(_create_reader(part))))
        readers[-1].open()
    return readers


def create_read_error(path: Path, error: Exception) -> SaliencyError:
    reason = " ".join(str(error).split())[:200]
    if isinstance(error, PermissionError):
        hint = "Read access is denied: change its permissions."
    elif isinstance(error, OSError) and error.errno == errno.ENOSPC:
        hint = "Its decompressed copy does not fit the temporary directory: set TMPDIR to one with more free space."
    elif isinstance(error, TooLargeError):
        hint = "It is damaged, or its chunks are too large: copy it again, or record it with smaller chunks."
    elif isinstance(error, RepairableError):
        hint = error.hint
    elif "malformed" in reason:
        hint = "It is truncated or damaged: copy it again, with any -wal file in its directory."
    else:
        hint = "It is damaged, or is not a bag: copy or record it again."
    return SaliencyError(f"{path} is not a readable recording. {hint} ({reason})")


def _validate_part(path: Path) -> None:
    suffix = get_container_suffix(path)
    if suffix == ".active":
        raise SaliencyError(
            f"{path} is unindexed, because its recorder did not finish. "
            "Repair it with `rosbag reindex`, and remove .active from its name."
        )
    if suffix not in CONTAINER_SUFFIXES:
        raise SaliencyError(
            f"{path} is not a recording. Pass a ROS 2 bag directory, or a {', '.join(CONTAINER_SUFFIXES)} file."
        )
    if not path.stat().st_size:
        raise SaliencyError(f"{path} is empty: nothing was recorded, or the copy failed. Record or copy it again.")


def _create_reader(path: Path) -> Container:
    if path.suffix.lower() == ".bag":
        from .ros1_reader import Ros1Reader

        return Ros1Reader(path)
    if path.suffix.lower() == ".db3":
        from .db3_reader import Db3Reader

        return Db3Reader(path)
    from .mcap_reader import McapReader

    return McapReader(path)
