"""Readiness and watchdog notifications for systemd, in the protocol of sd_notify(3)."""

import os
import socket
import time
from contextlib import suppress

from ..result import Result
from ..sources import State
from .base import Sink

NOTIFICATION_SECONDS = 0.5
OUTAGE_STATES = State.WAITING, State.RECONNECTING


class ServiceNotifier(Sink):
    """Feeds systemd's watchdog while results arrive, and while a camera is awaited, which a restart would not help.

    Args:
        address: The notification socket, which systemd passes in the environment variable NOTIFY_SOCKET.
    """

    name = "the service notifier"
    in_background = False

    def __init__(self, address: str) -> None:
        self._address = "\0" + address[1:] if address.startswith("@") else address  # an abstract socket
        self._notified_at: float | None = None
        self._has_result = False

    @classmethod
    def from_environment(cls) -> "ServiceNotifier | None":
        """None unless systemd runs this process as a service of `Type=notify`."""
        return cls(address) if (address := os.environ.get("NOTIFY_SOCKET")) else None

    def write(self, result: Result) -> None:
        self._has_result = True

    def update_states(self, states: dict[str, State]) -> None:
        if self._notified_at is not None and time.monotonic() - self._notified_at < NOTIFICATION_SECONDS:
            return
        has_progress = self._has_result or any(state in OUTAGE_STATES for state in states.values())
        is_healthy = has_progress and State.STALLED not in states.values()
        # A line break in a source's name would start another assignment.
        status = " ".join(", ".join(f"{name}: {state}" for name, state in states.items()).split())
        self._send_fields(f"STATUS={status}", *["READY=1"] * (self._notified_at is None), *["WATCHDOG=1"] * is_healthy)
        self._notified_at, self._has_result = time.monotonic(), False

    def close(self) -> None:
        self._send_fields("STOPPING=1")

    def _send_fields(self, *fields: str) -> None:
        # A lost notification must not end the stream. If many are lost, the watchdog does.
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.settimeout(NOTIFICATION_SECONDS)
            sender.sendto("\n".join(fields).encode(errors="replace"), self._address)
