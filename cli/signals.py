"""The handling of SIGINT, SIGTERM and SIGHUP."""

import math
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..support.temp_files import remove_temporary_paths

SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
DEBOUNCE_SECONDS = 1.0  # `timeout`, make and sudo forward a signal that the process has already received
SHOW_CURSOR = "\n\x1b[?25h"  # a progress bar hides it
_EXIT_LOCK = threading.RLock()


class Interrupted(KeyboardInterrupt):
    """Python ends by SIGINT, whatever the exit status, once a plain `KeyboardInterrupt` has passed through `exec`."""


def exit_immediately() -> None:
    """The action for work with nothing to finish. Imports and exporters swallow an exception, or change it."""
    with _EXIT_LOCK:
        try:
            remove_temporary_paths()
            os.write(2, f"{SHOW_CURSOR * os.isatty(2)}Stopped.\n".encode())  # another thread may hold the console
        finally:
            os._exit(STOP.exit_status)


class SignalHandler:
    """Before a command, a signal ends the process. In one it raises `Interrupted`, until the command sets `action`."""

    def __init__(self) -> None:
        self.action: Callable[[], None] = exit_immediately
        self.is_normal_end = False  # true for a command that runs until it is stopped
        self._interrupted_at = -math.inf
        self._first_signal: int | None = None

    @property
    def exit_status(self) -> int:
        """After a signal. It is the shell's 128 + N for a command that has not produced its output."""
        return 0 if self.is_normal_end else 128 + (self._first_signal or signal.SIGINT)

    @property
    def is_interrupted(self) -> bool:
        return self._interrupted_at > -math.inf

    def install_handlers(self) -> None:
        for number in SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._handle_signal)
        sys.unraisablehook = self._resend_signal
        receiver, sender = socket.socketpair()
        sender.setblocking(False)
        signal.set_wakeup_fd(sender.detach(), warn_on_full_buffer=False)
        threading.Thread(target=self._read_wakeup_socket, args=[receiver], name="signals", daemon=True).start()

    def ignore_signals(self) -> None:
        for number in SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    @contextmanager
    def raise_on_signal(self) -> Iterator[None]:
        self.action = self._raise_interrupted
        try:
            yield
        finally:
            self.action = lambda: None

    def _handle_signal(self, number: int, _frame: object) -> None:
        self._first_signal = self._first_signal or number
        self.action()

    def _read_wakeup_socket(self, receiver: socket.socket) -> None:
        """A handler waits for the main thread's native call, which may be compiling for minutes."""
        while number := receiver.recv(1):
            if number[0] in SIGNALS and self.action is exit_immediately:
                self._first_signal = self._first_signal or number[0]
                exit_immediately()

    def _raise_interrupted(self) -> None:
        if time.monotonic() - self._interrupted_at > DEBOUNCE_SECONDS:
            self._interrupted_at = time.monotonic()
            raise Interrupted

    def _resend_signal(self, unraisable: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception that is raised in a destructor."""
        if unraisable.exc_type is not Interrupted:
            return sys.__unraisablehook__(unraisable)
        self._interrupted_at -= DEBOUNCE_SECONDS
        threading.Timer(0.01, signal.raise_signal, [signal.SIGTERM]).start()


STOP = SignalHandler()
