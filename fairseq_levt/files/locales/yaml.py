"""Reads YAML locale files, as Rails and Symfony write them, from PyYAML's events."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from fairseq_levt.files.locales.entry import BadSyntax, Entry

_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)*")  # an anchor or a tag, before a value
_RUBY_SYMBOL = re.compile(r":[\w.]+")
_STRING = "tag:yaml.org,2002:str"


def read(source: str) -> Entry:
    try:
        events = list(yaml.parse(source, yaml.SafeLoader))[1:-1]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        raise BadSyntax(mark.index if mark else 0, str(error.problem)) from None
    except yaml.reader.ReaderError as error:
        raise BadSyntax(error.position, error.reason) from None
    remaining, documents = iter(events), []
    for _ in remaining:
        documents.append(_entry(source, next(remaining), remaining, is_in_flow=False))
        next(remaining)
    if len(documents) > 1:
        raise BadSyntax(documents[1].start, "a second document starts here")
    return documents[0] if documents else Entry("", 0, 0, range(0), children=[])


def _entry(source: str, event: Any, events: Iterator[Any], *, is_in_flow: bool) -> Entry:
    """Read the value that starts with `event`. The caller gives the entry its name."""
    start = event.start_mark.index
    if not isinstance(event, yaml.CollectionStartEvent):
        return _scalar(source, event, is_in_flow=is_in_flow)
    is_flow, children = bool(event.flow_style), list[Entry]()
    while not isinstance(first := next(events), yaml.CollectionEndEvent):
        child = _entry(source, first, events, is_in_flow=is_flow)
        name, child_start = str(len(children)), child.start
        if isinstance(event, yaml.MappingStartEvent):
            name = getattr(first, "value", source[child.start : child.end])
            child = _entry(source, next(events), events, is_in_flow=is_flow)
        elif not is_flow:
            child_start = source.rindex("-", 0, child_start)
        child.name, child.start = name, child_start
        children.append(child)
    if is_flow:
        inside = range(_place(event).stop, _place(first).start)
        return Entry("", start, _place(first).stop, inside, children=children, separator=",")
    line = source.rfind("\n", 0, children[0].start) + 1
    is_first_on_line = not source[line : children[0].start].strip()
    inside = range(line if is_first_on_line else children[0].start, children[-1].end)
    return Entry("", start, inside.stop, inside, children=children)


def _place(event: Any) -> range:
    return range(event.start_mark.index, event.end_mark.index)


def _scalar(source: str, event: Any, *, is_in_flow: bool) -> Entry:
    start = event.start_mark.index
    end = start + len(source[start : event.end_mark.index].rstrip())
    if not isinstance(event, yaml.ScalarEvent):  # An alias follows its anchor's translation.
        return Entry("", start, end, range(start, end))
    properties = _PROPERTIES.match(source, start, end)
    inside = range(properties.end() if properties else start, end)
    is_text = event.tag in (None, "!", _STRING) and (
        event.style or event.tag == _STRING or _is_a_plain_string(event.value)
    )
    raw = source[inside.start : end]
    spell = functools.partial(_spelled, raw, event.value, is_in_flow=is_in_flow)
    return Entry("", start, end, inside, event.value if is_text else None, spell)


def _is_a_plain_string(value: str) -> bool:
    """Tell a string from a number, a date, `true` or a symbol, when it has no quotes."""
    tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, value, (True, False))
    return tag == _STRING and not _RUBY_SYMBOL.fullmatch(value)


def _spelled(raw: str, old: str, text: str, *, is_in_flow: bool) -> str:
    """Write a text in the style of the `raw` value if it reads back right, or else in quotes."""
    alike, ending = text, ""
    if raw[:1] == "'":
        alike = "'" + text.replace("'", "''") + "'"
    elif raw[:1] in ("|", ">") and (block := re.match(r".*?(\r?\n)\s*?( +)\S", raw)):
        lines, ending = text.rstrip("\n"), old[len(old.rstrip("\n")) :]
        if raw[0] == ">":  # In a folded block, it takes a blank line to make a line break.
            lines = re.sub(r"\n+", r"\g<0>\n", lines)
        indented = (block[2] * bool(line) + line for line in lines.split("\n"))
        alike = block[1].join([raw[: block.start(1)], *indented])
    if raw[:1] != '"' and ("\n" not in alike or raw[:1] in ("|", ">")):
        with contextlib.suppress(yaml.YAMLError, ValueError):
            document = f"{{k: {alike}}}" if is_in_flow else f"k: {alike}{ending}"
            if yaml.safe_load(document) == {"k": text}:
                return alike
    return json.dumps(text, ensure_ascii=False)
