import cv2
import numpy as np
import pytest

from helpers.frames import create_numbered_pair
from rgbd_saliency.stream import Frame, ImageFolder, SaliencyStream, Source
from rgbd_saliency.stream.sources.demo.scene import Scene

RGB, DEPTH = create_numbered_pair(1)
OTHER_RGB, OTHER_DEPTH = create_numbered_pair(2)
FLIPPED_DEPTH = DEPTH[::-1]  # changes the map, but neither the colours nor the depth range


def compute_masks(source, model="hct-lite", engine="auto", **options):
    return np.array([result.saliency for result in SaliencyStream(source, model, engine, outputs=(), **options)], int)


@pytest.mark.integration
def test_smoothing_halves_flicker_in_static_regions_of_a_real_recording(recordings):
    images = [cv2.GaussianBlur(frame.rgb, (0, 0), 2) for frame in ImageFolder(recordings / "pointing").frames()]
    changed = np.abs(np.diff(np.array(images, np.int16), axis=0)).max(axis=3) > 10
    is_static = np.array([cv2.dilate(mask.view(np.uint8), np.ones((21, 21), np.uint8)) for mask in changed]) == 0
    raw, smoothed = (
        np.abs(np.diff(compute_masks(recordings / "pointing", smooth=s), axis=0))[is_static].mean()
        for s in (None, 0.15)
    )
    assert smoothed < raw / 2


@pytest.mark.parametrize(("speed", "dimming"), [(3, 1), (8, 5)])
@pytest.mark.integration
def test_smoothing_lags_a_fast_object_by_under_one_frame(speed, dimming):
    scene = Scene(424, 240)
    views = (scene.render(speed * index / 30) for index in range(12))
    frames = [Frame(v.rgb // dimming, v.depth, rig=scene.rig, timestamp=index / 30) for index, v in enumerate(views)]
    raw, smoothed = compute_masks(frames, smooth=0), compute_masks(frames)
    frame_difference, lag = np.abs(np.diff(raw, axis=0)).sum((1, 2)), np.abs(smoothed - raw)[1:].sum((1, 2))
    assert (lag < 0.5 * frame_difference).all()


@pytest.mark.parametrize(("smooth", "gap"), [(None, 0.15), (0.4, 0.2)])
def test_smoothing_converges_with_its_time_constant(smooth, gap, tiny_model_path, engine):
    frames = [Frame(RGB, DEPTH, timestamp=0), Frame(RGB, FLIPPED_DEPTH, timestamp=gap)]
    before, after = compute_masks(frames, tiny_model_path, engine, smooth=0, guided=False)
    expected = after + (before - after) * np.exp(-gap / (smooth or 0.15))
    np.testing.assert_allclose(
        compute_masks(frames, tiny_model_path, engine, smooth=smooth, guided=False)[1], expected, atol=1.5
    )


class ReconnectingSource(Source):
    def frames(self):
        yield Frame(RGB, DEPTH, timestamp=0)
        self.reconnections += 1
        yield Frame(RGB, FLIPPED_DEPTH, timestamp=0.1)


@pytest.mark.parametrize(
    "source",
    [
        lambda: [Frame(RGB, DEPTH, timestamp=3), Frame(RGB, FLIPPED_DEPTH, timestamp=0)],
        lambda: [Frame(RGB, DEPTH, timestamp=0), Frame(RGB, FLIPPED_DEPTH, timestamp=1.5)],
        lambda: [
            Frame(RGB, DEPTH, timestamp=0),
            Frame(np.hstack([RGB[:, :24], OTHER_RGB[:, 24:]]), FLIPPED_DEPTH, timestamp=0.1),
        ],
        ReconnectingSource,
    ],
    ids=["loop", "gap", "cut", "reconnection"],
)
def test_smoothing_resets_at_a_discontinuity(source, tiny_model_path):
    raw = compute_masks(source(), tiny_model_path, smooth=0)
    assert np.abs(raw[1] - raw[0]).mean() > 10
    np.testing.assert_array_equal(compute_masks(source(), tiny_model_path, smooth=1), raw)


def test_smoothing_applies_to_unrelated_images_only_on_request(tiny_model_path):
    class UnrelatedSource(Source):
        continuous = False

        def frames(self):
            yield from (Frame(RGB, DEPTH, timestamp=0), Frame(RGB, FLIPPED_DEPTH, timestamp=0.1))

    raw = compute_masks(UnrelatedSource(), tiny_model_path, smooth=0)
    assert (compute_masks(UnrelatedSource(), tiny_model_path) == raw).all()
    assert (compute_masks(UnrelatedSource(), tiny_model_path, smooth=0.15) != raw).any()


def test_smooth_rejects_milliseconds(tiny_model_path):
    with pytest.raises(ValueError, match="`smooth` is 150"):
        SaliencyStream("demo", tiny_model_path, smooth=150)
