"""The server's routes."""

import functools
from collections.abc import Callable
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
from fairseq_levt.cli.server.admission import Endpoint, Queue
from fairseq_levt.cli.server.downloads import Downloads
from fairseq_levt.cli.server.fields import Fields
from fairseq_levt.cli.server.guard import Access, Guard, error_response
from fairseq_levt.cli.server.models import Models
from fairseq_levt.errors import LevtError
from fairseq_levt.translation.explanation.page import LEGEND, STYLE

_PAGE = Path(__file__).with_name("page")


def build_app(models: Models, access: Access) -> ASGIApp:
    """Return the ASGI application. Only the routes that run a model need the API key."""
    queue, either = Queue(access), ["GET", "POST"]

    def queued(answer: Callable[[Models, Fields], Any]) -> Endpoint:
        return queue.endpoint(functools.partial(answer, models))

    def configuration(fields: Fields) -> dict[str, Any]:
        return languagetool.configuration(models, fields.setting("language"), access.max_characters)

    downloads = Downloads()
    translate_file = functools.partial(libretranslate.translate_file, downloads=downloads)
    about = {"models": workbench.choices(models), "needs_key": bool(access.key)}
    page = (_PAGE / "index.html").read_text("utf-8").replace("<!-- legend -->", LEGEND)
    style = STYLE + (_PAGE / "page.css").read_text("utf-8")
    routes = [
        Route("/translate", queued(libretranslate.translate), methods=["POST"]),
        Route("/translate_file", queued(translate_file), methods=["POST"]),
        Route("/download_file/{key}", downloads.respond),
        Route("/detect", queued(libretranslate.detect), methods=["POST"]),
        Route("/suggest", _refuse_suggestion, methods=["POST"]),
        Route("/languages", _fixed_json(libretranslate.languages(models)), methods=either),
        Route("/frontend/settings", _fixed_json(libretranslate.settings(models, access))),
        Route("/health", _fixed_json({"status": "ok"})),
        Route("/v2/check", queued(languagetool.check), methods=either),
        Route("/v2/languages", _fixed_json(languagetool.languages(models)), methods=either),
        Route(
            "/v2/maxtextlength", _fixed(str(access.max_characters), "text/plain"), methods=either
        ),
        Route("/v2/configinfo", queue.endpoint(configuration, needs_key=False), methods=either),
        Route("/v2/info", _fixed_json({"software": languagetool.SOFTWARE}), methods=either),
        Route("/v2/healthcheck", _fixed("OK", "text/plain")),
        Route("/", _fixed(page, "text/html")),
        *(
            Route(f"/{js.name}", _fixed(js.read_bytes(), "text/javascript"))
            for js in _PAGE.glob("*.js")
        ),
        Route("/page.css", _fixed(style, "text/css")),
        Route("/page/models", _fixed_json(about)),
        Route("/page/steps", queued(workbench.steps), methods=["POST"]),
    ]
    # Starlette's own application would pass an exception on to the log, with the user's text.
    errors = (HTTPException, LevtError, RecursionError)
    app = ExceptionMiddleware(Router(routes), dict.fromkeys(errors, _report))
    shared = CORSMiddleware(
        app, sorted(access.origins), allow_methods=either, allow_headers=["Authorization"]
    )
    return Guard(shared, access)


def _fixed(content: str | bytes, media_type: str) -> Endpoint:
    async def respond(request: Request) -> Response:
        return Response(content, media_type=media_type)

    return respond


def _fixed_json(value: object) -> Endpoint:
    return _fixed(bytes(JSONResponse(value).body), "application/json")


async def _refuse_suggestion(request: Request) -> Response:
    raise HTTPException(403, "This server does not collect suggestions.")


async def _report(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return error_response(request.scope["path"], error.status_code, error.detail)
    message = str(error) if isinstance(error, LevtError) else "The text is nested too deeply."
    return error_response(request.scope["path"], 400, message)
