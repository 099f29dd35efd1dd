import pyrealsense2
import pytest


@pytest.fixture
def usb(monkeypatch):
    """The SDK context that the package searches for cameras."""
    context = pyrealsense2.context()
    monkeypatch.setattr(pyrealsense2, "context", lambda: context)
    return context


@pytest.fixture
def short_timeouts(monkeypatch):
    package = "rgbd_saliency.stream.sources.realsense"
    monkeypatch.setattr(f"{package}.connection.STREAM_TIMEOUT_SECONDS", 0.6)
    monkeypatch.setattr(f"{package}.connection.START_TIMEOUT_SECONDS", 0.6)
    monkeypatch.setattr("rgbd_saliency.support.concurrency.INITIAL_BACKOFF_SECONDS", 0.02)
    monkeypatch.setattr("rgbd_saliency.support.concurrency.MAX_BACKOFF_SECONDS", 0.16)
