"""Splits an ICU message, such as `{n, plural, one {# file} other {# files}}`, at its syntax."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fairseq_levt.errors import SentenceError, import_extra

_CHOICE = re.compile(r"\{\s*\w+\s*,\s*(?:plural|select|selectordinal)\s*,")


class Argument(NamedTuple):
    """A field such as `{name}` or `#`, or a choice. Its parts are syntax and branches by turns."""

    parts: list["str | Branch"]


Branch = list[str | Argument]


def is_icu(text: str) -> bool:
    return bool(_CHOICE.search(text))


def parse(text: str) -> Branch:
    """Split a message into its texts and arguments, keeping every character."""
    library = import_extra("pyicumessageformat", "pyicumessageformat", "An ICU message")
    tokens: list[dict[str, str]] = []
    try:
        library.Parser({"require_other": False}).parse(text, tokens)
    except (SyntaxError, RecursionError) as error:
        raise SentenceError(0, f"it is not a valid ICU message ({error})") from None
    if "".join(token["text"] for token in tokens) != text:
        raise SentenceError(0, "its ICU syntax is not understood")
    return _branch(iter(tokens))


def _branch(tokens: Iterator[dict[str, str]]) -> Branch:
    branch: Branch = []
    for token in tokens:
        if token["type"] == "text":
            branch.append(token["text"])
        elif token["text"] == "}":
            break
        else:
            branch.append(Argument(["#"]) if token["type"] == "hash" else _argument(tokens))
    return branch


def _argument(tokens: Iterator[dict[str, str]]) -> Argument:
    parts: list[str | Branch] = []
    syntax = "{"
    for token in tokens:
        syntax += token["text"]
        if (token["type"], token["text"]) == ("syntax", "{"):
            parts += [syntax, _branch(tokens)]
            syntax = "}"
        elif (token["type"], token["text"]) == ("syntax", "}"):
            break
    return Argument([*parts, syntax])
