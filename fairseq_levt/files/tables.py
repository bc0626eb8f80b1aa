"""Reads the table of a glossary or a memory: CSV, TSV or an Excel workbook."""

import contextlib
import csv
import itertools
import logging
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_levt.errors import LevtError, import_extra
from fairseq_levt.files import tsv
from fairseq_levt.text.languages import english_name, language_named
from fairseq_levt.text.lines import clean, raw_lines
from fairseq_levt.text.words import base_language

logger = logging.getLogger(__name__)

Row = tuple[int, list[str]]  # a line's number, and its cells
REJECTED = re.compile(
    r"(?i)banned|blocked|deprecated|do[ _-]?not[ _-]?use|don't use|forbidden|fuzzy|inactive"
    r"|needs?[ _-]?review|not[ _-]?(?:allowed|approved|recommended)|obsolete|prohibited|rejected"
    r"|superseded|unapproved"
)
_SOURCE = re.compile(r"(?i)((source|src)[ _-]?(term|phrase|text|language)?|term|phrase)s?")
_TARGET = re.compile(r"(?i)((target|tgt|trg)[ _-]?(term|phrase|text|language)?|translation)s?")
DO_NOT_TRANSLATE = re.compile(r"(?i)[(\[]?(dnt|do[ _-]not[ _-]translate|don't translate)[)\]]?")
_YES = re.compile(r"(?i)y|yes|true|x|1")
_SEPARATOR_LINE = re.compile(r'(?i)"?sep=(.)"?\s*')
_ID = re.compile(r"\S{0,8}\d+")
_NO = re.compile(r"(?i)n|no|false|0")
_NOTE = re.compile(r"(?i)(?:comment|context|definition|note)s?|status")
_APPROVED = re.compile(r"(?i)active|allowed|approved")
_STATUS = re.compile(rf"(?i)(?:.*[,=:] ?)?(?:{REJECTED.pattern[4:]})(?: ?term.*|,.*)?")
_FORMULA_ERROR = re.compile(r"#N/?[ABDV]|#[A-ZÄÖÜ¡¿/0]{3,}[!?]|Err:\d{3}")
_SAMPLE_ROWS = 1000


class Entry(NamedTuple):
    """A row of a table. One of its two texts may be empty."""

    line: int
    source: str
    target: str
    is_untranslated: bool  # by a column named "do not translate"


class _Columns(NamedTuple):
    source: int = 0
    target: int = 1
    untranslated: int | None = None


def read_table(path: Path, languages: tuple[str, str]) -> Iterator[Entry]:
    """Yield the entries of a table, from the columns that its header names or else the first two.

    A row is left out if it is marked as forbidden or the like, or holds a spreadsheet's error.
    """
    if (kind := path.suffix.lower()) in (".xls", ".ods", ".numbers"):
        raise LevtError(f"{path} is in a format that cannot be read; save it as .xlsx or .csv.")
    every = _sheet(path, languages) if kind in (".xlsx", ".xlsm") else _text_rows(path)
    rows = (row for row in every if any(row[1]))
    first = list(itertools.islice(rows, _SAMPLE_ROWS))
    named, header = _take_header(path, first, languages)
    columns = named or _Columns()
    headings = {at: "" if language_named(h, languages) else h for at, h in enumerate(header)}
    for number, cells in itertools.chain(first, rows):
        source, target, flag = (
            cells[at] if at is not None and at < len(cells) else "" for at in columns
        )
        notes = (
            (headings.get(at, "note"), cell)
            for at, cell in enumerate(cells)
            if at not in columns and headings.get(at) != ""
        )
        is_untranslated = bool(_YES.fullmatch(flag))
        if any(itertools.starmap(_rejects, notes)):
            continue
        if error := next(filter(_FORMULA_ERROR.fullmatch, (source, target)), None):
            logger.warning("%s, line %d is left out, since it holds %s", path, number, error)
        elif named and _width(cells) > 2 and not (source and (target or is_untranslated)):
            # A multilingual table may have empty cells.
            logger.warning("%s, line %d lacks one of the two languages", path, number)
        elif len(cells) < 2:
            raise bad_row(path, number, cells[0])
        else:
            yield Entry(number, source, target, is_untranslated)


def _rejects(heading: str, cell: str) -> bool:
    """Tell if a cell beside an entry says that it must not be used."""
    if REJECTED.fullmatch(heading):
        return bool(_YES.fullmatch(cell))
    return bool(_STATUS.fullmatch(cell) or (_APPROVED.fullmatch(heading) and _NO.fullmatch(cell)))


def _take_header(
    path: Path, rows: list[Row], languages: tuple[str, str]
) -> tuple[_Columns | None, list[str]]:
    """Remove any titles and header from a table's first `rows`. Return its columns and headings."""
    # A leading row with only one cell is a title.
    while len(rows) > 1 and sum(map(bool, rows[0][1])) == 1:
        logger.warning("%s, line %d is taken as a title", path, rows.pop(0)[0])
    if rows and (columns := _header(path, rows[0], languages)):
        logger.warning("%s, line %d is taken as a header", path, rows[0][0])
        return columns, rows.pop(0)[1]
    if wide := [number for number, cells in rows if _width(cells) > 2]:
        if all(_ID.fullmatch(cells[0]) for _, cells in rows[len(rows) > 1 :]):
            raise LevtError(
                f"The first column of {path} holds numbers or IDs; start the table with a header "
                f"that names the columns {languages[0]} and {languages[1]}."
            )
        logger.warning("%s, line %d has more than two columns; only those are read", path, wide[0])
    return None, []


def _header(path: Path, row: Row, languages: tuple[str, str]) -> _Columns | None:
    """Find the columns from a header row. Return None if the row is an ordinary entry."""
    number, cells = row
    named = [language_named(cell, languages) for cell in cells]

    def column(language: str, pattern: re.Pattern[str]) -> int | None:
        # If there are both `pt-PT` and `pt-BR`, prefer the model's exact locale.
        exact = [cell.lower().replace("-", "_") == language.lower() for cell in cells]
        near = [code == base_language(language) for code in named]
        plain = [bool(pattern.fullmatch(re.sub(r"\s*\(.*\)", "", cell))) for cell in cells]
        return next((fits.index(True) for fits in (exact, near, plain) if any(fits)), None)

    source, target = column(languages[0], _SOURCE), column(languages[1], _TARGET)
    if source is not None and target is not None and source != target:
        flags = (at for at, cell in enumerate(cells) if DO_NOT_TRANSLATE.fullmatch(cell))
        return _Columns(source, target, next(flags, None))
    # `German, Deutsch` is an entry, and so are short words that only look like language codes.
    found, is_half = set(filter(None, named)), (source is None) != (target is None)
    if is_half:
        others = found - set(map(base_language, languages))
        has_more = _width(cells) > 2 or any(map(_NOTE.fullmatch, cells))
        is_header = bool(others) or (has_more and len(found) == 1)
    else:
        is_header = len(found) > 1 and len(cells[0]) > 2
    if not is_header:
        return None
    if all(map(english_name, languages)):
        raise LevtError(
            f"{path}, line {number} names the languages {', '.join(filter(None, named))}, but the "
            f"model translates {languages[0]} to {languages[1]}; give a table with those columns."
        )
    return _Columns()


def _text_rows(path: Path) -> Iterator[Row]:
    """Read a CSV or TSV file, with the delimiter that splits the most of its first rows."""
    sample, delimiters = list(itertools.islice(raw_lines(path), _SAMPLE_ROWS)), "\t;,"
    if declared := _SEPARATOR_LINE.fullmatch("".join(sample[:1])):
        delimiters = declared[1]

    def reader(lines: Iterable[str], delimiter: str, **options: Any) -> Any:
        lines = (line.replace("\r", " ").rstrip(" \n") + "\n" for line in lines)
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **options)

    def rows_split_by(delimiter: str) -> int:
        if delimiter == "\t":  # Such a table may not be quoted.
            return sum("\t" in line.strip() for line in sample)
        with contextlib.suppress(csv.Error):
            return sum(_width(cells) > 1 for cells in reader(sample, delimiter))
        return 0

    if (delimiter := max(delimiters, key=rows_split_by)) == "\t":
        yield from itertools.islice(tsv.read_rows(path), bool(declared), None)
        return
    rows, number = reader(raw_lines(path), delimiter, strict=True), 1
    try:
        for cells in rows:
            if number > bool(declared):
                yield number, list(map(clean, cells))
            number = rows.line_num + 1
    except csv.Error:
        line = next(itertools.islice(raw_lines(path), number - 1, None))
        raise bad_row(path, number, line.strip()) from None


def _sheet(path: Path, languages: tuple[str, str]) -> list[Row]:
    """Read the sheet of a workbook that holds the table, from its first non-empty column."""
    openpyxl = import_extra("openpyxl", "openpyxl", f"Reading {path}")
    try:
        sheets = openpyxl.load_workbook(path, data_only=True).worksheets
    except OSError as error:
        raise LevtError(f"Cannot read {path}: {error.strerror}; check the path.") from None
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError):
        raise LevtError(
            f"{path} is damaged or is not a workbook; save it again as .xlsx."
        ) from None
    tables = [
        [
            (number, ["" if value is None else clean(str(value)) for value in values])
            for number, values in enumerate(
                sheet.iter_rows(min_row=1, min_col=sheet.min_column, values_only=True), 1
            )
        ]
        for sheet in sheets
    ]
    filled = [
        (sheet.title, kept)
        for sheet, rows in zip(sheets, tables, strict=True)
        if (kept := [row for row in rows if any(row[1])])
    ]

    def likeness(sheet: tuple[str, list[Row]]) -> tuple[bool, int]:
        """Score how much a sheet looks like the table, by its header and its rows of two cells."""
        tops = (cell for _, cells in sheet[1][:5] for cell in cells if _width(cells) > 1)
        is_named = any(language_named(cell, languages) == source for cell in tops)
        return is_named, sum(_width(cells) > 1 for _, cells in sheet[1])

    source = base_language(languages[0])
    title, rows = max(filled, key=likeness, default=("", []))
    if len(filled) > 1:
        logger.warning("%s has %d sheets; only %r is read", path, len(filled), title)
    return rows


def _width(cells: list[str]) -> int:
    """Count a row's cells, without the empty ones at its end."""
    return max((at for at, cell in enumerate(cells, 1) if cell), default=0)


def bad_row(path: Path, number: int, shown: str) -> LevtError:
    return LevtError(
        f"{path}, line {number} is not one source and one target phrase: {shown[:80]!r}; give two "
        "columns separated by a tab, comma or semicolon, and put a phrase that holds one of those "
        "or a quote in double quotes."
    )
