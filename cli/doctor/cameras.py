"""`doctor`'s checks of the cameras, their USB links and their permissions."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from ...stream.sources.realsense.camera import RealSenseCamera
from ...stream.sources.realsense.devices import (
    ACCESS_HINT,
    Device,
    diagnose_unlisted_cameras,
    list_devices,
    list_usb_cameras,
)
from ...stream.sources.realsense.sdk import get_context
from ...stream.sources.realsense.settings import CameraSettings
from ...support.errors import SaliencyError
from ...support.findings import Finding


def check_cameras() -> Iterator[Finding]:
    usb_cameras = list_usb_cameras()
    permissions = [camera.check_permissions() for camera in usb_cameras]
    yield from permissions
    try:
        context = get_context()
    except (SaliencyError, RuntimeError) as error:
        yield Finding("camera", "fault" if usb_cameras else "warning", str(error))
        return
    devices, failures = list_devices(context)
    hint = "Fix the permissions first." if any(finding.status == "fault" for finding in permissions) else ""
    for failure in failures:
        yield Finding(
            "camera", "fault", f"A camera is connected but cannot be opened ({failure}).", hint or ACCESS_HINT
        )
    if not failures and (diagnosis := diagnose_unlisted_cameras(devices)):
        yield Finding("camera", "fault", "The SDK does not list every camera on USB." if hint else diagnosis, hint)
    elif not devices and not failures:
        hint = "If a camera is plugged in, try another cable: some carry only power. --camera demo needs none."
        yield Finding("camera", "note", "No RealSense camera is connected.", hint)
    for device in devices:
        yield _check_first_frame(device, context)
        if device.link_hint:
            yield Finding("USB link", "warning", f"Camera {device.serial} is on a slow link.", device.link_hint.strip())
        elif device.usb:
            yield Finding("USB link", "ok", f"Camera {device.serial} is on USB {device.usb}.")


def _check_first_frame(device: Device, context: Any) -> Finding:
    name = f"{device.model or 'Camera'} {device.serial}, firmware {device.firmware or 'unknown'},"
    if holders := device.list_holders():
        return Finding(
            "camera", "warning", f"{name} is in use by {' and '.join(holders)}.", "Close that program to use it here."
        )
    try:
        camera = RealSenseCamera(device.serial, context=context, settings=CameraSettings(warm_up=0), give_up=0)
        with closing(camera.frames()) as frames:
            height, width = next(frames).rgb.shape[:2]
    except SaliencyError as error:
        return Finding("camera", "fault", str(error))
    return Finding("camera", "ok", f"{name} delivers {width}x{height} frames.")
