"""Parses Markdown with pyromark, a CommonMark parser that gives positions.

Site generators add syntax that CommonMark lacks. The parser gets a copy of the same length, in
which each such line is replaced by CommonMark that has the same effect on the lines after it.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyromark
from pyromark import Options

from fairseq_levt.files.documents.front_matter import FRONT_MATTER

_OPTIONS = (
    Options.ENABLE_FOOTNOTES
    | Options.ENABLE_GFM
    | Options.ENABLE_HEADING_ATTRIBUTES
    | Options.ENABLE_MATH
    | Options.ENABLE_STRIKETHROUGH
    | Options.ENABLE_TABLES
    | Options.ENABLE_TASKLISTS
)
STYLES = ("Emphasis", "Strong", "Strikethrough")
LINKS = ("Link", "Image")
# MkDocs' admonitions and tabs, whose bodies are indented as a list item's would be.
BLOCK_HEADER = r'(?:(?:!!!|\?\?\?\+?) ?(?=[\w"]\S)|===[!+]{0,2} +(?="))'
_EXTENSION = re.compile(
    rf"(?m)^(?:[ \t>]|[-*+] |\d+[.)] )*"
    rf"(?:(?P<Header>{BLOCK_HEADER}[^\r\n]*)"
    r"|(?P<Html><\w[^<>\n]*\smarkdown\b[^<>\n]*>)(?=[ \t]*\r?$)"
    r"|(?P<Definition>:)(?= +\S))"
)
_STAND_INS = {"Header": "-   #", "Html": "#", "Definition": "-"}


class Event(NamedTuple):
    kind: str  # such as `Start`, `End` or `Text`, or `Header` for that of an admonition or a tab
    name: str  # of the element that starts or ends
    value: Any
    start: int
    end: int

    @property
    def is_block(self) -> bool:
        """Tell if it is the start or the end of a block."""
        return bool(self.name) and self.name not in (*STYLES, *LINKS)


def parse(source: str) -> Iterator[Event]:
    """Yield the events of a document, without its front matter."""
    extensions = dict[int, Event]()  # by the start of the empty heading that stands for each

    def stand_in(line: re.Match[str]) -> str:
        kind = str(line.lastgroup)
        (start, end), text = line.span(kind), _STAND_INS[kind]
        extensions[start + len(text) - 1] = Event(kind, "", line[kind], start, end)
        return (source[line.start() : start] + text).ljust(len(line[0]))

    copy = FRONT_MATTER.sub(lambda found: "\n" * len(found[0]), source)
    events = _events(_EXTENSION.sub(stand_in, copy))
    for event in events:
        if event.name == "Heading" and event.start in extensions:
            next(events)
            event = extensions[event.start]
        yield event


def _events(source: str) -> Iterator[Event]:
    """Yield the parser's own events, with offsets in characters and not in bytes."""
    starts_character = (np.frombuffer(b"\x80" + source.encode(), np.uint8) & 0xC0) != 0x80
    offsets = np.cumsum(starts_character, dtype=np.int32).data
    for event, place in pyromark.events_with_range(source, options=_OPTIONS):
        kind, value = _unpacked(event)
        name, value = _unpacked(value) if kind in ("Start", "End") else ("", value)
        yield Event(kind, name, value, offsets[place["start"]], offsets[place["end"]])


def outline(source: str) -> list[str]:
    """List the blocks of a document, which a translation must not change."""
    return [event.name for event in parse(source) if event.kind == "Start" and event.is_block]


def _unpacked(variant: Any) -> tuple[str, Any]:
    return (variant, None) if isinstance(variant, str) else next(iter(variant.items()))
