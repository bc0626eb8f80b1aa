"""Serve models over HTTP, with LibreTranslate's and LanguageTool's interfaces and a web page.

A model that edits its source is served as a proofreader, and any other as a translator.
"""

import argparse
import ipaddress
import os
import re
import signal
import socket
import sys
from pathlib import Path

from fairseq_levt.cli import arguments
from fairseq_levt.errors import LevtError, check_range, import_extra
from fairseq_levt.text.lines import read_lines
from fairseq_levt.translation.opening import locate, open_model
from fairseq_levt.translation.pipeline.resources import RESOURCE_OPTIONS, Resources
from fairseq_levt.translation.translator import Translator

KEY_VARIABLE = "FAIRSEQ_LEVT_API_KEY"
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/\s*]+")
_SECONDS_TO_FINISH = 60
_SECONDS_OF_A_TURN = 0.001


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="en-fr, an exported folder, or owner/name")
    add("--host", default="127.0.0.1", help="the address to listen on (127.0.0.1)")
    add("--port", type=int, default=5000, help="0 chooses a free one (5000)")
    add("--api-key-file", type=Path, metavar="FILE", help=f"holds the API key (${KEY_VARIABLE})")
    add("--allow-host", action="append", default=[], metavar="NAME", help="a name of this server")
    add(
        "--allow-origin",
        action="append",
        default=[],
        metavar="URL",
        help="a web site or a browser add-on that may call the server",
    )
    add(
        "--max-characters",
        type=arguments.positive,
        default=50_000,
        metavar="N",
        help="of text in one request (50000)",
    )
    add(
        "--max-queue",
        type=arguments.positive,
        default=128,
        metavar="N",
        help="requests that may wait or run at once (128)",
    )
    add("--language", metavar="CODE", help="of a proofreader whose model does not name one")
    arguments.add_ignore(parser)
    arguments.add_device(parser)
    arguments.add_threads(parser)
    arguments.add_options(parser, "for all models", ["edit_threshold", *RESOURCE_OPTIONS])


def run(args: argparse.Namespace) -> None:
    uvicorn, *_ = (
        import_extra(module, ".[server]", "`fairseq-levt serve`")
        for module in ("uvicorn", "starlette", "python_multipart", "py3langid")
    )
    from fairseq_levt.cli.server.app import build_app
    from fairseq_levt.cli.server.guard import Access
    from fairseq_levt.cli.server.models import Models

    check_range("--port", args.port, 0, 65535)
    origins = frozenset(origin.lower().removesuffix("/") for origin in args.allow_origin)
    for origin in origins:
        if not _ORIGIN.fullmatch(origin):
            raise LevtError(f"--allow-origin is {origin}; give one such as https://example.org.")
    key = _api_key(args.api_key_file)
    with _bound_socket(args.host, args.port, has_key=bool(key)) as listener:
        ignored = list(read_lines(args.ignore)) if args.ignore else None
        translators = [_open(name, args) for name in args.models]
        models = Models(translators, args.language, ignored, args.threads)
        access = Access(
            key=key,
            hosts=frozenset(map(str.lower, ["localhost", args.host, *args.allow_host])),
            origins=origins,
            max_characters=args.max_characters,
            max_queue=args.max_queue,
        )
        # The access log would show the text of a GET request.
        config = uvicorn.Config(
            build_app(models, access),
            access_log=False,
            log_level="warning",
            lifespan="off",
            ws="none",
            server_header=False,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        # While large requests are tokenised, a small one waits this long for each of its turns.
        sys.setswitchinterval(_SECONDS_OF_A_TURN)
        server = uvicorn.Server(config)
        # uvicorn raises the signal again when it has finished, which is no failure.
        signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
        listener.listen(config.backlog)
        host, port = listener.getsockname()[:2]
        print(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
        server.run([listener])


def _open(name: str, args: argparse.Namespace) -> Translator:
    if not (path := locate(name)).is_dir():
        raise LevtError(f"{name} is a checkpoint; export it, and serve the exported folder.")
    model = open_model(path, None, arguments.chosen_device(args, path))
    # A request can bring a glossary, so --strict-glossary needs none here.
    given = {name: vars(args)[name] for name in RESOURCE_OPTIONS if vars(args)[name] is not None}
    return Translator(
        model, arguments.given_settings(args), Resources(**given), threads=args.threads
    )


def _api_key(file: Path | None) -> str | None:
    """Read the key. It is never a flag's value, which other users of the machine could see."""
    if not file:
        return os.environ.get(KEY_VARIABLE, "").strip() or None
    lines = list(filter(None, read_lines(file)))
    if len(lines) != 1:
        raise LevtError(f"{file} has {len(lines)} lines of text; put only the API key in it.")
    return lines[0]


def _bound_socket(host: str, port: int, *, has_key: bool) -> socket.socket:
    """Take the port before the models load, so that a mistake in it shows at once."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM
        )[0]
        if not (has_key or ipaddress.ip_address(address[0]).is_loopback):
            raise LevtError(
                f"Other machines can reach {host}, so it needs an API key; "
                f"set {KEY_VARIABLE}, or give --api-key-file."
            )
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise LevtError(
            f"Cannot listen on {host}, port {port}: {error.strerror}; change --host or --port."
        ) from None
    return listener
