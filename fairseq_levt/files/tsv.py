"""Reads a table with tabs between its cells, as a script or a spreadsheet program writes it."""

import csv
from collections.abc import Iterator
from pathlib import Path

import regex

from fairseq_levt.text.lines import clean, raw_lines

_CELL = r'(?:"(?:[^"]|"")*+"|[^"\t]*+)'
_QUOTED_ROW = regex.compile(rf"{_CELL}(?:\t{_CELL})*+\s*")
_NEEDED_QUOTES = regex.compile(r'(?:^|\t)"[^"]*(?:""|[,;\t\n])')
_LONGEST_CELL = 100  # lines


def read_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of each row's first line, and its cleaned cells."""
    if not _has_csv_quoting(path):
        for number, line in enumerate(raw_lines(path), 1):
            yield number, list(map(clean, line.split("\t")))
        return
    lines = (line.replace("\r", " ").rstrip(" \n") + "\n" for line in raw_lines(path))
    reader, number = csv.reader(lines, delimiter="\t"), 1
    for cells in reader:
        yield number, list(map(clean, cells))
        number = reader.line_num + 1


def _has_csv_quoting(path: Path) -> bool:
    """Tell a spreadsheet's quotes from those of the text itself, as in `"Stop," she said`.

    A spreadsheet has no quote outside a quoted cell. It quotes all cells, or those that need it.
    """
    row, quotes_all, was_needed = "", True, False
    for line in raw_lines(path):
        row += line
        if row.count('"') % 2 and row.count("\n") < _LONGEST_CELL:
            continue
        if not _QUOTED_ROW.fullmatch(row):
            return False
        quotes_all &= all(cell[0] == '"' for cell in row.strip().split("\t") if cell)
        was_needed |= bool(_NEEDED_QUOTES.search(row))
        row = ""
    return not row and (quotes_all or was_needed)
