"""Databases as a killed recorder leaves them. Copying the files of an open connection gives that state."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from helpers.frames import SMALL_RIG, assert_numbered, create_numbered_pair, record_with_sdk, synchronise_pairs
from rgbd_saliency.benchmarks.ros_bag import RosBag
from rgbd_saliency.stream import Excerpt, Frame, Recording, SaliencyError
from rgbd_saliency.stream.sources.bags.writer import Db3Writer, SourceDescription

FRAME_COUNT = 12
PAIRS = [create_numbered_pair(index) for index in range(FRAME_COUNT)]
FRAMES = [Frame(*pair, rig=SMALL_RIG, index=index, timestamp=index / 30) for index, pair in enumerate(PAIRS)]


def get_directory_state(directory):
    """The directory's own ctime changes if a file is created in it, even briefly."""
    return {
        path: (path.stat().st_ctime_ns, path.is_file() and path.read_bytes())
        for path in [directory, *directory.iterdir()]
    }


def copy_database_files(database, directory):
    directory.mkdir()
    for path in database.parent.glob(f"{database.name}*"):
        shutil.copy(path, directory)
    return directory / database.name


def write_database(recorder, directory):
    if recorder == "sdk":
        return record_with_sdk(directory / "walk.db3", SMALL_RIG, synchronise_pairs(PAIRS))
    with RosBag(directory / "walk", "db3") as bag:
        bag.write_camera(SMALL_RIG, PAIRS)
    return directory / "walk/walk.db3"


def simulate_kill(database, journal_mode, directory):
    """Commits the later messages again, then leaves open a transaction that has overwritten every message on disk."""
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        rows = connection.execute("SELECT * FROM messages WHERE id > (SELECT max(id) / 2 FROM messages)").fetchall()
        connection.execute("DELETE FROM messages WHERE id >= ?", rows[0][:1])
        connection.executescript(f"VACUUM; PRAGMA journal_mode = {journal_mode}; PRAGMA cache_size = 1; BEGIN")
        connection.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
        connection.executescript("BEGIN; UPDATE messages SET data = zeroblob(2 * length(data))")
        return copy_database_files(database, directory)


@pytest.mark.parametrize("journal_mode", ["WAL", "DELETE", "PERSIST"])
@pytest.mark.parametrize("recorder", ["sdk", "rosbag2"])
def test_recording_replays_committed_frames_without_writing(recorder, journal_mode, tmp_path):
    database = simulate_kill(write_database(recorder, tmp_path), journal_mode, directory := tmp_path / "killed")
    for path in (*directory.iterdir(), directory):
        path.chmod(0o555)
    expected_state = get_directory_state(directory)
    assert_numbered(Recording(database).frames(), range(FRAME_COUNT))
    assert_numbered(Recording(directory, excerpt=Excerpt(9)).frames(), range(9, FRAME_COUNT))
    assert get_directory_state(directory) == expected_state
    directory.chmod(0o755)


@pytest.mark.parametrize("linked_pattern", ["*.db3", "*"])
def test_recording_finds_journal_through_symlinks(linked_pattern, tmp_path):
    database = simulate_kill(write_database("rosbag2", tmp_path), "WAL", tmp_path / "killed")
    (tmp_path / "links").mkdir()
    for index, path in enumerate(sorted(database.parent.glob(linked_pattern))):
        target = path.rename(tmp_path / f"object{index}") if linked_pattern == "*" else path
        (tmp_path / "links" / path.name).symlink_to(target)
    assert_numbered(Recording(tmp_path / "links/walk.db3").frames(), range(FRAME_COUNT))


def test_recording_sorts_journaled_database_without_index(tmp_path):
    with closing(sqlite3.connect(database := write_database("rosbag2", tmp_path))) as connection:
        connection.execute("DROP INDEX timestamp_idx")
    assert_numbered(Recording(simulate_kill(database, "WAL", tmp_path / "killed")).frames(), range(FRAME_COUNT))


def test_recording_rejects_truncated_journaled_database(tmp_path):
    database = simulate_kill(write_database("rosbag2", tmp_path), "WAL", tmp_path / "killed")
    os.truncate(database, database.stat().st_size // 2 + 100)
    with pytest.raises(SaliencyError, match="damaged"):
        list(Recording(database).frames())


def test_recording_distinguishes_killed_writer_from_running_writer(tmp_path):
    with closing(Db3Writer(tmp_path / "out.db3", SourceDescription("test", 1 / 30, True))) as writer:
        for frame in FRAMES[:-1]:
            writer.write(frame)
        database = copy_database_files(tmp_path / "out.db3", tmp_path / "killed")
        source = Recording(tmp_path / "out.db3")  # a lock of this same process is invisible
        writer.write(FRAMES[-1])
        with pytest.raises(SaliencyError, match="still being recorded"):
            list(source.frames())
    expected_state = get_directory_state(database.parent)
    assert_numbered(Recording(database).frames(), range(FRAME_COUNT - 1))
    assert get_directory_state(database.parent) == expected_state


@pytest.mark.parametrize("written_page_count", [0, 1])
def test_recording_yields_frames_before_partial_commit(written_page_count, tmp_path):
    """Without a journal on disk, a kill within a commit leaves a header that counts pages which were never written."""
    database = write_database("rosbag2", tmp_path)
    committed_size = database.stat().st_size
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute(
            "INSERT INTO messages SELECT NULL, topic_id, timestamp + 1e9, data FROM messages "
            "ORDER BY length(data) DESC, id DESC LIMIT 1"
        )
    os.truncate(database, committed_size + 4096 * written_page_count)
    expected_state, frames = get_directory_state(database.parent), []
    with pytest.raises(SaliencyError, match=rf"is unreadable after {FRAME_COUNT} .*killed"):
        frames.extend(Recording(database).frames())
    assert_numbered(frames, range(FRAME_COUNT))
    assert get_directory_state(database.parent) == expected_state


def test_recording_rejects_a_database_that_was_replaced(tmp_path):
    source = Recording(database := write_database("rosbag2", tmp_path))
    shutil.copy(database, tmp_path / "copy.db3")
    (tmp_path / "copy.db3").replace(database)
    with pytest.raises(SaliencyError, match="another file has replaced it"):
        list(source.frames())
