"""The cache and the first load. A fake TensorRT runtime runs the tiny model on the CPU."""

import ctypes
import errno
import hashlib
import logging
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import warp as wp

from helpers.tiny_model import SPEC, create_tiny_model, save_model
from rgbd_saliency.engines import building, cache, select, validation
from rgbd_saliency.engines.adapter.config import AdapterConfig
from rgbd_saliency.engines.adapter.registry import register_model
from rgbd_saliency.engines.model_source import get_onnx_path, resolve_model
from rgbd_saliency.engines.onnx_graph.precision import convert_to_fp32
from rgbd_saliency.engines.tensorrt import build as tensorrt_build
from rgbd_saliency.engines.tensorrt import engine as tensorrt_engine
from rgbd_saliency.engines.tensorrt import library as tensorrt_library
from rgbd_saliency.engines.tensorrt import plan_cache
from rgbd_saliency.engines.tensorrt.plan_cache import get_cached_plan
from rgbd_saliency.engines.validation import ParityError

KERNELS = b"kernels" * 10  # longer than the writes that `fill_disk` lets succeed


class FakeRuntime:
    """The runtime, its engine, configuration and kernel cache in one class. `events` lists its slow operations."""

    __name__, __version__, float32, num_io_tensors = "tensorrt_rtx", "1.4.0", "float32", 3

    def __init__(self):
        self.events, self.gain, self.kernels = [], 1.0, None
        self.gpu = SimpleNamespace(name="A GPU", arch=89, context_guard=nullcontext(), is_cuda=True, stream=self)
        self.cuda_stream, self.get_tensor_shape = 1, SPEC.tensor_shapes.get

    def build(self, _model, _output_names):
        self.events.append("build")
        time.sleep(0.02)
        return f"{self.__version__} {len(self.events)}".encode()

    def Runtime(self, _logger):
        self.kernels = None
        return self

    def deserialize_cuda_engine(self, data):
        return self if data.startswith(self.__version__.encode()) else None

    def get_tensor_name(self, index):
        return list(SPEC.tensor_shapes)[index]

    def get_tensor_dtype(self, _name):
        return self.float32

    def create_runtime_config(self):
        return self

    create_runtime_cache = create_runtime_config

    def set_runtime_cache(self, _cache):
        return True

    def deserialize(self, data):
        self.kernels = data
        return True

    def serialize(self):
        return self.kernels

    def create_execution_context(self, config):
        if config.kernels != KERNELS:
            self.events.append("compile")
            config.kernels = KERNELS
        tensors = {}

        def set_tensor_address(name, address):
            tensors[name] = np.ctypeslib.as_array(
                ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), SPEC.tensor_shapes[name]
            )
            return True

        def execute_async_v3(_stream):
            self.events += ["run"] * (self.events[-1:] != ["run"])
            tensors["saliency"][:] = self.gain / (1 + np.exp(2 - tensors["rgb"][:, :1] - 4 * tensors["depth"]))
            return True

        return SimpleNamespace(set_tensor_address=set_tensor_address, execute_async_v3=execute_async_v3)


@pytest.fixture
def runtime(empty_cache, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "rgbd_saliency")
    runtime, allocate = FakeRuntime(), tensorrt_engine.allocate_tensors
    library = tensorrt_library.TensorRT(runtime, None, deque())
    for module in (plan_cache, tensorrt_engine, tensorrt_library):
        monkeypatch.setattr(module, "load_tensorrt", lambda: library)
    for module in (building, plan_cache, select):
        monkeypatch.setattr(module, "find_gpu", lambda: runtime.gpu)
    monkeypatch.setattr(plan_cache, "build_engine", runtime.build)
    monkeypatch.setattr(tensorrt_engine, "allocate_tensors", lambda spec, _: allocate(spec, wp.get_device("cpu")))
    monkeypatch.setattr(validation, "wp", SimpleNamespace(synchronize_stream=lambda _: None))
    return runtime


@pytest.fixture
def load(runtime, tiny_model_path):
    """Opens the model, and returns the slow operations of that load."""

    def load(model=tiny_model_path):
        before = len(runtime.events)
        runtime.events.append("open")
        assert "matches FP32" in select.open_engine(model, "tensorrt", "fp16", 1).validation_summary
        return runtime.events[before + 1 :]

    return load


def test_second_load_skips_build_compilation_and_validation(load, tiny_model_path):
    assert load() == ["build", "compile", "run"]
    assert load() == []


def flip_bit(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


@pytest.fixture(
    params=[
        pytest.param(lambda path: path.write_bytes(path.read_bytes()[:-2]), id="truncated"),
        pytest.param(lambda path: flip_bit(path, -3), id="flipped"),
        pytest.param(lambda path: path.write_bytes(b""), id="emptied"),
        pytest.param(lambda path: path.write_bytes(b"\xff[" * 40), id="garbled"),
        pytest.param(lambda path: path.unlink(), id="missing"),
        pytest.param(lambda path: (path.unlink(), (path / "inner").mkdir(parents=True)), id="directory"),
    ]
)
def corrupt(request):
    return request.param


@pytest.mark.parametrize(
    ("pattern", "repeated_step"),
    [("*.plan", "build"), ("*.plan.json", "build"), ("*.runtime", "compile"), ("*.check", "run")],
)
def test_load_recreates_a_corrupt_entry(pattern, repeated_step, corrupt, load, empty_cache, caplog):
    load()
    (path,) = empty_cache.glob(pattern)
    corrupt(path)
    exists = path.exists()
    caplog.clear()
    assert load()[0] == repeated_step
    assert path.name in caplog.text or not exists
    assert load() == []


def test_load_detects_a_changed_digit_in_a_sidecar(load, empty_cache):
    load()
    (sidecar,) = empty_cache.glob("*.plan.json")
    flip_bit(sidecar, sidecar.read_bytes().index(b"0.25") + 3)
    assert load()[0] == "build"


@pytest.mark.parametrize("patterns", [["*.onnx"], ["*.sha256"], ["*.onnx", "*.sha256"], ["*.onnx", "*.onnx.lock"]])
def test_get_or_create_recreates_a_corrupt_onnx_file(patterns, corrupt, empty_cache, tiny_model_path):
    content = (path := get_onnx_path(tiny_model_path, "fp32")).read_bytes()
    (empty_cache / f"{path.name}.lock").write_text("1234")
    for pattern in patterns:
        corrupt(next(empty_cache.glob(pattern)))
    assert (get_onnx_path(tiny_model_path, "fp32"), path.read_bytes(), cache.read_entry(path)) == (
        path,
        content,
        content,
    )


def test_load_rebuilds_a_stale_plan_and_logs_the_changed_key(load, runtime, caplog):
    load()
    runtime.__version__ = "1.5.0"
    assert "build" in load()
    assert "was TensorRT for RTX 1.4.0, and is now TensorRT for RTX 1.5.0" in caplog.text
    runtime.gpu.name = "Another"
    assert "build" in load()
    assert "stale: its GPU was A GPU (SM 89), and is now Another (SM 89)." in caplog.text


def test_first_load_validates_a_plan_built_without_a_gpu(load, runtime, command, tiny_model_path, tmp_path):
    gpu, runtime.gpu = runtime.gpu, None
    status, message = command("build", "--model", tiny_model_path, "--output", "tiny.plan")
    assert (status, "first loaded" in message, runtime.events) == (0, True, ["build"])
    runtime.gpu, runtime.gain = gpu, 0.0
    with pytest.raises(ParityError, match="differs from FP32"):
        load(tmp_path / "tiny.plan")
    runtime.gain, sidecar = 1.0, (tmp_path / "tiny.plan.json").read_bytes()
    assert load(tmp_path / "tiny.plan") == ["compile", "run"]
    assert (load(tmp_path / "tiny.plan"), load()) == ([], [])
    assert (tmp_path / "tiny.plan.json").read_bytes() == sidecar


def test_load_rebuilds_an_unloadable_plan_once(load, runtime, tiny_model_path, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(plan_cache, "build_engine", lambda *_: b"for other GPUs")
        patch.setattr(plan_cache, "find_gpu", lambda: None)
        get_cached_plan(tiny_model_path, "fp16")
    assert load() == ["build", "compile", "run"]
    assert caplog.text.count("cannot load") == 1
    assert load() == []


@pytest.mark.parametrize("gain", [0.0, np.nan])
def test_build_stores_no_plan_after_a_parity_error(gain, runtime, command, tiny_model_path, tmp_path):
    runtime.gain = gain
    status, message = command("build", "--model", tiny_model_path, "--output", "tiny.plan")
    assert (status, "--precision fp32" in message) == (1, True)
    assert [*tmp_path.rglob("*.plan"), *tmp_path.rglob("*.check")] == []


def test_get_cached_plan_builds_once_for_concurrent_threads(runtime, tiny_model_path):
    barrier = threading.Barrier(3)
    with ThreadPoolExecutor(3) as executor:
        plans = list(executor.map(lambda _: (barrier.wait(), get_cached_plan(tiny_model_path, "fp16"))[1], range(3)))
    assert (runtime.events, plans[0] == plans[1] == plans[2]) == (["build"], True)


def raise_read_only(*_, **__):
    raise OSError(errno.EROFS, "Read-only file system")


def test_unusable_cache_fails_only_a_build_without_output(load, empty_cache, command, tiny_model_path, caplog):
    empty_cache.write_text("a file")
    assert (load()[0], load()) == ("build", [])
    assert caplog.text.count("RGBD_SALIENCY_CACHE") == 1
    assert command("build", "--model", tiny_model_path)[0] == 1
    assert command("build", "--model", tiny_model_path, "--output", "tiny.plan")[0] == 0


def test_load_accepts_a_read_only_warm_cache(load, monkeypatch, caplog):
    load()
    caplog.clear()
    for name in ("filelock.FileLock", f"{cache.__name__}.write_files_atomically", "tempfile.TemporaryFile"):
        monkeypatch.setattr(name, raise_read_only)
    assert (load(), caplog.text) == ([], "")


def test_load_succeeds_on_a_full_disk(load, monkeypatch):
    monkeypatch.setattr("pathlib.Path.write_bytes", raise_read_only)
    assert load() == load() == ["build", "compile", "run"]


@pytest.fixture
def fill_disk(monkeypatch):
    """Makes writes under a directory fail half-way."""
    write = Path.write_bytes

    def fill_directory(full_directory):
        def write_half(path, data):
            if path.absolute().is_relative_to(full_directory) and len(data) > 64:
                write(path, data[: len(data) // 2])
                raise OSError(errno.ENOSPC, "No space left on device")
            return write(path, data)

        monkeypatch.setattr(Path, "write_bytes", write_half)

    return fill_directory


@pytest.mark.parametrize("output", [(), ("--output", "existing.plan"), ("--output", "existing.onnx")])
@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_build_on_a_full_disk_fails_without_changing_files(
    output, precision, runtime, fill_disk, command, tiny_model_path, tmp_path
):
    def read_files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".lock"}

    for path in (
        get_cached_plan(tiny_model_path, "fp16").path,
        *(tmp_path / f"existing.{suffix}" for suffix in ("plan", "plan.json", "onnx")),
    ):
        path.write_text("previous content")
    before = read_files()
    fill_disk(tmp_path.anchor)
    status, message = command("build", "--model", tiny_model_path, "--precision", precision, "--overwrite", *output)
    assert (status, "No space left" in message, read_files()) == (1, True, before)


def test_get_or_create_uses_the_fallback_directory_for_a_full_cache(empty_cache, fill_disk):
    fill_disk(empty_cache)
    calls = []
    for _ in range(2):
        path = cache.get_or_create("export.onnx", lambda: calls.append(1) or bytes(100))
        assert (path.read_bytes(), calls, cache.is_temporary(path)) == (bytes(100), [1], True)


def test_build_fails_if_a_new_registration_cannot_be_stored(empty_cache, fill_disk, command, tmp_path):
    (model := create_tiny_model()).ClearField("metadata_props")
    build = (
        "build",
        "--model",
        save_model(model, tmp_path / "third_party.onnx"),
        "--rgb",
        "--depth-norm=nearness",
        "--colour-norm",
    )
    assert command(*build, "0..1", "--output", "a.onnx")[0] == 0
    fill_disk(empty_cache)
    status, message = command(*build, "imagenet", "--output", "b.onnx")
    assert (status, "No space left" in message, (tmp_path / "b.onnx").exists()) == (1, True, False)


def test_read_entry_ignores_a_corrupt_entry_with_a_checksum_prefix(empty_cache, caplog):
    path = cache.get_entry_path("legacy.flags")
    path.write_bytes(cache.compute_checksum(b"payload").encode() + b"payload")
    assert cache.read_entry(path) == b"payload"
    flip_bit(path, -1)
    assert cache.read_entry(path) is None
    assert "does not match its checksum" in caplog.text


@pytest.mark.parametrize("is_registered", [False, True])
def test_cold_load_hashes_the_model_file_once(is_registered, load, tmp_path, monkeypatch):
    model = convert_to_fp32(create_tiny_model())
    if is_registered:
        model.ClearField("metadata_props")
    path = save_model(model, tmp_path / "model.onnx")
    if is_registered:
        register_model(resolve_model(path), AdapterConfig("0.5/0.25", "nearness", bgr=False))
    hashed_contents, sha256 = [], hashlib.sha256
    monkeypatch.setattr(hashlib, "sha256", lambda data=b"": hashed_contents.append(data) or sha256(data))
    assert load(path)[0] == "build"
    assert hashed_contents.count(path.read_bytes()) == 1


def test_load_ignores_a_world_writable_cache(load, empty_cache, caplog):
    load()
    empty_cache.chmod(0o777)
    assert load()[0] == "build"
    assert "chmod o-w" in caplog.text


def test_timing_cache_accumulates_unless_mismatched_or_corrupt(corrupt, empty_cache):
    def build(device):
        config = SimpleNamespace(
            create_timing_cache=lambda data: SimpleNamespace(data=data, serialize=lambda: data + device),
            set_timing_cache=lambda timings, ignore_mismatch: timings.data[:4] in (b"", device),
        )
        with tensorrt_build._use_timing_cache(config, {}):
            pass
        return cache.read_entry(next(empty_cache.glob("*.timing")))

    assert [build(device) for device in (b"gpu0", b"gpu0", b"gpu1")] == [b"gpu0", b"gpu0gpu0", b"gpu1"]
    corrupt(next(empty_cache.glob("*.timing")))
    assert build(b"gpu1") == b"gpu1"
