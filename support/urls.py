"""URLs that may contain secrets."""

import re
from collections.abc import Collection
from urllib.parse import SplitResult, urlsplit

from .errors import InputError

# One letter is a Windows drive. `Path` reduces the two slashes to one.
URL_PREFIX = re.compile(r"\s*[A-Za-z][A-Za-z0-9+.-]+:/")
HOST = re.compile(r"[\w.:%-]*")
SCHEMES_WITHOUT_DEFAULT_PORT = ("srt", "udp")


def is_url(value: object) -> bool:
    return bool(URL_PREFIX.match(str(value)))


class MediaUrl:
    """A URL whose `str` and `repr` have only the scheme, host and port. Any other part may be a secret.

    Raises:
        InputError: The URL is malformed, or its scheme is not in `schemes`. The message does not quote it.
    """

    def __init__(self, text: str, schemes: Collection[str]) -> None:
        if (parts := _split_url(text)) is None:
            raise InputError(
                "The URL is malformed. Write it as scheme://user:password@host:port/path, and percent-encode the "
                "special characters of the password, path and query: %40 for @, %2F for /, %3F for ? and %23 for #."
            )
        if parts.scheme not in schemes:
            raise InputError(f"The URL scheme {parts.scheme} is not supported. Use one of {', '.join(schemes)}.")
        if parts.scheme in SCHEMES_WITHOUT_DEFAULT_PORT and not parts.port:
            raise InputError(f"The URL has no port. Write it as {parts.scheme}://host:port.")
        self.scheme, self.host, self.port = parts.scheme, parts.hostname or "", parts.port
        self._address = parts.netloc.rpartition("@")[2]
        self._text = parts.scheme + text.strip()[len(parts.scheme) :]  # FFmpeg's schemes are case-sensitive

    def reveal(self) -> str:
        """The complete URL, for the library that opens it."""
        return self._text

    def __repr__(self) -> str:
        return f"{self.scheme}://{self._address}"


def _split_url(text: str) -> SplitResult | None:
    """Returns None instead of raising, because the exceptions of `urlsplit` quote the URL."""
    try:
        parts = urlsplit(text.strip())
        has_address = bool(parts.port or parts.hostname)
    except ValueError:
        return None
    # An unencoded / ? or # in a password ends the authority, so part of the password would be parsed as the host.
    is_ambiguous = "@" in parts.path + parts.query + parts.fragment
    return parts if has_address and not is_ambiguous and HOST.fullmatch(parts.hostname or "") else None
