"""The timing of one command. Speed itself is not tested."""

import pytest

from rgbd_saliency.benchmarks.startup import OVERLAY_NAME, time_command
from rgbd_saliency.support.errors import SaliencyError

pytestmark = pytest.mark.integration


def test_time_command_ignores_empty_overlay(tmp_path):
    program = f"import time; file = open('{OVERLAY_NAME}', 'wb', buffering=0); time.sleep(0.1); file.write(b'PNG')"
    times = time_command(["-c", program], tmp_path)
    assert 0.1 <= times.first_overlay <= times.exit


@pytest.mark.parametrize("status", [0, 1])
def test_time_command_reports_output_of_command_without_overlay(status, tmp_path):
    program = f"import os; print(os.environ['WARP_CACHE_PATH']); raise SystemExit({status})"
    with pytest.raises(SaliencyError, match="wrote no overlay") as raised:
        time_command(["-c", program], tmp_path)
    assert str(tmp_path / "warp") in str(raised.value)
