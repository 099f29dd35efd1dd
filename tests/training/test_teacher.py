import shutil
from dataclasses import replace

import cv2
import pytest
import torch

from helpers.frames import compute_iou
from helpers.training_sets import write_scene_training_sets
from rgbd_saliency.engines.model_source import find_model_file
from rgbd_saliency.models.checkpoint import load_checkpoint
from rgbd_saliency.models.presets import PRESETS, create_network
from rgbd_saliency.training.datasets import find_labelled_pairs
from rgbd_saliency.training.processes import Process
from rgbd_saliency.training.scenes.bank import ImageBank
from rgbd_saliency.training.teacher import label_rooms

CPU = Process(torch.device("cpu"))


@pytest.fixture
def rooms(tmp_path):
    return find_labelled_pairs(write_scene_training_sets(tmp_path) / "rooms", reads_masks=False)


@pytest.mark.integration
def test_room_label_has_teacher_size_and_reaches_bank(rooms, tmp_path):
    teacher, labelled = load_checkpoint(find_model_file("hct-lite")), find_labelled_pairs(tmp_path / "labelled")[0]
    pairs = label_rooms([labelled, rooms[0]], teacher, tmp_path / "labels", CPU)
    assert pairs[0] == labelled
    assert cv2.imread(str(pairs[1].label_file)).shape[:2] == (256, 256)
    assert compute_iou(*ImageBank(pairs, 64, CPU.device).planes[:, 3].numpy()) > 0.6


def test_room_label_is_reused_until_its_inputs_change(rooms, tmp_path):
    teacher = create_network(replace(PRESETS["hct-nano"], size=32))

    def get_label_id(room):
        path = label_rooms([room], teacher, tmp_path / "labels", CPU)[0].label_file
        return path.name, path.stat().st_ino

    room = rooms[0]
    label_ids = [get_label_id(room)]
    assert get_label_id(room) == label_ids[0]
    label_ids += [get_label_id(replace(room, depth_scale=0.002)), get_label_id(replace(room, depth_file=None))]
    shutil.copy(rooms[1].colour_file, room.colour_file)
    label_ids.append(get_label_id(room))
    teacher.predict.bias.data += 1
    label_ids.append(get_label_id(room))
    assert len({name for name, _ in label_ids}) == 5
