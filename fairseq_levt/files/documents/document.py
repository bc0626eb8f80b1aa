"""A Markdown, HTML or text file whose passages can be replaced."""

import bisect
import importlib
import re
from collections.abc import Sequence
from pathlib import Path

from fairseq_levt.errors import LevtError
from fairseq_levt.files.documents.passages import Contents, Passage
from fairseq_levt.text.languages import are_different_languages, english_name
from fairseq_levt.text.lines import line_ending_error, open_input, shown_name, without_gzip

FORMATS = {
    **dict.fromkeys((".md", ".markdown", ".mdown", ".mkd"), "markdown"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "html"),
}
# For each format, the module and the function that find the `Contents` of a text in a language.
READERS = {
    "markdown": ("markdown", "read"),
    "html": ("html", "read"),
    "text": ("passages", "plain_passages"),
    "lines": ("passages", "line_passages"),
    "subtitles": ("subtitles", "read"),
}
_XML_CHARSET = re.compile(rb"""<\?xml\b[^>]*encoding\s*=\s*["']([\w-]+)""")
# Python's names for what the HTML standard means by these.
_CODECS = {
    "Big5": "big5hkscs",
    "EUC-KR": "cp949",
    "GBK": "gb18030",
    "ISO-8859-8-I": "iso-8859-8",
    "Shift_JIS": "cp932",
    "windows-874": "cp874",
    "x-mac-cyrillic": "mac-cyrillic",
}

_Edit = tuple[range, str]


def document_format(name: str | Path) -> str | None:
    return FORMATS.get(Path(without_gzip(name)).suffix.lower())


class Document:
    def __init__(
        self,
        name: str | Path,
        file_format: str,
        text: str | None = None,
        languages: tuple[str, str] | None = None,
        *,
        content: bytes | None = None,
    ) -> None:
        """Read a document, and find its `passages`.

        They are in order. One may lie in the markup of another, as an image's `alt` does.

        Args:
            name: of the file, which is read unless its `text` or its `content` is given.
            file_format: one of `READERS`.
            languages: the source and the target, if it is to be translated. Text in other languages
                is then left alone, and the output gets the target's `lang` and the old anchors.
        """
        self.name, self.is_markdown = shown_name(name), file_format == "markdown"
        self.charset = "UTF-8"
        if text is None:
            if content is None:
                with open_input(name) as stream:
                    content = stream.read()
            self.charset = _declared_charset(content) if file_format == "html" else "UTF-8"
            text = self._decoded(content)
        self._ends_lines_with_cr = file_format != "text" and "\n" not in text and "\r" in text
        if self._ends_lines_with_cr:
            text = text.replace("\r", "\n")
        elif error := line_ending_error(text, self.name):
            raise error
        self.source = text.removeprefix("\ufeff")
        self._byte_order_mark = "\ufeff" * (text != self.source)
        language, target = languages or ("", "")
        self._target = target if target != language else ""
        module, function = READERS[file_format]
        reader = getattr(importlib.import_module(f"{__package__}.{module}"), function)
        self._contents: Contents = reader(self.source, language)
        if are_different_languages(own := self._contents.language, language):
            if not self._target:
                self._contents = reader(self.source, own)
            elif not self._contents.passages:
                raise LevtError(
                    f'{self.name} says lang="{own}", but the model translates from {language}; '
                    "correct that if it is wrong."
                )
        self.passages = sorted(self._contents.passages, key=lambda passage: passage.start)
        self._line_starts = [0, *(ending.end() for ending in re.finditer("\n", self.source))]

    def position(self, offset: int) -> tuple[int, int]:
        """Return the line and the column of a character, both counted from 1."""
        line = bisect.bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1

    def line_of(self, passage: Passage) -> int:
        return self.position(passage.start)[0]

    def as_bytes(self, replacements: Sequence[str | None]) -> bytes:
        """Serialise the file with a new text for each passage, or None to leave it."""
        text = self.as_text(replacements)
        if self.is_markdown and text != self.source:
            from fairseq_levt.files.documents.markdown_events import outline

            if outline(text) != outline(self.source):
                raise LevtError(f"The new text would change the structure of {self.name}.")
        return self.encode(text)

    def as_text(self, replacements: Sequence[str | None]) -> str:
        """Return the text that `as_bytes` writes, without a check of its structure."""
        edits, hosts = self._edits(replacements)
        text = self._edited(range(len(self.source)), edits, hosts)
        if self.is_markdown and self._target and hosts:
            from fairseq_levt.files.documents.anchors import with_old_anchors

            return with_old_anchors(self.source, text)
        return text

    def passage_texts(self, replacements: Sequence[str | None]) -> list[str]:
        """Return what `as_text` writes for each passage, with any passages inside it."""
        edits, hosts = self._edits(replacements)
        return [self._edited(range(each.start, each.end), edits, hosts) for each in self.passages]

    def encode(self, text: str) -> bytes:
        """Give a text the file's charset, byte-order mark and line endings."""
        text = text.replace("\n", "\r") if self._ends_lines_with_cr else text
        # A page that says `ascii` is read as windows-1252, but its other readers may be stricter.
        is_ascii = self.charset == "windows-1252" and self.source.isascii()
        charset = "ascii" if is_ascii else self.charset
        return (self._byte_order_mark + text).encode(charset, "xmlcharrefreplace")

    def _edits(self, replacements: Sequence[str | None]) -> tuple[list[_Edit], dict[int, Passage]]:
        """Return the edits in order, and the replaced passages by their starts."""
        changed = [
            (passage, new)
            for passage, new in zip(self.passages, replacements, strict=True)
            if new is not None
        ]
        edits = [(range(passage.start, passage.end), new) for passage, new in changed]
        if english_name(self._target):
            edits += [(at, self._target.replace("_", "-")) for at in self._contents.language_codes]
        edits.sort(key=lambda edit: edit[0].start)
        return edits, {passage.start: passage for passage, _ in changed}

    def _edited(self, whole: range, edits: Sequence[_Edit], hosts: dict[int, Passage]) -> str:
        """Return some characters of the source, with those of the `edits` that start in them."""
        first, last = (
            bisect.bisect_left(edits, at, key=lambda edit: edit[0].start)
            for at in (whole.start, whole.stop)
        )
        parts, done = [], whole.start
        for place, new in edits[first:last]:
            if place.start < done:  # It is in the markup of the last one.
                continue
            at = place.start
            for piece in hosts[at].prose.pieces if at in hosts else ():
                if piece.subtype:
                    inside = range(at + 1, at + len(piece.raw))
                    new = new.replace(piece.raw, piece.raw[0] + self._edited(inside, edits, {}), 1)
                at += len(piece.raw)
            parts += [self.source[done : place.start], new]
            done = place.stop
        return "".join(parts) + self.source[done : whole.stop]

    def _decoded(self, content: bytes) -> str:
        try:
            text = content.decode(self.charset)
        except LookupError:
            raise LevtError(f"{self.name} names the unknown charset {self.charset}.") from None
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:  # UTF-16 may decode as UTF-8, but then it has zero bytes.
            raise LevtError(f"{self.name} is not {self.charset} text; save it as that.")
        return text


def _declared_charset(page: bytes) -> str:
    """Return the charset that a page's byte-order mark, `<meta>` or XML declaration names."""
    import turbohtml

    if declaration := _XML_CHARSET.match(page):
        return declaration[1].decode()
    parsed = turbohtml.parse(page, positions=False)
    name = str(parsed.encoding) if parsed.encoding_confidence == "certain" else "UTF-8"
    return _CODECS.get(name, name)
