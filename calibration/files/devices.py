"""Factory calibrations, which list every mode of a device: rs-enumerate-devices and Azure Kinect."""

import re

import numpy as np

from ...support.errors import InputError
from ..rig import Intrinsics, validate_pose
from .calibration import Calibration, Camera, Role
from .documents import Fields, normalise_key, parse_key_values, parse_numbers
from .flat import parse_intrinsics
from .third_party import create_intrinsics, parse_array

SDK_SECTION = re.compile(
    r'(?:(?<!motion )intrinsic\s+of\s+"([^"\n]+)"|extrinsic\s+from\s+"([^"\n]+)"\s+to\s+"([^"\n]+)").*', re.IGNORECASE
)
SDK_EXTRINSICS = re.compile(r"rotation\s+matrix\s*:([^:]*?)translation\s+vector\s*:(.*)", re.IGNORECASE)
SDK_STREAMS: dict[str, Role] = {"color": "colour", "depth": "depth"}
# The image size of each mode, with the size of the uncropped sensor at that binning and the crop's offset.
KINECT_MODES = {
    "depth": {
        (320, 288): ((512, 512), (96, 90)),
        (640, 576): ((1024, 1024), (192, 180)),
        (512, 512): ((512, 512), (0, 0)),
        (1024, 1024): ((1024, 1024), (0, 0)),
    },
    "colour": {
        (width, height): ((width, width * 3 // 4), (0, (width * 3 // 4 - height) // 2))
        for width, height in ((1280, 720), (1920, 1080), (2560, 1440), (2048, 1536), (3840, 2160), (4096, 3072))
    },
}
KINECT_LOCATIONS: dict[str, Role] = {"calibrationcameralocationd0": "depth", "calibrationcameralocationpv0": "colour"}


def read_enumerated_device(text: str) -> Calibration:
    """The output of `rs-enumerate-devices -c`. It prints the rotation row-major."""
    modes: dict[Role, list[Intrinsics]] = {}
    pose = None
    _, *parts = SDK_SECTION.split(text)
    for stream, source, target, body in zip(*[iter(parts)] * 4, strict=True):
        if stream and (role := SDK_STREAMS.get(stream.lower())) and "not available" not in body.lower():
            fields = {normalise_key(key): value for key, value in parse_key_values(body).items()}
            if not fields.keys() >= {"width", "height", "distortion", "coeffs"}:
                raise InputError(f'an "{stream}" mode lacks its Width, Height, Distortion or Coeffs')
            modes.setdefault(role, []).append(parse_intrinsics(fields))
        elif source and (match := SDK_EXTRINSICS.search(body)):
            direction = source.lower(), target.lower()
            if direction == ("depth", "color") or (direction == ("color", "depth") and pose is None):
                pose = validate_pose(parse_numbers(match[1]), parse_numbers(match[2]))
                pose = pose if direction[0] == "depth" else np.linalg.inv(pose)
    if not modes:
        raise InputError('it has no intrinsics of "Color" or "Depth"')
    cameras = [Camera(role_modes[0], role, modes=tuple(role_modes)) for role, role_modes in modes.items()]
    return Calibration([camera if pose is None else camera.with_pose(pose) for camera in cameras])


def read_azure_kinect(fields: Fields) -> Calibration:
    """The raw calibration.json, whose intrinsics are fractions of the full sensor."""
    cameras = []
    for entry in fields["calibrationinformation"]["cameras"]:
        role = KINECT_LOCATIONS[normalise_key(entry["location"])]
        if not normalise_key(model := entry["intrinsics"]["modeltype"]).endswith("brownconrady"):
            raise InputError(f"its lens model is {model}, and only Brown-Conrady is read")
        cx, cy, fx, fy, k1, k2, k3, k4, k5, k6, _, _, p2, p1 = parse_array(entry["intrinsics"]["modelparameters"])[:14]
        if entry["sensorwidth"] * 9 == entry["sensorheight"] * 16:  # early devices were calibrated on the 16:9 crop
            fy, cy = fy * 0.75, cy * 0.75 + 0.125
        modes = []
        for size, ((width, height), (left, top)) in KINECT_MODES[role].items():
            matrix = [fx * width, 0, cx * width - left - 0.5, 0, fy * height, cy * height - top - 0.5, 0, 0, 1]
            modes.append(create_intrinsics(matrix, size, "rational_polynomial", [k1, k2, p1, p2, k3, k4, k5, k6]))
        pose = validate_pose(entry["rt"]["rotation"], entry["rt"]["translation"])
        cameras.append(Camera(modes[0], role, pose, tuple(modes)))
    return Calibration(cameras, depth_scale=0.001)
