"""Parses the body of a request: JSON, a URL-encoded form, or a multipart form with a file."""

import json
import logging
import urllib.parse
from collections.abc import Iterable
from typing import Any, NamedTuple

from python_multipart.multipart import Field, File, FormParser, parse_options_header

from fairseq_levt.errors import LevtError

_MOST_FIELDS = 1000
logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # It quotes what it cannot parse.


class Upload(NamedTuple):
    name: str
    content: bytes


def parse_body(content_type: str, body: bytes) -> dict[str, Any]:
    """Return the fields of a body. A field that a form repeats is a list."""
    media_type, parameters = parse_options_header(content_type)
    if media_type.lower() == b"application/json":
        if not isinstance(values := parse_json(body, "The request"), dict):
            raise LevtError("The request is not a JSON object.")
        return values
    if media_type.lower() == b"multipart/form-data":
        return _by_name(_parts(body, parameters.get(b"boundary")))
    if body and media_type.lower() != b"application/x-www-form-urlencoded":
        raise LevtError("The request's Content-Type is neither JSON nor a form.")
    return parse_query(body)


def parse_json(text: str | bytes, subject: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise LevtError(f"{subject} is not valid JSON.") from None


def parse_query(query: bytes) -> dict[str, Any]:
    """Parse a URL's query or a URL-encoded form. Its bytes are UTF-8, escaped or not."""
    if query.count(b"&") >= _MOST_FIELDS:
        raise LevtError(f"The form has more than {_MOST_FIELDS:,} fields; send JSON.")
    pairs = urllib.parse.parse_qsl(query.decode("latin-1"), True, encoding="latin-1")
    return _by_name((name.encode("latin-1"), value.encode("latin-1")) for name, value in pairs)


def _parts(body: bytes, boundary: bytes | None) -> list[tuple[bytes, bytes | Upload]]:
    parts, ends = list[tuple[bytes, bytes | Upload]](), list[bool]()

    def add_field(field: Field) -> None:
        parts.append((field.field_name or b"", field.value or b""))

    def add_file(file: File) -> None:
        file.file_object.seek(0)
        name = _text(file.file_name or b"").replace("\\", "/").rpartition("/")[2]
        parts.append((file.field_name or b"", Upload(name, file.file_object.read())))

    try:
        FormParser(
            "multipart/form-data",
            add_field,
            add_file,
            on_end=lambda: ends.append(True),
            boundary=boundary,
            config={"MAX_MEMORY_FILE_SIZE": len(body), "MAX_FIELD_SIZE": len(body)},
        ).write(body)
    except LevtError:
        raise
    except ValueError:
        ends.clear()
    if not ends:
        raise LevtError("The request is not a valid multipart form.")
    return parts


def _by_name(pairs: Iterable[tuple[bytes, bytes | Upload]]) -> dict[str, Any]:
    fields: dict[str, list[str | Upload]] = {}
    for name, value in pairs:
        fields.setdefault(_text(name), []).append(
            value if isinstance(value, Upload) else _text(value)
        )
    return {name: values if len(values) > 1 else values[0] for name, values in fields.items()}


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise LevtError("A field of the request is not UTF-8 text; send it as that.") from None
