import traceback

import pytest

from rgbd_saliency.support.errors import InputError
from rgbd_saliency.support.urls import MediaUrl, is_url

SCHEMES = ("rtsp", "rtmp", "srt", "udp")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("rtsp://secret:sec@ret@camera:554/secret?token=secret#secret", "rtsp://camera:554"),
        ("RTMP://[::1]/live/secret", "rtmp://[::1]"),
        ("rtmp://host/live playpath=secret", "rtmp://host"),
        ("srt://host:9000?streamid=#!::u=secret&passphrase=secret", "srt://host:9000"),
        ("udp://@:5000", "udp://:5000"),
    ],
)
def test_media_url_shows_only_scheme_host_and_port(text, expected):
    url = MediaUrl(text, SCHEMES)
    assert (str(url), repr(url), url.reveal()[4:]) == (expected, expected, text[4:])


@pytest.mark.parametrize(
    "text",
    [
        "rtsp://user:secret/1@host/a",
        "rtsp://secret:1234#5@host/a",
        "rtsp://user:a@secret?b@host/a",
        "rtsp://user:secret/a",
        "rtsp://user:[secret]@[host/a",
        "rtsp:/user:secret@host/a",
        "srt://host&passphrase=secret:9000",
        "srt://host?passphrase=secret",
        "ftp://user:secret@host/a",
    ],
)
def test_media_url_error_omits_url(text):
    with pytest.raises(InputError) as raised:
        MediaUrl(text, SCHEMES)
    assert "secret" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("value", ["C:/videos/a.mp4", "12:30.mp4", "realsense:012", None])
def test_is_url_rejects_paths_and_camera_names(value):
    assert not is_url(value)
