"""Reads JSON as i18next, web extensions and Flutter (ARB) write it. Comments are allowed."""

import json
import re

from fairseq_levt.files.locales.entry import BadSyntax, Entry

_BLANK = re.compile(r"(?s)(?:\s+|//[^\n]*|/\*.*?\*/)*")
_DECODER = json.JSONDecoder()
_NOTE = re.compile(r"@|\$schema$|//|_+comment")  # as in ARB's `@title`, which describes `title`
_MESSAGE_NAMES = ("message", "defaultMessage")


def read(source: str) -> Entry:
    root = _entry(source, "", 0, _skip(source, 0))
    if (end := _skip(source, root.end)) < len(source):
        raise BadSyntax(end, "there is more after the last bracket")
    # A web extension has an object for each message, in which the rest is for translators.
    objects = [each for each in root.children or () if not _NOTE.match(each.name)]
    has_objects = all(
        any(child.name in _MESSAGE_NAMES for child in each.children or ()) for each in objects
    )
    for key, entry in root.walk():
        is_message = not has_objects or (len(key) == 2 and key[1] in _MESSAGE_NAMES)
        if not is_message or any(map(_NOTE.match, key)):
            entry.text = None
    return root


def _entry(source: str, name: str, start: int, at: int) -> Entry:
    """Read the value at `at`, of an entry whose name is at `start`."""
    closing = {"{": "}", "[": "]"}.get(source[at : at + 1])
    if not closing:
        value, end = _scalar(source, at)
        text = value if isinstance(value, str) else None
        return Entry(name, start, end, range(at, end), text, _quoted)
    first, children = at + 1, list[Entry]()
    at = _skip(source, first)
    while not source.startswith(closing, at):
        at = child_start = _after(source, at, ",") if children else at
        child_name: object = len(children)
        if closing == "}":
            if not source.startswith('"', at):
                raise BadSyntax(at, "a key in double quotes is missing")
            child_name, at = _scalar(source, at)
            at = _after(source, _skip(source, at), ":")
        children.append(_entry(source, str(child_name), child_start, at))
        at = _skip(source, children[-1].end)
    return Entry(name, start, at + 1, range(first, at), children=children, separator=",")


def _scalar(source: str, at: int) -> tuple[object, int]:
    try:
        return _DECODER.raw_decode(source, at)
    except json.JSONDecodeError as error:
        raise BadSyntax(error.pos, error.msg.lower().removesuffix(" at")) from None


def _skip(source: str, at: int) -> int:
    blank = _BLANK.match(source, at)
    return blank.end() if blank else at


def _after(source: str, at: int, sign: str) -> int:
    if not source.startswith(sign, at):
        raise BadSyntax(at, f"a `{sign}` is missing")
    return _skip(source, at + 1)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
