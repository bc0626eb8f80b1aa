"""Reads the two locale formats that are XML: Android's resources and Apple's stringsdict."""

import functools
import html
import re
from dataclasses import dataclass, field
from xml.parsers import expat

from fairseq_levt.errors import SentenceError
from fairseq_levt.files.locales.entry import BadSyntax, Entry, escaped, unescaped

_TAG = r"""<[/!]?[\w:-](?:[^<>"']|"[^"<]*"|'[^'<]*')*>"""
UNTRANSLATED_PART = r"<xliff:g\b[^>]*(?<!/)>[\s\S]*?</xliff:g>"
_MARKUP = re.compile(
    rf"({UNTRANSLATED_PART}|<!--[\s\S]*?-->|{_TAG}|&(?!(?:amp|lt|gt|quot|apos);)[\w.-]+;)"
)
_CDATA = re.compile(r"(?s)<!\[CDATA\[(.*?)\]\]>")
_REFERENCE = re.compile(r"\s*[@?][\w:+*./]+\s*")  # to another resource, as in `@string/name`
_PLURAL_NAMES = ("zero", "one", "two", "few", "many", "other", "NSStringLocalizedFormatKey")


@dataclass
class _Element:
    tag: str
    attributes: dict[str, str]
    start: int
    end: int = 0
    inside: range = range(0)
    children: list["_Element"] = field(default_factory=list)


def read_android(source: str) -> Entry:
    root = _parse(source, "resources")
    return _resource(source, root, "", is_text=root.attributes.get("translatable") != "false")


def _resource(source: str, element: _Element, name: str, *, is_text: bool) -> Entry:
    entry = Entry(name, element.start, element.end, element.inside)
    if element.tag in ("resources", "plurals", "string-array"):
        entry.children = []
        for number, child in enumerate(element.children):
            own = child.attributes
            name = " ".join(own[key] for key in ("name", "product", "quantity") if key in own)
            if child.tag not in ("string", "item"):
                name = f"{child.tag}/{name}"
            # Among the resources themselves, an item is a number or an id unless it says otherwise.
            is_other = (element.tag, child.tag) == ("resources", "item")
            is_other &= own.get("type") != "string"
            is_own_text = is_text and not is_other and own.get("translatable") != "false"
            entry.children.append(
                _resource(source, child, name or str(number), is_text=is_own_text)
            )
    elif is_text and element.tag in ("string", "item") and element.inside.stop < element.end:
        raw = source[element.inside.start : element.inside.stop]
        if not _REFERENCE.fullmatch(raw):
            entry.text = _android_text(raw)
            entry.spell = functools.partial(_android_value, raw)
    return entry


def _android_parts(raw: str) -> tuple[list[str], bool]:
    """Return a value's text and markup by turns, and whether it is one CDATA section."""
    if raw.count("]]>") == 1 and (whole := _CDATA.fullmatch(raw.strip())):
        return _MARKUP.split(whole[1]), True
    parts = _MARKUP.split(_CDATA.sub(lambda found: html.escape(found[1], quote=False), raw))
    parts[::2] = map(html.unescape, parts[::2])
    return parts, False


def _android_text(raw: str) -> str:
    """Read a value as Android does: spaces collapse unless they are between double quotes."""
    parts, is_quoted = _android_parts(raw)[0], False
    parts[0] = parts[0].lstrip(" \t\r\n")
    parts[-1] = parts[-1].rstrip(" \t\r\n")

    def read(found: re.Match[str]) -> str:
        nonlocal is_quoted
        if found[0] == '"':
            is_quoted = not is_quoted
            return ""
        return " " if found[0].isspace() and not is_quoted else found[0]

    parts[::2] = [unescaped(re.sub(r'(?s)\\.|"|[ \t\r\n]+', read, part)) for part in parts[::2]]
    return "".join(parts)


def _android_value(raw: str, text: str) -> str:
    """Write a text in which only the markup of the `raw` value is markup."""
    old, is_cdata = _android_parts(raw)
    markup = "|".join(map(re.escape, sorted(set(old[1::2]), key=len, reverse=True))) or "(?!)"
    parts = re.split(f"({markup})", text)
    for at in range(0, len(parts), 2):
        part = escaped(parts[at], "'\"")
        parts[at] = part if is_cdata else html.escape(part, quote=False)
    new = re.sub(r"^[@?]", r"\\\g<0>", "".join(parts))
    new = re.sub(rf"{_TAG}|(^ |(?<= ) | \Z)", lambda f: "\\u0020" if f[1] else f[0], new)
    if is_cdata:
        return f"<![CDATA[{new.replace(']]>', ']]]]><![CDATA[>')}]]>"
    try:
        _parse(f"<string>{new.replace('&', '')}</string>", "string")
    except BadSyntax:
        raise SentenceError(0, "its translation would not be well-formed XML") from None
    return new


def read_stringsdict(source: str) -> Entry:
    root = _parse(source, "plist")
    if not root.children:
        raise BadSyntax(root.start, "the list holds no dictionary")
    return _property(source, "", root.children[0].start, root.children[0])


def _property(source: str, name: str, start: int, element: _Element) -> Entry:
    def content(each: _Element) -> str:
        return "".join(_android_parts(source[each.inside.start : each.inside.stop])[0])

    entry = Entry(name, start, element.end, element.inside)
    if element.tag == "dict":
        pairs = zip(element.children[::2], element.children[1::2], strict=False)
        entry.children = [_property(source, content(k), k.start, value) for k, value in pairs]
    elif element.tag == "string" and name in _PLURAL_NAMES and element.inside.stop < element.end:
        entry.text, entry.spell = content(element), functools.partial(html.escape, quote=False)
    return entry


def _parse(source: str, root: str) -> _Element:
    """Return the tree of elements with their places, which lxml does not give."""
    parser, stack = expat.ParserCreate("UTF-8"), [_Element("", {}, 0)]
    # With one byte for each character, the parser's offsets are those of the text.
    narrow = re.sub(r"[^\0-\x7f]", "x", source)

    def start(tag: str, attributes: dict[str, str]) -> None:
        stack.append(_Element(tag, attributes, parser.CurrentByteIndex))
        stack[-2].children.append(stack[-1])

    def end(_: str) -> None:
        element = stack.pop()
        tag = re.compile(_TAG).match(narrow, element.start)
        assert tag, "the parser found an element here"
        is_empty, at = tag[0].endswith("/>"), parser.CurrentByteIndex
        element.inside = range(tag.end(), tag.end() if is_empty else at)
        element.end = tag.end() if is_empty else narrow.index(">", at) + 1

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.DefaultHandler = lambda _: None  # With this handler, entities are never expanded.
    try:
        parser.Parse(narrow.encode(), True)
    except expat.ExpatError as error:
        raise BadSyntax(parser.ErrorByteIndex, expat.ErrorString(error.code)) from None
    (top,) = stack[0].children
    if top.tag != root:
        raise BadSyntax(top.start, f"it starts with <{top.tag}>, and not <{root}>")
    return top
