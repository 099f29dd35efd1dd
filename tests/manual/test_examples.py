import re
import runpy

import av
import pytest

pytestmark = pytest.mark.integration


@pytest.fixture
def run_example(root, tmp_path, monkeypatch, capsys):
    def run_example(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", [name])
        runpy.run_path(root / f"examples/{name}.py")
        return capsys.readouterr().out

    return run_example


def test_nearest_object_prints_scene_distances(run_example):
    distances = [float(match) for match in re.findall(r"([\d.]+) m ahead", run_example("nearest_object"))]
    assert len(distances) == 30
    assert 1.1 < min(distances) <= max(distances) < 1.6


def test_background_blur_writes_video(run_example, tmp_path):
    assert "30 frames" in run_example("background_blur")
    with av.open(tmp_path / "blurred.mp4") as video:
        assert next(video.decode()).width == 640


def test_custom_source_warns_about_single_object(run_example):
    warnings = re.findall(r"frame (\d+): object (\d+)", run_example("custom_source"))
    assert [frame for frame, _ in warnings] == ["17", "18", "19"]
    assert len({object_id for _, object_id in warnings}) == 1


@pytest.mark.gpu
def test_torch_tensors_reports_object_distance(run_example):
    assert "1.50 m away" in run_example("torch_tensors")


@pytest.mark.gpu
def test_pycuda_kernel_counts_salient_pixels(start):
    pytest.importorskip("pycuda.driver")
    process = start("examples/pycuda_kernel.py", output=True)  # a subprocess, because PyCUDA pushes a context
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    counts = [int(count) for count in re.findall(r"(\d+) salient", output)]
    assert len(counts) == 30
    assert 10_000 < min(counts) <= max(counts) < 60_000
