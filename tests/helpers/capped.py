"""A child process with a cap on its memory, for code that might crash, hang or allocate without end."""

import faulthandler
import importlib
import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

HEADROOM_BYTES = 2_000_000_000  # of address space, which threads take much of
TIMEOUT_SECONDS = 300


def start_capped_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _cap_memory)


def call_with_timeout(function, *arguments):
    """Ends the process, with a traceback, if the call hangs."""
    faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
    try:
        return function(*arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _cap_memory():
    importlib.import_module("rgbd_saliency.stream.sources")
    faulthandler.enable()
    limit = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + HEADROOM_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
