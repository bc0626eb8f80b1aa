"""Runs the server's application on the loopback address, in a thread of the test's process."""

import contextlib
import http.client
import json
import socket
import threading
from typing import NamedTuple

import uvicorn

from fairseq_levt.cli.server.app import build_app
from fairseq_levt.cli.server.guard import Access
from fairseq_levt.cli.server.models import Models


class Answer(NamedTuple):
    status: int
    body: object  # parsed, if it is JSON
    headers: http.client.HTTPMessage


class Client(NamedTuple):
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def __call__(self, path, body=None, method=None, **headers):
        """Send a dict as JSON, and anything else as it is. `Sec_Fetch_Site` names a header."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if isinstance(body, dict):
            body, headers = json.dumps(body), {"Content-Type": "application/json"} | headers
        link = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        with contextlib.closing(link):
            link.request(method or ("GET" if body is None else "POST"), path, body, headers)
            response = link.getresponse()
            text, is_json = response.read().decode(), "json" in response.getheader("Content-Type")
        return Answer(response.status, json.loads(text) if is_json else text, response.headers)

    def translate(self, q, **fields):
        return self("/translate", {"q": q, "source": "en", "target": "de"} | fields)


@contextlib.contextmanager
def serving(*translators, **access):
    access = Access(**{"max_characters": 2000, "max_queue": 64} | access)
    app = build_app(Models(translators, None, None), access)
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, access_log=False))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield Client(listener.getsockname()[1])
        finally:
            server.should_exit = True
            thread.join()
