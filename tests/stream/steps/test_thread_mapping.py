import numpy as np
import pytest

from rgbd_saliency.stream import Detector
from rgbd_saliency.stream.memory import pools
from rgbd_saliency.stream.sources.demo.scene import Scene
from rgbd_saliency.stream.steps import split_launch
from rgbd_saliency.support import helper_thread, warp_launch


@pytest.mark.parametrize("is_aligned", [False, True])
def test_kernels_give_equal_results_with_one_thread_per_pixel(is_aligned, tiny_model_path, monkeypatch):
    scene = Scene(97, 61)
    view = scene.render(0)

    def predict_result():
        detector = Detector(tiny_model_path, "cpu", precision="fp32", outputs=["overlay", "depth"])
        return detector.predict(view.rgb, view.depth, rig=None if is_aligned else scene.rig)

    by_rows = predict_result()
    monkeypatch.setattr(warp_launch, "get_pixels_per_thread", lambda image: 1)
    by_pixels = predict_result()
    for name in ("saliency", "overlay", "depth"):
        np.testing.assert_array_equal(getattr(by_pixels, name), getattr(by_rows, name))


@pytest.mark.parametrize("style", ["tint", "heat", "blur", "cutout"])
def test_kernels_give_equal_results_when_split_between_threads(style, tiny_model_path, monkeypatch):
    scene = Scene(97, 61)
    view = scene.render(0)

    def predict_result():
        return Detector(tiny_model_path, "cpu", precision="fp32", look=style).predict(*view[:2], rig=scene.rig)

    with monkeypatch.context() as patch:
        patch.setattr(helper_thread, "has_idle_core", lambda: False)
        on_one_thread = predict_result()
    monkeypatch.setattr(split_launch, "MIN_SPLIT_PIXELS", 0)
    monkeypatch.setattr(pools, "MIN_SPLIT_BYTES", 0)
    split = predict_result()
    for name in ("rgb", "saliency", "overlay"):
        np.testing.assert_array_equal(getattr(split, name), getattr(on_one_thread, name))
