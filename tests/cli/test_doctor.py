"""Machines with one fault each, made of directories that stand for /sys, /dev and /etc."""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyrealsense2
import pytest

from helpers.plugged_camera import PluggedCamera
from rgbd_saliency.cli.doctor import cameras as camera_checks
from rgbd_saliency.cli.doctor import pipeline as display_checks
from rgbd_saliency.cli.doctor import pipeline as engine_checks
from rgbd_saliency.cli.doctor import system as checks
from rgbd_saliency.engines.system import gpu, jetson
from rgbd_saliency.stream import RealSenseCamera, SaliencyError
from rgbd_saliency.stream.sources.realsense import connection, devices

A_GPU = SimpleNamespace(name="A GPU", arch=87, total_memory=8 << 30)
CARD = {"sys/bus/pci/devices/0/vendor": "0x10de\n", "sys/bus/pci/devices/0/class": "0x030000\n"}
JETSON = {"etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic"}
THIS_PYTHON = "python{}.{}".format(*sys.version_info)
D435 = {"product": "RealSense Depth Camera 435", "idVendor": "8086", "idProduct": "0b07", "busnum": "2", "devnum": "5"}
ON_USB = {f"usb/2-1/{name}": text for name, text in {**D435, "2-1:1.0/video4linux/video4/name": ""}.items()}
NODES = {"dev/bus/usb/002/005": "", "dev/video4": ""}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def machine(files=(), device=None, driver=(0, 0), tensorrt=None, closed=""):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        for module in (checks, jetson):
            monkeypatch.setattr(module, "ROOT", tmp_path)
        monkeypatch.setattr(devices, "USB_DIRECTORY", tmp_path / "usb")
        monkeypatch.setattr(devices, "DEVICE_DIRECTORY", tmp_path / "dev")
        monkeypatch.setattr(checks, "find_gpu", lambda: device)
        monkeypatch.setattr(checks, "find_installed_module", lambda: tensorrt)
        monkeypatch.setattr(gpu.wp, "get_cuda_driver_version", lambda: driver)
        monkeypatch.setattr(gpu.wp, "get_cuda_toolkit_version", lambda: (13, 0))
        monkeypatch.setattr(os, "access", lambda path, _mode: Path(path).name != closed)  # root may open anything
        monkeypatch.setattr(sys, "prefix", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return machine


@pytest.fixture
def context(monkeypatch):
    context = pyrealsense2.context()
    monkeypatch.setattr(pyrealsense2, "context", lambda: context)
    return context


def get_findings(findings, check):
    (finding,) = (finding for finding in findings if finding.check == check)
    return f"{finding.status}: {finding.detail} {finding.remedy}"


@pytest.mark.parametrize(
    ("state", "status", "expected"),
    [
        ({}, "note", "CPU engine"),
        ({"files": JETSON, "device": A_GPU, "driver": (12, 6)}, "ok", "CUDA 12.6, Jetson Linux 36.4.3"),
        ({"files": CARD}, "warning", "ubuntu-drivers install"),
        ({"files": CARD, "tensorrt": "tensorrt"}, "fault", "ubuntu-drivers install"),
        ({"files": CARD | {".dockerenv": ""}}, "warning", "--gpus all"),
        ({"driver": (12, 4), "tensorrt": "tensorrt"}, "fault", "Update the driver"),
        ({"driver": (13, 0), "tensorrt": "tensorrt"}, "fault", "Restart"),
        ({"files": JETSON, "driver": (12, 6)}, "fault", 'CUDA 13. Run `pip install "warp-lang<1.18"`'),
        ({"files": JETSON | {"dev/nvmap": ""}, "closed": "nvmap"}, "fault", "usermod -aG video"),
    ],
)
def test_driver_check_diagnoses_each_state(state, status, expected, machine):
    machine(**state)
    text = get_findings(checks.check_driver(), "driver")
    assert (text.startswith(status), expected in text) == (True, True), text


@pytest.mark.parametrize(
    ("state", "status", "expected"),
    [
        ({}, "note", "not needed"),
        ({"device": A_GPU}, "warning", "[tensorrt]"),
        ({"device": A_GPU, "driver": (13, 0), "tensorrt": "tensorrt_rtx"}, "ok", "TensorRT"),
        ({"device": A_GPU, "driver": (12, 8), "tensorrt": "tensorrt_rtx"}, "fault", "pip install tensorrt-rtx-cu12"),
        ({"files": JETSON}, "fault", "apt install nvidia-jetpack"),
        (
            {"files": JETSON | {f"usr/lib/{THIS_PYTHON}/dist-packages/tensorrt/x": "", "pyvenv.cfg": ""}},
            "fault",
            "include-system-site-packages = true",
        ),
        ({"files": JETSON | {"usr/lib/python3.8/dist-packages/tensorrt/x": ""}}, "fault", "python3.8 -m venv --system"),
        ({"files": JETSON | {"usr/lib/python3.8/dist-packages/tensorrt/x": ""}}, "fault", "pip install -U pip"),
    ],
)
def test_tensorrt_check_diagnoses_each_state(state, status, expected, machine, monkeypatch):
    machine(**state)
    monkeypatch.setattr(checks, "_is_installed", lambda package: package == "tensorrt-rtx-cu13")
    text = get_findings(checks.check_tensorrt(), "TensorRT")
    assert (text.startswith(status), expected in text) == (True, True), text


@pytest.mark.parametrize(("cuda", "warnings"), [("None", 1), ("'13.0'", 1), ("'12.6'", 0)])
def test_driver_check_detects_replaced_jetson_torch(cuda, warnings, tmp_path, monkeypatch):
    (tmp_path / "version.py").write_text(f"debug = False\ncuda: Optional[str] = {cuda}\n")
    monkeypatch.setattr(jetson, "find_spec", lambda _: SimpleNamespace(origin=str(tmp_path / "__init__.py")))
    assert len(list(jetson.check_torch(12))) == warnings


def test_camera_check_gives_udev_rule_for_inaccessible_camera(machine, context):
    machine(ON_USB | NODES, closed="video4")
    findings = list(camera_checks.check_cameras())
    assert get_findings(findings, "permissions").startswith("fault")
    assert 'ATTRS{idVendor}=="8086", ATTRS{idProduct}=="0b07"' in get_findings(findings, "permissions")
    assert "permissions first" in get_findings(findings, "camera")


def test_camera_check_names_device_missing_from_container(machine, context, tmp_path):
    machine(ON_USB)
    assert f"--device {tmp_path}/dev/video4" in get_findings(camera_checks.check_cameras(), "permissions")


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({"files": ON_USB | NODES, "closed": "video4"}, "udevadm"),
        ({"files": ON_USB}, "--device"),
        ({"files": ON_USB | NODES | {"usb/2-1/product": "Intel(R) RealSense(TM) 515"}}, "no driver for an L515"),
    ],
)
def test_camera_check_distinguishes_unlisted_from_absent(state, expected, machine, context, command):
    machine(**state)
    with pytest.raises(SaliencyError, match=expected):
        RealSenseCamera()
    with pytest.raises(SaliencyError, match=expected):
        next(RealSenseCamera(wait=True, give_up=0).frames())
    assert expected in command("devices")[1]


@pytest.mark.parametrize("state", [{"files": ON_USB | NODES, "closed": "005"}, {"files": ON_USB | {"dev/video4": ""}}])
def test_permissions_need_only_the_video_nodes(state, machine, context):
    machine(**state)
    with PluggedCamera(context=context):
        assert {finding.status for finding in camera_checks.check_cameras()} == {"ok"}


@pytest.mark.parametrize(("link", "status"), [("3.2", "ok"), ("2.1", "warning")])
def test_camera_check_releases_camera_after_one_frame(link, status, machine, context):
    machine(ON_USB | NODES)
    camera = PluggedCamera(context=context)
    camera.info["usb_type_descriptor"] = link
    with camera:
        findings = list(camera_checks.check_cameras())
        assert not camera.is_open
    assert [(finding.check, finding.status) for finding in findings] == [
        ("permissions", "ok"),
        ("camera", "ok"),
        ("USB link", status),
    ]


def test_camera_check_fails_without_frames(machine, context, monkeypatch):
    machine()
    monkeypatch.setattr(connection, "START_TIMEOUT_SECONDS", 0.2)
    with PluggedCamera(create_pushes=lambda _: [], context=context):
        text = get_findings(camera_checks.check_cameras(), "camera")
    assert (text.startswith("fault"), "devices --reset 012345" in text) == (True, True), text


@pytest.mark.parametrize(
    ("toolkit", "answers", "expected"),
    [("NONE", True, "fault: This OpenCV"), ("QT5", False, "warning: DISPLAY is :7"), ("GTK3", True, "ok")],
)
def test_display_check_diagnoses_each_state(toolkit, answers, expected, monkeypatch):
    monkeypatch.setenv("DISPLAY", ":7")
    monkeypatch.setattr(display_checks, "has_display", lambda: answers)
    monkeypatch.setattr("cv2.getBuildInformation", lambda: f"  GUI:    {toolkit}\n")
    assert get_findings(display_checks.check_display(), "display").startswith(expected)


def test_engine_check_fails_on_empty_mask(tiny_model_path, monkeypatch):
    detector = engine_checks.Detector(tiny_model_path, "cpu", outputs=())
    monkeypatch.setattr(detector, "predict", lambda rgb, _: SimpleNamespace(saliency=np.zeros(rgb.shape[:2])))
    monkeypatch.setattr(engine_checks, "Detector", lambda *_, **__: detector)
    assert "misses the object" in get_findings(engine_checks.check_cpu_engine("hct-lite"), "CPU engine")


@pytest.mark.no_gpu
@pytest.mark.integration
def test_doctor_passes_without_gpu_camera_or_display(command, machine, context):
    machine()
    status, output = command("doctor", "--json")
    statuses = {finding["check"]: finding["status"] for finding in json.loads(output)["findings"]}
    notes = dict.fromkeys(("driver", "TensorRT", "camera", "display"), "note")
    assert (status, statuses) == (0, {"install": "ok", "cache": "ok", "CPU engine": "ok", **notes})


def test_doctor_runs_all_checks_before_failing(command, monkeypatch):
    monkeypatch.setattr(checks, "find_gpu", lambda: 1 / 0)
    status, output = command("doctor", "--model", "absent.onnx")
    assert (status, "ZeroDivisionError" in output, "neither a shipped model" in output) == (1, True, True)


@pytest.mark.gpu
def test_engine_check_runs_tensorrt():
    findings = [*checks.check_driver(), *checks.check_tensorrt(), *engine_checks.check_gpu_engine("hct-lite")]
    print(*findings, sep="\n")
    assert [get_findings(findings, check)[:2] for check in ("driver", "TensorRT", "GPU engine")] == ["ok"] * 3, findings
