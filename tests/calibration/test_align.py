import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pyrealsense2 as rs
import pytest

from helpers.frames import SMALL_RIG, align_with_sdk, create_numbered_pair, read_bottle_rig
from helpers.random_rigs import create_random_rig
from rgbd_saliency.benchmarks.software_camera import convert_to_sdk_intrinsics
from rgbd_saliency.calibration import align
from rgbd_saliency.calibration.align import align_depth
from rgbd_saliency.calibration.rig import LENS_MODELS
from rgbd_saliency.stream import Detector, Intrinsics, Rig
from rgbd_saliency.stream.sources import Recording
from rgbd_saliency.stream.sources.demo.scene import Scene, create_d435_like_rig
from rgbd_saliency.support import warp_launch


def compute_sdk_agreement(metres, rig, depth, scale=0.001):
    expected = align_with_sdk(rig, depth, scale)
    assert (expected > 0).mean() > 0.2
    expected[expected == 65535] = 0  # the SDK passes this "no reading" value through
    return (np.rint(metres / scale) == expected).mean()


@pytest.mark.parametrize(
    ("depth_size", "colour_size"),
    [
        ((640, 480), (640, 480)),
        ((848, 480), (1920, 1080)),
        ((1280, 720), (640, 480)),
        ((1280, 720), (424, 240)),
        ((640, 480), (640, 360)),
        ((640, 240), (320, 180)),
    ],
)
@pytest.mark.integration
def test_detector_depth_matches_sdk_alignment(depth_size, colour_size, tiny_model_path, engine):
    scene = Scene(*depth_size)
    depth = scene.render(0.4).depth
    # A wide lens keeps the target sparser than the depth image wherever it has fewer pixels.
    width, height = colour_size
    rig = replace(scene.rig, colour=Intrinsics(width, height, 0.9 * height, 0.9 * height, width / 2 + 3, height / 2))
    result = Detector(tiny_model_path, engine, outputs=["depth"]).predict(
        np.zeros((height, width, 3), np.uint8), depth, rig=rig
    )
    assert compute_sdk_agreement(result.depth, rig, depth) >= 0.999


def create_random_view(seed, **options):
    rng = np.random.default_rng(seed)
    rig = create_random_rig(rng, **options)
    depth = create_numbered_pair(seed, rig.depth.width, rig.depth.height)[1]
    depth[rng.random(depth.shape) < 0.1] = 0
    return rig, depth, float(rng.choice([0.001, 0.00025]))


@pytest.mark.parametrize("seed", range(24))
def test_align_depth_matches_sdk_for_random_rigs(seed):
    rig, depth, scale = create_random_view(seed, sides=range(72, 200, 8), colour_sides=range(71, 200))
    assert compute_sdk_agreement(align_depth(depth, rig, scale), rig, depth, scale) >= 0.999


def align_with_reference(rig, depth, scale):
    """The SDK's algorithm, pixel by pixel and in double precision."""

    def project_pixel(x, y, z):
        point = rig.pose @ [(x - rig.depth.ppx) / rig.depth.fx * z, (y - rig.depth.ppy) / rig.depth.fy * z, z, 1]
        return [int(coordinate + 0.5) for coordinate in (rig.colour.matrix @ point[:3])[:2] / point[2]]

    def compute_density(side, focal, centre):
        return side / (math.atan((centre + 0.5) / focal) + math.atan((side - centre - 0.5) / focal))

    depth_density, colour_density = (
        np.array(
            [
                compute_density(camera.width, camera.fx, camera.ppx),
                compute_density(camera.height, camera.fy, camera.ppy),
            ]
        )
        for camera in (rig.depth, rig.colour)
    )
    nearest = np.full((rig.colour.height, rig.colour.width), np.inf)
    for y, x in np.argwhere(depth):
        z = depth[y, x] * scale
        left, top = project_pixel(x - 0.5, y - 0.5, z)
        right, bottom = project_pixel(x + 0.5, y + 0.5, z) if (depth_density < colour_density).any() else (left, top)
        patch = nearest[max(top, 0) : max(bottom + 1, 0), max(left, 0) : max(right + 1, 0)]
        patch[:] = np.minimum(patch, z)
    return np.nan_to_num(nearest, posinf=0)


@pytest.mark.parametrize("seed", range(60))
def test_align_depth_matches_reference_for_tiny_odd_and_portrait_rigs(seed):
    rig, depth, scale = create_random_view(seed, sides=[1, 2, 3, 7, 16, 17, 31, 45])
    mismatches = ~np.isclose(align_depth(depth, rig, scale), align_with_reference(rig, depth, scale), rtol=1e-6)
    assert mismatches.sum() <= mismatches.size // 500  # single precision may round a corner the other way


@pytest.mark.parametrize("seed", range(30))
def test_align_depth_keeps_nearest_reading_for_any_lens(seed):
    rig, depth, scale = create_random_view(seed, lenses=LENS_MODELS)
    aligned, selected = align_depth(depth, rig, scale), np.random.default_rng(seed).random(depth.shape) < 0.5
    assert aligned.any()
    assert np.isin(aligned[aligned > 0], depth * np.float32(scale)).all()
    parts = np.stack([align_depth(depth * part, rig, scale) for part in (selected, ~selected)])
    np.testing.assert_array_equal(aligned, np.ma.masked_equal(parts, 0).min(axis=0).filled(0))
    np.testing.assert_array_equal(align_depth(depth, Rig(rig.depth, rig.depth), scale), depth * np.float32(scale))


@pytest.mark.integration
def test_detector_depth_matches_sdk_for_real_office_frame(office_bag):
    (frame,) = Recording(office_bag).frames()
    result = Detector(engine="cpu").predict(frame.rgb, frame.depth, depth_scale=frame.depth_scale, rig=frame.rig)
    assert compute_sdk_agreement(result.depth, frame.rig, frame.depth) >= 0.999


@pytest.mark.parametrize("index", [200, 201])
@pytest.mark.parametrize("denser", [False, True])
def test_align_depth_matches_sdk_for_real_bottle_frames(index, denser, recordings):
    rig = read_bottle_rig(recordings / "bottle")
    depth = cv2.imread(str(recordings / f"bottle/depth_camera_image_{index}.png"), cv2.IMREAD_UNCHANGED)
    if denser:
        depth = cv2.resize(depth, (1280, 720), interpolation=cv2.INTER_NEAREST)
        rig = replace(rig, depth=rig.depth.resize(1280, 720), colour=rig.colour.resize(640, 480))
    assert compute_sdk_agreement(align_depth(depth, rig), rig, depth) >= 0.999


def test_align_depth_treats_float_metres_like_units():
    depth = create_numbered_pair(2)[1]
    np.testing.assert_array_equal(align_depth(depth * np.float32(0.001), SMALL_RIG), align_depth(depth, SMALL_RIG))


def test_align_depth_matches_ground_truth_of_demo_scene():
    scene = Scene()
    view = scene.render(1.0)
    aligned = align_depth(view.depth, scene.rig)
    on_objects = (view.true_mask > 0) & (aligned > 0)
    assert on_objects.sum() > 0.98 * (view.true_mask > 0).sum()
    assert np.percentile(np.abs(aligned - view.true_depth)[on_objects], 95) < 0.03


LENSES = {
    "brown_conrady": (0.12, -0.25, 0.002, -0.001, 0.1),
    "inverse_brown_conrady": (-0.055, 0.065, 0.002, 0.001, -0.021),
    "kannala_brandt4": (-0.005, 0.04, -0.04, 0.007, 0),
}


@pytest.mark.parametrize("distorted_role", ["colour", "depth"])
@pytest.mark.parametrize("model", LENSES)
@pytest.mark.integration
def test_detector_depth_matches_sdk_projection_with_distortion(model, distorted_role, tiny_model_path, engine):
    rig = create_d435_like_rig(640, 480)
    rig = replace(
        rig, **{distorted_role: replace(getattr(rig, distorted_role), distortion=model, coefficients=LENSES[model])}
    )
    depth, pixels = np.zeros((480, 640), np.uint16), list(itertools.product(range(150, 500, 49), range(110, 380, 53)))
    for index, (x, y) in enumerate(pixels):
        depth[y, x] = 700 + 10 * index
    aligned = (
        Detector(tiny_model_path, engine, outputs=["depth"])
        .predict(np.zeros((480, 640, 3), np.uint8), depth, rig=rig)
        .depth
    )
    errors = []
    for x, y in pixels:
        point = rs.rs2_deproject_pixel_to_point(convert_to_sdk_intrinsics(rig.depth), [x, y], depth[y, x] / 1000)
        expected = rs.rs2_project_point_to_pixel(
            convert_to_sdk_intrinsics(rig.colour), (rig.pose @ [*point, 1])[:3].tolist()
        )
        if 2 < expected[0] < 637 and 2 < expected[1] < 477:
            aligned_pixels = np.argwhere(np.rint(aligned * 1000) == depth[y, x])
            errors.append(np.abs(aligned_pixels.mean(axis=0)[::-1] - expected).max())
    assert len(errors) > 30
    assert max(errors) <= 0.51


@pytest.mark.parametrize("size", [(640, 480), (212, 160)])
def test_align_depth_matches_sdk_for_negligible_distortion(size):
    scene = Scene()
    depth, rig = scene.render(0.4).depth, replace(scene.rig, colour=scene.rig.colour.resize(*size))
    distorted_rig = replace(rig, colour=replace(rig.colour, distortion="brown_conrady", coefficients=(1e-9,)))
    assert compute_sdk_agreement(align_depth(depth, distorted_rig), rig, depth) >= 0.999


def test_align_depth_excludes_points_beyond_monotonic_lens_range():
    colour = Intrinsics(64, 48, 80, 80, 31.5, 23.5, "brown_conrady", (0.1, -0.9))
    rig = Rig(colour, Intrinsics(64, 48, 20, 20, 31.5, 23.5), translation=(0.001, 0, 0))
    depth = np.full((48, 64), 500, np.uint16)
    depth[12:36, 18:46] = 2000
    np.testing.assert_allclose(align_depth(depth, rig), 2)


def test_align_depth_is_thread_safe():
    depth_density = [create_numbered_pair(index)[1] for index in range(200)]
    with ThreadPoolExecutor(4) as pool:
        concurrent_results = list(pool.map(lambda depth: align_depth(depth, SMALL_RIG), depth_density))
    np.testing.assert_array_equal(concurrent_results, [align_depth(depth, SMALL_RIG) for depth in depth_density])


@pytest.mark.parametrize(
    ("width", "roll"), [(40, 0.0), (40, 0.3), (40, np.pi / 2), (40, np.pi), (200, 0.0), (200, 0.3)]
)
def test_align_depth_skips_no_visible_reading(width, roll, monkeypatch):
    """With one thread for each pixel, as on a GPU, no column is skipped."""
    random, rig = np.random.default_rng(0), create_d435_like_rig(128, 96)
    rotation = cv2.Rodrigues(np.array([0, 0, roll]))[0]
    rig = Rig(rig.colour.resize(width, width * 3 // 4), rig.depth, rotation, (0.05, -0.02, 0.01))
    depth = random.integers(800, 3000, (96, 128), np.uint16)
    depth[random.random(depth.shape) < 0.01] = 120  # near enough to enter the view from its margin
    by_rows = align_depth(depth, rig)
    align._bind_alignment.cache_clear()
    monkeypatch.setattr(warp_launch, "get_pixels_per_thread", lambda image: 1)
    assert by_rows.any()
    np.testing.assert_array_equal(by_rows, align_depth(depth, rig))
