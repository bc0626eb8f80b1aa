"""Reads a request's fields from JSON, a form or its query, within the server's limits."""

import hmac
import json
from collections.abc import Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message

from fairseq_levt.cli.server.guard import Access
from fairseq_levt.errors import LevtError

# A character takes at most twelve bytes in a form or in JSON. Annotated text adds its markup.
_BYTES_FOR_A_CHARACTER = 40
_MOST_FORM_FIELDS = 100


class Fields:
    """The fields of one request. Each accessor checks a field's type, and counts its text."""

    def __init__(self, values: Mapping[str, Any], max_characters: int) -> None:
        self.values, self._max_characters, self._characters = values, max_characters, 0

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
        if not isinstance(value, str):
            raise LevtError(f"The field '{name}' is missing, or holds something other than text.")
        self._characters += len(value) or 1
        if self._characters > self._max_characters:
            raise HTTPException(413, f"The limit is {self._max_characters:,} characters of text.")
        try:
            value.encode()
        except UnicodeEncodeError:
            raise LevtError(f"The field '{name}' holds half of a surrogate pair.") from None
        return value

    def texts(self, value: object, name: str) -> list[str]:
        """Check one text, or a list of them."""
        return [self.text(each, name) for each in (value if isinstance(value, list) else [value])]


def parse_json(text: str | bytes, subject: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise LevtError(f"{subject} is not valid JSON.") from None


async def read_fields(request: Request, access: Access) -> Fields:
    """Read the fields, and check the API key among them or in the Authorization header."""
    limit, body = _BYTES_FOR_A_CHARACTER * access.max_characters, bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise HTTPException(413, f"The limit is {limit:,} bytes for a request.")

    async def replay() -> Message:
        return {"type": "http.request", "body": bytes(body)}

    values: dict[str, Any] = dict(request.query_params)
    if request.headers.get("content-type", "").lower().startswith("application/json"):
        if not isinstance(given := parse_json(bytes(body), "The request"), dict):
            raise LevtError("The request is not a JSON object.")
        values |= given
    else:
        limits = {"max_files": 0, "max_fields": _MOST_FORM_FIELDS, "max_part_size": limit}
        form = await Request(request.scope, replay).form(**limits)
        for name in form:
            repeated = form.getlist(name)
            values[name] = repeated if len(repeated) > 1 else repeated[0]
    bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
    offered = (values.get("api_key"), values.get("apiKey"), bearer)
    if access.key and not any(_is_key(each, access.key) for each in offered):
        raise HTTPException(403, "The API key is missing or wrong.")
    return Fields(values, access.max_characters)


def _is_key(offered: object, key: str) -> bool:
    is_text = isinstance(offered, str)
    return is_text and hmac.compare_digest(str(offered).encode(errors="replace"), key.encode())
