"""Parses Markdown with pyromark, a CommonMark parser that gives positions.

Site generators add syntax that CommonMark lacks. The parser gets a copy of the same length, in
which each such line is replaced by CommonMark that has the same effect on the lines after it.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyromark
from pyromark import Options

from fairseq_levt.files.documents.front_matter import FRONT_MATTER
from fairseq_levt.text.lines import MAX_LINE_BYTES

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
_MARKDOWN_IN_HTML = re.compile(r"<(\w+)[^<>\n]*\smarkdown\b[^<>\n]*>")
_EXTENSION = re.compile(
    rf"(?m)^(?:[ \t>]|[-*+] |\d+[.)] )*(?:(?P<Header>{BLOCK_HEADER}[^\r\n]*)"
    r"|(?P<Html></?(?P<tag>\w+)[^<>\n]*>)(?=[ \t]*\r?$)|(?P<Definition>:)(?= +\S))"
)
_LINK_NAME = r"([^\[\]\\\s^][^\[\]\\\n]{0,200})"
_LINK_NAMES = re.compile(rf"(?m)(?<![\w\]])\[[^\[\]]*\]\[{_LINK_NAME}\]|^ *\[{_LINK_NAME}\]: ")
_PLAIN_LINES = re.compile(r"(?m)^[^\W\d][^\r\n<>|]*(?:\r?\n[^\W\d][^\r\n<>|]*)*")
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


def link_names(source: str) -> set[str]:
    """Return the names that links refer to. A site may define them in another file."""
    return {used or defined for used, defined in _LINK_NAMES.findall(source)}


def parse(source: str, names: Iterable[str] | None = None) -> Iterator[Event]:
    """Yield the events of a document, without its front matter, given its `link_names`."""
    extensions = dict[int, Event]()  # by the start of the empty heading that stands for each
    hold_markdown = set(_MARKDOWN_IN_HTML.findall(source))

    def stand_in(line: re.Match[str]) -> str:
        kind = str(line.lastgroup)
        if kind == "Html" and not (
            _MARKDOWN_IN_HTML.match(line[kind])
            or (line[kind][1] == "/" and line["tag"] in hold_markdown)
        ):
            return line[0]
        (start, end), text = line.span(kind), _STAND_INS[kind]
        extensions[start + len(text) - 1] = Event(kind, "", line[kind], start, end)
        return (source[line.start() : start] + text).ljust(len(line[0]))

    copy = FRONT_MATTER.sub(lambda found: "\n" * len(found[0]), source)
    if len(source) > MAX_LINE_BYTES:
        copy = _PLAIN_LINES.sub(_without_markup_if_huge, copy)
    names = link_names(source) if names is None else names
    events = _events("".join(f"[{name}]: a\n\n" for name in names), _EXTENSION.sub(stand_in, copy))
    for event in events:
        if event.name == "Heading" and event.start in extensions:
            next(events)
            event = extensions[event.start]
        yield event


def _without_markup_if_huge(lines: re.Match[str]) -> str:
    """Spare the parser a paragraph that will be refused for its length. A `data:` URL is none."""
    text = lines[0]
    return "x" * len(text) if len(text) > MAX_LINE_BYTES and "(data:" not in text else text


def _events(definitions: str, source: str) -> Iterator[Event]:
    """Yield the parser's own events, with offsets in the source's characters and not in bytes."""
    whole = definitions + source
    starts_character = (np.frombuffer(b"\x80" + whole.encode(), np.uint8) & 0xC0) != 0x80
    offsets = (np.cumsum(starts_character, dtype=np.int32) - len(definitions)).data
    for event, place in pyromark.events_with_range(whole, options=_OPTIONS):
        kind, value = _unpacked(event)
        name, value = _unpacked(value) if kind in ("Start", "End") else ("", value)
        if (start := offsets[place["start"]]) >= 0:
            yield Event(kind, name, value, start, offsets[place["end"]])


def outline(source: str) -> list[str]:
    """List the blocks of a document, which a translation must not change."""
    return [event.name for event in parse(source) if event.kind == "Start" and event.is_block]


def _unpacked(variant: Any) -> tuple[str, Any]:
    return (variant, None) if isinstance(variant, str) else next(iter(variant.items()))
