"""Source phrases and the target terms that they call for."""

import csv
import logging
import re
from collections.abc import Iterable
from pathlib import Path

from fairseq_levt.errors import LevtError
from fairseq_levt.text.lines import clean, raw_lines

logger = logging.getLogger(__name__)

# A word, or one sign. Kana and ideographs count singly, since no spaces part their words.
_SINGLY = "\u3040-\u30ff\u3400-\u9fff"
_UNIT = re.compile(rf"[^\W{_SINGLY}]+|\S")
_HEADING = re.compile(
    r"((source|target|src|tgt|trg)[ _-]?(term|phrase|text|language)?|term|phrase|translation"
    r"|(english|german|french|spanish|italian|dutch|portuguese|russian|chinese|japanese)( term)?)s?"
)
_TARGET_HEADING = re.compile("target|tgt|trg|translation")


class Glossary:
    def __init__(self, entries: dict[str, str]) -> None:
        exact = {_units(source): target for source, target in entries.items()}
        # A phrase also matches with a capital, as at the start of a sentence.
        capitalised = {_units(s[0].upper() + s[1:]): target for s, target in entries.items()}
        self.targets = capitalised | exact
        self.lengths = sorted({len(units) for units in self.targets}, reverse=True)

    @classmethod
    def read(cls, path: Path, languages: Iterable[str] = ()) -> "Glossary":
        """Reads two columns, parted by tabs, commas or semicolons. `languages` are the source's
        and the target's, by which a header may name its columns."""
        rows = _rows(path)
        codes = [language.lower() for language in languages]
        if rows and all(c.lower() in codes or _HEADING.fullmatch(c.lower()) for c in rows[0][1]):
            number, (first_heading, _) = rows.pop(0)
            logger.warning("%s, line %d is taken as a header", path, number)
            if first_heading.lower() in codes[1:] or _TARGET_HEADING.match(first_heading.lower()):
                rows = [(number, cells[::-1]) for number, cells in rows]
        if not rows:
            raise LevtError(
                f"{path} has no entries; give a source and a target phrase on each line."
            )
        entries: dict[str, tuple[int, str]] = {}
        for number, (source, target) in rows:
            first, earlier = entries.setdefault(source, (number, target))
            if earlier != target:
                raise LevtError(
                    f"{path}, lines {first} and {number} translate {source!r} differently; "
                    "keep one."
                )
        return cls({source: target for source, (_, target) in entries.items()})

    def terms(self, sentence: str) -> list[str]:
        """The target terms for a sentence, in its order. Longer phrases claim their words first."""
        units = _units(sentence)
        claimed: set[int] = set()
        found = {}
        for length in self.lengths:
            for start in range(len(units) - length + 1):
                target = self.targets.get(units[start : start + length])
                if target and claimed.isdisjoint(span := range(start, start + length)):
                    claimed.update(span)
                    found[start] = target
        return [found[start] for start in sorted(found)]


def _units(text: str) -> tuple[str, ...]:
    return tuple(_UNIT.findall(text))


def _rows(path: Path) -> list[tuple[int, list[str]]]:
    """Numbered pairs, under the first delimiter that parts every line in two."""
    lines = list(enumerate(raw_lines(path), 1))
    faults = []
    for delimiter in "\t;,":
        rows = [(n, cells) for n, line in lines if (cells := _cells(line, delimiter)) != []]
        pairs = [
            (number, cells) for number, cells in rows if cells and len(cells) == 2 and cells[0]
        ]
        if len(pairs) == len(rows):
            return pairs
        faults.append(sorted({number for number, _ in rows} - {number for number, _ in pairs}))
    number = min(faults, key=len)[0]
    raise LevtError(
        f"{path}, line {number} is not one source and one target phrase: "
        f"{lines[number - 1][1].strip()[:80]!r}; give two columns parted by a tab, comma or "
        "semicolon, and put a phrase that holds one of those or a quote in double quotes."
    )


def _cells(line: str, delimiter: str) -> list[str] | None:
    """Without empty cells at the end; None if the quotes do not pair up."""
    text = line.replace("\r", " ").rstrip()
    try:
        cells = next(
            csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True), []
        )
    except csv.Error:
        return None
    cells = [clean(cell) for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells
