"""Results that stay on the GPU, and frames that come from it."""

import gc
import threading

import numpy as np
import pytest
import warp as wp

from helpers.frames import SMALL_RIG, NumberedSource, create_numbered_pair
from helpers.waiting import wait_until
from rgbd_saliency.stream import Detector, Frame, GpuImage, SaliencyStream
from rgbd_saliency.stream.look import STYLES
from rgbd_saliency.stream.memory.pools import RELEASES_PER_SYNCHRONISATION, GpuPool

IMAGES = ("rgb", "saliency", "overlay", "depth")
OUTPUTS = IMAGES[2:]
BUSY_CYCLES = 200_000_000  # a tenth of a second


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


class CudaInterfaceArray:
    def __init__(self, tensor):
        self.tensor, self.__cuda_array_interface__ = tensor, tensor.__cuda_array_interface__


def test_cpu_engine_rejects_on_gpu(tiny_model_path):
    with pytest.raises(ValueError, match="`on_gpu` needs TensorRT"):
        Detector(tiny_model_path, "cpu", on_gpu=True)
    with pytest.raises(ValueError, match="on_gpu=True"):
        _ = Detector(tiny_model_path, "cpu").predict(*create_numbered_pair(0)).gpu


def test_gpu_pool_reuses_only_unreferenced_buffers(torch):
    pool, kind = GpuPool(wp.get_device("cpu")), ((4, 6), np.dtype(np.uint8))
    retained = torch.from_dlpack(pool.empty(*kind)).fill_(7)
    addresses = []

    def reuses_a_buffer():
        addresses.append(torch.from_dlpack(pool.empty(*kind)).fill_(1).data_ptr())
        return addresses[-1] in addresses[:-1]

    wait_until(reuses_a_buffer)
    assert len(addresses) > RELEASES_PER_SYNCHRONISATION
    assert (retained == 7).all()


def test_gpu_image_supports_strided_arrays(tiny_model_path, torch):
    rgb, depth = create_numbered_pair(0)
    planes = torch.from_numpy(rgb).permute(2, 0, 1).contiguous()
    images = [
        GpuImage(wp.from_dlpack(tensor)) for tensor in (planes.permute(1, 2, 0), torch.from_numpy(depth)[..., None])
    ]
    frame, pool = Frame(*images), GpuPool(wp.get_device("cpu"))
    np.testing.assert_array_equal(pool.copy(frame.rgb), rgb)
    np.testing.assert_array_equal(pool.copy(frame.depth), depth)
    detector = Detector(tiny_model_path, "cpu")
    np.testing.assert_array_equal(detector.predict(*images).overlay, detector.predict(rgb, depth).overlay)


@pytest.mark.gpu
def test_gpu_results_equal_host_results_without_copies(tiny_model_path, torch):
    on_host, on_gpu = (
        list(SaliencyStream(NumberedSource(100), tiny_model_path, "tensorrt", outputs=OUTPUTS, on_gpu=retained))
        for retained in (False, True)
    )
    for expected, result in zip(on_host, on_gpu, strict=True):
        for name in IMAGES:
            image = getattr(result.gpu, name)
            shared, described = torch.from_dlpack(image), torch.as_tensor(CudaInterfaceArray(image), device="cuda")
            assert shared.data_ptr() == described.data_ptr() == image.array.ptr
            np.testing.assert_array_equal(shared.cpu(), getattr(expected, name))
            np.testing.assert_array_equal(getattr(result, name), getattr(expected, name))
    with pytest.raises(AttributeError, match="Name it in outputs"):
        _ = Detector(tiny_model_path, on_gpu=True).predict(*create_numbered_pair(0)).gpu.depth


@pytest.mark.gpu
def test_gpu_pool_keeps_released_buffer_for_queued_kernel(tiny_model_path, torch):
    detector, side = Detector(tiny_model_path, on_gpu=True), torch.cuda.Stream()
    pairs = [create_numbered_pair(number) for number in range(60)]
    expected = [detector.predict(*pair).saliency for pair in pairs]
    with torch.cuda.stream(side):
        copies = torch.zeros((60, 48, 64), dtype=torch.uint8, device="cuda")
        torch.cuda._sleep(BUSY_CYCLES)
        for copy, pair in zip(copies, pairs, strict=True):
            copy.copy_(torch.from_dlpack(detector.predict(*pair).gpu.saliency))
        np.testing.assert_array_equal(copies.cpu(), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("wrap", [lambda tensor: tensor, CudaInterfaceArray], ids=["dlpack", "interface"])
def test_detector_waits_for_pending_writes_to_gpu_arrays(wrap, tiny_model_path, torch):
    detector, (rgb, depth) = Detector(tiny_model_path), create_numbered_pair(3)
    depth = depth / np.float32(1000)
    expected = detector.predict(rgb, depth, rig=SMALL_RIG)
    ready = torch.from_numpy(rgb).cuda().permute(2, 0, 1).contiguous(), torch.from_numpy(depth).cuda()[..., None]
    planes, metres = map(torch.zeros_like, ready)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        planes.copy_(ready[0]), metres.copy_(ready[1])
        result = detector.predict(wrap(planes.permute(1, 2, 0)), wrap(metres), rig=SMALL_RIG)
        planes.zero_(), metres.zero_()
    torch.cuda.synchronize()
    for name in IMAGES:
        np.testing.assert_array_equal(getattr(result, name), getattr(expected, name))
    with pytest.raises(ValueError, match="depth is float64 on the GPU"):
        detector.predict(rgb, metres.double())
    with pytest.raises(ValueError, match="rgb has shape"):
        Frame(planes, None)


@pytest.mark.gpu
def test_graph_capture_tolerates_torch_on_default_stream(tiny_model_path, torch):
    done, total, errors = threading.Event(), torch.zeros(1, device="cuda"), []

    def work():
        try:
            while not done.is_set():
                total.add_(1).item()
        except RuntimeError as error:
            errors.append(error)

    total.add_(1).item()
    worker = threading.Thread(target=work)
    worker.start()
    try:
        with SaliencyStream(NumberedSource(200), tiny_model_path, "tensorrt") as stream:
            for result in stream:
                stream.look = STYLES[result.frame // 10 % len(STYLES)]
    finally:
        done.set()
        worker.join()
    assert (errors, stream.summary.frames) == ([], 200)


@pytest.mark.gpu
def test_stream_frees_gpu_memory_after_exception(tiny_model_path):
    gpu, frames = wp.get_device("cuda"), [Frame(*create_numbered_pair(0, 1920, 1080))] * 30

    def used():
        wp.synchronize_device(gpu)
        return wp.get_mempool_used_mem_current(gpu)

    gc.collect()
    before = used()
    with pytest.raises(KeyError), SaliencyStream(frames, tiny_model_path, "tensorrt", on_gpu=True) as stream:
        assert all(next(stream).gpu.saliency.shape == (1080, 1920) for _ in range(20))
        assert used() > before + 30e6
        raise KeyError
    wait_until(lambda: used() <= before)
    assert stream.summary.frames == 20
