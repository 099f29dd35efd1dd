import pytest

from helpers.frames import compute_iou
from rgbd_saliency.benchmarks.baseline import BaselineScript, create_engine_network, create_onnx_runtime_network
from rgbd_saliency.benchmarks.software_camera import SoftwareCamera
from rgbd_saliency.engines.select import open_engine
from rgbd_saliency.stream import Detector
from rgbd_saliency.stream.sources.demo.scene import Scene


@pytest.mark.integration
@pytest.mark.parametrize("runtime", ["onnxruntime", "cpu", pytest.param("tensorrt", marks=pytest.mark.gpu)])
def test_baseline_mask_matches_detector(runtime):
    scene = Scene()
    views = [scene.render(seconds) for seconds in (0.5, 4.0)]
    engine = open_engine("hct-lite", runtime.replace("onnxruntime", "cpu"), "fp16", 1)
    network = create_onnx_runtime_network("hct-lite")[0] if runtime == "onnxruntime" else create_engine_network(engine)
    for view, frameset in zip(
        views, SoftwareCamera(scene.rig).create_framesets(view[:2] for view in views), strict=True
    ):
        mask, overlay = BaselineScript(network, engine.spec)(frameset)
        assert overlay.shape == view.rgb.shape
        assert compute_iou(mask, Detector().predict(view.rgb, view.depth, rig=scene.rig).saliency) > 0.9
