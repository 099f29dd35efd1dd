"""`rgbd-saliency` as a process: how it starts, and how it ends whatever its threads are doing."""

import atexit
import gc
import os
import sys
import threading
from contextlib import suppress

from .signals import STOP

SDK_THREADS = ("saliency-source", "saliency-release")
BUSY_THREADS = ("saliency-", "object-loader")  # the prefixes of their names


def main(command: str | None = None) -> None:
    """Runs the CLI, or one of its commands as a standalone program."""
    STOP.is_normal_end = "stream" in ([command] if command else sys.argv[1:2])
    if STOP.is_normal_end:
        gc.disable()  # until the command has imported the library
    _replace_closed_streams()
    STOP.install_handlers()
    from ..support.console import print_message  # only now, as a signal may arrive during these imports
    from .app import run_app

    try:
        run_app(command)
    except SystemExit as system_exit:
        STOP.ignore_signals()
        running_threads = [thread.name for thread in threading.enumerate() if thread.name.startswith(BUSY_THREADS)]
        if any(name in SDK_THREADS for name in running_threads):
            print_message("A camera did not stop. If it does not start next time, unplug it and plug it in again.")
        # Python's own exit hangs or aborts over a thread in native code, or a library that is half imported.
        if running_threads or STOP.is_interrupted:
            atexit._run_exitfuncs()
            with suppress(OSError, AttributeError):  # it may be closed
                sys.stdout.flush()
            os._exit(int(system_exit.code or 0))
        raise


def _replace_closed_streams() -> None:
    """An output file could otherwise get descriptor 1 or 2, and receive what native libraries print."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
