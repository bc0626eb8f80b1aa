"""Reads glossary files: tables and TBX."""

import re
from collections.abc import Iterator
from pathlib import Path

from fairseq_levt.errors import LevtError
from fairseq_levt.files import xml
from fairseq_levt.files.tables import DO_NOT_TRANSLATE, REJECTED, bad_row, read_table
from fairseq_levt.text.lines import clean

_QUOTED = re.compile(r'"([^"]*)"')


def read_entries(path: Path, languages: tuple[str, str]) -> dict[str, list[str]]:
    """Map each source phrase to its accepted terms. An empty list means: do not translate."""
    pairs = (_term_base if path.suffix.lower() in (".tbx", ".xml") else _table)(path, languages)
    entries: dict[str, list[str]] = {}
    for source, forms in pairs:
        entries[source] = list(dict.fromkeys([*entries.get(source, ()), *forms]))
    if not entries:
        raise LevtError(f"{path} has no entries; give a source and a target phrase on each line.")
    return entries


def _table(path: Path, languages: tuple[str, str]) -> Iterator[tuple[str, list[str]]]:
    for line, first, second, is_untranslated in read_table(path, languages):
        # A sentence may be in quotes of its own, but a phrase is not.
        source, target = (
            q[1] if (q := _QUOTED.fullmatch(side)) else side for side in (first, second)
        )
        if source and (is_untranslated or DO_NOT_TRANSLATE.fullmatch(target)):
            yield source, []
        elif source and (forms := [form for part in target.split("|") if (form := part.strip())]):
            yield source, forms
        else:
            raise bad_row(path, line, f"{source} {target}".strip())


def _term_base(path: Path, languages: tuple[str, str]) -> Iterator[tuple[str, list[str]]]:
    """Read TBX 2 or 3. Preferred terms come first, and deprecated terms are left out."""
    root = xml.parse(path, ("martif", "tbx"), "TBX").getroot()
    sides = xml.choose_languages(path, root, ("langSet", "langSec"), languages, xml.language(root))
    for entry in root.iter("{*}termEntry", "{*}conceptEntry"):
        sources, targets = (
            [term for group in xml.in_language(entry, side) for term in group.iter("{*}term")]
            for side in sides
        )
        accepted = [term for term in targets if not REJECTED.search(_status(term))]
        accepted.sort(key=lambda term: "preferred" not in _status(term))
        forms = [form for term in accepted if (form := clean(xml.text_of(term)))]
        phrases = (clean(xml.text_of(term)) for term in sources)
        yield from ((phrase, forms) for phrase in phrases if phrase and forms)


def _status(term: xml.Element) -> str:
    notes = (
        note
        for sibling in term.itersiblings("{*}termNote", "{*}termNoteGrp", "{*}administrativeStatus")
        for note in sibling.iter("{*}termNote", "{*}administrativeStatus")
    )
    return " ".join(map(xml.text_of, notes))
