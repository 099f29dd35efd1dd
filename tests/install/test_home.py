"""Where caches go, and what a stream leaves behind or sends out."""

import os
import re
import shutil
import subprocess
import sys
import tempfile

import pytest
import warp as wp

from rgbd_saliency.support import cache_directories
from rgbd_saliency.support.errors import SaliencyError

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's users and namespaces"),
]

OTHER_USER_ID = 54321  # has no passwd entry, and so no home
AS_OTHER_USER = ["unshare", f"--map-user={OTHER_USER_ID}", f"--map-group={OTHER_USER_ID}"]  # modes then bind root too
WITH_NO_ROUTE = ["unshare", "--map-root-user", "--net"]
STREAM = """
import sys
from rgbd_saliency.stream import SaliencyStream
from rgbd_saliency.stream.sources.realsense.devices import list_devices
list_devices()
print(SaliencyStream("demo", engine="cpu", frames=2).run().frames, "torch" in sys.modules)
"""


def works(*command):
    return shutil.which(command[0]) and subprocess.run([*command, "true"], capture_output=True).returncode == 0


def run_bare(command, directory, **variables):
    """With none of the variables that tell a library that it is in CI."""
    retained = {name: value for name, value in os.environ.items() if name in ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")}
    done = subprocess.run(command, cwd=directory, env=retained | variables, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def share_compiled_kernels(cache):
    """Saves compiling them again."""
    shutil.copytree(wp.config.kernel_cache_dir, cache / "warp" / wp.config.version)


@pytest.fixture
def fallback_directory(tmp_path, monkeypatch):
    """The cache of a user whose home cannot hold one."""
    (tmp_path / "home").write_text("a file")
    for name in ("RGBD_SALIENCY_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cache_directories._create_fallback_directory.cache_clear()
    yield tmp_path / f"rgbd-saliency-{os.geteuid()}"
    cache_directories._create_fallback_directory.cache_clear()


def test_fallback_cache_is_private_and_persistent(fallback_directory):
    assert cache_directories.get_cache_directory() == cache_directories.get_cache_directory() == fallback_directory
    assert fallback_directory.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("defect", ["open to all", "open to a group", "a link", "a file"])
def test_fallback_cache_is_ignored_if_writable_by_others(defect, fallback_directory, tmp_path):
    if defect == "a link":
        fallback_directory.symlink_to(tmp_path)
    elif defect == "a file":
        fallback_directory.touch(0o700)
    else:
        fallback_directory.mkdir()
        fallback_directory.chmod(0o707 if defect == "open to all" else 0o770)
    directory = cache_directories.get_cache_directory()
    assert (directory.parent, directory == fallback_directory, directory.stat().st_mode & 0o777) == (
        tmp_path,
        False,
        0o700,
    )


def test_cache_of_another_user_is_ignored(fallback_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    reference = [cache_directories.get_cache_directory(), tmp_path / "rgbd-saliency-12345"]
    reference[1].mkdir(0o700)
    if os.geteuid() == 0:  # root's directories are trusted, as in a container's image
        os.chown(reference[0], OTHER_USER_ID, OTHER_USER_ID)
    monkeypatch.setattr(os, "geteuid", lambda: 12345)
    assert cache_directories.get_cache_directory() not in reference


def test_configured_cache_error_if_not_creatable(fallback_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("RGBD_SALIENCY_CACHE", str(tmp_path / "home/cache"))
    with pytest.raises(SaliencyError, match="Cannot make the cache"):
        cache_directories.get_cache_directory()
    assert cache_directories.get_writable_cache_directory() == fallback_directory


@pytest.fixture
def other_user(tmp_path):
    """Runs Python in a read-only directory, which is also the home if there is one."""
    if not works(*AS_OTHER_USER):
        pytest.skip("needs user namespaces")
    (closed := tmp_path / "closed").mkdir(0o555)

    def other_user(*arguments, has_home):
        home = {"HOME": str(closed)} if has_home else {}
        return run_bare([*AS_OTHER_USER, sys.executable, *arguments], closed, TMPDIR=str(tmp_path), **home)

    return other_user


@pytest.mark.parametrize("has_home", [False, pytest.param(True, marks=pytest.mark.long)])
def test_stream_runs_with_absent_or_read_only_home(has_home, other_user, tmp_path):
    (fallback_directory := tmp_path / f"rgbd-saliency-{OTHER_USER_ID}").mkdir(0o700)
    share_compiled_kernels(fallback_directory)
    output = other_user("-c", f"{STREAM}import warp; print(warp.config.kernel_cache_dir)", has_home=has_home)
    assert output == f"2 False\n{fallback_directory}/warp/{wp.config.version}\n"


@pytest.mark.long
def test_build_caches_engine_without_home(other_user, root, tiny_model_path, tmp_path):
    other_user(root / "build_engine.py", "--model", tiny_model_path, has_home=False)
    assert len(list(tmp_path.glob(f"rgbd-saliency-{OTHER_USER_ID}/*.plan"))) == 1


def test_warp_starts_with_no_standard_error():
    command = ["sh", "-c", '"$0" -c "import rgbd_saliency.calibration" 2>&-', sys.executable]
    assert subprocess.run(command).returncode == 0


def test_camera_sdk_writes_no_usage_statistics(tmp_path):
    program = """
import os
from rgbd_saliency.benchmarks.software_camera import SoftwareCamera
from rgbd_saliency.cli.main import main
from rgbd_saliency.stream import RealSenseCamera
from rgbd_saliency.cli.doctor.cameras import check_cameras
from rgbd_saliency.stream.sources.demo.scene import create_d435_like_rig
RealSenseCamera(wait=True), SoftwareCamera(create_d435_like_rig(64, 48)), list(check_cameras())
print(os.environ["HOME"])
main("devices")
"""
    assert str(tmp_path) in run_bare([sys.executable, "-c", program], tmp_path, HOME=str(tmp_path))
    assert {path.name for path in tmp_path.iterdir()} <= {".cache", ".nv"}


def test_stream_has_no_side_effects_except_caches(tmp_path):
    """strace sees native code and child processes too. Without it, the rest is still checked."""
    home, log = tmp_path / "home", tmp_path / "calls"
    share_compiled_kernels(home / ".cache")
    watch = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=socket,connect,execve", f"--output={log}"]
    wrappers = [word for wrapper in (WITH_NO_ROUTE, watch) if works(*wrapper) for word in wrapper]
    assert run_bare([*wrappers, sys.executable, "-c", STREAM], home, HOME=str(home)) == "2 False\n"
    assert {path.name for path in home.iterdir()} <= {".cache", ".nv"}  # the NVIDIA driver's
    assert {path.name for path in home.glob(".cache/*")} <= {"warp", "rgbd-saliency"}
    if "strace" not in wrappers:
        pytest.skip("needs strace to see connections")
    calls = log.read_text()
    assert sys.executable in calls
    assert re.findall(r".*AF_(?:INET|PACKET).*", calls) == []
