"""Background compilation of small real modules, in a new process with an empty cache."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.integration
MODULE_COUNT = 3
KERNEL_MODULE = """
import warp as wp

@wp.kernel(enable_backward=False)
def fill(values: wp.array[int]):
    values[{index}] = {index} + 1
"""
PROGRAM = """
import atexit
import warp as wp
from rgbd_saliency.support.kernel_loading import preload_kernel
from rgbd_saliency.support.warp_launch import bind_kernel, run_steps
import module_0, module_1, module_2

host_flags = wp.config.cpu_compiler_flags
values = wp.zeros(3, dtype=int, device="cpu")
steps = [bind_kernel(module.fill, 1, values) for module in (module_0, module_1)]
print("compiled when bound:", preload_kernel(module_0.fill).done())
run_steps(steps)
print(values.numpy().tolist(), wp.config.cpu_compiler_flags == host_flags)

@atexit.register
def launch_at_exit():
    bind_kernel(module_2.fill, 1, values)(None)
    print(values.numpy().tolist())
"""


def test_bind_kernel_compiles_in_background_and_at_exit(tmp_path):
    for index in range(MODULE_COUNT):
        (tmp_path / f"module_{index}.py").write_text(KERNEL_MODULE.format(index=index))
    environment = os.environ | {"WARP_CACHE_PATH": str(tmp_path / "warp")}
    command = sys.executable, "-c", PROGRAM
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
    assert (process.returncode, process.stderr) == (0, "")
    assert process.stdout.splitlines() == ["compiled when bound: False", "[1, 2, 0] True", "[1, 2, 3]"]
    assert len(list(tmp_path.rglob("*.o.crc32"))) == MODULE_COUNT
