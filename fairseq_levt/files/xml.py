"""XML parsing, language selection and inline markup, for the TBX, TMX and XLIFF readers."""

import contextlib
import copy
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from lxml import etree

from fairseq_levt.errors import LevtError
from fairseq_levt.text.languages import english_name
from fairseq_levt.text.words import base_language

Element: TypeAlias = etree._Element
_NO_ENTITIES_OR_NETWORK: dict[str, Any] = {
    "resolve_entities": False,
    "no_network": True,
    "load_dtd": False,
}
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_HOLD_TEXT = ("g", "pc", "mrk", "hi")  # Any other inline element stands for code.
_ENDS = {"ept": "bpt", "ex": "bx", "ec": "sc"}


def parse(path: Path, roots: Sequence[str], kind: str) -> "etree._ElementTree":
    with _reading(path), path.open("rb") as file:
        tree = etree.parse(file, etree.XMLParser(**_NO_ENTITIES_OR_NETWORK))
    _check_root(path, tree.getroot(), roots, kind)
    _check_no_entities(path, tree.getroot())
    return tree


def stream(path: Path, root: str, names: Sequence[str]) -> Iterator[Element]:
    """Yield the elements with these `names` one at a time, freeing each after use."""
    with _reading(path), path.open("rb") as file:
        tags = [f"{{*}}{name}" for name in names]
        events = etree.iterparse(file, tag=tags, **_NO_ENTITIES_OR_NETWORK)
        for _, element in events:
            _check_no_entities(path, element)
            yield element
            if (parent := element.getparent()) is not None:
                parent.remove(element)
        _check_root(path, events.root, [root], root.upper())


def name_of(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def text_of(element: Element) -> str:
    return "".join(map(str, element.itertext()))


def language(element: Element) -> str:
    return element.get(_LANGUAGE) or element.get("lang") or ""


def in_language(parent: Element, wanted: str) -> list[Element]:
    """Return the children in the `wanted` locale, or else those in its base language."""
    children = [(child, language(child)) for child in parent.iterchildren("*")]
    exact = [c for c, own in children if own.lower().replace("-", "_") == wanted.lower()]
    return exact or [c for c, own in children if base_language(own) == base_language(wanted)]


def choose_languages(
    path: Path, parent: Element, names: Sequence[str], languages: tuple[str, str], first: str
) -> tuple[str, str]:
    """Return the file's codes for the model's two languages.

    If the model's are not real codes, such as `src` and `tgt`, a bilingual file is read from its
    `first` language into the other.
    """
    groups = parent.iter(*(f"{{*}}{name}" for name in names))
    present = sorted({base_language(language(group)) for group in groups})
    if set(map(base_language, languages)) <= set(present) or not present:
        return languages
    others = [code for code in present if code != base_language(first)]
    if not all(map(english_name, languages)) and len(present) == 2 and len(others) == 1:
        return first, others[0]
    raise other_languages(path, present, languages)


def other_languages(path: Path, found: Sequence[str], wanted: tuple[str, str]) -> LevtError:
    return LevtError(
        f"{path} is in {' and '.join(found)}, but {wanted[0]} to {wanted[1]} is wanted; "
        "give a file for those languages."
    )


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
    waiting = [part for part in _parts(source) if isinstance(part, Inline)]
    pattern = "|".join(re.escape(inline.tag) for inline in waiting)
    parent = target
    for piece in re.split(f"({pattern})", text) if waiting else [text]:
        inline = next((inline for inline in waiting if inline.tag == piece), None)
        if inline is None:
            _append_text(parent, piece)
            continue
        waiting.remove(inline)
        if inline.depth_change < 0:
            parent = next(parent.iterancestors()) if parent is not target else target
        elif inline.depth_change > 0:
            parent = etree.SubElement(parent, inline.element.tag, inline.element.attrib)  # type: ignore[arg-type]
        else:
            parent.append(code := copy.deepcopy(inline.element))
            code.tail = None


def _parts(parent: Element) -> Iterator[str | Inline]:
    yield parent.text or ""
    for child in parent:
        if isinstance(child.tag, str):
            name = name_of(child)
            keys = (child.get(key) for key in ("startRef", "rid", "i", "id", "mid", "x"))
            label = re.sub(r"\W", "", next(filter(None, keys), ""))
            if name in _HOLD_TEXT:
                yield Inline(f"<{name}{label}>", child, 1)
                yield from _parts(child)
                yield Inline(f"</{name}{label}>", child, -1)
            elif name in _ENDS:
                yield Inline(f"</{_ENDS[name]}{label}>", child, 0)
            else:
                yield Inline(f"<{name}{label}{'' if name in _ENDS.values() else '/'}>", child, 0)
        yield child.tail or ""


def _append_text(parent: Element, text: str) -> None:
    text = re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "", text)  # XML cannot hold these.
    if len(parent):
        parent[-1].tail = (parent[-1].tail or "") + text
    else:
        parent.text = (parent.text or "") + text


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except etree.XMLSyntaxError as error:
        cause = re.sub(r", line \d+, column \d+$", "", str(error.msg)).strip()
        raise LevtError(
            f"{path}, line {max(error.lineno or 1, 1)} is not well-formed XML: {cause}; fix it."
        ) from None
    except OSError as error:
        raise LevtError(f"Cannot read {path}: {error.strerror or error}; check the file.") from None


def _check_root(path: Path, root: Element, names: Sequence[str], kind: str) -> None:
    if name_of(root) not in names:
        raise LevtError(f"{path} is not {kind}: it starts with <{name_of(root)}>; check the file.")


def _check_no_entities(path: Path, parent: Element) -> None:
    for entity in parent.iter(etree.Entity):
        raise LevtError(
            f"{path}, line {next(entity.iterancestors()).sourceline} uses the entity "
            f"{entity.text}, and entities are never expanded; write its text in its place."
        )
