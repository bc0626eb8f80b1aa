"""Reads a request's fields from JSON, a form or its query, within the server's limits."""

import hmac
from collections.abc import Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request

from fairseq_levt.cli.server.forms import Upload, parse_body, parse_json, parse_query
from fairseq_levt.cli.server.guard import Access
from fairseq_levt.errors import LevtError


class Fields:
    """The fields of one request. Each accessor checks a field's type, and counts its text."""

    def __init__(self, values: Mapping[str, Any], max_characters: int, server_url: str) -> None:
        self.values, self._max_characters, self._characters = values, max_characters, 0
        self.server_url = server_url  # as the client wrote it, with a final slash

    def __contains__(self, name: str) -> bool:
        return self.values.get(name) is not None

    def setting(self, name: str, default: str | None = None) -> str:
        """Return a short field that is not text to process. Without a default, it is required."""
        value = self.values.get(name)
        value = default if value in (None, "") else value
        if not isinstance(value, str | int) or not str(value).isprintable():
            raise LevtError(f"The field '{name}' is missing or is not a string.")
        return str(value)

    def structure(self, name: str) -> Any:
        """Return a field that holds a list or an object. A form sends that as JSON."""
        value = self.values.get(name)
        return parse_json(value, f"The field '{name}'") if isinstance(value, str) else value

    def text(self, value: object, name: str) -> str:
        """Check some text from the field `name`, and count it toward the limit."""
        if isinstance(value, Upload):
            raise LevtError(f"The field '{name}' is a file; send its text, or use /translate_file.")
        if not isinstance(value, str):
            raise LevtError(f"The field '{name}' is missing, or holds something other than text.")
        self._characters += len(value)
        if self._characters > self._max_characters:
            raise HTTPException(413, f"The limit is {self._max_characters:,} characters of text.")
        try:
            value.encode()
        except UnicodeEncodeError:
            raise LevtError(f"The field '{name}' holds half of a surrogate pair.") from None
        return value

    def texts(self, value: object, name: str) -> list[str]:
        """Check one text, or a list of them."""
        values = value if isinstance(value, list) else [value]
        if len(values) > self._max_characters:  # Empty texts take time too.
            raise HTTPException(413, f"The limit is {self._max_characters:,} texts.")
        return [self.text(each, name) for each in values]

    def file(self, name: str) -> Upload:
        if not isinstance(value := self.values.get(name), Upload):
            raise LevtError(f"The field '{name}' is missing, or is not one file.")
        return value


def read_fields(request: Request, body: bytes, access: Access) -> Fields:
    """Read the fields, and check the API key among them or in the Authorization header."""
    values = parse_query(request.scope["query_string"])
    values |= parse_body(request.headers.get("content-type", ""), body)
    offered = [values.get("api_key"), values.get("apiKey")]
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":  # Clients write a header in Latin-1 or in UTF-8.
        offered += [token.lstrip(" "), token.lstrip(" ").encode("latin-1").decode(errors="replace")]
    if access.key and not any(_is_key(each, access.key) for each in offered):
        raise HTTPException(403, "The API key is missing or wrong.")
    return Fields(values, access.max_characters, str(request.base_url))


def _is_key(offered: object, key: str) -> bool:
    is_text = isinstance(offered, str)
    return is_text and hmac.compare_digest(str(offered).encode(errors="replace"), key.encode())
