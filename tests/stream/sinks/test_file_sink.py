import cv2
import numpy as np
import pytest

from helpers.frames import NumberedSource
from rgbd_saliency.stream import SaliencyError, SaliencyStream
from rgbd_saliency.stream.sinks import MaskFolder, VideoFile
from rgbd_saliency.stream.sinks.file_sink import encode_png
from rgbd_saliency.stream.sinks.object_lines import ObjectLines


@pytest.mark.parametrize(
    ("sink_class", "target", "file"),
    [(VideoFile, "a.mp4", "a.mp4"), (ObjectLines, "a.jsonl", "a.jsonl"), (MaskFolder, "", "000001.png")],
)
def test_file_sink_replaces_existing_file_only_with_overwrite(sink_class, target, file, tiny_model_path, tmp_path):
    early_sink = sink_class(tmp_path / target)
    (tmp_path / file).write_bytes(b"user data")
    with pytest.raises(SaliencyError, match="`overwrite=True`"):
        sink_class(tmp_path / target)
    with pytest.raises(SaliencyError, match="`overwrite=True`"):
        SaliencyStream(NumberedSource(3), tiny_model_path, sinks=[early_sink]).run()
    SaliencyStream(NumberedSource(0), tiny_model_path, sinks=[sink_class(tmp_path / target, overwrite=True)]).run()
    assert (tmp_path / file).read_bytes() == b"user data"
    SaliencyStream(NumberedSource(3), tiny_model_path, sinks=[sink_class(tmp_path / target, overwrite=True)]).run()
    assert b"user data" not in (tmp_path / file).read_bytes()


def test_file_sink_rejects_directory_as_file(tmp_path):
    with pytest.raises(SaliencyError, match="is a directory"):
        ObjectLines(tmp_path, overwrite=True)


@pytest.mark.parametrize("size", [(1, 1), (1, 7), (33, 21)])
@pytest.mark.parametrize(("channels", "dtype"), [((), "u1"), ((), "u2"), ((3,), "u1"), ((4,), "u1")])
def test_encode_png_matches_opencv_decoder(channels, dtype, size):
    image = np.random.default_rng(0).integers(np.iinfo(dtype).max + 1, size=(*size, *channels), dtype=dtype)[:, ::-1]
    decoded = cv2.imdecode(np.frombuffer(encode_png(image), np.uint8), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(
        decoded[..., [2, 1, 0, 3][: channels[0]]] if channels else decoded, image, strict=True
    )
