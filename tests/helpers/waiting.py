"""Waiting for another thread or process, with a timeout."""

import inspect
import re
import signal
import time
from pathlib import Path


def wait_until(condition, timeout_seconds=30):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        if time.monotonic() > deadline:
            caller = inspect.stack()[1]
            raise AssertionError(f"Still false after {timeout_seconds} s: {''.join(caller.code_context or ()).strip()}")
        time.sleep(0.01)


def wait_for_signal_handlers(process):
    """Before that, Python itself is starting."""
    status = Path(f"/proc/{process.pid}/status")
    wait_until(lambda: int(re.search(r"SigCgt:\s*(\w+)", status.read_text())[1], 16) >> (signal.SIGTERM - 1) & 1)
