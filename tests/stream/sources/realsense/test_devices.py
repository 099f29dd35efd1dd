import pyrealsense2
import pytest

from helpers.plugged_camera import PluggedCamera
from rgbd_saliency.stream import SaliencyError
from rgbd_saliency.stream.sources.realsense.devices import DeviceSearch


def test_device_search_caches_other_cameras(usb, monkeypatch):
    indices, get_item = [], pyrealsense2.device_list.__getitem__
    monkeypatch.setattr(
        pyrealsense2.device_list,
        "__getitem__",
        lambda handles, index: indices.append(index) or get_item(handles, index),
    )
    search = DeviceSearch(usb)
    with PluggedCamera(serial="111"), PluggedCamera(serial="222"):
        for _ in range(3):
            with pytest.raises(SaliencyError, match="Choose from 111, 222"):
                search.find_device("333")
        assert indices == [0, 1]


@pytest.mark.parametrize("absent_index", range(3))
def test_device_search_finds_new_camera_at_any_index(absent_index, usb):
    cameras = {serial: PluggedCamera(serial=serial) for serial in ("111", "222", "333")}
    absent_serial, search = [*cameras][absent_index], DeviceSearch(usb)
    absent = cameras.pop(absent_serial)
    (first_serial, first), (_, second) = cameras.items()
    with second:
        with first:
            with pytest.raises(SaliencyError, match="No camera has"):
                search.find_device(absent_serial)
            with absent:
                assert search.find_device(absent_serial).serial == absent_serial
        with pytest.raises(SaliencyError, match="No camera has"):
            search.find_device(first_serial)
