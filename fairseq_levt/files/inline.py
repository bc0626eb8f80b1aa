"""The inline elements of a TMX or XLIFF segment, which stand in its text as short tags."""

import collections
import copy
import re
from collections.abc import Iterator
from typing import NamedTuple

from lxml import etree

from fairseq_levt.files.xml import Element, name_of

_HOLD_TEXT = ("g", "pc", "mrk", "hi")  # Any other inline element stands for code.
_ENDS = {"ept": "bpt", "ex": "bx", "ec": "sc"}
# Angular writes the tags of a template as `<x id="START_LINK_1"/>` and `<x id="CLOSE_LINK"/>`.
_ANGULAR_TAG = re.compile(r"(START|CLOSE)_(\w+?)(_\d+)?")


class Inline(NamedTuple):
    """The start or end of an inline element, with the short tag that represents it in text."""

    tag: str
    element: Element
    depth_change: int


def segment_text(segment: Element) -> str:
    """Return a segment's text, with each inline element as a short tag such as `<g1>`."""
    return "".join(part if isinstance(part, str) else part.tag for part in _parts(segment))


def write_segment(target: Element, text: str, source: Element) -> None:
    """Fill an empty `target` with `text`, turning its short tags into `source`'s elements."""
    waiting = collections.defaultdict[str, collections.deque[Inline]](collections.deque)
    for part in _parts(source):
        if isinstance(part, Inline):
            waiting[part.tag].append(part)
    parent = target
    for piece in re.split("(<[^<>]+>)", text):
        if not waiting.get(piece):
            _append_text(parent, piece)
            continue
        inline = waiting[piece].popleft()
        if inline.depth_change < 0:
            parent = next(parent.iterancestors()) if parent is not target else target
        elif inline.depth_change > 0:
            parent = etree.SubElement(parent, inline.element.tag, inline.element.attrib)  # type: ignore[arg-type]
        else:
            parent.append(code := copy.deepcopy(inline.element))
            code.tail = None


def _parts(parent: Element, labels: dict[str, str] | None = None) -> Iterator[str | Inline]:
    labels = {} if labels is None else labels
    yield parent.text or ""
    for child in parent:
        if isinstance(child.tag, str):
            name, label = name_of(child), _label(child, labels)
            angular = _ANGULAR_TAG.fullmatch(label) if name == "x" else None
            if angular and angular[1] == "START":
                yield Inline(f"<x{angular[2]}{f' {angular[3]}' if angular[3] else ''}>", child, 0)
            elif angular:
                yield Inline(f"</x{angular[2]}>", child, 0)
            elif name in _HOLD_TEXT and not _is_protected(child):
                yield Inline(f"<{name}{label}>", child, 1)
                yield from _parts(child, labels)
                yield Inline(f"</{name}{label}>", child, -1)
            elif name in _ENDS:
                yield Inline(f"</{_ENDS[name]}{label}>", child, 0)
            else:
                yield Inline(f"<{name}{label}{'' if name in _ENDS.values() else '/'}>", child, 0)
        yield child.tail or ""


def _label(element: Element, labels: dict[str, str]) -> str:
    """Name an element as its twin in another language is named.

    In TMX, `x` links the twins, and `i` links a start to its end. `labels` maps one to the other.
    """
    if (inner := element.get("i")) is not None:
        label = labels.setdefault(inner, element.get("x") or inner)
    else:
        keys = (element.get(key) for key in ("startRef", "rid", "id", "mid", "x"))
        label = next(filter(None, keys), "")
    return re.sub(r"\W", "", label)


def _is_protected(element: Element) -> bool:
    return element.get("translate") == "no" or element.get("mtype") == "protected"


def _append_text(parent: Element, text: str) -> None:
    text = re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "", text)  # XML cannot hold these.
    if len(parent):
        parent[-1].tail = (parent[-1].tail or "") + text
    else:
        parent.text = (parent.text or "") + text
