"""The record that `--update` keeps of one translated file, in XLIFF 1.2.

It has a unit for each passage, and the whole source as its skeleton, so that the next run can tell
the source's changes from a person's.
"""

import enum
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from fairseq_levt.errors import LevtError
from fairseq_levt.files import xml
from fairseq_levt.text.languages import are_different_languages
from fairseq_levt.text.markup.spans import ProtectedRange

_XLIFF, _OURS = "urn:oasis:names:tc:xliff:document:1.2", "urn:fairseq-levt"
_DIGESTS, _CHECKSUM, _IS_JOINED = (f"{{{_OURS}}}{n}" for n in ("digests", "checksum", "joined"))
_SPACE = "{http://www.w3.org/XML/1998/namespace}space"
# XML cannot hold these, so each is written as a reserved character and its number.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufdd1\ufffe\uffff]")
_SPELLED_OUT = re.compile("\ufdd1([0-9a-f]{4})")


class State(enum.Enum):
    """Where a translation came from, or what it needs. The values are XLIFF's."""

    MACHINE = "needs-review-translation"
    EDITED = "needs-review-adaptation"  # by the model, from a person's translation
    PERSON = "translated"
    OUTDATED = "needs-adaptation"  # Its source changed, and the model could not follow.
    UNTRANSLATED = "needs-translation"


class Text(NamedTuple):
    text: str = ""
    protected: Sequence[ProtectedRange] = ()


class Unit(NamedTuple):
    """A passage or a message with its translation. What a person added has no source."""

    source: Text
    target: Text
    state: State
    key: str = ""  # of a message
    is_joined: bool = False  # Its target also translates other units.

    @property
    def is_by_a_person(self) -> bool:
        return self.state in (State.PERSON, State.EDITED, State.OUTDATED)

    @property
    def is_open(self) -> bool:
        return self.state in (State.OUTDATED, State.UNTRANSLATED)

    def with_target(self, target: Text) -> "Unit":
        """Return the unit with the output's present text, which a person may have changed."""
        state = self.state if target.text == self.target.text else State.PERSON
        return self._replace(target=target, state=state)


@dataclass
class Record:
    source: str = ""  # the whole file
    units: list[Unit] = field(default_factory=list)
    earlier: list[Unit] = field(default_factory=list)  # people's texts that the output has lost
    digests: str = ""  # of the source and the output, if neither leaves anything to do
    changed_here: list[Unit] = field(default_factory=list)  # in the record, and not in the output
    source_path: str = ""  # from the output's folder

    def as_bytes(self, languages: tuple[str, str]) -> bytes:
        root = etree.Element(f"{{{_XLIFF}}}xliff", nsmap={None: _XLIFF, "levt": _OURS})  # type: ignore[dict-item]
        root.set("version", "1.2")
        file = _added(root, "file", original=self.source_path, datatype="plaintext")
        for side, language in zip(("source", "target"), languages, strict=True):
            file.set(f"{side}-language", language.replace("_", "-"))
        file.set(_DIGESTS, self.digests)
        file.set(_SPACE, "preserve")
        _added(_added(_added(file, "header"), "skl"), "internal-file").text = _safe(self.source)
        body = _added(file, "body")
        # Where a memory has a source twice, the later one wins.
        groups = [(_added(body, "group", id="earlier"), self.earlier)] if self.earlier else []
        ids = set[str]()
        for parent, units in [*groups, (body, self.units)]:
            for unit in units:
                # An id that does not count units keeps a commit's differences small.
                own = _checksum(unit.key + unit.source.text)
                ids.add(own := own if own not in ids else f"{own}-{len(ids)}")
                _add_unit(parent, unit, own)
        return etree.tostring(root, encoding="UTF-8", xml_declaration=True) + b"\n"


def read_digests(content: bytes) -> str:
    """Return a record's `digests` without parsing it, which a run with nothing to do can spare."""
    found = re.search(rb'levt:digests="([^"]*)"', content)
    return found[1].decode("ascii", "replace") if found else ""


def read_record(path: Path, content: bytes, languages: tuple[str, str]) -> Record:
    root = xml.parse(path, ["xliff"], "a record", content).getroot()
    file, skeleton = root.find("{*}file"), root.find("{*}file/{*}header/{*}skl/{*}internal-file")
    if file is None or skeleton is None:
        raise LevtError(f"{path} has lost its source; restore it, or delete it to start a new one.")
    own = [file.get(f"{side}-language", "") for side in ("source", "target")]
    if any(map(are_different_languages, own, languages)):
        raise xml.other_languages(path, own, languages)
    record = Record(_original(skeleton.text or ""), digests=file.get(_DIGESTS, ""))
    record.source_path = _original(file.get("original", ""))
    for element in file.iter("{*}trans-unit"):
        source, target = (_text(element.find(f"{{*}}{side}")) for side in ("source", "target"))
        states = {state.value: state for state in State}
        state = next((each.get("state", "") for each in element.findall("{*}target")), "")
        key, is_joined = _original(element.get("resname", "")), element.get(_IS_JOINED) == "yes"
        unit = Unit(source, target, states.get(state, State.PERSON), key, is_joined)
        is_earlier = any(True for _ in element.iterancestors("{*}group"))
        (record.earlier if is_earlier else record.units).append(unit)
        if element.get(_CHECKSUM) not in (None, _checksum(target.text)):
            record.changed_here.append(unit._replace(state=State.PERSON))
    return record


def _add_unit(parent: xml.Element, unit: Unit, name: str) -> None:
    element = _added(parent, "trans-unit", id=name, **({"resname": unit.key} if unit.key else {}))
    element.set(_CHECKSUM, _checksum(unit.target.text))
    if unit.is_joined:
        element.set(_IS_JOINED, "yes")
    source = _added(element, "source")
    target = _added(element, "target", state=unit.state.value)
    numbers: dict[str, int] = {}
    for side, (text, protected) in ((source, unit.source), (target, unit.target)):
        starts = [*(each.start for each in protected), len(text)]
        side.text = _safe(text[: starts[0]])
        for (start, end, subtype), following in zip(protected, starts[1:], strict=True):
            number = numbers.setdefault(text[start:end], len(numbers) + 1)
            code = etree.SubElement(side, f"{{{_XLIFF}}}ph", id=str(number), ctype=f"x-{subtype}")
            code.text, code.tail = _safe(text[start:end]), _safe(text[end:following])


def _added(parent: xml.Element, tag: str, **attributes: str) -> xml.Element:
    """Add an element on a line of its own."""
    safe = {name: _safe(value) for name, value in attributes.items()}
    element = etree.SubElement(parent, f"{{{_XLIFF}}}{tag}", safe)
    parent.text = element.tail = "\n"
    return element


def _text(side: xml.Element | None) -> Text:
    text, protected = "", []
    for part, subtype in _parts(side) if side is not None else ():
        start, text = len(text), text + _original(part)
        protected += [ProtectedRange(start, len(text), subtype)] * bool(subtype)
    return Text(text, tuple(protected))


def _parts(side: xml.Element) -> Iterator[tuple[str, str]]:
    yield side.text or "", ""
    for code in side:
        yield code.text or "", code.get("ctype", "").removeprefix("x-")
        yield code.tail or "", ""


def _checksum(text: str) -> str:
    return f"{zlib.crc32(_safe(text).encode()):08x}"


def _safe(text: str) -> str:
    return _NOT_XML.sub(lambda found: f"\ufdd1{ord(found[0]):04x}", text)


def _original(text: str) -> str:
    return _SPELLED_OUT.sub(lambda found: chr(int(found[1], 16)), text)
