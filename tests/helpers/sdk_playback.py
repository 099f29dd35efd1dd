"""Reference playback of a recording through the SDK."""

import threading

import pyrealsense2 as rs

from rgbd_saliency.calibration.rig import Rig, build_pose_from_columns
from rgbd_saliency.stream.sources.realsense.sdk import copy_frame, read_intrinsics


def play_with_sdk(path):
    """Returns the rig, the colour captures and the depth captures."""
    playback = rs.context().load_device(str(path)).as_playback()
    captures, started, stopped = [], threading.Event(), threading.Event()

    def handle_status(status):  # reading begins with the first sensor, and would skip the other's first images
        started.wait(10)
        if status == rs.playback_status.stopped:
            stopped.set()

    playback.set_real_time(False)
    playback.set_status_changed_callback(handle_status)
    sensors = playback.query_sensors()
    profiles = {profile.stream_type().name: profile for sensor in sensors for profile in sensor.get_stream_profiles()}
    pose = profiles["depth"].get_extrinsics_to(profiles["color"])
    cameras = (read_intrinsics(profiles[stream_type]) for stream_type in ("color", "depth"))
    rig = Rig.from_pose(*cameras, build_pose_from_columns(pose.rotation, pose.translation))
    for sensor in sensors:
        sensor.open(sensor.get_stream_profiles())
    for sensor in sensors:
        sensor.start(lambda frame: captures.append(copy_frame(frame)))
    started.set()
    assert stopped.wait(30)
    for sensor in sensors:
        sensor.close()
    colours = [capture for capture in captures if not capture.is_depth]
    return rig, colours, [capture for capture in captures if capture.is_depth]
