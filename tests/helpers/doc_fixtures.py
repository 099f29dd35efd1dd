"""The files and cameras that the manual's commands name."""

import re
import shutil
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from helpers.board_scene import TRUE_RIG, render_board_view
from helpers.frames import (
    SMALL_RIG,
    create_numbered_pair,
    record_with_sdk,
    synchronise_pairs,
    write_image,
    write_labelled_scene,
)
from helpers.manual import ROOT, find_code_blocks
from helpers.plugged_camera import PluggedCamera
from helpers.tiny_model import create_tiny_model, save_model
from helpers.training_sets import write_instance_set, write_shipped_sets
from helpers.videos import write_indexed_video
from rgbd_saliency.benchmarks.ros_bag import RosBag
from rgbd_saliency.calibration.files import write_calibration
from rgbd_saliency.calibration.targetless.edge_fit import rotate_rig
from rgbd_saliency.stream.sources.demo.scene import Scene, create_d435_like_rig


def write_ros_bag(path, container, seconds):
    with RosBag(path, container) as bag:
        bag.write_camera(SMALL_RIG, [create_numbered_pair(0)] * round(30 * seconds))


def write_saved_maps(path):
    shutil.copytree(write_labelled_scene(Path("RGBD_for_test/SIP"), 2) / "GT", path / "SIP")


def write_external_model(path):
    model = create_tiny_model(activation="Identity")
    model.ClearField("metadata_props")
    save_model(model, path)


def copy_shipping_script(path):
    shutil.copy(ROOT / path, path)
    for package in ("models", "engines"):
        Path(package, "shipped").mkdir(parents=True)


def write_t2t_weights(path):
    import torch

    from helpers.t2t_weights import create_official_tensors

    torch.save({name: tensor / 50 for name, tensor in create_official_tensors().items()}, path)


FILE_WRITERS = {
    r"--bag (walk\.bag) --start 1:30": lambda path: write_ros_bag(path, "bag", 91),
    r"--bag (walk\.bag)": lambda path: write_ros_bag(path, "bag", 0.2),
    r"--bag (rosbag2_walk)": lambda path: write_ros_bag(path, "db3", 0.2),
    r"--int8 (walk\.db3)": lambda path: record_with_sdk(
        path, SMALL_RIG, synchronise_pairs(map(create_numbered_pair, range(9)))
    ),
    r"--bag (kitchen\.db3)": lambda path: record_with_sdk(
        path, SMALL_RIG, synchronise_pairs(map(create_numbered_pair, range(12)))
    ),
    r"--config (\S+)": lambda path: path.write_text(find_code_blocks("toml")["service-1"].replace("serve = true", "")),
    r"--camera-pose (\S+)": lambda path: shutil.copy(ROOT / "tests/fixtures/camera-pose-1.json", path),
    r"--instances --data (\S+)": lambda path: write_instance_set(path, ["kitchen-1", "office-1"]),
    r"--input (clip\.mp4)": write_indexed_video,
    r"--maps (\S+)": write_saved_maps,
    r"--(?:images|data|validate) (\S+)": lambda path: write_labelled_scene(path, 4),
    r"--data-root (\S+)": write_shipped_sets,
    r"--calibration (rig\.json)": lambda path: write_calibration(path, create_d435_like_rig(96, 72)),
    r"--background (\S+\.jpg)": lambda path: write_image(path, create_numbered_pair(0)[0]),
    r"(?:--model|ship_model\.py) (runs/model\.safetensors)": lambda path: shutil.copy(
        ROOT / "models/shipped/hct-lite.safetensors", path
    ),
    r"python (scripts/ship_model\.py)": copy_shipping_script,
    r"--model (external\.onnx)": write_external_model,
    r"--encoder-weights (\S+)": write_t2t_weights,
}


def write_input_files(line):
    """Writes the inputs that `line` names into the working directory, unless an earlier command has written them."""
    for pattern, write_file in FILE_WRITERS.items():
        for path in map(Path, re.findall(pattern, line)):
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                write_file(path)


@cache
def render_views(shows_board, size):
    if shows_board:
        rng = np.random.default_rng(7)
        return TRUE_RIG, [view for _ in range(40) for view in [render_board_view(rng)] * 4]
    scene = Scene(*size)
    return scene.rig, [scene.render(seconds) for seconds in range(3)]


@contextmanager
def connect_cameras(line, context):
    resolution = re.search(r"--resolution (\d+)x(\d+)", line)
    size = tuple(map(int, resolution.groups())) if resolution else (640, 480) if "calibrat" in line else (128, 96)
    rig, views = render_views(" solve " in line, size)
    rig = rotate_rig(rig, (0, 1, 0)) if " refine " in line else rig

    def get_images(tick):
        view = views[tick % len(views)]
        return [("depth", view.depth, tick), ("color", view.rgb, tick)]

    with ExitStack() as stack:
        for serial in re.findall(r"realsense:(\d+)", line) or ["012345"]:
            camera = PluggedCamera(rig, get_images, serial, 0.04 if "calibrat" in line else 0.01, context)
            camera.add_option("depth", "visual_preset", 0, 5, 0)
            stack.enter_context(camera)
        yield
