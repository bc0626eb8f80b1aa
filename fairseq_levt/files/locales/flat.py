"""Reads the two formats that are a flat list of keys: Java's properties and Apple's strings."""

import functools
import re

from fairseq_levt.files.locales.entry import BadSyntax, Entry, escaped, unescaped

_CONTINUATION = r"\\\r?\n[ \t\f]*"
_PROPERTY = re.compile(
    r"[#!][^\r\n]*"
    rf"|(?=\S)(?P<key>(?:{_CONTINUATION}|\\.|[^\s:=\\])*)[ \t\f]*[:=]?(?:[ \t\f]|{_CONTINUATION})*"
    rf"(?P<value>(?:{_CONTINUATION}|\\.|[^\r\n\\])*)"
)
_BLANK = r"(?:\s|//[^\n]*(?![^\n])|/\*(?:[^*]|\*(?!/))*\*/)*"
_QUOTED = r'(?:[^"\\]|\\[\s\S])*'
_STRING = re.compile(
    rf'{_BLANK}(?:(?P<key>"{_QUOTED}"|[\w$.:/-]+)'
    rf'(?:{_BLANK}={_BLANK}(?:"(?P<value>{_QUOTED})"|[\w$.:/-]+))?{_BLANK};)?'
)


def read_properties(source: str) -> Entry:
    # Before Java 9 these files were Latin-1. Escapes are read alike by every version.
    spell = functools.partial(_property_value, is_ascii=source.isascii())
    entries = [
        Entry(_joined(each["key"]), *each.span(), range(*each.span("value")), text, spell)
        for each in _PROPERTY.finditer(source)
        if each["key"] is not None
        for text in [_joined(each["value"])]
    ]
    return Entry("", 0, len(source), range(len(source)), children=entries)


def _joined(raw: str) -> str:
    return unescaped(re.sub(rf"(\\\\)|{_CONTINUATION}", r"\1", raw))


def _property_value(text: str, *, is_ascii: bool) -> str:
    raw = re.sub(r"^[ :=]", r"\\\g<0>", escaped(text))
    return "".join(map(as_java_escape, raw)) if is_ascii else raw


def as_java_escape(character: str) -> str:
    if character.isascii():
        return character
    return "".join(f"\\u{unit}" for unit in character.encode("utf-16-be").hex(" ", 2).split())


def read_strings(source: str) -> Entry:
    entries, at = [], 0
    while (found := _STRING.match(source, at)) and found["key"]:
        name, start, at = unescaped(found["key"].strip('"')), found.start("key"), found.end()
        if found["value"] is None:
            entries.append(Entry(name, start, at, range(start, at)))
        else:
            inside, text = range(*found.span("value")), unescaped(found["value"])
            entries.append(Entry(name, start, at, inside, text, lambda new: escaped(new, '"')))
    if found and found.end() < len(source):
        raise BadSyntax(found.end(), 'this is not of the form "key" = "value";')
    return Entry("", 0, len(source), range(len(source)), children=entries)
