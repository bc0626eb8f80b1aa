"""Admits the requests that need a model, receives their bodies, and runs each in a thread."""

import asyncio
import dataclasses
import tempfile
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from fairseq_levt.cli.server.batching import Abandoned, client_left
from fairseq_levt.cli.server.fields import Fields, read_fields
from fairseq_levt.cli.server.guard import Access

Endpoint = Callable[[Request], Awaitable[Response]]
# A character takes at most twelve bytes in a form or in JSON. Annotated text adds its markup.
_BYTES_FOR_A_CHARACTER = 40
_BYTES_IN_MEMORY = 65_536  # A longer body waits in a nameless file until all of it has come.
_PAUSES_IN_AN_UPLOAD = 6  # A whole upload may take so many times the longest pause.


class Queue:
    """Counts each request from its first byte to its answer, and refuses any beyond the limit."""

    def __init__(self, access: Access) -> None:
        self.access, self.length = access, 0
        self._threads = ThreadPoolExecutor(access.max_queue, "fairseq-levt-request")

    def endpoint(self, answer: Callable[[Fields], Any], *, needs_key: bool = True) -> Endpoint:
        """Make an endpoint of a function that takes a request's fields and returns JSON."""
        access = self.access if needs_key else dataclasses.replace(self.access, key=None)

        async def respond(request: Request) -> Response:
            if self.length >= self.access.max_queue:
                raise HTTPException(429, "Too many requests are waiting; try again shortly.")
            self.length += 1
            try:
                body = await self._receive(request)
                return await self._run(request, lambda: answer(read_fields(request, body, access)))
            finally:
                self.length -= 1

        return respond

    async def _receive(self, request: Request) -> bytes:
        limit, pause = _BYTES_FOR_A_CHARACTER * self.access.max_characters, self.access.max_pause
        now = asyncio.get_running_loop().time
        deadline, chunks = now() + _PAUSES_IN_AN_UPLOAD * pause, request.stream()
        with tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY) as body:
            try:
                while body.write(
                    await asyncio.wait_for(anext(chunks), min(pause, deadline - now()))
                ):
                    if body.tell() > limit:
                        raise HTTPException(413, f"The limit is {limit:,} bytes for a request.")
            except asyncio.TimeoutError:
                raise HTTPException(408, "The request took too long to arrive.") from None
            body.seek(0)
            return body.read()

    async def _run(self, request: Request, answer: Callable[[], Any]) -> Response:
        has_left = threading.Event()

        def work() -> Response:
            client_left.set(has_left)
            return JSONResponse(answer())

        # After the body, the only message that can come says that the client has gone.
        watch = asyncio.ensure_future(request.receive())
        watch.add_done_callback(lambda _: has_left.set())
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        except Abandoned:
            raise ClientDisconnect from None
        finally:
            watch.cancel()
