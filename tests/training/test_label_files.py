import numpy as np
import pytest
from PIL import Image

from rgbd_saliency.support.errors import SaliencyError
from rgbd_saliency.training.label_files import read_labels

LABELS = np.kron([[0, 1, 0], [2, 0, 3]], np.ones((5, 7))).astype(np.uint8)
BLACK, WHITE, RED, GREEN = (0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 130, 0)  # red and green have the same grey


def create_palette_image(indexes, colours):
    image = Image.fromarray(indexes)
    image.putpalette(np.ravel(colours).tolist())
    return image


def create_colour_image(colours):
    return Image.fromarray(np.array(colours, np.uint8)[LABELS])


IMAGES = {
    "8-bit.png": Image.fromarray(LABELS * 85),
    "16-bit.png": Image.fromarray(np.array([0, 1, 256, 257], np.uint16)[LABELS]),
    "grey-alpha.png": Image.fromarray(LABELS).convert("LA"),
    "signed.tif": Image.fromarray(np.array([-1, 1, 2, 70000], np.int32)[LABELS]),
    "rgb.png": create_colour_image([BLACK, RED, GREEN, (0, 0, 1)]),
    "rgba.png": create_colour_image([(*WHITE, 0), (*RED, 255), (*GREEN, 255), (*BLACK, 255)]),
    "palette.png": create_palette_image(LABELS, [BLACK, RED, GREEN, WHITE]),
    "palette-repeated-colours.png": create_palette_image(LABELS, [BLACK, RED, RED, BLACK]),
    "palette-white-background.png": create_palette_image(LABELS, [WHITE, RED, GREEN, GREEN]),
    "palette-black-last.png": create_palette_image(3 - LABELS, [RED, GREEN, WHITE, BLACK]),
}


@pytest.mark.parametrize("name", IMAGES)
def test_read_labels_recovers_objects(name, tmp_path):
    IMAGES[name].save(tmp_path / name)
    labels = read_labels(tmp_path / name)
    np.testing.assert_array_equal(labels == 0, LABELS == 0)
    assert sorted(np.unique(labels[value == LABELS]).item() for value in range(4)) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("name", "image", "message"),
    [
        ("labels.jpg", Image.fromarray(LABELS), "is a JPEG"),
        ("labels.png", create_colour_image([WHITE, RED, GREEN, GREEN]), "no black pixel"),
        ("labels.png", Image.fromarray(np.arange(900, dtype=np.uint16).reshape(30, 30)), "899 distinct labels"),
    ],
)
def test_read_labels_rejects_image_without_exact_labels(name, image, message, tmp_path):
    image.save(tmp_path / name)
    with pytest.raises(SaliencyError, match=message):
        read_labels(tmp_path / name)


def test_read_labels_reports_truncated_file(tmp_path):
    IMAGES["palette.png"].save(path := tmp_path / "labels.png")
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(SaliencyError, match=r"labels\.png is damaged"):
        read_labels(path)
