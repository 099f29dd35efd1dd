import functools
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from helpers import simulated_cuda
from helpers.tiny_model import create_tiny_model, save_model
from rgbd_saliency.cli.signals import SIGNALS
from rgbd_saliency.engines.system.gpu import find_gpu
from rgbd_saliency.engines.tensorrt.library import find_installed_module

ROOT = Path(__file__).parent.parent


def pytest_configure():
    """A run in the background, or under nohup, would make the processes that tests start ignore these too."""
    for number in SIGNALS:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (find_gpu() and find_installed_module()):
        pytest.skip("needs an NVIDIA GPU and TensorRT")
    if item.get_closest_marker("no_gpu") and find_gpu():
        pytest.skip("tests a machine without a GPU")


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("RGBD_SALIENCY_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.delenv("DISPLAY", raising=False)


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def data_directory():
    """Third-party recordings and data sets, which a clone does not have. docs/development.md lists them."""
    if not (directory := os.environ.get("RGBD_SALIENCY_TEST_DATA")):
        pytest.skip("needs RGBD_SALIENCY_TEST_DATA")
    return Path(directory).absolute()


@pytest.fixture(scope="session")
def recordings(data_directory):
    if not (data_directory / "recordings").is_dir():
        pytest.skip("needs the real recordings")
    return data_directory / "recordings"


@pytest.fixture(scope="session")
def office_bag(recordings):
    return next((recordings / "office").glob("*.bag"))


@pytest.fixture(scope="session")
def extract_dataset(data_directory, tmp_path_factory):
    """A function from a validation set's name to its directory."""

    @functools.cache
    def extract_dataset(name):
        archive_path = data_directory / f"sets/{name.lower()}.zip"
        if not archive_path.is_file():
            pytest.skip(f"needs {name}")
        directory = tmp_path_factory.mktemp("sets")
        with zipfile.ZipFile(archive_path) as archive:
            archive.extractall(directory)
        return directory / name

    return extract_dataset


@pytest.fixture(scope="session")
def ecssd(extract_dataset):
    return extract_dataset("ECSSD")


@pytest.fixture(scope="session")
def dinov2():
    """DINOv2-small in the model cache."""
    from rgbd_saliency.models.hub import download_dino_weights
    from rgbd_saliency.support.errors import SaliencyError

    try:
        download_dino_weights()
    except SaliencyError:
        pytest.skip("needs DINOv2-small from huggingface.co")


@pytest.fixture(scope="session")
def tiny_model_path(tmp_path_factory):
    return save_model(create_tiny_model(), tmp_path_factory.mktemp("models") / "tiny.onnx")


@pytest.fixture(params=["cpu", "simulated-cuda", pytest.param("tensorrt", marks=pytest.mark.gpu)])
def engine(request, monkeypatch):
    """An engine name, once for each kind of slot."""
    if request.param == "simulated-cuda":
        simulated_cuda.install(monkeypatch)
        return "cpu"
    return request.param


@pytest.fixture
def start(tmp_path):
    """Starts one of the project's scripts in an empty directory."""
    processes = []

    def start(script, *arguments, output=False):
        command = [sys.executable, ROOT / script, *map(str, arguments)]
        processes.append(
            subprocess.Popen(
                command, cwd=tmp_path, stdout=subprocess.PIPE if output else None, stderr=subprocess.PIPE, text=True
            )
        )
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `rgbd-saliency` in this process, in an empty directory. Gives the exit status and all that it printed."""
    from rgbd_saliency.cli.app import run_app

    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        with pytest.raises(SystemExit) as ended:
            run_app(arguments=list(map(str, arguments)))
        return ended.value.code, "".join(capsys.readouterr())

    return command
