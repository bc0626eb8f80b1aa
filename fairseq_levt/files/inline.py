"""The inline elements of a TMX or XLIFF segment, which stand in its text as short tags."""

import collections
import copy
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lxml import etree

from fairseq_levt.errors import SentenceError
from fairseq_levt.files.xml import Element, name_of
from fairseq_levt.text.lines import single_spaced

_HOLD_TEXT = ("g", "pc", "mrk", "hi")  # Any other inline element stands for code.
_ENDS = {"ept": "bpt", "ex": "bx", "ec": "sc", "em": "sm"}
# Angular writes the tags of a template as `<x id="START_LINK_1"/>` and `<x id="CLOSE_LINK"/>`.
_ANGULAR_TAG = re.compile(r"(START|CLOSE)_(\w+?)(_\d+)?")
_SHORT_TAG = re.compile(r"</?(?:bpt|bx|cp|g|hi|it|mrk|pc|ph|sc|sm|ut|x)\w*(?: \w+)?/?>")


class Inline(NamedTuple):
    """The start or end of an inline element, with the short tag that represents it in text."""

    tag: str
    element: Element
    depth_change: int


class Code(NamedTuple):
    """What one short tag stands for: an `Inline`, or a whole run that must not be translated."""

    tag: str
    parts: Sequence[str | Inline]


class Scope:
    """Follows the annotations that say what to translate, which may span a unit's segments."""

    def __init__(self, *, translates: bool = True) -> None:
        self._open = {"": translates}  # by the tag that will end each, in the order of their starts

    @property
    def translates(self) -> bool:
        return next(reversed(self._open.values()))

    def follow(self, inline: Inline) -> None:
        element = inline.element
        choice = "no" if element.get("mtype") == "protected" else element.get("translate")
        if inline.tag.startswith("</"):
            self._open.pop(inline.tag, None)
        elif choice and not inline.tag.endswith("/>"):
            self._open[f"</{inline.tag[1:]}"] = choice != "no"


def read_segment(segment: Element, scope: Scope | None = None) -> list[str | Code]:
    """Split a segment into its texts and codes, and move its unit's `scope` past it."""
    scope, marked = scope or Scope(), list[tuple[bool, str | Inline]]()
    for part in filter(None, _parts(segment)):
        translated = scope.translates
        if isinstance(part, Inline):
            scope.follow(part)
        marked.append((translated and scope.translates, part))
    result = list[str | Code]()
    for is_free, run in itertools.groupby(marked, lambda pair: pair[0]):
        parts = [part for _, part in run]
        if is_free:
            result += [p if isinstance(p, str) else Code(p.tag, [p]) for p in parts]
        else:
            names = (re.sub(r"\W", "", p.tag) for p in parts if isinstance(p, Inline))
            result.append(Code(f"<{next(names, 'mrk')}/>", parts))
    return result


def text_of(parts: Sequence[str | Code]) -> str:
    """Return a segment's text, with each code as a short tag such as `<g1>`."""
    return "".join(part if isinstance(part, str) else part.tag for part in parts)


def pair_of(source: Sequence[str | Code], target: Sequence[str | Code]) -> tuple[str, str]:
    """Return the texts of two segments, without the codes that only the target has."""
    known = {part.tag for part in source if isinstance(part, Code)}
    texts = [
        part if isinstance(part, str) or part.tag in known else words_of([part]) for part in target
    ]
    return text_of(source), text_of(texts)


def words_of(parts: Sequence[str | Code]) -> str:
    """Return all that a reader sees of a segment, whether it is to be translated or not."""
    flat = (each for part in parts for each in ([part] if isinstance(part, str) else part.parts))
    return "".join(each for each in flat if isinstance(each, str))


def without_codes(text: str) -> str:
    plain = _SHORT_TAG.sub("", text)
    return text if plain == text else single_spaced(plain)


def placed(text: str, source: Sequence[str | Code]) -> list[str | Inline]:
    """Turn the short tags of a translation into the `source`'s codes, in an order that is valid."""
    codes = [part for part in source if isinstance(part, Code)]
    waiting = collections.defaultdict[str, collections.deque[Code]](collections.deque)
    for code in codes:
        waiting[code.tag].append(code)
    pieces = [
        waiting[piece].popleft() if waiting.get(piece) else piece
        for piece in re.split("(<[^<>]+>)", text)
    ]
    if any(waiting.values()):
        raise SentenceError(0, "its translation lacks an inline element")
    order = [piece for piece in pieces if isinstance(piece, Code)]
    valid = iter(order if _constraints(order) == _constraints(codes) else codes)
    return [
        part for each in pieces for part in ([each] if isinstance(each, str) else next(valid).parts)
    ]


def write_segment(target: Element, parts: Sequence[str | Inline]) -> None:
    """Replace the content of a `target`."""
    parent, target.text = target, None
    del target[:]
    for part in parts:
        if isinstance(part, str):
            _append_text(parent, part)
        elif part.depth_change < 0:
            parent = next(parent.iterancestors()) if parent is not target else target
        elif part.depth_change > 0:
            parent = etree.SubElement(parent, part.element.tag, part.element.attrib)  # type: ignore[arg-type]
        else:
            parent.append(code := copy.deepcopy(part.element))
            code.tail = None


def _constraints(codes: Sequence[Code]) -> set[tuple[str, ...]]:
    """List what a translation may not change: what ends follow, and fixed codes stand after."""
    inlines = [part for code in codes for part in code.parts if isinstance(part, Inline)]
    found, seen, parents = set[tuple[str, ...]](), set[str](), [""]
    for last, (tag, element, depth_change) in zip(
        ["", *(i.tag for i in inlines)], inlines, strict=False
    ):
        if tag.startswith("</") and f"<{tag[2:]}" in seen:
            found.add(("closes", tag, parents[-1] * bool(depth_change)))
        if element.get("canReorder") == "no":
            found.add(("follows", tag, last))
        if element.get("canReorder") in ("no", "firstNo"):
            found.add(("inside", tag, parents[-1]))
        seen.add(tag)
        parents = (
            [*parents, tag] if depth_change > 0 else parents[: len(parents) + depth_change] or [""]
        )
    return found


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
            elif name in _HOLD_TEXT:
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


def _append_text(parent: Element, text: str) -> None:
    text = re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "", text)  # XML cannot hold these.
    if len(parent):
        parent[-1].tail = (parent[-1].tail or "") + text
    else:
        parent.text = (parent.text or "") + text
