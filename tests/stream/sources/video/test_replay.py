import itertools
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import pytest

from helpers.videos import create_indexed_image, read_image_index, write_indexed_video, write_video
from rgbd_saliency.stream import Excerpt, Intrinsics, SaliencyError, SaliencyStream, VideoReplay
from rgbd_saliency.stream.sources import open_sources

B_FRAMES = {"x264-params": "b-adapt=0:bframes=2:scenecut=0"}


def list_indexes(frames):
    return [(frame.index, read_image_index(frame.rgb)) for frame in frames]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi", "flv", "h264"])
def test_video_replay_selects_exact_frames(suffix, tmp_path):
    path = write_indexed_video(tmp_path / f"a.{suffix}", options=B_FRAMES)
    for excerpt, expected in [
        (None, range(35)),
        (Excerpt(22, stride=4), range(22, 35, 4)),
        (Excerpt("2s", "2.3s"), range(20, 23)),
    ]:
        source = VideoReplay(path, excerpt=excerpt)
        frames = list(source.frames())
        assert list_indexes(frames) == list(zip(expected, expected, strict=True))
        assert [frame.timestamp for frame in frames] == pytest.approx([index / 10 for index in expected])
        assert (source.length, source.frame_period) == (len(expected), pytest.approx(0.1))


def test_video_replay_loops_with_increasing_indexes(tmp_path):
    source = VideoReplay(write_indexed_video(tmp_path / "a.mp4", 5), excerpt=Excerpt(3, loop=True))
    assert list_indexes(itertools.islice(source.frames(), 4)) == [(3, 3), (4, 4), (8, 3), (9, 4)]


def test_video_replay_keeps_variable_frame_rate(tmp_path):
    path = write_indexed_video(tmp_path / "a.mkv", 5, times=[7, 7.02, 7.5, 7.6, 9])
    frames = list(VideoReplay(path, excerpt=Excerpt("0.1s")).frames())
    assert [frame.timestamp for frame in frames] == pytest.approx([0.5, 0.6, 2])


def test_video_replay_skips_frames_that_an_edit_list_hides(tmp_path):
    path = write_indexed_video(tmp_path / "a.mp4", 5, times=[-0.2, -0.1, 0, 0.1, 0.2])
    assert list_indexes(VideoReplay(path).frames()) == [(0, 2), (1, 3), (2, 4)]


def test_video_replay_reads_concatenated_transport_streams(tmp_path):
    path = write_indexed_video(tmp_path / "a.ts", 12)
    path.write_bytes(2 * path.read_bytes())
    assert list_indexes(VideoReplay(path).frames()) == [(index, index % 12) for index in range(24)]


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_video_replay_applies_display_matrix(degrees, is_mirrored, tmp_path):
    image = np.zeros((48, 64, 3), np.uint8)
    image[:16, :32] = 255
    path = write_video(
        tmp_path / "a.mp4", [image], configure=lambda stream: stream.set_display_rotation(degrees, hflip=is_mirrored)
    )
    (frame,) = VideoReplay(path).frames()
    expected = np.rot90(image, degrees // 90)  # anticlockwise, like `degrees`
    np.testing.assert_array_equal(frame.rgb > 127, (expected[:, ::-1] if is_mirrored else expected) > 127)


def test_video_replay_applies_sample_aspect_ratio(tmp_path):
    path = write_indexed_video(tmp_path / "a.mp4", 1, options={"aspect": "3/2"})
    assert next(VideoReplay(path).frames()).rgb.shape == (48, 96, 3)


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv444p"])
@pytest.mark.parametrize("colour_range", ["tv", "pc"])
@pytest.mark.parametrize(("matrix", "red", "blue"), [("bt709", 0.2126, 0.0722), ("smpte170m", 0.299, 0.114)])
def test_video_replay_uses_colour_matrix_and_range(matrix, red, blue, colour_range, pixel_format, tmp_path):
    rgb = np.array([220, 60, 30])
    luma = rgb @ (red, 1 - red - blue, blue)
    yuv = np.array([luma, (rgb[2] - luma) / (2 - 2 * blue), (rgb[0] - luma) / (2 - 2 * red)])
    yuv = (
        yuv * (219 / 255, 224 / 255, 224 / 255) + (16, 128, 128)
        if colour_range == "tv"
        else yuv + np.array([0, 128, 128])
    )
    frame = av.VideoFrame(65, 49, pixel_format)  # odd sides
    for plane, value in zip(frame.planes, yuv, strict=True):
        plane.update(bytes([round(value)]) * plane.buffer_size)
    options = {"colorspace": matrix, "color_range": colour_range}
    path = write_video(
        tmp_path / "a.mkv",
        [frame],
        "ffv1",
        options=options,
        configure=lambda stream: setattr(stream.codec_context, "pix_fmt", pixel_format),
    )
    np.testing.assert_allclose(next(VideoReplay(path).frames()).rgb, np.broadcast_to(rgb, (49, 65, 3)), atol=3)


def test_video_replay_applies_calibration(tmp_path):
    path, intrinsics = write_indexed_video(tmp_path / "a.mp4", 1), Intrinsics(64, 48, 60, 60, 32, 24)
    assert next(VideoReplay(path, calibration=intrinsics).frames()).intrinsics == intrinsics


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"", "not a video"),
        (b"text" * 99, "not a video"),
        (b"ffconcat version 1.0\nfile b.mp4", "not a video"),
    ],
)
def test_video_replay_rejects_invalid_file(content, message, tmp_path):
    write_indexed_video(tmp_path / "b.mp4", 1)
    if content is not None:
        (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(SaliencyError, match=message):
        open_sources(tmp_path / "a.mp4")


def test_video_replay_reads_http_url_without_range_requests(tmp_path):
    write_indexed_video(tmp_path / "a.mkv")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.mkv?token=secret"
        (source,) = open_sources(url)
        assert (source.live, source.length, source.name) == (False, 35, f"http://127.0.0.1:{server.server_port}")
        assert list_indexes(VideoReplay(url, excerpt=Excerpt(33)).frames()) == [(33, 33), (34, 34)]
        server.shutdown()


def test_stream_command_reports_null_distances_for_video(command, tiny_model_path, tmp_path):
    image = np.zeros_like(create_indexed_image(0))
    image[12:36, 16:48] = 255, 0, 0
    write_video(tmp_path / "a.mp4", [image] * 3)
    status, output = command(
        "stream", "--input", "a.mp4", "--model", tiny_model_path, "--objects", "a.jsonl", "--threshold", 0.05
    )
    assert status == 0
    assert "3 ran without depth, as the source has only colour. Their distances are null." in output
    assert "max-skew" not in output
    objects = json.loads((tmp_path / "a.jsonl").read_text().splitlines()[-1])["objects"]
    assert {found["distance_m"] for found in objects} == {None}


def test_stream_rejects_recording_a_video(tiny_model_path, tmp_path):
    with pytest.raises(SaliencyError, match="a recording needs depth"):
        SaliencyStream(write_indexed_video(tmp_path / "a.mp4", 1), tiny_model_path, record=tmp_path / "a.db3")
