"""The shipped models on frames of real depth cameras. None of these frames was trained on."""

import cv2
import numpy as np
import pytest

from helpers.frames import read_bottle_rig, record_with_sdk, synchronise_pairs
from rgbd_saliency.stream import Detector, SaliencyStream
from rgbd_saliency.stream.sources.images.image_files import read_colour, read_depth
from rgbd_saliency.training.datasets import find_labelled_pairs

pytestmark = [pytest.mark.integration, pytest.mark.parametrize("model", ["hct-nano", "hct-lite", "tffm-lite"])]

# (x, y) in the colour frames of `bottle`
TABLE_ITEMS = {
    "can": (445, 60),
    "bottle": (465, 250),
    "green block": (385, 268),
    "brush": (390, 318),
    "blue block": (660, 280),
    "yellow block": (692, 310),
}
# The green block is half hidden behind the bottle. The model card lists these failures.
KNOWN_MISSES = {"hct-nano": {"green block", "blue block"}, "hct-lite": set(), "tffm-lite": {"green block"}}


def test_table_recording_marks_items_and_not_tablecloth(model, recordings, start, tmp_path):
    directory = recordings / "bottle"
    pairs = [
        (read_colour(directory / f"color_camera_image_{n}.png"), read_depth(directory / f"depth_camera_image_{n}.png"))
        for n in (200, 201)
    ]
    record_with_sdk(tmp_path / "table.db3", read_bottle_rig(directory), synchronise_pairs(pairs))
    process = start("run_stream.py", "--bag", "table.db3", "--model", model, "--masks", "masks")
    stderr = process.communicate(timeout=300)[1]
    assert process.returncode == 0, stderr
    for name in ("000000.png", "000001.png"):
        mask = cv2.imread(str(tmp_path / "masks" / name), cv2.IMREAD_GRAYSCALE) > 127
        assert {item for item, (x, y) in TABLE_ITEMS.items() if not mask[y, x]} <= KNOWN_MISSES[model]
        assert mask.mean() < (0.16 if model == "hct-nano" else 0.12)  # it also marks the window frame


def test_office_recording_marks_backpack_and_not_wall(model, office_bag):
    with SaliencyStream(office_bag, model) as stream:
        mask = next(iter(stream)).saliency > 127
    assert mask[300:400, 250:350].mean() > 0.9
    assert not mask[:380, :200].any()


def test_boundaries_are_stronger_at_contacts_than_inside_objects(model, extract_dataset):
    detector, directory = Detector(model, outputs="boundaries"), extract_dataset("Cameras-val")
    kernel, contact_levels, interior_levels = np.ones((3, 3), np.uint8), [], []
    for pair in find_labelled_pairs(directory):
        if "-osd-" in pair.colour_file.name:
            ids = cv2.imread(str(directory / f"instances/{pair.colour_file.stem}.png"), cv2.IMREAD_GRAYSCALE)
            frame, _ = pair.read()
            boundaries = detector.predict(frame.rgb, frame.depth).boundaries
            is_contact = (ids > 0) & (cv2.dilate(ids, kernel) > ids)
            contact_levels.append(boundaries[is_contact])
            interior_levels.append(boundaries[(ids > 0) & ~is_contact])
    min_ratio = 4 if model == "hct-nano" else 5
    assert np.concatenate(contact_levels).mean() > min_ratio * np.concatenate(interior_levels).mean()
