import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from rgbd_saliency.training.assignment import solve_assignment


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (1, 1), (6, 6), (4, 11), (11, 4)])
def test_assignment_has_same_cost_as_scipy(shape):
    rng = np.random.default_rng(0)
    for costs in (*rng.normal(size=(20, *shape)), *rng.integers(0, 3, (20, *shape))):  # the integers have ties
        pairs = solve_assignment(costs)
        assert len({row for row, _ in pairs}) == len({column for _, column in pairs}) == len(pairs) == min(shape)
        assert sum(costs[pair] for pair in pairs) == pytest.approx(costs[linear_sum_assignment(costs)].sum())
