import io
import json

import cv2
import numpy as np
import pytest
from PIL import Image

from helpers.served import create_frame
from rgbd_saliency.stream import Detector, Look
from rgbd_saliency.stream.sinks.web.messages import Preview, _reduce_image


def split_message(message):
    end = 4 + int.from_bytes(message[:4], "big")
    return json.loads(message[4:end]), message[end:]


@pytest.mark.parametrize("look", [Look("heat", 0.2, threshold=0.3), Look("cutout", 0.7)])
def test_cutout_message_has_alpha_of_cutout_style(look, tiny_model_path):
    frame = create_frame((32, 24, 96, 72))
    result = Detector(tiny_model_path, "cpu", outputs=(), look=look).predict(frame.rgb, frame.depth)
    header, images = split_message(Preview(1, result, 0).encode_message("cutout", 1))
    colour, alpha = (Image.open(io.BytesIO(part)) for part in (images, images[header["jpeg_bytes"] :]))
    expected = result.draw(look if look.style == "cutout" else Look("cutout", threshold=0.3))
    np.testing.assert_array_equal(np.array(alpha.convert("RGBA"))[..., 3], expected[..., 3])
    assert np.abs(np.array(colour, int) - frame.rgb).mean() < 3
    assert not {"objects", "overlay", "picture"} & vars(result).keys()


def test_page_message_has_outline_of_each_object(tiny_model_path):
    frame = create_frame((60, 60, 160, 400), (60, 300, 400, 400), (480, 60, 600, 200), size=(640, 480))
    result = Detector(tiny_model_path, "cpu").predict(frame.rgb, frame.depth)
    header, _ = split_message(Preview(1, result, 0).encode_message("page", 2))
    labels = np.zeros((480, 640), np.uint16)
    for fields in header["objects"]:
        cv2.fillPoly(labels, [np.int32(outline) for outline in fields["outlines"]], fields["id"])
    assert len(header["objects"]) >= 2
    assert (labels != result.labels).sum() < 0.04 * np.count_nonzero(result.labels)


@pytest.mark.parametrize("reduction", [2, 3, 4])
def test_reduce_image_averages_fine_detail(reduction):
    stripes = np.tile(np.array([0, 200], np.uint8), (108, 96))
    reduced = _reduce_image(stripes, reduction)
    np.testing.assert_array_equal(reduced, np.full((108 // reduction, 192 // reduction), 100))
