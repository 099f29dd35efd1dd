"""The view's listening socket, access token and URL."""

import errno
import ipaddress
import os
import re
import socket

from ....support.errors import InputError, SaliencyError

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8080
TOKEN_VARIABLE = "RGBD_SALIENCY_TOKEN"
HOST_HINT = "Set `host` to one of this machine's addresses, or to 0.0.0.0 for all of them."


def create_listener(host: str, port: int) -> socket.socket:
    if not isinstance(port, int) or not 0 <= port <= 65535:
        raise InputError(f"`port` is {port!r}. Pass 1 to 65535, or 0 for any free port.")
    if not isinstance(host, str) or not host:
        raise InputError(f"`host` is {host!r}. {HOST_HINT}")
    try:
        entries = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise SaliencyError(f"The browser view cannot listen on {host!r}: no such address. {HOST_HINT}") from error
    family, *_, address = min(entries, key=lambda entry: entry[0])  # IPv4, if the name has both
    try:
        return socket.create_server(address, family=family, dualstack_ipv6=address[0] == "::")
    except (OSError, ValueError) as error:
        reason = {
            errno.EADDRINUSE: "another program is using it. Stop it, or choose another `port` (0 for any).",
            errno.EACCES: "this user may not open it. Choose a `port` from 1024 up.",
        }.get(getattr(error, "errno", 0), f"this machine has no such address. {HOST_HINT}")
        raise SaliencyError(f"The browser view cannot listen on {host} port {port}: {reason}") from error


def resolve_token(argument: str | None) -> str | None:
    """The user's token, which unlike a generated one survives a restart."""
    token = argument or os.environ.get(TOKEN_VARIABLE) or None
    if token is not None and not (isinstance(token, str) and re.fullmatch(r"[A-Za-z0-9_-]{16,256}", token)):
        raise InputError(f"{'token' if argument else TOKEN_VARIABLE} must be 16 to 256 letters, digits, - or _.")
    return token


def is_loopback(host: str) -> bool:
    """It does not query DNS, where anyone can point a name at 127.0.0.1."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def format_url(listener: socket.socket, token: str | None) -> str:
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = socket.gethostname()
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/" + (f"?token={token}" if token else "")
