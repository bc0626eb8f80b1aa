"""Keeps translated files in memory until their clients fetch them."""

import secrets
import threading
import time
import urllib.parse
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

_SECONDS_TO_KEEP = 30 * 60
_MOST_BYTES = 64_000_000
_BYTES_FOR_AN_ENTRY = 1000  # so that empty files have a limit too


class _File(NamedTuple):
    content: bytes
    expires: float


class Downloads:
    """Files under names that cannot be guessed. The oldest go first when there are too many."""

    def __init__(self) -> None:
        self._files, self._bytes, self._lock = dict[str, _File](), 0, threading.Lock()

    def add(self, name: str, content: bytes) -> str:
        """Keep a file, and return the path of its URL."""
        key = f"{secrets.token_hex(16)}.{name}"
        with self._lock:
            self._drop_old()
            self._files[key] = _File(content, time.monotonic() + _SECONDS_TO_KEEP)
            self._bytes += len(content) + _BYTES_FOR_AN_ENTRY
        return f"download_file/{urllib.parse.quote(key)}"

    async def respond(self, request: Request) -> Response:
        key = request.path_params["key"]
        with self._lock:
            self._drop_old()
            file = self._files.get(key)
        if not file:
            raise HTTPException(
                404, "There is no such file, or it has expired; translate it again."
            )
        name = urllib.parse.quote(key.partition(".")[2])
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}
        return Response(file.content, headers=headers, media_type="application/octet-stream")

    def _drop_old(self) -> None:
        while self._files:
            key, oldest = next(iter(self._files.items()))
            is_crowded = self._bytes > _MOST_BYTES and len(self._files) > 1
            if not is_crowded and time.monotonic() < oldest.expires:
                return
            self._bytes -= len(self._files.pop(key).content) + _BYTES_FOR_AN_ENTRY
