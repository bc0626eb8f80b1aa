"""Writes changes to an XML file as patches, so that all the rest keeps its bytes.

A serialiser would rewrite quotes, entities and CDATA sections throughout the file.
"""

import html
import re
from collections.abc import Sequence
from xml.parsers import expat

from lxml import etree

from fairseq_levt.files.xml import Element
from fairseq_levt.text.caching import cached

_START_TAG = re.compile(rb"""<([^\s/>]+)(?:[^>"']|"[^"]*"|'[^']*')*?(/?)>""")
_ATTRIBUTE = re.compile(rb"""([^\s=]+)\s*=\s*("[^"]*"|'[^']*')""")
_NAMESPACE = re.compile(rb""" xmlns(?::[^\s=]+)?="[^"]*\"""")


class XmlPatches:
    """Collects changes to the elements of a parsed file."""

    def __init__(self, content: bytes, tree: "etree._ElementTree") -> None:
        self._content, self._encoding = content, tree.docinfo.encoding or "UTF-8"
        for name in ("utf-16-le", "utf-16-be"):  # Plain `UTF-16` would lose the order of the bytes.
            if content.startswith(("\ufeff".encode(name), "<".encode(name))):
                self._encoding = name
        self._elements = list(tree.getroot().iter(etree.Element))
        self._inserted: list[tuple[Element, Element, bool]] = []
        self._respelled: dict[Element, Sequence[bytes]] = {}
        self._rewritten: set[Element] = set()
        self._attributes: dict[Element, dict[str, str]] = {}

    def set(self, element: Element, name: str, value: str) -> None:
        element.set(name, value)
        self._attributes.setdefault(element, {})[name] = value

    def replace_content(self, element: Element) -> None:
        """Write an element's content as it is in the tree now."""
        self._rewritten.add(element)

    def insert(self, sibling: Element, name: str, *, before: bool = False) -> Element:
        """Add an element after a `sibling` of the same namespace, or before it."""
        new = sibling.makeelement(etree.QName(etree.QName(sibling).namespace, name).text)
        (sibling.addprevious if before else sibling.addnext)(new)
        self._inserted.append((sibling, new, before))
        return new

    def spelling(self, element: Element) -> bytes:
        """Return an element as the file has it, in UTF-8."""
        return self._source[slice(*self._places[element])]

    def respell(self, element: Element, spellings: Sequence[bytes]) -> None:
        """Replace an element by any number of others, each with its indent."""
        self._respelled[element] = spellings

    def as_bytes(self) -> bytes:
        source, places, patches = self._source, self._places, list[tuple[int, int, bytes]]()
        for element, spellings in self._respelled.items():
            start, end = places[element]
            indent = _indent(source, start)
            patches.append((start - len(indent), end, b"".join(indent + s for s in spellings)))
        anchors = dict[Element, Element]()  # What follows a new element has the same place.
        for sibling, element, is_before in self._inserted:
            anchors[element] = anchors.get(sibling, sibling)
            start, end = places[anchors[element]]
            indent, new = _indent(source, start), _serialised(element)
            patches.append((start, start, new + indent) if is_before else (end, end, indent + new))
        for element in (self._rewritten | self._attributes.keys()) & places.keys():
            start, end = places[element]
            tag = _start_tag(source, start)
            new = _with_attributes(tag, self._attributes.get(element, {}))
            if element in self._rewritten:
                whole = _serialised(element)
                content = whole[_start_tag(whole, 0).end() : whole.rfind(b"</")]
                patches.append((start, end, b"%s>%s</%s>" % (new, content, tag[1])))
            else:
                patches.append((start, tag.end(), new + tag[2] + b">"))
        parts, done = [], 0
        for start, end, new in sorted(patches, key=lambda patch: patch[:2]):
            parts += [source[done:start], new]
            done = end
        text = b"".join([*parts, source[done:]]).decode()
        return text.encode(self._encoding, "xmlcharrefreplace")

    @cached
    def _source(self) -> bytes:
        """Return the file in UTF-8, since the offsets count its bytes."""
        return self._content.decode(self._encoding).encode()

    @cached
    def _places(self) -> dict[Element, tuple[int, int]]:
        """Return the first and last byte of each element of the file. lxml knows only lines."""
        parser, elements = expat.ParserCreate("UTF-8"), iter(self._elements)
        places, stack = {}, list[tuple[Element, int]]()

        def end(_: str) -> None:
            element, start = stack.pop()
            tag = _start_tag(self._source, start)
            last = tag.end() if tag[2] else self._source.index(b">", parser.CurrentByteIndex) + 1
            places[element] = start, last

        parser.StartElementHandler = lambda *_: stack.append(
            (next(elements), parser.CurrentByteIndex)
        )
        parser.EndElementHandler = end
        parser.Parse(self._source, True)
        return places


def _indent(source: bytes, start: int) -> bytes:
    before = source[max(start - 200, 0) : start]
    return before[len(before.rstrip()) :]


def _start_tag(source: bytes, start: int) -> re.Match[bytes]:
    tag = _START_TAG.match(source, start)
    assert tag, "a parser found an element here"
    return tag


def _with_attributes(tag: re.Match[bytes], values: dict[str, str]) -> bytes:
    """Return a start tag with these attributes set, and without its final `>` or `/>`."""
    new = {name.encode(): f'"{html.escape(value)}"'.encode() for name, value in values.items()}
    text = _ATTRIBUTE.sub(
        lambda old: old[1] + b"=" + new.pop(old[1]) if old[1] in new else old[0],
        tag[0][: -len(tag[2]) - 1],
    )
    return text + b"".join(b" %s=%s" % pair for pair in new.items())


def _serialised(element: Element) -> bytes:
    """Serialise an element without the namespaces that lxml repeats from its ancestors."""
    whole = etree.tostring(element, encoding="UTF-8", with_tail=False)
    end = _start_tag(whole, 0).end()
    return _NAMESPACE.sub(b"", whole[:end]) + whole[end:]
