import numpy as np
import pytest

from rgbd_saliency.benchmarks.ros_bag import RosBag
from rgbd_saliency.stream import Recording


@pytest.fixture(params=["bag", "mcap"])
def bag(request, tmp_path):
    """A bag that is open for writing. `open_recording` and `replay_frames` close it first."""
    path = tmp_path / ("walk.bag" if request.param == "bag" else "walk")
    bag = RosBag(path, request.param).__enter__()

    def write_image(topic, pixels, encoding, frame_id="color", seconds=0.0):
        bag.write(topic, seconds, bag.create_image(bag.create_header(seconds, frame_id), pixels, encoding))

    def write_info(topic, camera, frame_id, **fields):
        """`fields` replace the message's defaults, under their ROS 2 names."""
        message = bag.create_camera_info(bag.create_header(0, frame_id), camera)
        for name, value in fields.items():
            if name == "roi":
                value = bag.create_message("sensor_msgs/RegionOfInterest", *value, False)
            elif len(name) == 1:
                name, value = name.upper() if bag.is_ros1 else name, np.ravel(value).astype(float)
            setattr(message, name, value)
        bag.write(topic, 0, message)

    def open_recording(**options):
        if bag.is_open:
            bag.is_open = bag.__exit__()
        return Recording(path, **options)

    def replay_frames(**options):
        return list(open_recording(**options).frames())

    bag.write_image, bag.write_info, bag.is_open = write_image, write_info, True
    bag.open_recording, bag.replay_frames = open_recording, replay_frames
    return bag
