import cv2
import numpy as np
import OpenEXR
import pytest

from helpers.calibration_files import (
    format_viewer_metadata,
)
from helpers.frames import (
    assert_numbered,
)
from helpers.image_directories import (
    CAMERA,
    DEPTH,
    RGB,
    RIG,
    assert_millimetres,
    read_first_frame,
    write_files,
)
from rgbd_saliency.calibration.depth import convert_to_metres
from rgbd_saliency.stream import ImageFolder, SaliencyError


def test_read_depth_accepts_grey_with_three_channels(tmp_path):
    grey = (DEPTH // 16).astype(np.uint8)
    (frame,) = ImageFolder(write_files(tmp_path, {"rgb/a.png": RGB, "depth/a.png": np.dstack([grey] * 3)})).frames()
    np.testing.assert_array_equal(frame.depth, grey)


@pytest.mark.parametrize("content", [b"", b"not an image"])
def test_read_depth_names_a_damaged_file(content, tmp_path):
    (write_files(tmp_path, {"rgb/a.png": RGB, "depth/a.png": DEPTH}) / "depth/a.png").write_bytes(content)
    with pytest.raises(SaliencyError, match=r"a\.png is damaged"):
        list(ImageFolder(tmp_path).frames())


@pytest.mark.parametrize(
    ("array", "scale"),
    [
        (DEPTH, None),
        (DEPTH.astype(">u2")[None], None),
        (DEPTH.astype(np.int64)[..., None], None),
        (DEPTH / 1000, None),
        (np.asfortranarray(DEPTH, np.float32), 0.001),
        (DEPTH * 10, 0.0001),
    ],
)
def test_read_depth_accepts_npy_shapes_and_types(array, scale, tmp_path):
    write_files(tmp_path, {"rgb/a.png": RGB, "depth/a.png": RGB})  # the image is a preview
    np.save(tmp_path / "depth/a.npy", array)
    np.save(tmp_path / "depth/intrinsics.npy", np.eye(3))
    (frame,) = ImageFolder(tmp_path, scale).frames()
    np.testing.assert_allclose(convert_to_metres(frame.depth, frame.depth_scale), DEPTH / 1000, rtol=1e-6)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (DEPTH.astype(float), "`depth_scale=0.001`"),
        (np.stack([DEPTH] * 5), "one depth image per file"),
        (np.array([{"depth": 1}]), "not a numeric array"),
        (cv2.applyColorMap(RGB[..., 0], cv2.COLORMAP_JET), "colourised"),
    ],
)
def test_read_depth_rejects_invalid_npy(array, message, tmp_path):
    np.save(write_files(tmp_path, {"a.color.png": RGB}) / "a.depth.npy", array)
    with pytest.raises(SaliencyError, match=message):
        list(ImageFolder(tmp_path).frames())


def test_read_depth_names_a_dangling_symlink(tmp_path):
    (write_files(tmp_path, {"a.color.png": RGB}) / "a.depth.png").symlink_to("missing")
    with pytest.raises(SaliencyError, match=r"a\.depth\.png does not exist"):
        list(ImageFolder(tmp_path).frames())


@pytest.mark.parametrize("byte_order", "<>")
def test_read_depth_reads_pgm_in_either_byte_order(byte_order, tmp_path):
    pgm = b"P5\n# comment\n64 48\n65535\n" + DEPTH.astype(f"{byte_order}u2").tobytes()
    assert_numbered(ImageFolder(write_files(tmp_path, {"rgb/0.png": RGB, "depth/0.pgm": pgm})).frames(), [0])


@pytest.mark.parametrize("factors", [{"R": 1}, {"R": 1, "G": 0, "B": 0}, {"Z": 1, "R": 3}, {"ViewLayer.Depth.V": 1}])
def test_read_depth_selects_the_exr_depth_channel(factors, tmp_path):
    write_files(tmp_path, {"0.color.png": RGB})
    channels = {name: np.float32(DEPTH / 1000 * factor) for name, factor in factors.items()}
    OpenEXR.File({"type": OpenEXR.scanlineimage}, channels).write(str(tmp_path / "0.depth.exr"))
    frame, notices = read_first_frame(tmp_path)
    assert_millimetres(frame, DEPTH)
    assert "assumed to be in metres" in notices


def test_image_folder_reads_a_viewer_snapshot(tmp_path):
    depth_camera = RIG.depth.resize(32, 24)
    files = {"a_Color.png": RGB, "a_Depth.png": RGB[::2, ::2], "a_Depth.raw": DEPTH[::2, ::2].tobytes()}
    files["a_Color_metadata.csv"] = format_viewer_metadata("Color", CAMERA)
    files["a_Depth_metadata.csv"] = format_viewer_metadata("Depth", depth_camera)
    frame, notices = read_first_frame(write_files(tmp_path, files))
    np.testing.assert_array_equal(frame.depth, DEPTH[::2, ::2])
    assert (frame.rig.colour.fx, frame.rig.depth.fx) == (CAMERA.fx, depth_camera.fx)
    assert "baseline of 0" in notices
