import io

import cv2
import numpy as np
import pytest
from PIL import Image

from rgbd_saliency.stream.sources.images.decoding import _decode_png_fast, decode_colour, decode_unchanged, parse_size
from rgbd_saliency.stream.sources.images.png_filters import unfilter_rgb
from rgbd_saliency.support.kernel_loading import preload_kernel

FILTERS = "FILTER_NONE", "FILTER_SUB", "FILTER_UP", "FILTER_AVG", "FILTER_PAETH", "ALL_FILTERS"


@pytest.fixture(autouse=True)
def use_fast_png_decoder(monkeypatch):
    monkeypatch.setattr("rgbd_saliency.stream.sources.images.decoding.MIN_FAST_PNG_PIXELS", 0)
    preload_kernel(unfilter_rgb).result()


def create_images(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 200, 2)
    rgb = cv2.resize(rng.integers(0, 256, (20, 20, 3), np.uint8), size)
    return rgb, cv2.resize(rng.integers(0, 65536, (20, 20), np.uint16), size)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", FILTERS)
def test_decode_is_lossless_for_each_png_filter(name, seed):
    rgb, depth = create_images(seed)
    options = [cv2.IMWRITE_PNG_FILTER, getattr(cv2, f"IMWRITE_PNG_{name}")]
    for stored, expected, decode in ((rgb[..., ::-1], rgb, decode_colour), (depth, depth, decode_unchanged)):
        data = cv2.imencode(".png", stored, options)[1]
        np.testing.assert_array_equal(decode(data), expected, strict=True)
        assert _decode_png_fast(data.data) is not None


@pytest.mark.parametrize("level_count", [4, 256])
def test_decode_colour_resolves_paeth_ties_as_libpng(level_count):
    noise = np.random.default_rng(0).integers(level_count, size=(200, 200, 3), dtype=np.uint8)
    data = cv2.imencode(".png", noise, [cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_PAETH])[1]
    np.testing.assert_array_equal(_decode_png_fast(data.data), noise[..., ::-1])


def test_decode_uses_opencv_while_the_kernel_compiles(monkeypatch):
    monkeypatch.setattr("rgbd_saliency.stream.sources.images.png_filters.is_kernel_loaded", lambda: False)
    data = cv2.imencode(".png", depth := create_images(0)[1])[1]
    assert _decode_png_fast(data.data) is None
    np.testing.assert_array_equal(decode_unchanged(data), depth, strict=True)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L"])
def test_decode_colour_reads_pillow_png_modes(mode):
    rgb = np.vstack(
        [np.zeros((8, 50, 3), np.uint8), cv2.resize(create_images(0)[0], (50, 40))]
    )  # filters change midway
    image, file = Image.fromarray(rgb).convert(mode), io.BytesIO()
    image.save(file, "png")
    np.testing.assert_array_equal(decode_colour(np.frombuffer(file.getvalue(), np.uint8)), image.convert("RGB"))


@pytest.mark.parametrize(
    ("image_format", "mode", "options"),
    [
        ("jpeg", "RGB", {"progressive": True, "comment": b"\xff\xc0 is no frame here"}),
        ("jpeg", "L", {}),
        ("bmp", "P", {}),
        ("webp", "RGB", {}),
        ("webp", "RGB", {"lossless": True}),
        ("webp", "RGB", {"exif": b"Exif\0\0II*\0"}),
        ("tiff", "RGB", {"compression": "tiff_lzw"}),
        ("tiff", "I;16B", {}),
        ("tiff", "F", {"big_tiff": True}),
    ],
)
def test_parse_size_reads_each_header_format(image_format, mode, options):
    Image.new(mode, (301, 7)).save(file := io.BytesIO(), image_format, **options)
    assert parse_size(file.getbuffer()) == (301, 7)
    assert decode_unchanged(np.frombuffer(file.getvalue(), np.uint8)).shape[:2] == (7, 301)
