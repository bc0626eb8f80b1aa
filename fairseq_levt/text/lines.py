"""Reads and cleans the lines of users' text files. Only a line feed ends a line."""

import contextlib
import gzip
import itertools
import re
import sys
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, cast

from fairseq_levt.errors import LevtError

MAX_LINE_BYTES = 100_000
NO_BREAK_SPACES = "\u00a0\u202f"
_GZIP_START = b"\x1f\x8b"
_UNUSUAL_SPACING = re.compile(r"\s{2,}|[^\S ]")


def clean(text: str) -> str:
    """Normalise text to NFC, remove byte-order marks, and collapse runs of white space."""
    return single_spaced(unicodedata.normalize("NFC", text.replace("\ufeff", "")))


def single_spaced(text: str) -> str:
    """Collapse each run of white space into one space, keeping a no-break space if it has one."""
    text = text.strip()
    # A quick test for most lines: the plain space is the only white space that is printable.
    if text.isprintable() and "  " not in text:
        return text
    return _UNUSUAL_SPACING.sub(_one_space, text)


def _one_space(run: re.Match[str]) -> str:
    return next((kind for kind in NO_BREAK_SPACES if kind in run[0]), " ")


def plain_spaced(text: str) -> str:
    """Collapse each run of white space, including no-break spaces, into one plain space."""
    return " ".join(text.split())


def scan_lines(stream: BinaryIO, name: str) -> Iterator[str | LevtError]:
    """Yield each line unchanged, or an error in place of a bad line so that reading goes on."""
    number = 0
    while raw := stream.readline(MAX_LINE_BYTES + 1):
        number += 1
        if len(raw) > MAX_LINE_BYTES and not raw.endswith(b"\n"):
            while raw and not raw.endswith(b"\n"):
                raw = stream.readline(MAX_LINE_BYTES)
            yield LevtError(
                f"{name}, line {number} is longer than the limit of {MAX_LINE_BYTES:,} bytes; "
                "put one sentence on each line, and end lines with LF or CRLF."
            )
            continue
        try:
            line = raw.decode().removeprefix("\ufeff")
        except UnicodeDecodeError:
            line = "\0"
        if number == 1 and raw.startswith(_GZIP_START):
            raise LevtError(f"{name} is compressed; unpack it, or end its name in .gz.")
        if "\0" in line:  # UTF-16 may decode as UTF-8, but then it has zero bytes.
            yield LevtError(
                f"{name}, line {number} is not UTF-8 text; save the file as UTF-8, "
                "or convert it with iconv."
            )
        elif number == 1 and (error := line_ending_error(line, name)):
            yield error
        elif line:
            yield line


def line_ending_error(text: str, name: object) -> LevtError | None:
    """Return an error if a file's `text` ends its lines with CR alone."""
    if "\n" not in text and text.count("\r") > 1:
        return LevtError(f"{name} ends its lines with CR alone; save it with LF or CRLF.")
    return None


def scan_input(name: str | Path) -> Iterator[str | LevtError]:
    """Run `scan_lines` on a file, which may be gzipped, or on standard input for `-`."""
    with open_input(name) as stream:
        yield from scan_lines(stream, shown_name(name))


def shown_name(name: str | Path) -> str:
    """Return what messages call an input."""
    return "standard input" if name == "-" else str(name)


def scan_inputs(names: Sequence[str | Path]) -> Iterator[str | LevtError]:
    """Run `scan_input` on several files, as if they were one."""
    return itertools.chain.from_iterable(map(scan_input, names))


def shown_names(names: Sequence[str | Path]) -> str:
    return " with ".join(map(shown_name, names))


def is_gzip(name: str | Path) -> bool:
    return str(name).lower().endswith(".gz")


def without_gzip(name: str | Path) -> str:
    """Remove `.gz` from a file's name, so that its suffix tells the format of its content."""
    return str(name)[: -len(".gz")] if is_gzip(name) else str(name)


@contextlib.contextmanager
def open_input(name: str | Path) -> Iterator[BinaryIO]:
    """Open a file, which may be gzipped, or standard input for `-`."""
    if name == "-":
        yield sys.stdin.buffer
        return
    try:
        with (gzip.open if is_gzip(name) else open)(name, "rb") as stream:
            yield cast(BinaryIO, stream)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise LevtError(f"{name} is cut short or is not a gzip file; copy it again.") from None
    except OSError as error:
        raise LevtError(f"Cannot read {name}: {error.strerror}; check the path.") from None


def raw_lines(path: str | Path) -> Iterator[str]:
    """Yield a file's lines unchanged, and raise an error at the first bad one."""
    for line in scan_input(path):
        if isinstance(line, LevtError):
            raise line
        yield line


def read_lines(path: Path) -> Iterator[str]:
    return map(clean, raw_lines(path))


def count_parallel(paths: Sequence[Path]) -> int:
    """Check that the files are readable and equally long, and return their number of lines."""
    counts = [sum(1 for _ in raw_lines(path)) for path in paths]
    for path, count in zip(paths, counts, strict=True):
        if count != counts[0]:
            raise LevtError(
                f"{paths[0]} has {counts[0]} lines but {path} has {count}; "
                "parallel files need one line for each sentence."
            )
    return counts[0]


def split_draft(line: str) -> tuple[str, str]:
    """Split a line of the form `source ||| draft`. The draft is empty if there is none."""
    source, _, draft = line.partition("|||")
    return source.strip(), draft.strip(" \t\r\n")


def split_terms(line: str) -> tuple[str, list[str]]:
    """Split a tab-separated line into its text and the terms that follow it."""
    text, *terms = without_ending(line).split("\t")
    return text, [term.strip() for term in terms if term.strip()]


def without_ending(line: str) -> str:
    return line.removesuffix("\n").removesuffix("\r")
