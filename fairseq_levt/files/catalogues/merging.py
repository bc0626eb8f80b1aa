"""Brings the changes of a template into its translated catalogue, as `msgmerge` does for PO."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fairseq_levt.errors import LevtError
from fairseq_levt.files import xml
from fairseq_levt.files.catalogues.catalogue import Catalogue, Pair
from fairseq_levt.files.catalogues.po import PoCatalogue
from fairseq_levt.files.catalogues.xliff import XliffCatalogue
from fairseq_levt.text.lines import plain_spaced
from fairseq_levt.text.linking import link_passages


class Merged(NamedTuple):
    content: bytes  # in which each new or changed entry is still to be translated
    removed: Sequence[Pair] = ()
    previous: Mapping[str, Pair] = {}  # by a changed source, if the content cannot hold it
    drops_entries: bool = False  # The format has no place for obsolete ones.


def merge(template: Catalogue, present: Catalogue) -> Merged:
    if isinstance(template, PoCatalogue) and isinstance(present, PoCatalogue):
        return _merge_po(template, present)
    assert isinstance(template, XliffCatalogue) and isinstance(present, XliffCatalogue)
    return _merge_xliff(template, present)


def _merge_po(template: PoCatalogue, present: PoCatalogue) -> Merged:
    own = {_po_key(entry): entry for entry in present.entries}
    wanted = set(map(_po_key, template.entries))
    gone = [entry for key, entry in own.items() if key not in wanted and entry.target]
    come = [entry for entry in template.entries if _po_key(entry) not in own]
    retired = {_po_key(each): each for each in present.file.store.units if each.isobsolete()}
    revived, reused = [retired[key] for key in map(_po_key, come) if key in retired], set[int]()
    for new in come:
        if (old := retired.get(_po_key(new))) is not None:
            new.target, new.othercomments = old.target, old.othercomments
            new.markfuzzy(old.isfuzzy())
    for link in link_passages(*([str(entry.source) for entry in side] for side in (gone, come))):
        for at in link.new if link.is_alike and len(link.old) == 1 else ():
            if not come[at].target:
                _inherit(come[at], gone[link.old[0]])
                reused.add(link.old[0])
    entries = []
    for new in template.entries:
        entry = own.get(_po_key(new), new)
        if new.target and not any(getattr(entry.target, "strings", [entry.target])):
            entry = new
        elif entry is not new and _notes(entry) != _notes(new):
            is_fuzzy = entry.isfuzzy()
            entry.automaticcomments, entry.sourcecomments = (
                new.automaticcomments,
                new.sourcecomments,
            )
            for flag in _format_flags(entry) ^ _format_flags(new):
                entry.settypecomment(flag, flag in _format_flags(new))
            entry.markfuzzy(is_fuzzy)
            present.file.changed.append(entry)
        entries.append(entry)
    removed = [entry for at, entry in enumerate(gone) if at not in reused]
    pairs = [Pair(str(each.source), str(each.target), each.getcontext()) for each in removed]
    obsolete = list(map(copy.copy, removed))
    for entry in obsolete:
        entry.makeobsolete()
    return Merged(present.file.with_entries([*entries, *obsolete], revived), pairs)


def _po_key(entry: Any) -> tuple[str, ...]:
    return entry.getcontext(), *map(str, getattr(entry.source, "strings", [entry.source]))


def _format_flags(entry: Any) -> set[str]:
    flags = (flag.strip() for line in entry.typecomments for flag in line.split(",")[1:])
    return {flag for flag in flags if flag.endswith(("-format", "-text"))}


def _notes(entry: Any) -> tuple[object, ...]:
    """Return what the program's source says about an entry, however the lines are wrapped."""
    return plain_spaced(entry.getnotes("developer")), entry.getlocations(), _format_flags(entry)


def _inherit(new: Any, old: Any) -> None:
    """Give a changed entry the old one's translation, and its source as the previous one."""
    forms = list(getattr(old.target, "strings", [old.target]))
    new.target = (forms if old.hasplural() else forms * 2) if new.hasplural() else forms[0]
    new.prev_source = old.prev_source if old.isfuzzy() and old.prev_msgid else old.source
    new.othercomments = old.othercomments
    new.markfuzzy()


def _merge_xliff(template: XliffCatalogue, present: XliffCatalogue) -> Merged:
    """Merge by the units' ids. A changed unit is replaced by the template's, without a target."""
    ours, theirs = present.units(), template.units()
    spellings = {key: present.patches.spelling(unit) for key, unit in ours.items()}
    changed = {
        key for key in ours if key not in theirs or _sources(ours[key]) != _sources(theirs[key])
    }
    before, after = {key: list[bytes]() for key in ours}, {key: list[bytes]() for key in ours}
    last = None
    for key, unit in theirs.items():
        if key in ours:
            last = key
        if key in changed:
            spellings[key] = template.patches.spelling(unit)
        elif key not in ours and last and last[0] == key[0]:
            after[last].append(template.patches.spelling(unit))
        elif key not in ours:
            if not (first := next((each for each in ours if each[0] == key[0]), None)):
                raise LevtError(
                    f"{present.path} has no units for the <file> {key[0]!r}; copy that element "
                    f"into it from {template.path}."
                )
            before[first].append(template.patches.spelling(unit))
    for key, unit in ours.items():
        own = [spellings[key]] * (key in theirs)
        present.patches.respell(unit, [*before[key], *own, *after[key]])
    gone = [pair for key in ours if key in changed for pair in present.pairs_of(ours[key])]
    new = (unit for key, unit in theirs.items() if key in changed or key not in ours)
    come = [pair.source for unit in new for pair in template.pairs_of(unit)]
    gone = [pair for pair in gone if pair.target.strip()]
    links = link_passages([pair.source for pair in gone], come)
    previous = {come[at]: gone[link.old[0]] for link in links if link.is_alike for at in link.new}
    removed = [pair for pair in gone if pair not in previous.values()]
    return Merged(present.patches.as_bytes(), removed, previous, drops_entries=True)


def _sources(unit: xml.Element) -> list[object]:
    """Return a unit's source, without the attributes that tools vary, such as `equiv-text`."""
    sources = unit.findall("{*}source") or unit.findall("*/{*}source")
    codes = [code.get("id") for source in sources for code in source.iterdescendants("*")]
    return ["".join("".join(map(xml.text_of, sources)).split()), codes]
