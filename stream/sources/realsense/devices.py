"""Finds cameras through the SDK and Linux's sysfs, and diagnoses why a camera is unavailable."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ....support.errors import SaliencyError
from ....support.findings import Finding
from .sdk import get_context, load_sdk

DEVICE_DIRECTORY = Path("/dev")
WEBCAM_MODEL = "Platform Camera"
ACCESS_HINT = "Close any other program that uses it, and on Linux install the RealSense udev rules."
USB_DIRECTORY = Path("/sys/bus/usb/devices")
UNSUPPORTED_MODELS = "515", "SR30"
UNSUPPORTED_HINT = "This SDK has no driver for an L515 or SR300. Record with an older SDK, and replay the bag."


class CameraUnavailableError(SaliencyError):
    """The camera is absent or busy, which may be transient."""


class CameraNotFoundError(CameraUnavailableError):
    """The camera is not connected."""


class Device(NamedTuple):
    handle: Any
    serial: str
    model: str
    firmware: str
    usb: str  # such as 3.2; empty for another kind of link

    @property
    def is_usb2(self) -> bool:
        return self.usb.startswith("2")

    @property
    def link_hint(self) -> str:
        return f" It is on a USB {self.usb} link, which offers fewer modes: use a USB 3 cable and port." * self.is_usb2

    def list_holders(self) -> list[str]:
        """Lists the other processes that have the camera's video nodes open, where /proc shows them."""
        port = Path(_get_info(self.handle, "physical_port"))  # USB device/interface/video4linux/videoN
        if port.parent.name != "video4linux":
            return []
        nodes = {DEVICE_DIRECTORY / node.name for node in port.parents[2].glob("*/video4linux/video*")}
        return [name for name, files in _list_open_files() if nodes & files]


def list_devices(context: Any = None, cache: dict[int, Device] | None = None) -> tuple[list[Device], list[str]]:
    """Returns the cameras, sorted by serial number, and the errors of those that fail to open.

    Enumeration returns immediately, whereas starting a pipeline waits 15 s for a camera. `cache` maps the SDK's list
    indices to devices, and is updated in place. Cached devices that are still connected are not constructed again.
    """
    cache, failures = {} if cache is None else cache, []
    context = context or get_context()
    try:
        handles = context.query_devices()
    except RuntimeError as error:
        return [], [str(error)]
    reusable = {index: device for index, device in cache.items() if handles.contains(device.handle)}
    cache.clear()
    cache.update(reusable)
    for index in range(len(handles)):
        try:
            if index not in reusable:
                cache[index] = _read_device(handles[index])
        except RuntimeError as error:
            failures.append(str(error))
    # An out-of-range index or a duplicate serial shows that the cached devices have moved to other indices.
    if reusable and (max(reusable) >= len(handles) or len({device.serial for device in cache.values()}) < len(cache)):
        cache.clear()
        return list_devices(context, cache)
    cameras = (device for device in cache.values() if device.model != WEBCAM_MODEL)
    return sorted(cameras, key=lambda device: device.serial), failures


def _read_device(handle: Any) -> Device:
    keys = "serial_number", "name", "firmware_version", "usb_type_descriptor"
    serial, model, firmware, usb = (_get_info(handle, key) for key in keys)
    return Device(handle, serial or "realsense", model, firmware, usb)


def _get_info(handle: Any, name: str) -> str:
    key = getattr(load_sdk().camera_info, name)
    return handle.get_info(key) if handle.supports(key) else ""


def _list_open_files() -> Iterator[tuple[str, set[Path]]]:
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # the process belongs to another user, or has exited
            if int(process.name) != os.getpid():
                name = f"{(process / 'comm').read_text().strip()} (process {process.name})"
                yield name, {link.readlink() for link in (process / "fd").iterdir()}


class UsbCamera(NamedTuple):
    name: str
    vendor: str
    product: str
    nodes: list[Path]  # its device files under /dev

    @property
    def rule_command(self) -> str:
        """The shell command that grants all users access to this model, as the SDK's udev rules do."""
        match = f'SUBSYSTEMS=="usb", ATTRS{{idVendor}}=="{self.vendor}", ATTRS{{idProduct}}=="{self.product}"'
        rule = f'{match}, MODE:="0666"'
        return (
            f"echo '{rule}' | sudo tee /etc/udev/rules.d/99-realsense-{self.product}.rules"
            " && sudo udevadm control --reload-rules && sudo udevadm trigger"
        )

    @property
    def is_unsupported(self) -> bool:
        return any(model in self.name for model in UNSUPPORTED_MODELS)

    def check_permissions(self) -> Finding:
        if missing := [node for node in self.nodes if not node.exists()]:
            options = " ".join(f"--device {node}" for node in self.nodes)
            detail = f"{self.name} is plugged in, but {missing[0]} is missing."
            # A host's other cameras are visible in a container too.
            return Finding("permissions", "warning", detail, f"If this is a container, start it with `{options}`.")
        if denied := [node for node in self.nodes if not os.access(node, os.R_OK | os.W_OK)]:
            detail = f"You may not open {', '.join(map(str, denied))} of {self.name}."
            return Finding("permissions", "fault", detail, f"Run `{self.rule_command}`, and plug it in again.")
        return Finding("permissions", "ok", f"You may open {self.name}.")


def list_usb_cameras() -> list[UsbCamera]:
    cameras = []
    for port in sorted(USB_DIRECTORY.glob("*")):
        with suppress(OSError, ValueError):  # an interface, or a device that was just disconnected
            attributes = "product", "idVendor", "idProduct", "busnum", "devnum"
            name, vendor, product, bus, address = ((port / attribute).read_text().strip() for attribute in attributes)
            if "realsense" in name.lower():
                videos = sorted(node.name for node in port.glob("*/video4linux/video*"))
                # The wheels use only V4L2. An SDK that was built on libusb detaches the video nodes.
                nodes = videos or [f"bus/usb/{int(bus):03}/{int(address):03}"]
                cameras.append(UsbCamera(name, vendor, product, [DEVICE_DIRECTORY / node for node in nodes]))
    return cameras


def diagnose_unlisted_cameras(listed_devices: Sequence[Device]) -> str:
    """Returns a diagnosis if USB has more cameras than the SDK, which silently skips those that it cannot open."""
    cameras = list_usb_cameras()
    if len(cameras) <= sum(bool(device.usb) for device in listed_devices):
        return ""
    findings = (camera.check_permissions() for camera in cameras if not camera.is_unsupported)
    hints = [f"{finding.detail} {finding.remedy}" for finding in findings if finding.status != "ok"]
    hints += [UNSUPPORTED_HINT] * any(camera.is_unsupported for camera in cameras)
    summary = f"The SDK does not list every camera on USB ({', '.join(camera.name for camera in cameras)})."
    return " ".join([summary, *(hints or ["Unplug it, and plug it directly into a USB 3 port."])])


class DeviceSearch:
    """Repeated searches of one SDK context.

    The SDK holds the GIL while it constructs a device, which queries the firmware. The other devices are therefore
    cached between searches, so that a retry does not stall the cameras that are streaming.
    """

    def __init__(self, context: Any = None) -> None:
        self._context = context
        self._cache: dict[int, Device] = {}

    def clear_cache(self) -> None:
        self._cache.clear()

    def find_device(self, serial: str | None) -> Device:
        """Returns the camera with `serial`, or the first camera. Its handle is never cached."""
        devices, failures = list_devices(self._context, self._cache)
        matches = [device for device in devices if serial in (None, device.serial)]
        self._cache = {index: device for index, device in self._cache.items() if device not in matches}
        if not matches:
            raise _create_absence_error(serial, devices, failures)
        return matches[0]


def reset_device(serial: str) -> None:
    """Restarts a camera, as reconnecting it would. Its stored calibration is unchanged."""
    handle = DeviceSearch().find_device(serial).handle
    try:
        handle.hardware_reset()
    except RuntimeError as error:
        raise SaliencyError(f"Camera {serial} did not reset ({error}). Unplug it, and plug it in again.") from error


def _create_absence_error(serial: str | None, devices: list[Device], failures: list[str]) -> CameraUnavailableError:
    if failures:
        return CameraUnavailableError(
            f"A RealSense camera is connected but cannot be opened ({failures[0]}). {ACCESS_HINT}"
        )
    serials = ", ".join(device.serial for device in devices)
    unknown_serial = f"No camera has the serial number {serial}. Choose from {serials}, or pass `wait=True`."
    if diagnosis := diagnose_unlisted_cameras(devices):
        return CameraUnavailableError(f"{unknown_serial} {diagnosis}" if devices else diagnosis)
    if devices:
        return CameraNotFoundError(unknown_serial)
    return CameraNotFoundError(
        "No RealSense camera was found. Connect one, pass `wait=True`, or try `rgbd-saliency stream --camera demo`."
    )
