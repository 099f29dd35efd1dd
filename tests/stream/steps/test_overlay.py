"""Each style against a NumPy reference."""

from dataclasses import replace
from typing import get_args

import cv2
import numpy as np
import pytest

from helpers.frames import SMALL_RIG, NumberedSource, create_numbered_pair
from rgbd_saliency.cli import looks
from rgbd_saliency.stream import Detector, Look, SaliencyStream
from rgbd_saliency.stream.look import COLOUR_MAPS, STYLES
from rgbd_saliency.stream.sinks.window import apply_key
from rgbd_saliency.stream.steps.overlay import draw_overlay

RGB = np.random.default_rng(0).integers(0, 256, (121, 163, 3), np.uint8)
MASK = cv2.circle(np.zeros((121, 163), np.uint8), (80, 60), 30, 255, cv2.FILLED)
SQUARE = np.ones((3, 3), np.uint8)
INSIDE, OUTSIDE = cv2.erode(MASK, SQUARE) > 0, cv2.dilate(MASK, SQUARE) == 0
RAMP = np.tile(np.arange(256, dtype=np.uint8), (3, 1))
ROUNDING = 1.5  # levels: blending is in fixed point, with weights in 1/256


def draw_style(style, **settings):
    return draw_overlay(Look(style, **settings), RGB, MASK)


def test_tint_colours_the_object_and_dims_the_background():
    overlay, grey = draw_style("tint", opacity=1, colour=(0, 0, 200)), (RGB @ [0.299, 0.587, 0.114])[..., None]
    np.testing.assert_allclose(overlay[INSIDE], (0.7 * RGB + [0, 0, 60])[INSIDE], atol=ROUNDING)
    np.testing.assert_allclose(overlay[OUTSIDE], (0.3 * (0.1 * RGB + 0.9 * grey))[OUTSIDE], atol=ROUNDING)


@pytest.mark.parametrize("style", ["tint", "outline", "heat", "replace"])
def test_overlay_of_white_does_not_overflow(style):
    white, mask = (255, 255, 255), np.random.default_rng(0).integers(0, 256, (60, 80), np.uint8)
    for opacity in np.linspace(0, 1, 12):
        look = Look(style, opacity, colour=white, background=white)
        overlay = draw_overlay(look, np.full((*mask.shape, 3), 255, np.uint8), mask)
        assert overlay.min() >= 255 * (1 - opacity * {"tint": 0.7, "heat": 1}.get(style, 0)) - 2 * ROUNDING


def test_outline_draws_only_a_closed_line():
    overlay = draw_style("outline", colour=(1, 2, 3))
    np.testing.assert_array_equal(overlay[INSIDE | OUTSIDE], RGB[INSIDE | OUTSIDE])
    assert cv2.connectedComponents((overlay != (1, 2, 3)).any(axis=2).view(np.uint8), connectivity=4)[0] == 3


def test_spotlight_preserves_the_object():
    overlay = draw_style("spotlight", opacity=1)
    np.testing.assert_array_equal(overlay, RGB * (MASK[..., None] > 0))


@pytest.mark.parametrize("name", ["inferno", "viridis"])
def test_heat_follows_the_colour_map_and_fades_below_the_threshold(name):
    overlay = draw_overlay(Look("heat", 1, 0.25, name), np.zeros((3, 256, 3), np.uint8), RAMP)
    colours = cv2.applyColorMap(RAMP, getattr(cv2, f"COLORMAP_{name.upper()}"))[..., ::-1]
    np.testing.assert_allclose(overlay, colours * np.minimum(RAMP / 255 / 0.25, 1)[..., None], atol=ROUNDING)


def test_blur_smooths_the_background_without_bleeding():
    rgb = np.where(MASK[..., None], np.uint8([255, 0, 0]), RGB * np.uint8([0, 1, 1]))
    light, heavy = (draw_overlay(Look("blur", opacity), rgb, MASK) for opacity in (0.2, 1))
    np.testing.assert_array_equal(heavy[MASK > 0], rgb[MASK > 0])
    assert heavy[MASK == 0, 0].max() <= 1
    assert heavy[OUTSIDE, 1].std() < light[OUTSIDE, 1].std() < rgb[OUTSIDE, 1].std() / 3


def test_replace_accepts_a_colour_or_a_centre_crop():
    image = np.zeros((50, 400, 3), np.uint8)
    image[:, 150:250] = 9, 8, 7
    for background in ((9, 8, 7), image):
        np.testing.assert_array_equal(
            draw_style("replace", background=background), np.where(MASK[..., None], RGB, (9, 8, 7))
        )


def test_cutout_clears_background_pixels():
    np.testing.assert_array_equal(draw_style("cutout"), np.dstack([RGB, MASK]) * (MASK[..., None] > 0))


@pytest.mark.parametrize("threshold", [0.01, 0.3, 0.99])
def test_cutout_is_half_transparent_at_the_threshold(threshold):
    alpha = draw_overlay(Look("cutout", threshold=threshold), np.zeros((3, 256, 3), np.uint8), RAMP)[0, :, 3]
    assert (alpha[0], alpha[255]) == (0, 255)
    np.testing.assert_array_equal(alpha > 127, RAMP[0] > threshold * 255)


@pytest.mark.parametrize("style", STYLES[:-3])
def test_overlay_is_the_input_at_zero_opacity(style):
    np.testing.assert_array_equal(draw_style(style, opacity=0), RGB)


@pytest.mark.parametrize("is_relative", [False, True])
def test_panel_shows_colour_depth_and_saliency(is_relative, tiny_model_path):
    depth = np.repeat(np.uint8([[255, 128, 0, 0]]) if is_relative else np.uint16([[400, 1500, 6000, 0]]), 3, axis=0)
    result = Detector(tiny_model_path, look=Look("panel", colour_map="inferno")).predict(
        create_numbered_pair(0)[0], depth
    )
    colour, distances, saliency = np.split(result.overlay, 3, axis=1)
    np.testing.assert_array_equal(colour, result.rgb)
    np.testing.assert_array_equal(saliency[..., 1], result.saliency)
    near, middle, far, hole = distances[0, ::16].sum(axis=1)
    assert near > middle > far > 0
    assert hole == (far if is_relative else 0)
    assert result.depth.any() != is_relative


@pytest.mark.integration
def test_stream_renders_each_look_as_it_is_set(tiny_model_path, engine):
    changes = {"opacity": 0.3, "threshold": 0.7, "colour_map": "jet", "colour": (0, 9, 250), "background": RGB}
    expected = [look for style in STYLES for look in (Look(style), Look(style, **changes), Look(style))]
    actual = []
    with SaliencyStream(NumberedSource(10**6), tiny_model_path, engine, look=expected[0]) as stream:
        for result in stream:
            assert (np.abs(result.overlay - result.draw(result.look).astype(int)) > 1).mean() < 0.002
            assert result.picture.shape[2] == 3
            if result.look is expected[len(actual)]:
                actual.append(result.look)
                if actual == expected:
                    break
                stream.look = expected[len(actual)]


def test_cutout_has_an_alpha_channel(tiny_model_path, engine):
    result = Detector(tiny_model_path, engine, look="cutout").predict(*create_numbered_pair(0), rig=SMALL_RIG)
    assert result.overlay.shape == (48, 64, 4)


@pytest.mark.parametrize(
    "fields",
    [
        {"style": "Tint"},
        {"opacity": 50},
        {"opacity": float("nan")},
        {"threshold": 128},
        {"colour_map": None},
        {"colour": "red"},
        {"colour": (0.5, 0.5, 0.5)},
        {"background": RGB[..., 0]},
    ],
)
def test_look_names_an_invalid_field(fields):
    with pytest.raises(ValueError, match=f"^`?{next(iter(fields))}`? "):
        Look(**fields)


def test_cli_offers_every_style_and_colour_map():
    assert (get_args(looks.Style), get_args(looks.ColourMap)) == (STYLES, COLOUR_MAPS)


def test_window_keys_change_the_look_within_its_limits():
    def press_keys(keys):
        look = Look()
        for key in keys:
            look = apply_key(look, key)
        return vars(look)

    assert [press_keys(str(number))["style"] for number in range(1, 10)] == list(STYLES)
    assert press_keys("]]+c0x") == vars(replace(Look(), threshold=0.6, opacity=0.55, colour_map=COLOUR_MAPS[1]))
    assert press_keys("[-" * 30) == vars(Look(threshold=0.05, opacity=0))
