"""Calibration files as other tools write them."""

import json

import cv2
import numpy as np

from rgbd_saliency.calibration import write_calibration


def write_text(path, text):
    path.write_text(text)
    return path


def format_ros(camera, name="narrow_stereo"):
    return f"""image_width: {camera.width}
image_height: {camera.height}
camera_name: {name}
camera_matrix:
  rows: 3
  cols: 3
  data: {camera.matrix.ravel().tolist()}
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: {list(camera.coefficients)}
"""


def format_ros_echo(camera, frame):
    message = f"""header:
  frame_id: "camera_{frame}_optical_frame"
height: {camera.height}
width: {camera.width}
distortion_model: "plumb_bob"
D: {list(camera.coefficients)}
K: {camera.matrix.ravel().tolist()}
---
"""
    return message * 2


def format_kalibr(*cameras):
    text, previous_pose = "", None
    for index, (camera, topic, pose) in enumerate(cameras):
        step = "" if previous_pose is None else f"  T_cn_cnm1: {(pose @ np.linalg.inv(previous_pose)).tolist()}\n"
        text += f"""cam{index}:
{step}  camera_model: pinhole
  distortion_coeffs: {list(camera.coefficients[:4])}
  distortion_model: radtan
  intrinsics: {[camera.fx, camera.fy, camera.ppx, camera.ppy]}
  resolution: {[camera.width, camera.height]}
  rostopic: /depth_camera/{topic}/image_raw
"""
        previous_pose = pose
    return text


def write_opencv_storage(path, **fields):
    file = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for key, value in fields.items():
        file.write(key, np.array(value, float) if np.ndim(value) else value)
    file.release()
    return path


def format_open3d(camera, pose):
    intrinsic = {"width": camera.width, "height": camera.height, "intrinsic_matrix": list(camera.matrix.T.flat)}
    return json.dumps({"extrinsic": list(pose.T.flat), "intrinsic": intrinsic}, indent="\t")


FORMATS = ["own.json", "ros.yaml", "echo.yaml", "open3d.json", "kalibr.yaml", "opencv.yml", "opencv.xml", "opencv.json"]


def write_in_format(path, rig):
    """In the format that the file stem names. ROS and Open3D store only the colour camera."""
    colour, depth = rig.colour, rig.depth
    if path.stem == "own":
        write_calibration(path, rig)
        return path
    if path.stem == "opencv":
        cameras = {"K_color": colour.matrix, "D_color": colour.coefficients, "K_depth": depth.matrix}
        return write_opencv_storage(path, **cameras, D_depth=depth.coefficients, R=rig.rotation, T=rig.translation)
    texts = {
        "ros": format_ros(colour),
        "echo": format_ros_echo(colour, "color"),
        "open3d": format_open3d(colour, rig.pose),
        "kalibr": format_kalibr((depth, "infra1", np.eye(4)), (colour, "color", rig.pose)),
    }
    return write_text(path, texts[path.stem])


def format_flat(camera, **extra_fields):
    fields = {"fx": camera.fx, "fy": camera.fy, "cx": camera.ppx, "cy": camera.ppy}
    return json.dumps(fields | {"width": camera.width, "height": camera.height} | extra_fields)


def format_matrix(matrix, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in np.asarray(matrix).tolist())


def pad_matrix(matrix):
    return np.block([[matrix, np.zeros((3, 1))], [np.eye(4)[3:]]])


def format_bop(entries):
    """`entries` maps an image number to its camera and its millimetres per unit."""
    return json.dumps(
        {index: {"cam_K": list(camera.matrix.flat), "depth_scale": scale} for index, (camera, scale) in entries.items()}
    )


def format_enumerated_device(rig):
    """As `rs-enumerate-devices -c` prints it, with a half-size mode before each of the rig's."""
    text = "Device info:\n    Name : Intel RealSense D435I\n\nIntrinsic Parameters:\n"
    for name, camera in (("Depth", rig.depth), ("Color", rig.colour), ("Infrared 2", rig.depth)):
        for mode in (camera.resize(camera.width // 2, camera.height // 2), camera):
            values = {"Width": mode.width, "Height": mode.height, "PPX": mode.ppx, "PPY": mode.ppy}
            values |= {"Fx": mode.fx, "Fy": mode.fy, "Distortion": "Brown Conrady"}
            values |= {"Coeffs": "  \t".join(map(str, mode.coefficients)), "FOV (deg)": "70 x 43"}
            text += f'\n Intrinsic of "{name}" / {mode.width}x{mode.height} / {{Z16}}\n'
            text += "".join(f"  {key}:    \t{value}\n" for key, value in values.items())
    text += '\nMotion Intrinsic of "Gyro"\t  MOTION_XYZ32F\nBias Variances: \t0 0 0\n\nExtrinsic Parameters:\n'
    for source, target, pose in (("Color", "Depth", np.linalg.inv(rig.pose)), ("Depth", "Color", rig.pose)):
        text += f'Extrinsic from "{source}"\t  To\t  "{target}" :\n Rotation Matrix:\n{format_matrix(pose[:3, :3])}'
        text += f"\n Translation Vector: {format_matrix([pose[:3, 3]])}\n"
    return text


def format_viewer_metadata(stream, camera):
    rows = {"Type": stream, "Format": "Z16" if stream == "Depth" else "RGB8", "Timestamp (ms)": 1234.5}
    rows |= {"Resolution x": camera.width, "Resolution y": camera.height, "\nIntrinsic:": ""}
    rows |= {"Fx": camera.fx, "Fy": camera.fy, "PPx": camera.ppx, "PPy": camera.ppy, "Distorsion": "Brown Conrady"}
    return "Frame Info: \n" + "".join(f"{key},{value}\n" for key, value in rows.items())
