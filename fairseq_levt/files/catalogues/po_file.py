"""Parses a PO file with translate-toolkit, and writes back only the entries that changed.

The library's own reader assumes one kind of line ending, and its recent releases all ignore most
charsets. Its writer lays out every entry anew. So it gets a copy of the file in UTF-8 with line
feeds, and each changed entry replaces its own lines of the original.
"""

import bisect
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairseq_levt.errors import LevtError, SentenceError, import_extra

_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_CHARSET = re.compile(r'(?m)^[ \t]*msgid\s*""\s*msgstr(?:\s*".*")*?\s*".*charset= *([\w.:-]+)')
_ENTRY = re.compile(
    r'(?m)^[ \t]*(?:#(?!~).*\n\s*)*(?:msgctxt(?:\s*".*)+\s*)?'
    r'msgid(?:\s*".*)+(?:\s*(?:msgid_plural|msgstr(?:\[.*?\])?)(?:\s*".*)+)+'
)
# The library drops the backslash of C's rarer escapes, so its copy has their characters.
_RARE_ESCAPE = re.compile(r"(\\\\|^[ \t]*#.*)|\\(?:[abfv]|0?33|x1[bB])", re.MULTILINE)
_ESCAPES = str.maketrans({"\a": r"\a", "\b": r"\b", "\f": r"\f", "\v": r"\v", "\033": r"\033"})
_OBSOLETE = re.compile(rb'(?m)(?:^\r?\n)?(?:^#(?!~ ?msgstr).*\n)+(?:^#~ ?(?:msgstr|").*(?:\n|\Z))+')
# What a typist with an old charset writes for the signs that it lacks.
_LOOKALIKES = {
    **dict.fromkeys("\u2018\u2019", "'"),
    **dict.fromkeys("“”„«»", '"'),
    **dict.fromkeys("\u2011\u2013\u2014\u2212", "-"),
    "\u202f": "\u00a0",
    "\u00a0": " ",
    "…": "...",
    "œ": "oe",
    "Œ": "OE",
}


class PoFile:
    """Holds the library's `store` of entries. Add each entry that you change to `changed`."""

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        pypo = import_extra("translate.storage.pypo", "translate-toolkit>=3.13", f"Reading {path}")
        try:
            content = path.read_bytes() if content is None else content
        except OSError as error:
            raise LevtError(f"Cannot read {path}: {error.strerror}; check the path.") from None
        self._mark = b"\xef\xbb\xbf" * content.startswith(b"\xef\xbb\xbf")
        content = content.removeprefix(self._mark)
        self._lines = _LINE.findall(content) if b"\n" in content else content.splitlines(True)
        self._is_ascii = content.isascii()
        plain = b"".join(line.rstrip(b"\r\n") + b"\n" for line in self._lines)
        declared = _CHARSET.search(plain.decode("latin-1"))
        self._names_charset = bool(declared and declared[1] != "CHARSET")
        self.charset = declared[1] if declared and self._names_charset else "UTF-8"
        try:
            text = plain.decode(self.charset)
            if self._names_charset:
                text = _CHARSET.sub(lambda old: old[0].removesuffix(old[1]) + "UTF-8", text, 1)
            text = _RARE_ESCAPE.sub(
                lambda old: old[1] or old[0].encode().decode("unicode_escape"), text
            )
            self.store = pypo.pofile.parsestring(text.encode())
            live = (unit for unit in self.store.units if unit.msgid and not unit.isobsolete())
            self._places = dict(zip(map(id, live), _places(text), strict=True))
        except LookupError:
            raise LevtError(
                f"{path} names the unknown charset {self.charset}; fix its header, or convert it "
                "with `msgconv -t UTF-8`."
            ) from None
        except UnicodeDecodeError as error:
            line = plain.count(b"\n", 0, error.start) + 1
            raise LevtError(
                f"{path}, line {line} is not {self.charset} text; save it as that."
            ) from None
        except ValueError as error:
            raise LevtError(f"{path} is not a valid PO file: {error}; fix it.") from None
        self.changed: list[Any] = []

    def spelled(self, text: str) -> str:
        """Return a text in the signs of the file's charset, or raise a `SentenceError`."""
        if self._is_ascii:  # It can become UTF-8 without a change to any entry.
            return text
        for sign, plainer in _LOOKALIKES.items():
            # A straight apostrophe would quote a field of Java or ICU.
            if not self._has(sign) and not (plainer == "'" and "{" in text):
                text = text.replace(sign, plainer)
        if lacking := next((sign for sign in text if not self._has(sign)), None):
            cure = "convert the file with `msgconv -t UTF-8`"
            raise SentenceError(0, f"{self.charset} has no {lacking!r}; {cure}")
        return text

    def as_bytes(self, **header_fields: str) -> bytes:
        """Serialise the file, with these fields set in its header."""
        units, charset = {id(unit): unit for unit in self.changed}, self.charset
        if not self._has("".join(map(str, units.values()))):
            charset = "UTF-8"
        if header_fields or charset != self.charset or not self._names_charset:
            header_fields["Content_Type"] = f"text/plain; charset={charset}"
            header = self.store.updateheader(add=True, **header_fields)
            units[id(header)] = header
        lines = list(self._lines)
        for key in sorted(units, key=lambda key: self._places.get(key, (0, 0)), reverse=True):
            start, end = self._places.get(key, (0, 0))  # A new header has no place yet.
            first = b"".join(self._lines[start : start + 1])
            ending = first[len(first.rstrip(b"\r\n")) :] or b"\n"
            text = str(units[key]).translate(_ESCAPES) + "\n" * (not end)
            lines[start:end] = [text.encode(charset).replace(b"\n", ending)]
        return self._mark + b"".join(lines)

    def with_entries(self, entries: Sequence[Any], revived: Sequence[Any] = ()) -> bytes:
        """Serialise the file with just these entries after its header. Some may be new to it.

        Its obsolete entries stay, except those that are `revived`.
        """
        places, changed = sorted(self._places.values()), set(map(id, self.changed))
        ending = b"\r\n" if self._lines[0].endswith(b"\r\n") else b"\n"
        has_header = self.store.header() is not None and places
        # What stands between two entries, such as obsolete ones, goes with the second.
        starts = dict(zip(places, [0, *(end for _, end in places)], strict=False))
        gaps = {place: self._between(starts[place], place[0], revived) for place in places}
        parts = [self._mark, *self._lines[: places[0][1] if has_header else 0]]
        for entry in entries:
            place = self._places.get(id(entry))
            if not b"".join(parts[-2:]).endswith(b"\n") and any(parts[1:]):
                parts.append(ending)
            parts.append(gaps.pop(place) if place else ending * any(parts[1:2]))
            if place and id(entry) not in changed:
                parts += self._lines[place[0] : place[1]]
            elif self._has(text := str(entry)):
                parts.append(text.encode(self.charset).replace(b"\n", ending))
            else:
                raise LevtError(
                    f"{self.charset} cannot hold the entry {str(entry.source)[:40]!r}; convert the "
                    "catalogue with `msgconv -t UTF-8`."
                )
        parts += [gap for place, gap in gaps.items() if gap.strip() and place != places[0]]
        rest = self._between(places[-1][1] if places else 0, len(self._lines), revived)
        return b"".join([*parts, rest])

    def _between(self, start: int, end: int, revived: Sequence[Any]) -> bytes:
        """Return some lines that hold no live entry, without the `revived` ones."""
        text, ids = b"".join(self._lines[start:end]), {entry.getid() for entry in revived}

        def unless_revived(found: re.Match[bytes]) -> bytes:
            plain = found[0].decode(self.charset).replace("\r\n", "\n")
            (entry, *_) = type(self.store).parsestring(plain.encode()).units
            return b"" if entry.getid() in ids else found[0]

        return _OBSOLETE.sub(unless_revived, text) if ids else text

    def _has(self, text: str) -> bool:
        return text.encode(self.charset, "ignore").decode(self.charset) == text


def _places(text: str) -> list[tuple[int, int]]:
    """Return the first line of each entry that is not obsolete, and the line after its last."""
    ends = [ending.start() for ending in re.finditer("\n", text)]
    return [
        (bisect.bisect_left(ends, entry.start()), bisect.bisect_left(ends, entry.end()) + 1)
        for entry in _ENTRY.finditer(text)
    ]
