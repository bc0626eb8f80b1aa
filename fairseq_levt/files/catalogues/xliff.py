"""Reads and fills XLIFF 1.2 and 2 files, keeping their inline elements and extensions."""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fairseq_levt.files import inline, xml
from fairseq_levt.files.catalogues.catalogue import Pair, UntranslatedEntry
from fairseq_levt.files.catalogues.patches import XmlPatches
from fairseq_levt.text.languages import are_different_languages

_FOR_REVIEW = "levt:needs-review"  # XLIFF 2 lets each tool define its own substates.
_UNTRANSLATED = ("new", "initial", "needs-translation")
_WRAP = re.compile(r"(?<!\s)\s*\n[ \t]+")  # a line break with the file's indentation after it
_SPACE = "{http://www.w3.org/XML/1998/namespace}space"


class XliffCatalogue:
    def __init__(
        self, path: Path, languages: tuple[str, str], content: bytes | None = None
    ) -> None:
        content = xml.read(path) if content is None else content
        self.tree, self.language = xml.parse(path, ["xliff"], "XLIFF", content), languages[1]
        root = self.tree.getroot()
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
        for unit, source, target in self._units():
            if target is None or unit.get("subState") == _FOR_REVIEW:
                continue
            qualifier = "".join(t.get("state-qualifier", "") for t in unit.findall("{*}target"))
            is_open = _state(unit).startswith((*_UNTRANSLATED, "needs-", "rejected", "x-rejected"))
            if not (is_open or unit.get("approved") == "no" or qualifier.startswith("rejected")):
                yield Pair(_text(source), _text(target), _context(unit))

    def sources(self) -> Iterator[str]:
        return (_text(source) for _, source, _ in self._units())

    def blanks(self) -> Iterator[UntranslatedEntry]:
        for unit, source, target in self._units():
            text, old = _text(source), "" if target is None else _text(target)
            is_a_copy = old.split() == text.split() and _state(unit) in _UNTRANSLATED
            if text.strip() and (is_a_copy or not old.strip()) and _says(unit, "translate") != "no":
                fill = functools.partial(self._fill, unit, source, target)
                name = f"The unit at line {unit.sourceline}"
                yield UntranslatedEntry(name, [text], fill, _context(unit))

    def as_bytes(self) -> bytes:
        for file in self.files:
            if not file.get(self.keys[1]):
                self.patches.set(file, self.keys[1], self.language.replace("_", "-"))
        return self.patches.as_bytes()

    def _units(self) -> Iterator[tuple[xml.Element, xml.Element, xml.Element | None]]:
        """Yield each unit with its source and target, split by `seg-source` where possible."""
        for unit in self.tree.getroot().iter("{*}segment" if self.is_second else "{*}trans-unit"):
            source, target = unit.find("{*}source"), unit.find("{*}target")
            marked = _segments(unit.find("{*}seg-source"))
            if marked and marked.keys() == (translated := _segments(target)).keys():
                yield from ((unit, marked[key], translated[key]) for key in marked)
            elif source is not None:
                yield unit, source, target

    def _fill(
        self,
        unit: xml.Element,
        source: xml.Element,
        target: xml.Element | None,
        translations: Sequence[str],
    ) -> None:
        is_new = target is None
        if target is None:
            last = [source, *unit.findall("{*}seg-source")][-1]
            target = unit.makeelement(str(source.tag).removesuffix("source") + "target")
            unit.insert(unit.index(last) + 1, target)
            self.patches.insert_after(last, target)
        target.text = None
        del target[:]
        inline.write_segment(target, translations[0], source)
        if not is_new:
            self.patches.replace_content(target)
        if self.is_second:
            self.patches.set(unit, "state", "translated")
            self.patches.set(unit, "subState", _FOR_REVIEW)
        else:
            for whole in unit.findall("{*}target"):
                self.patches.set(whole, "state", "needs-review-translation")


def _text(segment: xml.Element) -> str:
    """Return a segment's text. Unless its spaces are to be preserved, indented lines are joined."""
    text = inline.segment_text(segment)
    if _says(segment, _SPACE) == "preserve":
        return text
    body = text.strip()
    return text.replace(body, _WRAP.sub(" ", body), 1)


def _says(element: xml.Element, attribute: str) -> str | None:
    """Return an attribute of an element, or of the nearest ancestor that has it."""
    values = (each.get(attribute) for each in (element, *element.iterancestors()))
    return next(filter(None, values), None)


def _state(unit: xml.Element) -> str:
    states = (each.get("state") for each in (unit, *unit.findall("{*}target")))
    return next(filter(None, states), "")


def _context(unit: xml.Element) -> str:
    """Return the meaning that Angular notes for a unit, or the context of a converted PO entry."""
    owner = next(unit.iterancestors("{*}unit"), unit)
    for note in owner.iter("{*}note", "{*}context"):
        if {"meaning", "x-gettext-msgctxt"} & set(note.attrib.values()):
            return xml.text_of(note)
    return ""


def _segments(parent: xml.Element | None) -> dict[str | None, xml.Element]:
    marks = () if parent is None else parent.iter("{*}mrk")
    return {mark.get("mid"): mark for mark in marks if mark.get("mtype") == "seg"}
