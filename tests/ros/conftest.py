import pytest

from helpers.ros_client import RosClient
from rgbd_saliency.cli.signals import STOP


@pytest.fixture
def client(tmp_path):
    with RosClient(tmp_path) as client:
        yield client


@pytest.fixture(autouse=True)
def restore_exit_status(monkeypatch):
    """The `ros` command sets it, and some tests run that in this process."""
    monkeypatch.setattr(STOP, "is_normal_end", STOP.is_normal_end)
