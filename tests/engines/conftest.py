import functools

import pytest

from rgbd_saliency.support import cache_directories
from rgbd_saliency.support.temp_files import create_private_directory


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RGBD_SALIENCY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache_directories, "_create_fallback_directory", functools.cache(create_private_directory))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def fixture_directory(root):
    """Files as each release wrote them. Add new ones, and never regenerate them."""
    return root / "tests/fixtures"
