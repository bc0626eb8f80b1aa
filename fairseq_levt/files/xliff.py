"""Reads and fills XLIFF 1.2 and 2 files, keeping their inline elements and extensions."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from lxml import etree

from fairseq_levt.files import xml
from fairseq_levt.files.catalogue import UntranslatedEntry
from fairseq_levt.text.languages import are_different_languages

_FOR_REVIEW = "levt:needs-review"  # XLIFF 2 lets each tool define its own substates.


class XliffCatalogue:
    protects = "tags,fields"

    def __init__(self, path: Path, languages: tuple[str, str]) -> None:
        self.tree, self.language = xml.parse(path, ["xliff"], "XLIFF"), languages[1]
        root = self.tree.getroot()
        self.is_second = root.get("version", "1").startswith("2")
        self.keys = (
            ("srcLang", "trgLang") if self.is_second else ("source-language", "target-language")
        )
        self.files = [root] if self.is_second else list(root.iter("{*}file"))
        for file in self.files:
            own = [file.get(key, "") for key in self.keys]
            if any(map(are_different_languages, own, languages)):
                raise xml.other_languages(path, list(filter(None, own)), languages)

    def pairs(self) -> Iterator[tuple[str, str]]:
        for unit, source, target in self._units():
            if target is None or unit.get("subState") == _FOR_REVIEW:
                continue
            if not target.get("state", "").startswith(("new", "needs-")):
                yield xml.segment_text(source), xml.segment_text(target)

    def blanks(self) -> Iterator[UntranslatedEntry]:
        for unit, source, target in self._units():
            says = (element.get("translate") for element in (unit, *unit.iterancestors()))
            text = xml.segment_text(source)
            is_empty = target is None or not xml.segment_text(target).strip()
            if is_empty and text.strip() and next(filter(None, says), "yes") != "no":
                fill = functools.partial(self._fill, unit, source, target)
                yield UntranslatedEntry(f"The unit at line {unit.sourceline}", [text], fill)

    def as_bytes(self) -> bytes:
        for file in self.files:
            if not file.get(self.keys[1]):
                file.set(self.keys[1], self.language.replace("_", "-"))
        return etree.tostring(self.tree, encoding="UTF-8", xml_declaration=True) + b"\n"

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
        if target is None:
            last = [source, *unit.findall("{*}seg-source")][-1]
            target = unit.makeelement(str(source.tag).removesuffix("source") + "target")
            target.tail, last.tail = last.tail, unit.text if not (unit.text or "").strip() else None
            unit.insert(unit.index(last) + 1, target)
        target.text = None
        xml.write_segment(target, translations[0], source)
        if self.is_second:
            unit.set("state", "translated")
            unit.set("subState", _FOR_REVIEW)
        else:
            for whole in unit.findall("{*}target"):
                whole.set("state", "needs-review-translation")


def _segments(parent: xml.Element | None) -> dict[str | None, xml.Element]:
    marks = () if parent is None else parent.iter("{*}mrk")
    return {mark.get("mid"): mark for mark in marks if mark.get("mtype") == "seg"}
