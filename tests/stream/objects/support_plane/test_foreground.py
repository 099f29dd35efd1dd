import cv2
import numpy as np
import pytest
import warp as wp

from helpers.support_planes import ITEMS, PlaneRunner, count_stray_pixels, create_box, render_view
from rgbd_saliency.benchmarks.tabletop import Room, create_camera_pose, generate_solids
from rgbd_saliency.stream.objects.support_plane.components import Cell, link_cells
from rgbd_saliency.support import warp_launch

OBLIQUE = create_camera_pose((0.25, -0.9, 0.5), (0.0, 0.0, 0.1))
MAX_STRAY_PIXELS = 30  # of 49,152


def assert_foreground_is(item_ids, foreground, view, min_coverage=0.8):
    for item_id in item_ids:
        assert foreground[view.instance_ids == item_id].mean() > min_coverage, item_id
    assert count_stray_pixels(foreground, view, item_ids) < MAX_STRAY_PIXELS


@pytest.mark.parametrize("camera_pose", [OBLIQUE, create_camera_pose((0.0, 0.0, 0.9))])
@pytest.mark.parametrize("room", [Room(), Room(back_wall_y=0.45, side_wall_x=-0.65)])
def test_foreground_has_items_that_are_not_salient_and_no_wall_or_floor(room, camera_pose):
    view = render_view(ITEMS, camera_pose, room=room)
    assert_foreground_is((1, 2, 3), PlaneRunner("table").find_foreground(view), view)


@pytest.mark.parametrize("is_salient", [False, True])
@pytest.mark.parametrize(
    "other",
    [
        pytest.param(create_box(4, 0.0, 0.62, (0.45, 0.25, 1.3), base_z=-0.75), id="person"),
        pytest.param(create_box(4, -0.3, 0.55, (0.4, 0.04, 0.95), base_z=-0.75), id="chair"),
        pytest.param(create_box(4, 0.65, -0.2, (0.7, 0.07, 0.07), base_z=0.2), id="hovering arm"),
    ],
)
def test_foreground_excludes_what_does_not_stand_on_the_table(other, is_salient):
    view = render_view([*ITEMS, other], OBLIQUE)
    assert np.count_nonzero(view.instance_ids == 4) > 500
    foreground = PlaneRunner("table").find_foreground(view, (1, 2, 3, 4) if is_salient else ())
    assert_foreground_is((1, 2, 3), foreground, view)


@pytest.mark.parametrize("salient_ids", [(), (4,)])
@pytest.mark.parametrize(
    ("item", "room"),
    [
        pytest.param(create_box(4, 0.0, 0.4, (0.15, 0.1, 0.2)), Room(back_wall_y=0.45), id="against the wall"),
        pytest.param(create_box(4, 0.0, 0.43, (0.15, 0.12, 0.1)), Room(), id="over the edge"),
        pytest.param(create_box(4, -0.2, 0.0, (0.05, 0.05, 0.05), base_z=0.12), Room(), id="stacked"),
    ],
)
def test_foreground_has_the_whole_item(item, room, salient_ids):
    view = render_view([*ITEMS, item], OBLIQUE, room=room)
    assert_foreground_is((1, 2, 3, 4), PlaneRunner("table").find_foreground(view, salient_ids), view)


def test_foreground_has_a_flat_item_only_if_it_is_salient():
    view = render_view([*ITEMS, create_box(4, -0.05, 0.15, (0.14, 0.03, 0.001))])
    assert_foreground_is((1, 2, 3, 4), PlaneRunner("table").find_foreground(view, (4,)), view)
    assert_foreground_is((1, 2, 3), PlaneRunner("table").find_foreground(view), view)


def test_foreground_has_a_dark_item_without_depth_but_no_hole_in_the_table():
    view = render_view([*ITEMS, create_box(4, -0.05, 0.15, (0.1, 0.08, 0.05), colour=(0.02, 0.02, 0.02))])
    view.frame.depth[view.instance_ids == 4] = 0
    view.frame.depth[150:175, 40:90] = 0
    assert_foreground_is((1, 2, 3, 4), PlaneRunner("table").find_foreground(view), view)


def test_foreground_has_a_salient_transparent_item():
    view, empty = render_view(), render_view([])
    is_glass = view.instance_ids == 3
    view.frame.rgb[is_glass], view.frame.depth[is_glass] = empty.frame.rgb[is_glass], empty.frame.depth[is_glass] + 80
    assert_foreground_is((1, 2, 3), PlaneRunner("table").find_foreground(view, (3,)), view)


def test_foreground_is_the_saliency_without_a_plane():
    view = render_view()
    view.frame.depth[:] = 0
    np.testing.assert_array_equal(PlaneRunner("table").find_foreground(view, (2,)), view.instance_ids == 2)


def test_foreground_is_equal_with_one_thread_per_pixel(monkeypatch):
    view = render_view(generate_solids(3, 10, "stacked"), OBLIQUE, room=Room(back_wall_y=0.45))
    by_rows = PlaneRunner("table").find_foreground(view, (1, 2, 3))
    monkeypatch.setattr(warp_launch, "get_pixels_per_thread", lambda image: 1)
    assert by_rows.any()
    np.testing.assert_array_equal(PlaneRunner("table").find_foreground(view, (1, 2, 3)), by_rows)


@pytest.mark.gpu
def test_foreground_on_a_gpu_is_repeatable_and_matches_the_cpu():
    view = render_view(generate_solids(3, 10, "stacked"), OBLIQUE, room=Room(back_wall_y=0.45))
    runner = PlaneRunner("table", device="cuda")
    foregrounds = [runner.find_foreground(view, (1, 2, 3)) for _ in range(50)]
    assert all(np.array_equal(foreground, foregrounds[0]) for foreground in foregrounds)
    assert np.count_nonzero(foregrounds[0] != PlaneRunner("table").find_foreground(view, (1, 2, 3))) < MAX_STRAY_PIXELS


def test_link_cells_matches_opencv():
    values = np.zeros((40, 50), Cell.numpy_dtype())
    values["kind"] = np.random.default_rng(0).random(values.shape) < 0.6
    parents = np.arange(values.size, dtype=np.int32).reshape(values.shape)
    cells = wp.array(values, dtype=Cell, device="cpu")
    warp_launch.bind_per_pixel(link_cells, warp_launch.wrap_host_array(parents), cells)(None)
    roots = parents.ravel()
    while not np.array_equal(roots[roots], roots):
        roots = roots[roots]
    count, labels = cv2.connectedComponents(values["kind"].astype(np.uint8), connectivity=4)
    for label in range(1, count):
        indices = np.flatnonzero(labels == label)
        assert set(roots[indices]) == {indices[0]}
