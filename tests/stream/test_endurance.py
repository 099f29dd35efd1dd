"""Memory, threads and descriptors stay flat. `-s` shows the figures."""

import json
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.integration, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]
LONG = pytest.mark.long


@pytest.mark.parametrize(
    ("job", "count"),
    [
        ("cycles", 20),
        pytest.param("frames", 200_000, marks=LONG),
        pytest.param("cycles", 200, marks=LONG),
        pytest.param("stalls", 50, marks=LONG),
    ],
)
def test_stream_leaks_no_memory_threads_or_descriptors(job, count, tiny_model_path, root, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(root / "tests"))
    command = [sys.executable, "-m", "helpers.endurance", job, tiny_model_path, str(count)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    for written in tmp_path.glob("out.*"):
        written.unlink()
    assert done.returncode == 0, done.stderr
    print(job, count, done.stdout)
    tenths = json.loads(done.stdout)
    early, late = tenths[2:5], tenths[-3:]
    # Pools start a thread late, or hold a file for a moment. A leak of one each time would be far past the slack.
    for what, slack in (("megabytes", 15 if job == "cycles" else 4), ("threads", 2), ("descriptors", 2)):
        assert (
            min(measure_resources[what] for measure_resources in late)
            <= max(measure_resources[what] for measure_resources in early) + slack
        ), tenths
