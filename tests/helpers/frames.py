"""Frames, directories and recordings of known content."""

import json
import threading
import time
from pathlib import Path

import cv2
import numpy as np

from rgbd_saliency.benchmarks.software_camera import SoftwareCamera, synchronise_pairs
from rgbd_saliency.stream import Frame, Intrinsics, Rig, Sink, Source
from rgbd_saliency.stream.sources.demo.scene import Scene, create_d435_like_rig

SMALL_RIG = create_d435_like_rig(64, 48)


def create_numbered_pair(number, width=64, height=48):
    """Colour and millimetre depth unlike any other number's. `decode_frame_number` reverses it."""
    random = np.random.default_rng(number)
    rgb = cv2.resize(random.integers(0, 256, (6, 8, 3), np.uint8), (width, height))
    rgb[0, 0] = np.frombuffer(number.to_bytes(3, "big"), np.uint8)
    return rgb, cv2.resize(random.integers(500, 4000, (6, 8), np.uint16), (width, height))


def decode_frame_number(rgb):
    return int.from_bytes(rgb[0, 0].tobytes(), "big")


class NumberedSource(Source):
    def __init__(self, count, rig=SMALL_RIG, continuous=True):
        self.length, self.rig, self.continuous = count, rig, continuous

    def frames(self):
        for number in range(self.length):
            pair = create_numbered_pair(number, self.rig.colour.width, self.rig.colour.height)
            yield Frame(*pair, rig=self.rig, timestamp=number / 30)


class ManualSource(Source):
    """A live source that gives a frame for each `crank`."""

    live, frame_period = True, 0.01

    def __init__(self):
        self.crank, self.frame_count, self.stopped = threading.Semaphore(0), 0, False

    def frames(self):
        while self.crank.acquire() and not self.stopped:
            yield Frame(*create_numbered_pair(self.frame_count))
            self.frame_count += 1

    def interrupt(self):
        self.stopped = True
        self.crank.release()


class CollectingSink(Sink):
    def __init__(self, delay=0.0, full_after=None):
        self.frames, self.closed, self.delay, self.full_after = [], False, delay, full_after

    def write(self, result):
        time.sleep(self.delay)
        if len(self.frames) == self.full_after:
            raise OSError(28, "No space left on device")
        self.frames.append(result.frame)

    def close(self):
        self.closed = True


def list_package_threads():
    return [thread.name for thread in threading.enumerate() if thread.name.startswith("saliency-")]


def compute_iou(mask, truth):
    mask, truth = mask > 127, truth > 127
    return (mask & truth).sum() / (mask | truth).sum()


def write_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imencode(path.suffix, image[..., ::-1] if image.ndim == 3 else image)[1].tofile(path)


def write_labelled_scene(directory, count):
    scene = Scene(96, 72)
    for number in range(count):
        view = scene.render(number)
        write_image(directory / f"RGB/{number}.png", view.rgb)
        write_image(directory / f"depth/{number}.png", (view.true_depth * 1000).astype(np.uint16))
        write_image(directory / f"GT/{number}.png", view.true_mask)
    return directory


def record_with_sdk(path, rig, pushes, **camera_options):
    return SoftwareCamera(rig, **camera_options).record(path, pushes)


def assert_same_rig(actual, reference):
    np.testing.assert_allclose(actual.pose, reference.pose, atol=2e-6)
    for first, second in ((actual.colour, reference.colour), (actual.depth, reference.depth)):
        assert (first.width, first.height) == (second.width, second.height)
        np.testing.assert_allclose(first.matrix, second.matrix, atol=1e-3)
        np.testing.assert_allclose(first.coefficients, second.coefficients, atol=1e-6)


def compute_angle_degrees(first, second):
    return np.degrees(np.linalg.norm(cv2.Rodrigues(np.array(first.rotation) @ np.transpose(second.rotation))[0]))


def assert_numbered(frames, numbers, width=64, height=48):
    """That the frames hold the pairs of these numbers, bit for bit."""
    for frame, number in zip(frames, numbers, strict=True):
        rgb, depth = create_numbered_pair(number, width, height)
        np.testing.assert_array_equal(frame.rgb, rgb)
        np.testing.assert_array_equal(frame.depth, depth)


def align_with_sdk(rig, depth, depth_scale=0.001):
    """Raw depth units, as `rs.align` leaves them."""
    camera = SoftwareCamera(rig, depth_scale)
    (frameset,) = camera.create_framesets([(np.zeros((rig.colour.height, rig.colour.width, 3), np.uint8), depth)])
    return np.array(camera.sdk.align(camera.sdk.stream.color).process(frameset).get_depth_frame().get_data())


def read_bottle_rig(directory: Path):
    def read(name):
        file = cv2.FileStorage(str(directory / f"{name}_camera.yaml"), cv2.FILE_STORAGE_READ)
        width, height, *rest = (
            file.getNode("intrinsics").getNode(key).real() for key in ("width", "height", "f_u", "f_v", "pp_x", "pp_y")
        )
        return Intrinsics(int(width), int(height), *rest), file.getNode("camera2world_pose").mat()

    (colour, _), (depth, pose) = read("color"), read("depth")
    return Rig(colour, depth, pose[:3, :3], pose[:3, 3])


def record_pointing(recordings: Path, path):
    """The aligned `pointing` frames as a raw recording, their depth moved into the depth camera of `office`."""
    from rgbd_saliency.calibration.align import align_depth
    from rgbd_saliency.stream.sources import ImageFolder, Recording

    office = Recording(next((recordings / "office").glob("*.bag"))).rig
    matrix = json.loads((recordings / "pointing/cam_params_realsense.json").read_text())["intrinsic_matrix"]
    colour = Intrinsics(640, 480, matrix[0], matrix[4], matrix[6], matrix[7])
    back = np.transpose(office.rotation)
    reverse = Rig(office.depth, colour, back, -back @ office.translation)
    pairs = (
        (frame.rgb, np.rint(align_depth(frame.depth, reverse) * 1000).astype(np.uint16))
        for frame in ImageFolder(recordings / "pointing").frames()
    )
    return record_with_sdk(
        path, Rig(colour, office.depth, office.rotation, office.translation), synchronise_pairs(pairs)
    )
