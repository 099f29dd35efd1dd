import time
from types import SimpleNamespace

from rgbd_saliency.benchmarks import timing


def test_wait_until_idle_waits_while_the_process_uses_cpu_time(monkeypatch):
    cpu_times = iter([0.0, 1.0, 1.0, 2.0, 2.0, 2.0])
    monkeypatch.setattr(timing, "time", SimpleNamespace(**vars(time) | {"process_time": cpu_times.__next__}))
    timing.wait_until_idle()
    assert list(cpu_times) == []
