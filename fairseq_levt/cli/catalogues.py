"""`fairseq-levt translate` on a PO or XLIFF file: it fills the blanks, marked for review."""

import itertools
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from tqdm import tqdm

from fairseq_levt.cli.segments import in_chunks
from fairseq_levt.errors import SentenceError
from fairseq_levt.files.catalogue import Catalogue
from fairseq_levt.text.sentences import replace_spans_with_filler
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.translator import Translation, Translator

_CHUNK_ENTRIES = 200
_LAYOUT = re.compile(r"^\s+|\s+$|\s*[\n\t]\s*")
_MARGINS = re.compile(r"^\s+|\s+$")


@dataclass
class Tally:
    filled: int = 0
    matched: int = 0
    cut: int = 0
    refused: int = 0

    def __str__(self) -> str:
        return (
            f"Filled {self.filled} entries for review, {self.matched} of them from the memory; "
            f"{self.cut} may be cut, and {self.refused} were refused."
        )


def fill(catalogue: Catalogue, decoder: Translator) -> Tally:
    tally, blanks = Tally(), list(catalogue.blanks())
    with tqdm(total=len(blanks), unit=" entries", disable=not sys.stderr.isatty()) as bar:
        for chunk in in_chunks(iter(blanks), _CHUNK_ENTRIES):
            layouts = [[list(_parts(text, decoder)) for text in blank.sources] for blank in chunk]
            lines = [line for texts in layouts for parts in texts for line in parts[::2]]
            results = iter(decoder.translate_segments(list(map(Segment, lines))))
            for blank, texts in zip(chunk, layouts, strict=True):
                own = [[next(results) for _ in parts[::2]] for parts in texts]
                each = list(itertools.chain(*own))
                done = [result for result in each if isinstance(result, Translation)]
                if reason := _refusal(each, [line for parts in texts for line in parts[::2]]):
                    tally.refused += 1
                    bar.write(
                        f"fairseq-levt: error: {blank.name} is refused: {reason}.", sys.stderr
                    )
                    continue
                translated = iter(done)
                blank.fill([_joined(parts, translated) for parts in texts])
                tally.filled += 1
                tally.matched += any(result.match for result in done)
                tally.cut += any(result.cut for result in done)
            bar.update(len(chunk))
    return tally


def _parts(text: str, decoder: Translator) -> Iterator[str]:
    """Text to translate and white space to keep, by turns. A match has its own line breaks."""
    planner, done = decoder.planner, 0
    pattern = _MARGINS if _LAYOUT.search(text.strip()) and planner.find_match(text) else _LAYOUT
    for space in pattern.finditer(replace_spans_with_filler(text, planner.protection.spans(text))):
        yield from (text[done : space.start()], space[0])
        done = space.end()
    yield text[done:]


def _refusal(results: list[Translation | SentenceError], lines: list[str]) -> str | None:
    for result, line in zip(results, lines, strict=True):
        if isinstance(result, SentenceError):
            return result.reason
        if line and not result.text.strip():
            return "the model wrote nothing for it"
    return None


def _joined(parts: list[str], translations: Iterator[Translation]) -> str:
    return "".join(
        part if number % 2 else next(translations).text.strip() for number, part in enumerate(parts)
    )
