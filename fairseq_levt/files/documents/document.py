"""A Markdown, HTML or text file whose passages can be replaced."""

import bisect
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from fairseq_levt.errors import LevtError
from fairseq_levt.files.documents.passages import Passage, plain_passages
from fairseq_levt.text.lines import line_ending_error, open_input, shown_name, without_gzip

FORMATS = {
    **dict.fromkeys((".md", ".markdown", ".mdown", ".mkd"), "markdown"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "html"),
}
_CHARSET = re.compile(rb"""(?i)<(?:meta\b[^>]*charset|\?xml\b[^>]*encoding)\s*=\s*["']?([\w-]+)""")


def document_format(name: str | Path) -> str | None:
    return FORMATS.get(Path(without_gzip(name)).suffix.lower())


class Document:
    def __init__(self, name: str | Path, file_format: str, text: str | None = None) -> None:
        """Read a file as `markdown`, `html` or `text`, unless its `text` is given."""
        from fairseq_levt.files.documents import html, markdown

        self.name, self.is_markdown = shown_name(name), file_format == "markdown"
        self.charset = "UTF-8"
        if text is None:
            with open_input(name) as stream:
                content = stream.read()
            if file_format == "html" and (declared := _CHARSET.search(content, 0, 1024)):
                self.charset = declared[1].decode()
            text = self._decoded(content)
        if file_format != "html" and (error := line_ending_error(text, self.name)):
            raise error
        self.source = text.removeprefix("\ufeff")
        self._byte_order_mark = "\ufeff" * (text != self.source)
        readers: dict[str, Callable[[str], list[Passage]]]
        readers = {"markdown": markdown.find_passages, "html": html.find_passages}
        self.passages = readers.get(file_format, plain_passages)(self.source)
        self._line_starts = [0, *(ending.end() for ending in re.finditer("\n", self.source))]

    def position(self, offset: int) -> tuple[int, int]:
        """Return the line and the column of a character, both counted from 1."""
        line = bisect.bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1

    def line_of(self, passage: Passage) -> int:
        return self.position(passage.start)[0]

    def as_bytes(self, replacements: Sequence[str | None]) -> bytes:
        """Serialise the file with a new text for each passage, or None to leave it."""
        from fairseq_levt.files.documents.markdown import outline

        parts, done = [], 0
        for passage, replacement in zip(self.passages, replacements, strict=True):
            if replacement is not None:
                parts += [self.source[done : passage.start], replacement]
                done = passage.end
        text = "".join(parts) + self.source[done:]
        if self.is_markdown and outline(text) != outline(self.source):
            raise LevtError(f"The new text would change the structure of {self.name}.")
        return (self._byte_order_mark + text).encode(self.charset, "xmlcharrefreplace")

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
