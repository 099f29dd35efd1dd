"""The lazy exports of the packages."""

import importlib

import pytest

PACKAGES = "calibration calibration.files stream stream.objects stream.profiling stream.sinks stream.sources"


@pytest.mark.parametrize("package_name", PACKAGES.split())
def test_lazy_exports_resolve_every_public_name(package_name):
    package = importlib.import_module(f"rgbd_saliency.{package_name}")
    assert set(package.__all__) <= set(dir(package))
    assert [name for name in package.__all__ if not hasattr(package, name)] == []
    with pytest.raises(AttributeError, match="has no attribute 'Missing'"):
        _ = package.Missing
