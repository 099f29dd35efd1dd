import cv2
import numpy as np
import pytest
from PIL import Image

from helpers.frames import NumberedSource, create_numbered_pair, write_image
from rgbd_saliency.benchmarks.ros_bag import RosBag
from rgbd_saliency.stream import DemoCamera, Frame, ImageFolder, Recording, SaliencyError, SaliencyStream
from rgbd_saliency.stream.sinks import MaskFolder
from rgbd_saliency.training.adaptation.mask_files import match_mask_files, read_mask_file

RGB, DEPTH = create_numbered_pair(0)
OBJECT = np.pad(np.ones((16, 32), np.uint8), 16)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    for stem in ("Desk_0001", "Desk_0002", "Desk_0010", "a-1", "a_01"):
        write_image(directory / f"rgb/{stem}.jpg", RGB)
        write_image(directory / f"depth/{stem}.png", DEPTH)
    return ImageFolder(directory, 0.001)


def match_names(directory, source, *names):
    for name in names:
        (directory / name).touch()
    return {path.name: source.get_frame_name(index) for index, path in match_mask_files(directory, source).items()}


@pytest.mark.parametrize(
    "name",
    [
        "Desk_0002.png",
        "DESK_0002.PNG",
        "Desk_0002.jpg.png",
        "desk_0002_mask.bmp",
        "mask-desk 2.tif",
        "Desk_0002.gt.png",
    ],
)
def test_matching_accepts_name_variants(name, source, tmp_path):
    assert match_names(tmp_path, source, name) == {name: "Desk_0002"}


def test_matching_prefers_exact_stem_and_reports_stray_images(source, tmp_path, caplog):
    strays = "Thumbs.db", "._Desk_0001.png", "notes.txt", "Desk_0001.xcf", "legend.png"
    assert match_names(tmp_path, source, "a_01.png", *strays) == {"a_01.png": "a_01"}
    assert "Ignoring 1 of 2 images" in caplog.text
    assert "legend.png" in caplog.text


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["notes.txt"], "has no images"),
        (["other.png"], r"such as other.png, matches a frame.* as in a-1\.png"),
        (["Desk_0001.png", "Desk_0001_mask.png"], "could be the mask of 'Desk_0001'. Remove one"),
        (["A1.png"], "could be the mask of 'a-1' or 'a_01'"),
    ],
)
def test_matching_names_the_cause_of_failure(names, message, source, tmp_path):
    with pytest.raises(SaliencyError, match=message):
        match_names(tmp_path, source, *names)


def test_matching_rejects_camera(tmp_path):
    with pytest.raises(SaliencyError, match="needs a recording or an image directory"):
        match_mask_files(tmp_path, DemoCamera())


def test_matching_follows_mask_folder_names_for_bag(tmp_path, tiny_model_path, caplog):
    with RosBag(tmp_path / "walk.bag", "bag") as bag:
        bag.write_camera(NumberedSource(0).rig, [create_numbered_pair(number) for number in range(3)])
    SaliencyStream(tmp_path / "walk.bag", tiny_model_path, sinks=[MaskFolder(tmp_path / "masks")]).run()
    (tmp_path / "masks/000000.png").unlink()
    write_image(tmp_path / "masks/000002.png", OBJECT)
    mask_files = match_mask_files(tmp_path / "masks", Recording(tmp_path / "walk.bag"))
    assert {index: path.name for index, path in mask_files.items()} == {1: "000001.png", 2: "000002.png"}
    assert "1 of 2 masks, such as 000001.png, are a model's unedited output" in caplog.text


def create_palette_image(indexes, *colours):
    image = Image.fromarray(indexes)
    image.putpalette([value for colour in colours for value in colour])
    return image


TWO_LABELS = OBJECT * np.uint8(1 + (np.arange(64) > 30))
IMAGES = {
    "0-1.png": Image.fromarray(OBJECT),
    "0-255.png": Image.fromarray(255 * OBJECT),
    "one-bit.png": Image.fromarray(OBJECT > 0),
    "16-bit.png": Image.fromarray(65535 * OBJECT.astype(np.uint16)),
    "16-bit-labels.png": Image.fromarray(TWO_LABELS.astype(np.uint16)),
    "float.tif": Image.fromarray(OBJECT.astype(np.float32)),
    "palette.png": create_palette_image(TWO_LABELS, (0, 0, 0), (0, 0, 128), (255, 255, 0)),
    "grey-palette.png": create_palette_image(1 - OBJECT, (255, 255, 255), (0, 0, 0)),
    "white.bmp": Image.fromarray(255 * OBJECT).convert("RGB"),
    "white.jpg": Image.fromarray(255 * OBJECT),
    "red.png": Image.fromarray(OBJECT[..., None] * np.uint8([255, 0, 0])),
    "red-ids.png": Image.fromarray(TWO_LABELS[..., None] * np.uint8([1, 0, 0])),
    "opaque.png": Image.fromarray(255 * OBJECT).convert("RGBA"),
    "cut-out.png": Image.fromarray(np.dstack([RGB, 255 * OBJECT])),
    "black-layer.png": Image.fromarray(np.dstack([0 * OBJECT, 100 * OBJECT])),
    "double-size.png": Image.fromarray(255 * OBJECT.repeat(2, 0).repeat(2, 1)),
}


@pytest.mark.parametrize("name", IMAGES)
def test_reading_gives_same_mask_for_each_encoding(name, tmp_path, caplog):
    IMAGES[name].save(tmp_path / name)
    mask = cv2.resize(read_mask_file(tmp_path / name, RGB), (64, 48))
    np.testing.assert_allclose(mask, 255.0 * OBJECT, atol=2)
    assert not caplog.text


def test_reading_keeps_low_probabilities_of_model_output(tmp_path, tiny_model_path):
    frames = [Frame(RGB // 2, None)]
    (result,) = SaliencyStream(frames, tiny_model_path, sinks=[MaskFolder(tmp_path)])
    assert 0 < result.saliency.max() < 128
    np.testing.assert_array_equal(read_mask_file(tmp_path / "000000.png", RGB), result.saliency)


@pytest.mark.parametrize(
    ("name", "image", "message"),
    [
        ("square.png", OBJECT[:, :48], "square.png: The mask is 48x48.*aspect ratio"),
        ("photograph.png", RGB // 2 + 1, "photograph.png.* no black pixel"),
        ("photograph.jpg", RGB, "photograph.jpg: It is a JPEG"),
    ],
)
def test_reading_names_the_cause_of_failure(name, image, message, tmp_path):
    write_image(tmp_path / name, image)
    with pytest.raises(SaliencyError, match=message):
        read_mask_file(tmp_path / name, RGB)


def test_reading_warns_of_inverted_mask(tmp_path, caplog):
    write_image(tmp_path / "0.png", 255 - 255 * OBJECT)
    read_mask_file(tmp_path / "0.png", RGB)
    assert "If it is inverted" in caplog.text
