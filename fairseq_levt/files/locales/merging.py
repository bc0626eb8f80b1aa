"""Brings a source's changes into a locale file whose keys, order or comments a person changed."""

import re
from typing import NamedTuple

from fairseq_levt.files.locales.entry import Entry, Key
from fairseq_levt.files.locales.locale_file import LocaleFile
from fairseq_levt.text.splicing import line_ending, with_line_ending

_NAMESPACE = re.compile(r"""xmlns:([\w-]+)\s*=\s*(?:"[^"]*"|'[^']*')""")


class _Cell(NamedTuple):
    """An entry with the text around it, but without the separator that follows it."""

    free: str  # up to the last blank line before it. This does not belong to the entry.
    lead: str  # its comments and its indent
    body: str
    tail: str  # the rest of its last line


def merge(base: LocaleFile, present: LocaleFile, new: LocaleFile) -> str:
    """Return the `present` file with the changes that lead from `base` to `new`.

    `base` is the old source and `new` is the new one, each with its messages translated.
    """
    ending = line_ending(present.source)
    if with_line_ending(base.source, ending) == present.source:
        return with_line_ending(new.source, ending)
    root = present.root
    middle = _Merger(base, present, new).entry(())
    if present.format == "Android XML":  # A new message may be the first with `<xliff:g>`.
        for found in _NAMESPACE.finditer(new.source, new.root.start, new.root.inside.start):
            if f"{found[1]}:" in middle and f"xmlns:{found[1]}" not in middle:
                middle = middle.replace("<resources", f"<resources {found[0]}", 1)
    return present.source[: root.start] + middle + present.source[root.end :]


def is_reshaped(key: Key, base: LocaleFile, present: LocaleFile) -> bool:
    """Tell if a person has put a group where `base` has a value, or a value for a group."""
    ours, old = present.entries.get(key), base.entries.get(key)
    if not (ours and old) or not (ours.children or present.raw(ours).strip("\"' ")):
        return False
    return (ours.children is None) != (old.children is None)


class _Merger:
    def __init__(self, base: LocaleFile, present: LocaleFile, new: LocaleFile) -> None:
        self.base, self.present, self.new = base, present, new
        self.ending = line_ending(present.source)

    def entry(self, key: Key) -> str:
        """Return the merged text of an entry that both files have."""
        present, new = self.present, self.new
        ours, theirs, old = present.entries[key], new.entries[key], self.base.entries.get(key)
        own = _whole(present, ours)
        if is_reshaped(key, self.base, present):
            return own
        if ours.children and theirs.children is not None:
            is_untouched = old and own == _whole(self.base, old)
            if is_untouched and key:
                return self._moved(_whole(new, theirs), theirs, ours)
            inside = self._children(key)
        elif ours.children is None and theirs.children is None and ours.inside:
            is_ours = not old or present.raw(ours) != self.base.raw(old)
            if ours.text == theirs.text if key in new.messages else is_ours:
                return own
            inside = with_line_ending(present.spelling(ours, new, theirs), self.ending)
        elif key not in new.messages and not theirs.children and old:
            return own
        else:
            return self._moved(_whole(new, theirs), theirs, ours)
        first, last = ours.inside.start - ours.start, ours.inside.stop - ours.start
        if first < 0:  # YAML's root, whose inside starts with an indent
            return inside[-first:]
        return own[:first] + inside + own[last:]

    def _children(self, key: Key) -> str:
        parent, base = self.present.entries[key], self.base.entries
        ours, closing = _cells(self.present, parent)
        theirs, _ = _cells(self.new, self.new.entries[key])
        old = _cells(self.base, base[key])[0] if key in base else {}
        added, last = dict[str | None, list[_Cell]](), None
        for name, cell in theirs.items():
            entry = self.new.entries[(*key, name)]
            if name in ours:
                last = name
            elif name not in old or any(
                k in self.new.messages for k, _ in entry.walk((*key, name))
            ):
                sibling = (parent.children or [parent])[0]
                free = "" if cell.free.strip() or name == next(iter(theirs)) else cell.free
                parts = (free, cell.lead, cell.body)
                added.setdefault(last, []).append(self._cell(parts, cell.tail, entry, sibling))
        first = next(iter(ours))
        opening, ours[first] = ours[first].free, ours[first]._replace(free="")
        cells, left_over = added.get(None, []), ""
        for name, cell in ours.items():
            if name in old and name not in theirs:
                # The entry goes. A comment stays unless it came from the source.
                pairs = zip(cell, old[name], strict=True)
                own = [part for part, was in pairs if part.split() != was.split()]
                comments = [part for part in own if part is not cell.body and part.strip()]
                left_over += cell.free * bool(cell.free.strip() and cell.free not in comments)
                left_over += "".join(part.rstrip() + self.ending for part in comments)
                continue
            body = self.entry((*key, name)) if name in theirs else cell.body
            cells += [cell._replace(free=left_over + cell.free, body=body), *added.get(name, ())]
            left_over = ""
        last_tail = list(ours.values())[-1].tail
        text = self._joined(cells, parent, ends_line=last_tail.endswith("\n"))
        if left_over and not text.endswith("\n"):
            left_over = self.ending + left_over.rstrip()
        return opening + text + left_over + closing

    def _joined(self, cells: list[_Cell], parent: Entry, *, ends_line: bool) -> str:
        text = ""
        for number, cell in enumerate(cells, 1):
            is_last, tail = number == len(cells), cell.tail
            if is_last and not ends_line and not tail.strip():
                tail = ""
            elif not tail.endswith("\n") and (ends_line or not (is_last or parent.separator)):
                tail += self.ending
            text += cell.free + cell.lead + cell.body + parent.separator * (not is_last) + tail
        return text

    def _cell(self, parts: tuple[str, str, str], tail: str, entry: Entry, sibling: Entry) -> _Cell:
        free, lead, body = parts
        lead = self._moved(f"\n{lead}", entry, sibling).partition("\n")[2]
        free, tail = (with_line_ending(part, self.ending) for part in (free, tail))
        return _Cell(free, lead, self._moved(body, entry, sibling), tail)

    def _moved(self, text: str, theirs: Entry, ours: Entry) -> str:
        """Give some text of the new file the present one's indent and line endings."""
        old, new = self.new.indent(theirs), self.present.indent(ours)
        if old != new:
            text = re.sub(rf"\n{old}(?![\r\n])", f"\n{new}", text)
        return with_line_ending(text, self.ending)


def _whole(file: LocaleFile, entry: Entry) -> str:
    return file.source[entry.start : entry.end]


def _cells(file: LocaleFile, parent: Entry) -> tuple[dict[str, _Cell], str]:
    """Split the inside of an entry into its children's cells, and the text after the last."""
    children, cells = parent.children or [], {}
    starts = [*(child.start for child in children), parent.inside.stop]
    before = file.source[parent.inside.start : starts[0]]
    for child, following in zip(children, starts[1:], strict=True):
        gap = file.source[child.end : following]
        if parent.separator and child is not children[-1]:
            gap = gap.replace(parent.separator, "", 1)
        blank = [0, *(found.end() for found in re.finditer(r"(?m)^[ \t]*\r?\n", before))][-1]
        tail = gap[: gap.find("\n") + 1]
        cells[child.name] = _Cell(before[:blank], before[blank:], _whole(file, child), tail)
        before = gap[len(tail) :]
    return cells, before
