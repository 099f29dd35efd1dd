import pytest

from helpers.videos import decode_video, write_indexed_video


@pytest.mark.parametrize(
    ("arguments", "expected_status", "message"),
    [
        ("--camera demo --segment 5", 2, "--video FILE"),
        ("--camera demo --segment 5 --video rtsp://user:secret@127.0.0.1/a", 2, "--video FILE"),
        ("--camera demo --segment nan --video a.mp4", 2, "positive"),
        ("--camera demo --virtual-device /dev/video987", 2, "--virtual-camera"),
        ("--camera demo --video ftp://user:secret@127.0.0.1/a", 1, "ftp is not supported"),
        ("--camera demo --video srt://127.0.0.1:1?passphrase=secret", 1, "10 to 79"),
        ("--camera demo --camera demo --video rtmp://127.0.0.1/live/secret", 1, "one source"),
        ("--camera user:secret@127.0.0.1/a", 1, "no camera"),
        ("--camera 987 --emitter", 2, "RealSense"),
        ("--bag rtsp://user:secret@127.0.0.1/a", 2, "--input"),
        ("--input rtsp://user:secret/secret@127.0.0.1/a", 1, "%2F"),
        ("--input rtsp://127.0.0.1/secret --loop", 1, "live stream"),
        ("--input . ", 2, "--images"),
        ("--input a.bag", 2, "--bag"),
        ("--input a.mp4 --camera 987", 2, "Name one source"),
        ("--input a.mp4 --fps 30", 2, "--fps"),
        ("--input a.mp4 --video a.mp4 --overwrite", 1, "would replace the input"),
    ],
)
def test_stream_rejects_invalid_video_options(arguments, expected_status, message, command, tmp_path):
    write_indexed_video(tmp_path / "a.mp4", 1)
    status, output = command("stream", *arguments.split())
    assert (status, message in output, "secret" in output) == (expected_status, True, False), output


def test_stream_continues_segments_after_restart(command, tiny_model_path, tmp_path):
    write_indexed_video(tmp_path / "in.mp4", 8)
    options = "--input", "in.mp4", "--model", tiny_model_path, "--video", "out/a.mp4", "--segment", 0.01
    for extra_options in ([], ["--overwrite"]):
        status, output = command("stream", *options, *extra_options)
        assert (status, "Wrote the video segments out/a-NNNNNN.mp4" in output) == (0, True), output
    frame_counts = {path.name: len(decode_video(path)) for path in (tmp_path / "out").iterdir()}
    assert frame_counts == {"a-000001.mp4": 6, "a-000002.mp4": 2, "a-000003.mp4": 6, "a-000004.mp4": 2}
