"""The SDK's software device, which is enumerated and streams like a USB camera."""

import itertools
import threading
from contextlib import closing, suppress

import pyrealsense2 as rs

from helpers.frames import SMALL_RIG, create_numbered_pair
from helpers.waiting import wait_until
from rgbd_saliency.benchmarks.software_camera import SoftwareCamera


def create_steady_frames(tick):
    rgb, depth = create_numbered_pair(tick)
    return [("depth", depth, tick), ("color", rgb, tick)]


def read_frames(source, count):
    with closing(source.frames()) as frames:
        return list(itertools.islice(frames, count))


class PluggedCamera:
    """`create_pushes(n)` gives the arguments of `SoftwareCamera.push` for tick n. Ticks start when the sensors open.

    Leaving the `with` block unplugs it. A new instance with the same serial number and context reconnects it.
    """

    def __init__(
        self,
        rig=SMALL_RIG,
        create_pushes=create_steady_frames,
        serial="012345",
        period=1 / 100,
        context=None,
        **options,
    ):
        self.info = {"serial_number": serial, "usb_type_descriptor": "3.2", "firmware_version": "5.16.0.1"}
        self.camera = SoftwareCamera(rig, is_retained=False, **options)
        self.context = context or rs.context()
        self.create_pushes, self._period = create_pushes, period
        self._unplugged = threading.Event()
        self._thread = threading.Thread(target=self._push_frames, daemon=True)

    def add_option(self, stream_type, name, minimum, maximum, default):
        limits = rs.option_range()
        limits.min, limits.max, limits.step, limits.default = minimum, maximum, 1, default
        self.camera.sensors[stream_type].add_option(getattr(rs.option, name), limits, True)

    def get_option(self, stream_type, name):
        return self.camera.sensors[stream_type].get_option(getattr(rs.option, name))

    @property
    def is_open(self):
        return any(sensor.get_active_streams() for sensor in self.camera.sensors.values())

    def __enter__(self):
        for key, value in self.info.items():
            self.camera.device.register_info(getattr(rs.camera_info, key), value)
        devices = self._devices = []  # the context references its software devices only weakly
        self.context.set_devices_changed_callback(lambda event: devices.append(event.get_new_devices()))
        self.camera.device.add_to(self.context)
        wait_until(lambda: devices)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._unplugged.set()
        self._thread.join()
        self._devices.clear()

    def _push_frames(self):
        ticks = itertools.count()
        while not self._unplugged.wait(self._period):
            profiles = [profile for sensor in self.camera.sensors.values() for profile in sensor.get_active_streams()]
            active = {profile.stream_type().name: profile for profile in profiles}
            if len(active) == 2:
                with suppress(RuntimeError):  # the sensors were stopped concurrently
                    for push in self.create_pushes(next(ticks)):
                        self.camera.push(*push, active[push[0]].as_video_stream_profile())
