"""Decides which requests reach the server's routes, and keeps users' text out of its log."""

import ipaddress
import logging
import traceback
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

logger = logging.getLogger(__name__)

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'self' 'unsafe-inline'; frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True, kw_only=True)
class Access:
    """Who may use the server, and how much."""

    key: str | None = None
    hosts: frozenset[str] = frozenset({"localhost"})  # the server's names; any address will do too
    origins: frozenset[str] = frozenset()
    max_characters: int
    max_queue: int
    max_pause: float = 10  # seconds that a client may send nothing of an unfinished request


def error_response(path: str, status: int, message: str) -> Response:
    """Report an error as LanguageTool does on its paths, and elsewhere as LibreTranslate does."""
    headers = {408: {"Connection": "close"}, 429: {"Retry-After": "1"}}.get(status)
    if path.startswith("/v2/"):
        return PlainTextResponse(f"Error: {message}", status, headers)
    return JSONResponse({"error": message}, status, headers)


class Guard:
    """Middleware that refuses requests which a foreign web page has made a browser send."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app, self.access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app: ASGIApp = self.app
        if reason := self._refusal(Headers(scope=scope), scope["path"]):
            app = error_response(scope["path"], 403, reason)
        try:
            await app(scope, receive, send_with_headers)
        except ClientDisconnect:
            pass
        except Exception as error:
            # The exception's message may quote the user's text, so only its place is logged.
            place = "".join(traceback.format_tb(error.__traceback__))
            logger.error("A request failed with %s:\n%s", type(error).__name__, place)
            failure = error_response(scope["path"], 500, "The server failed; its log says where.")
            await failure(scope, receive, send_with_headers)

    def _refusal(self, headers: Headers, path: str) -> str | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        # A foreign page can point its own name at this machine, but cannot do so with an address.
        name = host.rpartition(":")[0] if host.rfind(":") > host.rfind("]") else host
        if name not in self.access.hosts and not _is_address(name.strip("[]")):
            return "The Host header is not a name of this server; add it with --allow-host."
        if origin in self.access.origins or origin in (f"http://{host}", f"https://{host}"):
            return None
        may_be_linked = path == "/" or path.startswith("/download_file/")
        is_foreign = (
            headers.get("sec-fetch-site") in ("cross-site", "same-site") and not may_be_linked
        )
        if origin or is_foreign:
            return f"Requests from {origin or 'other sites'} need --allow-origin."
        return None


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
