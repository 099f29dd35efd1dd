import numpy as np
import pytest

from helpers.served import Replay, ServedStream, create_frame
from rgbd_saliency.stream import Detector, Look, SaliencyStream
from rgbd_saliency.stream.look import STYLES
from rgbd_saliency.stream.sinks.web.status import SETTINGS, STYLE_SETTINGS

pytestmark = pytest.mark.usefixtures("short_close_timeout")


def test_status_reports_camera_latency_and_objects(served):
    served.wait_for_frames(5)
    status = served.get_status()
    (camera,) = status["cameras"]
    assert (status["version"], status["viewers"], status["engine"]) == (2, 0, served.stream.engine)
    assert (camera["name"], camera["error"]) == ("front", None)
    assert camera["frames"] >= 5
    assert camera["frames_per_second"] > 0
    assert sum(camera["stages_ms"].values()) > 0
    (square,) = camera["objects"]
    assert square["box"] == pytest.approx([32, 24, 96, 72], abs=4)
    assert square["distance_m"] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("style", STYLES)
def test_style_settings_list_those_that_change_overlay_or_objects(style, tiny_model_path):
    rgb = np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)
    result = Detector(tiny_model_path, "cpu").predict(rgb, create_frame((32, 24, 96, 72)).depth)

    def render_look(**settings):
        restyled = result.apply_look(Look(style, **settings))
        return restyled.overlay.tobytes(), [salient_object.area for salient_object in restyled.objects]

    changes = {"threshold": 0.9, "opacity": 0.2, "colour_map": "hot"}
    assert {"style", *changes} == set(SETTINGS)
    effective = [name for name, value in changes.items() if render_look(**{name: value}) != render_look()]
    assert list(STYLE_SETTINGS[style]) == effective


@pytest.mark.parametrize(("error", "expected"), [(KeyError("depth"), "KeyError: 'depth'"), (EOFError(), "EOFError")])
def test_status_names_type_of_unexpected_error(error, expected, tiny_model_path):
    with ServedStream(tiny_model_path) as served:
        served.enter_context(served.view.keep_serving())
        with pytest.raises(type(error)):
            SaliencyStream(Replay([], error), tiny_model_path, "cpu", sinks=[served.view]).run()
        status = served.get_status()
        assert (status["ended"], status["error"]) == (True, f"replay failed: {expected}")
        assert (status["cameras"][0]["state"], status["cameras"][0]["error"]) == ("failed", expected)
