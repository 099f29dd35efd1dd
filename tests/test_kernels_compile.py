import importlib

import pytest
import warp as wp

ORIN, H100 = 87, 90


@pytest.mark.parametrize("architecture", [ORIN, pytest.param(H100, marks=pytest.mark.long)])
@pytest.mark.integration
def test_kernels_compile_for_cuda(architecture, root, tmp_path):
    sources = [
        path for directory in ("calibration", "rendering", "stream") for path in (root / directory).rglob("*.py")
    ]
    with_kernels = [path for path in sources if "@wp.kernel" in path.read_text()]
    assert len(with_kernels) >= 5
    for path in with_kernels:
        module = importlib.import_module(".".join(["rgbd_saliency", *path.relative_to(root).with_suffix("").parts]))
        directory = tmp_path / module.__name__
        wp.compile_aot_module(module, arch=architecture, module_dir=directory, use_ptx=False)
        binary = next(directory.glob("*.cubin")).read_bytes()
        functions = [value.func for value in vars(module).values() if isinstance(value, wp.Kernel)]
        kernels = [function.__name__ for function in functions if function.__module__ == module.__name__]
        assert kernels
        assert [name for name in kernels if name.encode() not in binary] == []
