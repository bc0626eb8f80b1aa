"""Reads and fills XLIFF 1.2 and 2 files, keeping their inline elements and extensions."""

import collections
import copy
import functools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fairseq_levt.files import inline, xml
from fairseq_levt.files.catalogues.catalogue import COMMENT_MARK, Pair, UntranslatedEntry
from fairseq_levt.files.catalogues.patches import XmlPatches
from fairseq_levt.text.languages import are_different_languages

logger = logging.getLogger(__name__)

_FOR_REVIEW = "levt:needs-review"  # XLIFF 2 lets each tool define its own substates.
_UNTRANSLATED = ("new", "initial", "needs-translation")
_WRAP = re.compile(r"(?<!\s)\s*\n[ \t]+")  # a line break with the file's indentation after it
_SPACE = "{http://www.w3.org/XML/1998/namespace}space"
_SIZES = "{urn:oasis:names:tc:xliff:sizerestriction:2.0}"


class _Segment(NamedTuple):
    unit: xml.Element  # a `trans-unit`, or XLIFF 2's `segment`
    source: xml.Element
    target: xml.Element | None
    parts: list[str | inline.Code]  # of the source
    target_parts: list[str | inline.Code]

    @property
    def text(self) -> str:
        return _unwrapped(inline.text_of(self.parts), self.source)


class XliffCatalogue:
    def __init__(
        self, path: Path, languages: tuple[str, str], content: bytes | None = None
    ) -> None:
        content = xml.read(path) if content is None else content
        self.tree, self.language = xml.parse(path, ["xliff"], "XLIFF", content), languages[1]
        root, self.path = self.tree.getroot(), path
        self._filled: dict[xml.Element, list[str]] = {}  # the comments on each unit
        self.patches = XmlPatches(content, self.tree)
        self.is_second = root.get("version", "1").startswith("2")
        self.keys = (
            ("srcLang", "trgLang") if self.is_second else ("source-language", "target-language")
        )
        self.files = [root] if self.is_second else list(root.iter("{*}file"))
        for file in self.files:
            own = [file.get(key, "") for key in self.keys]
            if any(map(are_different_languages, own, languages)):
                raise xml.other_languages(path, list(filter(None, own)), languages)

    def pairs(self) -> Iterator[Pair]:
        for unit, source, target, *parts in self._segments():
            if target is None or unit.get("subState") == _FOR_REVIEW:
                continue
            qualifier = "".join(t.get("state-qualifier", "") for t in unit.findall("{*}target"))
            is_open = _state(unit).startswith((*_UNTRANSLATED, "needs-", "rejected", "x-rejected"))
            if not (is_open or unit.get("approved") == "no" or qualifier.startswith("rejected")):
                ours, theirs = inline.pair_of(*parts)
                yield Pair(_unwrapped(ours, source), _unwrapped(theirs, target), _context(unit))

    def sources(self) -> Iterator[str]:
        return (segment.text for segment in self._segments())

    def blanks(self) -> Iterator[UntranslatedEntry]:
        # Filling one segment changes its unit's state, so all are chosen first.
        for segment in list(filter(_is_blank, self._segments())):
            yield UntranslatedEntry(
                f"The unit at line {segment.unit.sourceline}",
                [segment.text],
                functools.partial(self._fill, segment),
                _context(segment.unit),
                comment=functools.partial(self._comment, _owner(segment.unit)),
            )

    def outdated(self) -> Iterator[UntranslatedEntry]:
        return iter(())  # XLIFF has no place for a unit's previous source.

    def units(self) -> dict[tuple[str, ...], xml.Element]:
        """Return the units by the name of their `<file>`, their id, and how many had those."""
        units, counts = dict[tuple[str, ...], xml.Element](), collections.Counter[tuple[str, str]]()
        files = list(self.tree.getroot().iter("{*}file"))
        for file in files:
            name = (file.get("original") or file.get("id", "")) * (len(files) > 1)
            for unit in file.iter("{*}unit" if self.is_second else "{*}trans-unit"):
                counts[key := (name, unit.get("id", ""))] += 1
                units[(*key, str(counts[key]))] = unit
        return units

    def pairs_of(self, unit: xml.Element) -> Iterator[Pair]:
        """Yield the segments of one unit with their targets, whatever their state."""
        for segment in self._segments([unit]):
            ours, theirs = inline.pair_of(segment.parts, segment.target_parts)
            ours, theirs = (_unwrapped(text, segment.source) for text in (ours, theirs))
            yield Pair(ours, theirs, _context(segment.unit))

    def as_bytes(self) -> bytes:
        """Serialise the file, and warn of new translations that exceed their units' size."""
        for file in self.files:
            if not file.get(self.keys[1]):
                self.patches.set(file, self.keys[1], self.language.replace("_", "-"))
        if lines := [str(unit.sourceline) for unit in self._filled if _is_too_wide(unit)]:
            logger.warning(
                "%d of the new translations in %s are too wide for their units; shorten those at "
                "line %s",
                len(lines),
                self.path,
                ", ".join(lines),
            )
        return self.patches.as_bytes()

    def _segments(self, owners: Iterable[xml.Element] = ()) -> Iterator[_Segment]:
        """Yield the segments of each unit. In XLIFF 1.2, its `seg-source` marks them."""
        for owner in owners or self.units().values():
            scopes = [inline.Scope(translates=_says(owner, "translate") != "no") for _ in range(2)]
            for unit in (
                owner.iterchildren("{*}segment", "{*}ignorable") if self.is_second else [owner]
            ):
                for source, target in _sides(unit):
                    parts = inline.read_segment(source, scopes[0])
                    theirs = inline.read_segment(source if target is None else target, scopes[1])
                    if xml.name_of(unit) != "ignorable":
                        yield _Segment(
                            unit, source, target, parts, [] if target is None else theirs
                        )

    def _fill(self, segment: _Segment, translations: Sequence[str]) -> None:
        unit, parts = segment.unit, inline.placed(translations[0], segment.parts)
        whole = unit.find("{*}target")
        target = whole = self._new_target(unit) if whole is None else whole
        if xml.name_of(segment.source) == "mrk":
            if not _marks(whole):
                self._copy_marks(unit.findall("{*}seg-source")[0], whole)
            target = _marks(whole)[segment.source.get("mid")]
        inline.write_segment(target, parts)
        self.patches.replace_content(target)
        self._filled.setdefault(_owner(unit), [])
        if self.is_second:
            self.patches.set(unit, "state", "translated")
            self.patches.set(unit, "subState", _FOR_REVIEW)
            return
        self.patches.set(whole, "state", "needs-review-translation")
        if whole.get("state-qualifier"):
            self.patches.set(whole, "state-qualifier", "mt-suggestion")
        if unit.get("approved") == "yes":
            self.patches.set(unit, "approved", "no")

    def _new_target(self, unit: xml.Element) -> xml.Element:
        sources = list(unit.iterchildren("{*}source", "{*}seg-source"))
        target = self.patches.insert(sources[-1], "target")
        if space := sources[0].get(_SPACE):
            target.set(_SPACE, space)
        if _says(sources[0], xml.LANGUAGE):
            own = _says(unit, self.keys[1])
            target.set(xml.LANGUAGE, own or self.language.replace("_", "-"))
        return target

    def _copy_marks(self, source: xml.Element, target: xml.Element) -> None:
        """Give a target what stands between the source's segments, and an empty mark for each."""
        target.text, target[:] = source.text, list(map(copy.deepcopy, source))
        for mark in _marks(target).values():
            inline.write_segment(mark, [])
        self.patches.replace_content(target)

    def _comment(self, owner: xml.Element, text: str) -> None:
        """Write the comments on a unit's segments as one note."""
        comments = self._filled.setdefault(owner, [])
        comments += [text] * (text not in comments)
        notes = owner.findall("{*}notes/{*}note" if self.is_second else "{*}note")
        note = next((each for each in notes if xml.text_of(each).startswith(COMMENT_MARK)), None)
        if note is None and (notes or not self.is_second):
            last = [*owner.iterchildren("{*}source", "{*}seg-source", "{*}target"), *notes][-1]
            note = self.patches.insert(last, "note")
        elif note is None:
            first = next(owner.iterchildren("{*}originalData", "{*}segment", "{*}ignorable"))
            group = self.patches.insert(first, "notes", before=True)
            group.append(note := group.makeelement(str(group.tag).removesuffix("s")))
        inline.write_segment(note, [COMMENT_MARK + "; ".join(comments)])
        self.patches.replace_content(note)


def _sides(unit: xml.Element) -> Iterator[tuple[xml.Element, xml.Element | None]]:
    """Yield a unit's source with its target, or each segment of its `seg-source` with its own."""
    source, target = unit.find("{*}source"), unit.find("{*}target")
    marked, translated = _marks(unit.find("{*}seg-source")), _marks(target)
    if source is None:
        return
    old = "" if target is None else inline.text_of(inline.read_segment(target))
    if marked and marked.keys() == translated.keys():
        yield from ((marked[key], translated[key]) for key in marked)
    elif (
        marked
        and not translated
        and _is_open(unit, inline.text_of(inline.read_segment(source)), old)
    ):
        yield from ((mark, None) for mark in marked.values())
    else:
        yield source, target


def _is_open(unit: xml.Element, source: str, target: str) -> bool:
    return not target.strip() or (
        target.split() == source.split() and _state(unit) in _UNTRANSLATED
    )


def _is_blank(segment: _Segment) -> bool:
    has_text = any(isinstance(part, str) and part.strip() for part in segment.parts)
    is_wanted = has_text or (_says(segment.unit, "translate") != "no" and segment.text.strip())
    return bool(is_wanted) and _is_open(
        segment.unit, segment.text, inline.text_of(segment.target_parts)
    )


def _is_too_wide(owner: xml.Element) -> bool:
    """Compare a unit's translation with its greatest size in characters and in bytes."""
    targets = [*owner.findall("{*}target"), *owner.findall("{*}segment/{*}target")]
    text = "".join(inline.words_of(inline.read_segment(target)) for target in targets)
    # No character is narrower than a pixel.
    is_countable = _says(owner, "size-unit") in (None, "char", "glyph", "byte", "col", "pixel")
    limits = [
        (len(text), _says(owner, "maxwidth") if is_countable else None),
        (len(text), owner.get(f"{_SIZES}sizeRestriction")),
        (len(text.encode()), _says(owner, "maxbytes") or owner.get(f"{_SIZES}storageRestriction")),
    ]
    mosts = ((size, (limit or "").rpartition(",")[2]) for size, limit in limits)
    return any(most.isdecimal() and size > int(most) for size, most in mosts)


def _unwrapped(text: str, segment: xml.Element) -> str:
    """Join the indented lines of a segment's text, unless its spaces are to be preserved."""
    if _says(segment, _SPACE) == "preserve":
        return text
    body = text.strip()
    return text.replace(body, _WRAP.sub(" ", body), 1)


def _owner(unit: xml.Element) -> xml.Element:
    return next(unit.iterancestors("{*}unit"), unit)


def _says(element: xml.Element, attribute: str) -> str | None:
    """Return an attribute of an element, or of the nearest ancestor that has it."""
    values = (each.get(attribute) for each in (element, *element.iterancestors()))
    return next(filter(None, values), None)


def _state(unit: xml.Element) -> str:
    states = (each.get("state") for each in (unit, *unit.findall("{*}target")))
    return next(filter(None, states), "")


def _context(unit: xml.Element) -> str:
    """Return the meaning that Angular notes for a unit, or the context of a converted PO entry."""
    for note in _owner(unit).iter("{*}note", "{*}context"):
        if {"meaning", "x-gettext-msgctxt"} & set(note.attrib.values()):
            return xml.text_of(note)
    return ""


def _marks(parent: xml.Element | None) -> dict[str | None, xml.Element]:
    marks = () if parent is None else parent.iter("{*}mrk")
    return {mark.get("mid"): mark for mark in marks if mark.get("mtype") == "seg"}
