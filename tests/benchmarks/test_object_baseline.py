import numpy as np
import pytest

from rgbd_saliency.benchmarks.object_baseline import BaselineObjectScript
from rgbd_saliency.benchmarks.tabletop import (
    Solid,
    create_intrinsics,
    create_upright_pose,
    render_solids,
)
from rgbd_saliency.training.instance_metrics import score_instances


@pytest.mark.parametrize("is_table", [False, True])
def test_object_baseline_finds_measures_and_tracks_objects(is_table):
    solids = [
        Solid(index, "box", create_upright_pose(x, 0, 0.05, 0.5), (0.12, 0.07, 0.1))
        for index, x in enumerate((-0.2, 0, 0.2), 1)
    ]
    intrinsics = create_intrinsics(320, 240)
    script = BaselineObjectScript(intrinsics, is_table)
    for timestamp in (0.0, 0.1):
        rendering = render_solids(solids, intrinsics=intrinsics, timestamp=timestamp)
        labels, objects = script(np.uint8(255) * (rendering.instance_ids > 0), rendering.frame.depth)
    assert score_instances(labels, rendering.instance_ids).measures["overlap_f"] > 0.85
    assert sorted(found.id for found in objects) == [1, 2, 3]
    assert [found.height_m for found in objects] == pytest.approx([0.1] * 3, abs=0.01)
