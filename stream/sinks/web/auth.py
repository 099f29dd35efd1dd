"""Access control: the origin, host and token checks, and the security headers."""

import hmac
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from .address import is_loopback

PAGE_FILES = "/page/"  # scripts and styles contain no stream data, so they need no token
HEALTH_PATH = "/healthz"
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_auth_middleware(token: str | None) -> Middleware:
    @web.middleware
    async def check_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        if _is_cross_origin(request):
            raise web.HTTPForbidden(text="A page from another origin may not use this view. Open it directly.")
        # With a token any host name is safe: a page that uses DNS rebinding still lacks the token.
        if token is None and not _is_loopback_host(request.headers.get("Host", "")):
            raise web.HTTPForbidden(text="This view answers only to localhost. For another name, set a token.")
        if token is not None and _needs_token(request) and not _has_token(request, token):
            raise web.HTTPUnauthorized(
                text="The token is missing or wrong. Open the address that the stream printed when it started.",
                headers={"WWW-Authenticate": "Bearer"},
            )
        return await handler(request)

    return check_request


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)


def _is_cross_origin(request: web.Request) -> bool:
    headers = request.headers
    if "Origin" in headers:
        return headers["Origin"].lower().partition("://")[2] != headers.get("Host", "no host").lower()
    is_navigation = request.path == "/" and headers.get("Sec-Fetch-Dest") == "document"
    return headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not is_navigation


def _is_loopback_host(host: str) -> bool:
    """On any port, as an SSH tunnel may change it."""
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False


def _needs_token(request: web.Request) -> bool:
    """A health check on this machine cannot know a generated token. A proxied one has another `Host` header."""
    if request.path == HEALTH_PATH:
        is_local_peer = is_loopback((request.remote or "").removeprefix("::ffff:"))
        return not (is_local_peer and _is_loopback_host(request.headers.get("Host", "")))
    return not request.path.startswith(PAGE_FILES)


def _has_token(request: web.Request, token: str) -> bool:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    client_token = credentials if scheme.lower() == "bearer" else request.query.get("token", "")
    return client_token.isascii() and hmac.compare_digest(client_token, token)
