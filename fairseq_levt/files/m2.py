"""Reads M2, the format of grammar corpora: a tokenised sentence, then each annotator's edits."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fairseq_levt.errors import LevtError
from fairseq_levt.text.lines import plain_spaced, read_lines

ENDINGS = (".m2", ".m2.gz")
_EDIT = re.compile(r"A (-?\d+) (-?\d+)\|\|\|(.*?)\|\|\|(.*)\|\|\|.*?\|\|\|.*?\|\|\|\s*(\d+)")
# No error, or one that the annotator marked and did not correct.
_UNCORRECTED = ("noop", "UNK", "Um")


class _Correction(NamedTuple):
    start: int
    stop: int
    words: list[str]


@dataclass
class _Entry:
    words: list[str]
    annotators: dict[int, list[_Correction]] = field(default_factory=dict)


def read_pairs(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each sentence with the first annotator's correction of it."""
    for entry in _entries(path):
        corrected, done = [], 0
        edits = entry.annotators[min(entry.annotators)] if entry.annotators else []
        for start, stop, words in sorted(edits, key=lambda edit: edit[:2]):
            if start >= done:  # If edits overlap, only the first is applied.
                corrected += entry.words[done:start] + words
                done = stop
        yield " ".join(entry.words), " ".join(corrected + entry.words[done:])


def _entries(path: Path) -> Iterator[_Entry]:
    entry = None
    for number, line in enumerate(map(plain_spaced, read_lines(path)), 1):
        if line == "S" or line.startswith("S "):
            yield from [entry] if entry else ()
            entry = _Entry(line.split(" ")[1:])
        elif entry and (edit := _EDIT.fullmatch(line)):
            start, stop = int(edit[1]), int(edit[2])
            edits = entry.annotators.setdefault(int(edit[5]), [])
            if edit[3] in _UNCORRECTED:
                continue
            if not 0 <= start <= stop <= len(entry.words):
                raise LevtError(
                    f"{path}, line {number} edits words {start} to {stop}, but its sentence has "
                    f"{len(entry.words)}; fix the line."
                )
            words = edit[4].partition("||")[0].split()  # the first of its alternatives
            edits.append(_Correction(start, stop, [] if words == ["-NONE-"] else words))
        elif line:
            raise LevtError(
                f"{path}, line {number} is not M2; give `S` and a sentence, and under it "
                "`A start end|||type|||correction|||REQUIRED|||-NONE-|||annotator` for each edit."
            )
    yield from [entry] if entry else ()
