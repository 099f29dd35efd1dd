from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from helpers.frames import NumberedSource, create_numbered_pair
from helpers.videos import create_indexed_image, decode_video, read_image_index
from rgbd_saliency.stream import Frame, SaliencyError, SaliencyStream
from rgbd_saliency.stream.look import STYLES, Look
from rgbd_saliency.stream.sinks import VideoFile, VideoSegments


@pytest.mark.parametrize("name", ["out.mp4", "new directory/12:30 é.MKV", "out.mov"])
def test_video_file_has_overlays_at_source_timestamps(name, tiny_model_path, tmp_path):
    times = [50.0, 50.1, 50.15, 50.6, 3.0, 3.2]
    frames = [Frame(*create_numbered_pair(number, 321, 241), timestamp=time) for number, time in enumerate(times)]
    results = list(SaliencyStream(frames, tiny_model_path, sinks=[VideoFile(tmp_path / name)]))
    video = decode_video(tmp_path / name)
    assert [time for time, _ in video] == pytest.approx([0, 0.1, 0.15, 0.6, 0.633, 0.833], abs=0.002)
    for (_, image), result in zip(video, results, strict=True):
        assert np.abs(image[:241, :321] - result.overlay.astype(int)).mean() < 3


def test_video_file_accepts_frames_of_other_sizes(tiny_model_path, tmp_path):
    frames = [Frame(*create_numbered_pair(0, *size)) for size in [(64, 48), (30, 90), (640, 480), (65, 48)]]
    SaliencyStream(frames, tiny_model_path, sinks=[VideoFile(tmp_path / "out.mp4")]).run()
    assert [image.shape for _, image in decode_video(tmp_path / "out.mp4")] == [(48, 64, 3)] * 4


@pytest.mark.integration
@pytest.mark.parametrize(("first", "width"), [("cutout", 64), ("panel", 192)])
def test_video_file_keeps_its_size_in_every_style(first, width, tiny_model_path, tmp_path):
    video = VideoFile(tmp_path / "out.mp4")
    for style in (first, *STYLES):
        video.write(*SaliencyStream(NumberedSource(1), tiny_model_path, look=Look(style)))
    video.close()
    assert [image.shape for _, image in decode_video(video.path)] == [(48, width, 3)] * (1 + len(STYLES))


def test_video_file_reduces_image_wider_than_h264_limit(tmp_path):
    video, image = VideoFile(tmp_path / "out.mp4"), np.zeros((30, 3 * 8192, 3), np.uint8)
    video.write(SimpleNamespace(picture=image, timestamp=0.0))
    video.close()
    assert [image.shape for _, image in decode_video(video.path)] == [(10, 8192, 3)]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
def test_video_file_reports_full_disk(name, tiny_model_path, tmp_path):
    (tmp_path / name).symlink_to("/dev/full")
    with pytest.raises(SaliencyError, match=r"Cannot write the video .* No space left"):
        SaliencyStream(NumberedSource(30), tiny_model_path, sinks=[VideoFile(tmp_path / name)]).run()


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
def test_video_file_stays_playable_at_any_size_limit(name, tmp_path):
    resource = pytest.importorskip("resource")
    limits, path, frame_counts = resource.getrlimit(resource.RLIMIT_FSIZE), tmp_path / name, []

    def write_video(size_limit):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
        try:
            with closing(VideoFile(path, overwrite=True)) as video:
                for number in range(40):
                    video.write(SimpleNamespace(picture=create_numbered_pair(number)[0], timestamp=number / 30))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    write_video(limits[0])
    full_size = path.stat().st_size
    for size_limit in [*range(0, full_size - 1500, full_size // 12), *range(full_size - 1500, full_size, 149)]:
        with pytest.raises(OSError, match="too large"):
            write_video(size_limit)
        frame_counts.append(len(decode_video(path)) if path.exists() and path.stat().st_size > 1000 else 0)
    assert frame_counts == sorted(frame_counts)
    assert (frame_counts[0], frame_counts[-1] >= 32) == (0, True)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_video_segments_contain_every_frame_and_keep_existing_files(suffix, tmp_path):
    (earlier_path := tmp_path / f"a[1]-000007.{suffix}").write_bytes(b"user data")
    with closing(VideoSegments(tmp_path / f"a[1].{suffix}", minutes=0.25 / 60, frame_period=0.1)) as video:
        (later_path := tmp_path / f"a[1]-000009.{suffix}").write_bytes(b"user data")
        for index in range(11):
            video.write(SimpleNamespace(picture=create_indexed_image(index), timestamp=50 + index / 10))
    assert earlier_path.read_bytes() == later_path.read_bytes() == b"user data"
    segments = [decode_video(path) for path in sorted(set(tmp_path.iterdir()) - {earlier_path, later_path})]
    indexes = [[read_image_index(image) for _, image in segment] for segment in segments]
    assert indexes == [[0, 1, 2], [3, 4], [5, 6, 7], [8, 9], [10]]
    assert [segment[0][0] for segment in segments] == [0] * 5
