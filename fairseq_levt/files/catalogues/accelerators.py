"""Accelerator keys: the `_` or `&` before the letter that opens a menu item, as in `Re&start`."""

import re
from collections.abc import Iterable, Sequence

from fairseq_levt.text.markup.prose import Piece
from fairseq_levt.text.markup.spans import Protection, gaps_between

MARKS = "&_"
MARKED_WORD = re.compile(r"[\w.-]*&[\w&]*|[\w./-]*_(?:[\w./-]*\w)?")
_IN_BRACKETS = re.compile(r" ?\([&_][A-Za-z0-9]\)")  # Chinese and Japanese add the key like this.
_SPANS = Protection.of("tags,fields,urls,code")
_WORD = re.compile(r"[^\W_]+")


class Accelerators:
    """Tells an accelerator's mark from the same sign in `file_name` or `AT&T`."""

    def __init__(self, sources: Iterable[str] = ()) -> None:
        """The `sources` of a catalogue show which words exist, such as `password`."""
        self._words = {word.lower() for source in sources for word in _WORD.findall(source)}

    def find(self, text: str) -> int | None:
        """Return the offset of a text's mark, if it has exactly one."""
        if not any(mark in text for mark in MARKS):
            return None
        gaps = gaps_between(_SPANS.spans(text), len(text))
        words = [word for gap in gaps for word in MARKED_WORD.finditer(text, *gap)]
        found = [word.start() + at for word in words if (at := self._mark_in(word[0])) is not None]
        return found[0] if len(found) == 1 else None

    def _mark_in(self, word: str) -> int | None:
        parts = re.split("[&_]", word)
        if len(parts) != 2 or not _WORD.match(parts[1]) or re.search(r"\w[./]\w", word):
            return None
        before, after = re.split(r"\W", parts[0])[-1], re.split(r"\W", parts[1])[0]
        joined = before + after
        is_a_word = joined.istitle() or ("&" in word and joined.islower())
        return len(parts[0]) if not before or is_a_word or joined.lower() in self._words else None


def with_accelerator(pieces: Sequence[Piece], mark: str, key: str, taken: Sequence[bool]) -> str:
    """Join the pieces of a translation, with the `mark` before one letter that is not `taken`.

    That is the source's `key` if possible, at the start of a word if possible.
    """
    raws = [piece.raw for piece in pieces]
    free = [at for at, raw in enumerate(raws) if not taken[at] and raw.isascii() and raw.isalnum()]
    if not free:
        text = "".join(raws)
        body = text.rstrip(".…:\uff1a ")
        return f"{body}({mark}{key.upper()}){text[len(body) :]}"
    best = min(
        free, key=lambda at: (raws[at].lower() != key.lower(), at and raws[at - 1].isalnum())
    )
    return "".join([*raws[:best], mark, *raws[best:]])


def without_accelerators(source: str, target: str) -> tuple[str, str]:
    """Remove the marks of a translated pair. Two texts with the same marked word have none."""
    for mark in MARKS:
        if source.count(mark) != 1 or target.count(mark) > 1:
            continue
        word = next(filter(lambda each: mark in each, MARKED_WORD.findall(source)), "")
        is_translated = mark in target and word not in target
        finder = Accelerators([word.replace(mark, "")] * is_translated)
        if finder.find(source) == source.index(mark):
            return source.replace(mark, ""), _IN_BRACKETS.sub("", target).replace(mark, "")
    return source, target
