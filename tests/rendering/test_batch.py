import numpy as np
import pytest
import warp as wp

from rgbd_saliency.calibration.pose import Pose
from rgbd_saliency.calibration.rig import Intrinsics
from rgbd_saliency.rendering import batch
from rgbd_saliency.rendering.description import (
    BOX,
    ELLIPSOID,
    MISS,
    NO_IMAGE,
    Images,
    Primitive,
    Scene,
    describe_camera,
)
from rgbd_saliency.support.kernel_loading import launch_kernel

SIDE = 65  # odd, so that the central rays are parallel to faces of an upright box
NO_TEXTURE = NO_IMAGE, (0, 0), (0, 0)
GREY = (0.5,) * 3, (0.5,) * 3, NO_TEXTURE, 0, 0, 1, 0
UPRIGHT, TILTED = (0, 0, 0, 1), (0.1, 0.5, 0.5, 0.7)
COORDINATES = (np.indices((SIDE, SIDE)) - SIDE // 2) / 32  # -y and x of the floor that each pixel shows


def render_from_above(primitive_lists, light_direction=(0, 0, 1), softness=0.0):
    """One scene for each list, seen from 2 m above the floor."""
    camera = describe_camera(Intrinsics(SIDE, SIDE, 64, 64, 32, 32), Pose((0, 0, 2), (1, 0, 0, 0)))
    lighting = light_direction, 0.3, 1, softness, (0, 0, 0), 1, 0
    room = (1e-6, 1e-6), 0, 0, 0, MISS, MISS, NO_TEXTURE, 1, GREY, GREY, GREY
    counts = [*map(len, primitive_lists)]
    scenes = [(camera, lighting, room, sum(counts[:index]), count, 1) for index, count in enumerate(counts)]
    arrays = [
        wp.array(np.array(rows, struct.numpy_dtype()), dtype=struct, device="cpu")
        for rows, struct in ((scenes, Scene), ([row for rows in primitive_lists for row in rows], Primitive))
    ]
    output = wp.empty((len(scenes), batch.BACKDROP_MASK + 1, SIDE, SIDE), dtype=float, device="cpu")
    launch_kernel(batch.render_scenes, "cpu", dim=(len(scenes), SIDE, SIDE), inputs=[Images(), *arrays, output])
    return output.numpy()


@pytest.mark.parametrize("rotation", [UPRIGHT, TILTED])
def test_analytic_box_matches_marched_box(rotation):
    boxes = [[(BOX, 1, (0, 0, 0.6), rotation, (0.3, 0.2, 0.1), rounding, GREY)] for rounding in (0, 1e-5)]
    analytic, marched = render_from_above(boxes, (0.6, 0, 0.8))
    assert analytic[batch.INSTANCE_ID].sum() > 200
    assert (np.abs(analytic - marched).max(0) < 0.003).mean() > 0.997


def test_scenes_of_batch_show_only_their_nearest_primitives():
    low, high = ((ELLIPSOID, index, (0, 0, 0.5 * index), UPRIGHT, (0.3, 0.2, 0.1), 0, GREY) for index in (1, 2))
    centres = render_from_above([[low, high], [], [high, low], [low], []])[..., 32, 32]
    assert centres[:, batch.INSTANCE_ID].tolist() == [2, 0, 2, 1, 0]
    np.testing.assert_allclose(1 / centres[:, batch.INVERSE_DEPTH], [0.9, 2, 0.9, 1.4, 2], atol=1e-5)


@pytest.mark.parametrize("softness", [0.0, 0.2])
def test_shadow_covers_umbra_and_extends_through_penumbra(softness):
    light_direction, centre, radius = np.array([0.8, 0, 0.6]), np.array([1.2, 0, 0.9]), 0.35
    sphere = ELLIPSOID, 1, centre, UPRIGHT, (radius,) * 3, 0, GREY
    with_sphere, empty = render_from_above([[sphere], []], light_direction, softness)
    is_shadow = (with_sphere[batch.RED] < 0.6 * empty[batch.RED]) & (with_sphere[batch.INSTANCE_ID] == 0)
    offsets = centre - np.dstack([COORDINATES[1], -COORDINATES[0], np.zeros((SIDE, SIDE))])
    distances = np.linalg.norm(offsets, axis=2)
    gaps = np.arccos((offsets @ light_direction / distances).clip(max=1)) - np.arcsin(radius / distances)  # radians
    light_radius = np.arcsin(softness)
    assert is_shadow[gaps < -light_radius - 0.005].all()
    assert gaps[is_shadow].max() == pytest.approx(0.85 * light_radius, abs=0.15 * light_radius + 0.005)
