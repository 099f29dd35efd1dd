import pytest

from helpers.served import RedSquare, ServedStream
from rgbd_saliency.stream.sinks.web import routes


@pytest.fixture(autouse=True)
def no_token_and_no_tracebacks(monkeypatch, caplog):
    monkeypatch.delenv("RGBD_SALIENCY_TOKEN", raising=False)
    yield
    assert [record for record in caplog.get_records("call") if record.exc_info] == []


@pytest.fixture
def short_close_timeout(monkeypatch):
    """For clients that do not acknowledge a close frame."""
    monkeypatch.setattr(routes, "CLOSE_TIMEOUT_SECONDS", 0.2)


@pytest.fixture
def served(tiny_model_path):
    with ServedStream(tiny_model_path, RedSquare()) as served:
        yield served
