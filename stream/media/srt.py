"""An SRT connection as a file object, through the system's libsrt. The FFmpeg in PyAV's wheels has no SRT."""

import atexit
import ctypes
import ctypes.util
import errno
import socket
import struct
import sys
from contextlib import ExitStack, suppress
from functools import cache
from urllib.parse import unquote

from ...support.errors import InputError, LibraryError
from ...support.urls import MediaUrl
from ..memory.capture_lock import CaptureLock

LIBRARY_NAMES = ("srt", "srt-gnutls")
PAYLOAD_BYTES = 1316
MAX_PAYLOAD_BYTES = 1456
PASSPHRASE_LENGTHS = range(10, 80)
# SRT_SOCKOPT in srt.h
SEND_TIMEOUT, RECEIVE_TIMEOUT, LATENCY, PASSPHRASE, STREAM_ID = 13, 14, 23, 26, 46

_open_handles: set[int] = set()
_call_lock = CaptureLock()  # calls share it, and the cleanup holds it exclusively
_exit_locks = ExitStack()  # never closed


@cache
def load_library() -> ctypes.CDLL:
    if not (path := next(filter(None, map(ctypes.util.find_library, LIBRARY_NAMES)), None)):
        raise LibraryError("An srt URL needs libsrt. Run `sudo apt install libsrt1.5-gnutls` or `brew install srt`.")
    library = ctypes.CDLL(path)
    library.srt_getlasterror_str.restype = ctypes.c_char_p
    library.srt_setloglevel(0)  # it would print the stream id, which may contain a password
    library.srt_startup()
    atexit.register(_shut_down_library, library)
    return library


def _shut_down_library(library: ctypes.CDLL) -> None:
    """libsrt corrupts the heap if a daemon thread is inside a call during its cleanup, or makes one after it."""
    for handle in list(_open_handles):
        library.srt_close(handle)  # ends a blocking call
    _exit_locks.enter_context(_call_lock.exclusive())
    library.srt_cleanup()


def parse_options(url: MediaUrl) -> dict[int, bytes]:
    """The socket options for the URL's query, whose keys and units are FFmpeg's."""
    options = {}
    # A stream id may contain #, which does not start a fragment here.
    for parameter in filter(None, url.reveal().partition("?")[2].split("&")):
        key, _, value = map(unquote, parameter.partition("="))
        if key == "streamid":
            options[STREAM_ID] = value.encode()
        elif key == "passphrase" and len(value.encode()) in PASSPHRASE_LENGTHS:
            options[PASSPHRASE] = value.encode()
        elif key == "latency" and value.isdecimal() and len(value) < 10:
            options[LATENCY] = struct.pack("i", int(value) // 1000)
        elif (key, value) != ("mode", "caller") and key != "pkt_size":
            raise InputError(
                f"The query of {url} is not supported. It may have streamid, a passphrase of 10 to 79 bytes, "
                "latency in microseconds, and mode=caller."
            )
    return options


def validate_url(url: MediaUrl) -> None:
    """Raises SaliencyError if `url` is an SRT URL that no connection attempt could open."""
    if url.scheme == "srt":
        parse_options(url)
        load_library()


class SrtSocket:
    """A connection in caller mode. Its methods raise OSError."""

    def __init__(self, url: MediaUrl, timeout_seconds: float) -> None:
        timeout = struct.pack("i", round(1000 * timeout_seconds))
        options = {SEND_TIMEOUT: timeout, RECEIVE_TIMEOUT: timeout} | parse_options(url)
        address = _resolve_address(url)
        self._buffer, self._unread = ctypes.create_string_buffer(MAX_PAYLOAD_BYTES), b""
        self._handle = _call_library("srt_create_socket")
        _open_handles.add(self._handle)
        try:
            for option, value in options.items():
                _call_library("srt_setsockflag", self._handle, option, value, len(value))
            _call_library("srt_connect", self._handle, address, len(address))
        except OSError:
            self.close()
            raise

    def write(self, data: bytes) -> int:
        for offset in range(0, len(data), PAYLOAD_BYTES):
            payload = bytes(data[offset : offset + PAYLOAD_BYTES])
            _call_library("srt_send", self._handle, payload, len(payload))
        return len(data)

    def read(self, size: int) -> bytes:
        if not self._unread:
            byte_count = _call_library("srt_recv", self._handle, self._buffer, MAX_PAYLOAD_BYTES)
            self._unread = self._buffer.raw[:byte_count]
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def close(self) -> None:
        _open_handles.discard(self._handle)
        with suppress(OSError):
            _call_library("srt_close", self._handle)


def _call_library(function_name: str, *arguments: object) -> int:
    library = load_library()
    with _call_lock:
        if (status := getattr(library, function_name)(*arguments)) < 0:
            raise OSError(errno.EIO, library.srt_getlasterror_str().decode())
    return status


def _resolve_address(url: MediaUrl) -> bytes:
    """The host's IPv4 address and the port, as a `sockaddr_in`."""
    family = bytes([16, socket.AF_INET]) if sys.platform == "darwin" else struct.pack("H", socket.AF_INET)
    return family + struct.pack("!H4s8x", url.port, socket.inet_aton(socket.gethostbyname(url.host)))
