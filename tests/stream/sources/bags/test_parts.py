import json

import pytest

from helpers.frames import SMALL_RIG, assert_numbered, assert_same_rig, create_numbered_pair
from rgbd_saliency.benchmarks.ros_bag import RosBag
from rgbd_saliency.calibration import read_calibration, write_calibration
from rgbd_saliency.stream import Excerpt, Recording, SaliencyError
from rgbd_saliency.stream.sources.bags.compression import zstd
from rgbd_saliency.stream.sources.bags.parts import find_parts, is_bag_directory


def create_files(directory, names):
    directory.mkdir()
    for name in names:
        (directory / name).touch()
    return directory


def write_part(path, index, has_calibration=True):
    """A bag file with frame `index`, in the container and compression that `path` names."""
    container, temporary_path = path.suffixes[0][1:], path.parent.parent / f"scratch{index}"
    with RosBag(temporary_path, container) as bag:
        if has_calibration:
            bag.write_camera(SMALL_RIG, [create_numbered_pair(index)])
        else:
            topics = {"color/image_raw": "rgb8", "depth/image_rect_raw": "16UC1"}
            for (topic, encoding), image in zip(topics.items(), create_numbered_pair(index), strict=True):
                bag.write(f"/camera/{topic}", index, bag.create_image(bag.create_header(index, ""), image, encoding))
    data = (temporary_path if container == "bag" else next(temporary_path.glob(f"*.{container}"))).read_bytes()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(zstd.compress(data) if len(path.suffixes) > 1 else data)
    return path


@pytest.mark.parametrize(
    ("directory_name", "template"),
    [
        ("walk", "walk_{0}.db3"),
        ("renamed", "walk_{0}.mcap.zstd"),
        ("walk_2", "walk_2_{0}.db3"),
        ("walk", "{0}_walk_2026_06_01-10_{1}_00.db3"),
        ("rosbag2_2026_06_01-10_00_00", "{0}_rosbag2_2026_06_01-10_{1}_00.mcap"),
        ("rosbag2_2026_06_01-10_00_00", "rosbag2_2026_06_01-10_00_00_{0}.mcap"),
        ("data", "walk_{0}.BAG"),
        ("data", "2024-03-01-10-{1}-00_{0}.bag"),
        ("data", "walk_2024-03-01-10-{1}-00_{0}.bag"),
    ],
)
def test_find_parts_sorts_by_index(directory_name, template, tmp_path):
    names = [template.format(index, 50 - index) for index in range(12)]  # the timestamps sort the other way
    ignored = ["notes.txt", f"._{names[0]}", "walk_0.orig.bag", f"{names[0]}-wal"]
    directory = create_files(tmp_path / directory_name, names + ignored)
    assert [part.name for part in find_parts(directory)] == names
    assert is_bag_directory(directory)


@pytest.mark.parametrize(
    "names",
    [
        ["walk_0.bag", "run_1.bag"],
        ["walk_0.bag", "walk_1.db3"],
        ["2024-03-01-10-00-00.bag", "2024-03-01-11-00-00.bag"],
        ["0_walk_2026_06_01-10_00_00.db3", "0_walk_2026_06_01-11_00_00.db3"],
    ],
)
def test_find_parts_rejects_several_recordings(names, tmp_path):
    with pytest.raises(SaliencyError, match=f"several recordings: {min(names)}, {max(names)}.*path of one file"):
        find_parts(create_files(tmp_path / "data", names))


def test_is_bag_directory_rejects_image_directory_with_recording(tmp_path):
    assert not is_bag_directory(
        create_files(tmp_path / "walk", ["walk_0.bag", "out.db3", "0.color.png", "0.depth.png"])
    )


@pytest.mark.parametrize("template", ["walk_{}.bag", "{}_walk_2026_06_01-10_00_00.db3", "walk_{}.mcap.zstd"])
def test_recording_applies_first_part_calibration_to_all_parts(template, tmp_path):
    for index in (0, 2, 10):
        last_part = write_part(tmp_path / "data" / template.format(index), index, has_calibration=index == 0)
    frames = list(Recording(tmp_path / "data").frames())
    assert_numbered(frames, [0, 2, 10])
    assert_same_rig(frames[2].rig, SMALL_RIG)
    assert_numbered(Recording(tmp_path / "data", excerpt=Excerpt("5s")).frames(), [10])
    with pytest.raises(SaliencyError, match="directory of a split recording"):
        Recording(last_part)


def test_recording_rejects_active_last_part(tmp_path):
    write_part(tmp_path / "data/walk_0.bag", 0)
    (tmp_path / "data/walk_1.bag.active").touch()
    with pytest.raises(SaliencyError, match=r"walk_1.bag.active is unindexed"):
        Recording(tmp_path / "data")


def test_recording_does_not_join_separate_sdk_files(root, tmp_path):
    for name in ("20240301_100000.bag", "20240301_110000.bag"):
        (tmp_path / name).symlink_to(root / "tests/fixtures/sdk-2.56.5.bag")
    with pytest.raises(SaliencyError, match="several recordings"):
        Recording(tmp_path)


@pytest.mark.parametrize("name", ["walk_0.mcap.zstd", "walk_0.db3.zstd", "walk.bag.zst"])
def test_recording_reads_zstd_file_without_modifying_directory(name, tmp_path):
    path = write_part(tmp_path / "data" / name, 3)
    modification_time = path.parent.stat().st_mtime_ns
    source = Recording(path)
    assert_numbered(source.frames(), [3])
    assert (source.input_files, path.parent.stat().st_mtime_ns) == ([path], modification_time)


def test_input_files_lists_parts_metadata_journals_and_calibration(tmp_path):
    parts = [write_part(tmp_path / f"walk/walk_{index}.db3", index) for index in range(2)]
    metadata, journal, rig_file = tmp_path / "walk/metadata.yaml", tmp_path / "walk/walk_1.db3-wal", tmp_path / "r.json"
    metadata.write_text(json.dumps({"rosbag2_bagfile_information": {"relative_file_paths": list(map(str, parts))}}))
    journal.touch()
    write_calibration(rig_file, SMALL_RIG)
    source = Recording(tmp_path / "walk", calibration=read_calibration(rig_file))
    assert set(source.input_files) == {*parts, metadata, journal, rig_file}


@pytest.mark.parametrize(
    ("name", "joins_directory", "joins_file"),
    [
        ("walk/walk_1.db3", True, False),
        ("walk/out.db3", True, False),
        ("walk/metadata.yaml", True, False),
        ("walk/walk_0.db3-wal", True, True),
        ("walk/objects.jsonl", False, False),
        ("walk/masks/walk_1.db3", False, False),
        ("walk_1.db3", False, False),
    ],
)
def test_would_read_accepts_only_future_parts(name, joins_directory, joins_file, tmp_path):
    part = write_part(tmp_path / "walk/walk_0.db3", 0)
    (tmp_path / "link").symlink_to(part.parent)
    assert Recording(tmp_path / "link").would_read(tmp_path / name) == joins_directory
    assert Recording(part).would_read(tmp_path / name) == joins_file
