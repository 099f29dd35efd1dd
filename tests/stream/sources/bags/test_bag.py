import re

import pytest

from helpers.frames import (
    SMALL_RIG,
    assert_numbered,
    create_numbered_pair,
)
from rgbd_saliency.benchmarks.ros_bag import RosBag
from rgbd_saliency.stream import Recording, SaliencyError

PAIRS = [create_numbered_pair(index) for index in range(12)]


def test_recording_rejects_missing_listed_part(tmp_path):
    with RosBag(tmp_path / "walk", "db3") as bag:
        bag.write_camera(SMALL_RIG, PAIRS[:1])
    metadata = tmp_path / "walk/metadata.yaml"
    metadata.write_text(
        re.sub(r"(?m)^ *- walk.*\n", lambda line: line[0] + line[0].replace("walk", "lost"), metadata.read_text())
    )
    with pytest.raises(SaliencyError, match=r"lists lost.*missing"):
        Recording(tmp_path / "walk")


def test_bag_suggests_mcap_recover_for_truncated_file(tmp_path):
    with RosBag(tmp_path / "walk", "mcap") as bag:
        bag.write_camera(SMALL_RIG, PAIRS)
    (tmp_path / "truncated.mcap").write_bytes(next(tmp_path.glob("walk/*.mcap")).read_bytes()[:-500])
    with pytest.raises(SaliencyError, match="mcap recover"):
        Recording(tmp_path / "truncated.mcap")


@pytest.mark.integration
@pytest.mark.parametrize(("container", "zstd"), [("bag", None), ("bag-lz4", None), ("db3", None), ("mcap", "STORAGE")])
def test_bag_yields_frames_before_corrupt_chunk(container, zstd, tmp_path):
    with RosBag(tmp_path / "walk.bag", container, zstd) as bag:
        bag.write_camera(SMALL_RIG, map(create_numbered_pair, range(400)))
    path = next(tmp_path.rglob(f"*/*.{container}"), tmp_path / "walk.bag")
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 30_000] = bytes(30_000)
    path.write_bytes(data)
    frames = []
    with pytest.raises(SaliencyError, match="is unreadable after"):
        frames.extend(Recording(tmp_path / "walk.bag").frames())
    assert 100 < len(frames) < 300
    assert_numbered(frames[:100], range(100))
