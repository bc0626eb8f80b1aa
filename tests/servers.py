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

    @contextlib.contextmanager
    def unanswered(self, body, length=None):
        """Post a form, or its start if `length` is longer, and hang up on leaving."""
        head = (
            "POST /translate HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
            "Content-Type: application/x-www-form-urlencoded\r\n"
            f"Content-Length: {length or len(body)}\r\n\r\n"
        )
        with socket.create_connection(("127.0.0.1", self.port), 60) as link:
            link.sendall(head.encode())
            assert b"100 Continue" in link.recv(100)  # The request is in the queue now.
            link.sendall(body)
            yield link

    def translate(self, q, **fields):
        return self("/translate", {"q": q, "source": "en", "target": "de"} | fields)


def multipart(**fields):
    """Return a form's body and its header. A field that is a name and bytes is a file."""
    body = b""
    for field, value in fields.items():
        name, content = value if isinstance(value, tuple) else (None, value.encode())
        head = f'--cut\r\nContent-Disposition: form-data; name="{field}"'
        body += (head + (f'; filename="{name}"' if name else "")).encode()
        body += b"\r\n\r\n" + content + b"\r\n"
    return {"body": body + b"--cut--\r\n", "Content_Type": "multipart/form-data; boundary=cut"}


@contextlib.contextmanager
def serving(*translators, port=0, **access):
    access = Access(**{"max_characters": 2000, "max_queue": 64} | access)
    app = build_app(Models(translators, None, None, threads=1), access)
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, access_log=False))
    with socket.create_server(("127.0.0.1", port)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield Client(listener.getsockname()[1])
        finally:
            server.should_exit = True
            thread.join()
