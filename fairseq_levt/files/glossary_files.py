"""Reads glossary files: CSV and TSV tables, Excel workbooks and TBX."""

import csv
import logging
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fairseq_levt.errors import LevtError, import_extra
from fairseq_levt.files import xml
from fairseq_levt.text.languages import english_name, language_named
from fairseq_levt.text.lines import clean, raw_lines
from fairseq_levt.text.words import base_language

logger = logging.getLogger(__name__)

Row = tuple[int, list[str]]  # a line's number, and its cells without the empty ones at the end
_SOURCE = re.compile(r"(?i)((source|src)[ _-]?(term|phrase|text|language)?|term|phrase)s?")
_TARGET = re.compile(r"(?i)((target|tgt|trg)[ _-]?(term|phrase|text|language)?|translation)s?")
_DO_NOT_TRANSLATE = re.compile(r"(?i)[(\[]?(dnt|do[ _-]not[ _-]translate|don't translate)[)\]]?")
_YES = re.compile(r"(?i)y|yes|true|x|1")
_SEPARATOR_LINE = re.compile(r'(?i)"?sep=(.)"?\s*')
_ID = re.compile(r"\S{0,8}\d+")
_REJECTED = re.compile(r"(?i)deprecated|superseded|notRecommended|obsolete")


class _Columns(NamedTuple):
    source: int = 0
    target: int = 1
    untranslated: int | None = None


def read_entries(path: Path, languages: tuple[str, str]) -> dict[str, list[str]]:
    """Map each source phrase to its accepted terms. An empty list means: do not translate."""
    kind = path.suffix.lower()
    if kind in (".xls", ".ods", ".numbers"):
        raise LevtError(f"{path} is in a format that cannot be read; save it as .xlsx or .csv.")
    if kind in (".tbx", ".xml"):
        pairs = _term_base(path, languages)
    else:
        rows = _sheet(path, languages) if kind in (".xlsx", ".xlsm") else _text_table(path)
        pairs = _table(path, [row for row in rows if row[1]], languages)
    entries: dict[str, list[str]] = {}
    for source, forms in pairs:
        entries[source] = list(dict.fromkeys([*entries.get(source, ()), *forms]))
    if not entries:
        raise LevtError(f"{path} has no entries; give a source and a target phrase on each line.")
    return entries


def _table(
    path: Path, rows: list[Row], languages: tuple[str, str]
) -> Iterator[tuple[str, list[str]]]:
    # A leading row with only one cell is a title.
    while len(rows) > 1 and sum(map(bool, rows[0][1])) == 1:
        logger.warning("%s, line %d is taken as a title", path, rows.pop(0)[0])
    columns = _header(path, rows[0], languages) if rows else None
    if columns:
        logger.warning("%s, line %d is taken as a header", path, rows.pop(0)[0])
    elif wide := [number for number, cells in rows if len(cells) > 2]:
        if all(_ID.fullmatch(cells[0]) for _, cells in rows[len(rows) > 1 :]):
            raise LevtError(
                f"The first column of {path} holds numbers or IDs; start the table with a header "
                f"that names the columns {languages[0]} and {languages[1]}."
            )
        logger.warning("%s, line %d has more than two columns; only those are read", path, wide[0])
    for number, cells in rows:
        source, target, untranslated = (
            cells[at] if at is not None and at < len(cells) else "" for at in columns or _Columns()
        )
        if source and (_YES.fullmatch(untranslated) or _DO_NOT_TRANSLATE.fullmatch(target)):
            yield source, []
        elif source and (forms := [form for part in target.split("|") if (form := part.strip())]):
            yield source, forms
        elif columns and len(cells) > 2:  # A multilingual table may have empty cells.
            logger.warning("%s, line %d lacks one of the two languages", path, number)
        else:
            raise _bad_row(path, number, " ".join(cells))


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
        flags = (at for at, cell in enumerate(cells) if _DO_NOT_TRANSLATE.fullmatch(cell))
        return _Columns(source, target, next(flags, None))
    # `German, Deutsch` is an entry, and so are short words that only look like language codes.
    if len(set(filter(None, named))) < 2 or (
        source is None and target is None and len(cells[0]) < 3
    ):
        return None
    if all(map(english_name, languages)):
        raise LevtError(
            f"{path}, line {number} names the languages {', '.join(filter(None, named))}, but the "
            f"model translates {languages[0]} to {languages[1]}; give a glossary for those."
        )
    return _Columns()


def _text_table(path: Path) -> list[Row]:
    """Read a CSV or TSV file, with the delimiter that splits the most rows."""
    lines = [line.replace("\r", " ").rstrip() + "\n" for line in raw_lines(path)]
    delimiters = "\t;,"
    if lines and (declared := _SEPARATOR_LINE.fullmatch(lines[0])):
        delimiters, lines[0] = declared[1], "\n"

    def read(delimiter: str) -> tuple[list[Row], int | None]:
        """Return the rows, and the number of the line with unbalanced quotes, if any."""
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        rows: list[Row] = []
        number = 1
        try:
            for cells in reader:
                rows.append(_row(number, cells))
                number = reader.line_num + 1
        except csv.Error:
            return rows, number
        return rows, None

    rows, broken = max(
        map(read, delimiters), key=lambda table: sum(len(cells) > 1 for _, cells in table[0])
    )
    if broken:
        raise _bad_row(path, broken, lines[broken - 1].strip())
    return rows


def _sheet(path: Path, languages: tuple[str, str]) -> list[Row]:
    """Read the sheet of a workbook that holds the glossary, from its first non-empty column."""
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
            _row(number, ["" if value is None else str(value) for value in values])
            for number, values in enumerate(
                sheet.iter_rows(min_row=1, min_col=sheet.min_column, values_only=True), 1
            )
        ]
        for sheet in sheets
    ]
    filled = [
        (sheet.title, kept)
        for sheet, rows in zip(sheets, tables, strict=True)
        if (kept := [row for row in rows if row[1]])
    ]

    def likeness(sheet: tuple[str, list[Row]]) -> tuple[bool, int]:
        """Score how much a sheet looks like a glossary, by its header and its rows of two cells."""
        tops = (cell for _, cells in sheet[1][:5] for cell in cells if len(cells) > 1)
        is_named = any(language_named(cell, languages) == source for cell in tops)
        return is_named, sum(len(cells) > 1 for _, cells in sheet[1])

    source = base_language(languages[0])
    title, rows = max(filled, key=likeness, default=("", []))
    if len(filled) > 1:
        logger.warning("%s has %d sheets; only %r is read", path, len(filled), title)
    return rows


def _term_base(path: Path, languages: tuple[str, str]) -> Iterator[tuple[str, list[str]]]:
    """Read TBX 2 or 3. Preferred terms come first, and deprecated terms are left out."""
    root = xml.parse(path, ("martif", "tbx"), "TBX").getroot()
    sides = xml.choose_languages(path, root, ("langSet", "langSec"), languages, xml.language(root))
    for entry in root.iter("{*}termEntry", "{*}conceptEntry"):
        sources, targets = (
            [term for group in xml.in_language(entry, side) for term in group.iter("{*}term")]
            for side in sides
        )
        accepted = [term for term in targets if not _REJECTED.search(_status(term))]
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


def _row(number: int, cells: list[str]) -> Row:
    cells = [clean(cell) for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return number, cells


def _bad_row(path: Path, number: int, shown: str) -> LevtError:
    return LevtError(
        f"{path}, line {number} is not one source and one target phrase: {shown[:80]!r}; give two "
        "columns separated by a tab, comma or semicolon, and put a phrase that holds one of those "
        "or a quote in double quotes."
    )
