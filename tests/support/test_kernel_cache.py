"""A real Warp cache that is corrupt or full, used by one small kernel in a new process."""

import os
import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.integration
KERNEL_MODULE = """
import warp as wp
from rgbd_saliency.support.warp_launch import bind_kernel

@wp.kernel
def fill(values: wp.array[int]):
    values[wp.tid()] = 0x12345678

values = wp.zeros(1, dtype=int, device="cpu")
bind_kernel(fill, 1, values)(None)
print(hex(values.numpy()[0]))
"""


@pytest.fixture(scope="module")
def run_kernel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("kernel")
    (directory / "one_kernel.py").write_text(KERNEL_MODULE)

    def run_kernel(cache_directory, *prefix):
        command = *prefix, sys.executable, "-c", "import one_kernel"
        environment = os.environ | {"WARP_CACHE_PATH": str(cache_directory)}
        process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, timeout=120)
        if process.returncode == 9 or process.stderr.startswith("unshare:"):
            pytest.skip("may not mount a file system")
        assert (process.returncode, process.stdout) == (0, "0x12345678\n"), process.stderr
        return process.stderr

    return run_kernel


@pytest.fixture(scope="module")
def warm_cache(run_kernel, tmp_path_factory):
    directory = tmp_path_factory.mktemp("warp")
    assert run_kernel(directory) == ""
    return directory


@pytest.mark.parametrize(
    ("pattern", "corrupt", "has_checksums"),
    [
        ("*.o", lambda data: data.replace(b"\x78\x56\x34\x12", b"\x00\x56\x34\x12"), True),
        ("*.o", lambda data: data[: len(data) // 2], False),
        ("*.meta", lambda _: b"", False),
    ],
)
def test_kernel_cache_replaces_corrupt_entry(pattern, corrupt, has_checksums, run_kernel, warm_cache, tmp_path):
    cache_directory = shutil.copytree(warm_cache, tmp_path / "warp")
    for checksum_path in [] if has_checksums else list(cache_directory.rglob("*.crc32")):
        checksum_path.unlink()
    (path,) = cache_directory.rglob(pattern)
    corrupt_data = corrupt(path.read_bytes())
    assert corrupt_data != path.read_bytes()
    path.write_bytes(corrupt_data)
    run_kernel(cache_directory)
    assert not path.exists() or path.read_bytes() != corrupt_data


@pytest.mark.skipif(sys.platform != "linux", reason="mounts a file system")
@pytest.mark.parametrize("free_kilobytes", [0, 8])  # no space for the source, or for the binary
def test_kernel_cache_on_full_disk_is_bypassed(free_kilobytes, run_kernel, tmp_path):
    script = f'mount -t tmpfs -o size={free_kilobytes + 4}k disk "$0" || exit 9; echo > "$0/filler"; exec "$@"'
    assert "temporary directory" in run_kernel(tmp_path, "unshare", "-rm", "sh", "-c", script, tmp_path)
