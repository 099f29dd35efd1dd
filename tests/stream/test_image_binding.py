import numpy as np
import pytest

from helpers import simulated_cuda
from rgbd_saliency.stream import Detector
from rgbd_saliency.stream.sources.demo.scene import Scene


@pytest.mark.integration
def test_image_binding_gives_the_outputs_of_a_slot_that_copies(tiny_model_path, monkeypatch):
    scene = Scene(160, 120)
    views = [scene.render(seconds) for seconds in (0, 2)]

    def predict_outputs():
        options = {"precision": "fp32", "outputs": ["overlay", "depth", "objects"], "scene": "table", "far": 4.0}
        detector = Detector(tiny_model_path, "cpu", **options)
        return [detector.predict(view.rgb, view.depth, rig=scene.rig)._outputs for view in views]

    in_place = predict_outputs()
    simulated_cuda.install(monkeypatch)
    np.testing.assert_equal(in_place, predict_outputs())
