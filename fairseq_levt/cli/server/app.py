"""The server's routes."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from fairseq_levt.cli.server import languagetool, libretranslate, workbench
from fairseq_levt.cli.server.fields import Fields, read_fields
from fairseq_levt.cli.server.guard import Access, Guard, error_response
from fairseq_levt.cli.server.models import Models
from fairseq_levt.errors import LevtError
from fairseq_levt.translation.explanation.page import STYLE

Endpoint = Callable[[Request], Awaitable[Response]]
_PAGE = Path(__file__).with_name("page")


class _Queue:
    """Counts the requests that wait for a model or use one, and refuses any beyond the limit."""

    def __init__(self, models: Models, access: Access) -> None:
        self.models, self.access, self.length = models, access, 0

    def endpoint(self, answer: Callable[[Models, Fields], Awaitable[Any]]) -> Endpoint:
        async def respond(request: Request) -> Response:
            fields = await read_fields(request, self.access)
            if self.length >= self.access.max_queue:
                raise HTTPException(429, "Too many requests are waiting; try again shortly.")
            self.length += 1
            try:
                return JSONResponse(await answer(self.models, fields))
            finally:
                self.length -= 1

        return respond


def build_app(models: Models, access: Access) -> ASGIApp:
    """Return the ASGI application. Only the routes that run a model need the API key."""
    queue, either = _Queue(models, access), ["GET", "POST"]
    about = {"models": workbench.choices(models), "needs_key": bool(access.key)}
    style = STYLE + (_PAGE / "page.css").read_text("utf-8")
    routes = [
        Route("/translate", queue.endpoint(libretranslate.translate), methods=["POST"]),
        Route("/languages", _fixed_json(libretranslate.languages(models)), methods=either),
        Route("/v2/check", queue.endpoint(languagetool.check), methods=either),
        Route("/v2/languages", _fixed_json(languagetool.languages(models)), methods=either),
        Route("/health", _fixed_json({"status": "ok"})),
        Route("/v2/healthcheck", _fixed(b"OK", "text/plain")),
        Route("/", _fixed((_PAGE / "index.html").read_bytes(), "text/html")),
        Route("/page.js", _fixed((_PAGE / "page.js").read_bytes(), "text/javascript")),
        Route("/page.css", _fixed(style.encode(), "text/css")),
        Route("/page/models", _fixed_json(about)),
        Route("/page/steps", queue.endpoint(workbench.steps), methods=["POST"]),
    ]
    # Starlette's own application would pass an exception on to the log, with the user's text.
    app = ExceptionMiddleware(Router(routes), {HTTPException: _report, LevtError: _report})
    shared = CORSMiddleware(
        app, sorted(access.origins), allow_methods=either, allow_headers=["Authorization"]
    )
    return Guard(shared, access)


def _fixed(content: bytes, media_type: str) -> Endpoint:
    async def respond(request: Request) -> Response:
        return Response(content, media_type=media_type)

    return respond


def _fixed_json(value: object) -> Endpoint:
    return _fixed(bytes(JSONResponse(value).body), "application/json")


async def _report(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return error_response(request.scope["path"], error.status_code, error.detail)
    return error_response(request.scope["path"], 400, str(error))
