"""The wheel, the source archive and a git URL, as pip takes them."""

import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.integration


def build(kind, project):
    program = f"from setuptools import build_meta; build_meta.build_{kind}('dist')"
    subprocess.run([sys.executable, "-c", program], cwd=project, check=True)
    return next((project / "dist").iterdir())


def build_wheel_from_sdist(root, directory, copy=shutil.copyfile):
    leftovers = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "runs")
    with tarfile.open(
        build("sdist", shutil.copytree(root, directory / "project", ignore=leftovers, copy_function=copy))
    ) as sdist:
        sdist.extraction_filter = getattr(tarfile, "data_filter", None)
        sdist.extractall(directory / "unpacked")
    return build("wheel", next((directory / "unpacked").iterdir()))


def test_wheel_contains_all_source_files_and_licence(root, tmp_path):
    def copy_all_but_weights(source, target):
        Path(target).write_bytes(Path(source).read_bytes() if Path(source).stat().st_size < 100_000 else b"")

    with zipfile.ZipFile(build_wheel_from_sdist(root, tmp_path, copy_all_but_weights)) as wheel:
        names = wheel.namelist()
    project = tmp_path / "project"
    sources = [path for package in project.glob("*/__init__.py") for path in package.parent.rglob("*.*")]
    expected = {f"rgbd_saliency/{path.relative_to(project).as_posix()}" for path in sources}
    assert "rgbd_saliency/stream/sinks/web/page/index.html" in expected
    assert {name for name in names if ".dist-info/" not in name} == expected
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_commands_run_in_new_environment_without_torch(kind, root, tmp_path, monkeypatch):
    if kind == "git" and not (root / ".git").exists():
        pytest.skip("needs a clone")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("RGBD_SALIENCY_CACHE", str(tmp_path / "cache"))
    package = f"git+{root.as_uri()}" if kind == "git" else build_wheel_from_sdist(root, tmp_path)
    venv.create(tmp_path / "environment", with_pip=True)
    python = tmp_path / "environment" / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", package], check=True)
    subprocess.run([python, Path(__file__).with_name("tour.py"), root / "tests/fixtures"], cwd=tmp_path, check=True)
