"""The decoding flags and the loop over input lines that `translate` and `evaluate` share."""

import argparse
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from tqdm import tqdm

from fairseq_levt.cli import arguments
from fairseq_levt.cli.warnings import warn
from fairseq_levt.decoding.cut import CutOutputs
from fairseq_levt.decoding.options import DECODING_OPTIONS, DRAFTS
from fairseq_levt.errors import LevtError, SentenceError
from fairseq_levt.ops.workers import overlapped
from fairseq_levt.translation.pipeline.resources import Resources
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.results import NO_DETAILS, Details, Translation
from fairseq_levt.translation.translator import Translator

CHUNK_LINES = 1000  # Lines are sorted by length within a chunk, which bounds memory.


def add_decoding(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--drafts", type=Path, metavar="FILE", help="a draft for each line; a blank one is none")
    add("--json-input", action="store_true", help="read objects with source, draft and terms")
    arguments.add_threads(parser)
    arguments.add_all_options(parser)


def check_decoding(args: argparse.Namespace) -> None:
    if args.json_input and (args.drafts or args.constraints):
        raise LevtError("--json-input carries its own drafts and terms; drop the other flag.")


def open_translator(args: argparse.Namespace) -> Translator:
    resources = Resources.from_flags(args)
    settings = arguments.given_settings(args, input_has_terms=args.json_input)
    model = arguments.chosen_model(args)
    if not (args.drafts or args.json_input or args.memory or model.source_is_draft):
        DECODING_OPTIONS.refuse_if_needing(DRAFTS, settings, "--drafts or --memory")
    return Translator(
        model, settings, resources, splits_sentences=args.split_sentences, threads=args.threads
    )


class LineTranslator:
    """Translates the lines of one input, and keeps count of those that are refused or cut."""

    def __init__(self, decoder: Translator, details: Details = NO_DETAILS) -> None:
        details.check(decoder.decoder)
        self._details = details
        self._decoder, self._cut = decoder, CutOutputs()
        self._lines = self._refused = 0

    def __call__(
        self,
        chunks: Iterable[list[Segment | LevtError]],
        total: int | None,
        *,
        shows_bar: bool = True,
    ) -> Iterator[list[Translation | LevtError]]:
        """Yield each chunk's results, with a progress bar if the `total` of lines is known."""
        overlaps = total is not None and self._decoder.can_overlap
        # A stream's results must not wait for its next chunk.
        translated = (overlapped if overlaps else map)(self._translate, chunks)
        with tqdm(
            total=total, unit=" lines", disable=not (total and shows_bar and sys.stderr.isatty())
        ) as bar:
            for results in translated:
                yield list(map(self._count, results))
                bar.update(len(results))

    def finish(self) -> None:
        warn(self._decoder, self._cut)
        if refused := self._refused:
            raise LevtError(f"{refused} of the lines were refused, and their outputs are blank.")

    def _translate(self, chunk: list[Segment | LevtError]) -> list[Translation | LevtError]:
        segments = [item for item in chunk if isinstance(item, Segment)]
        results = iter(self._decoder.translate_segments(segments, details=self._details))
        return [next(results) if isinstance(item, Segment) else item for item in chunk]

    def _count(self, result: Translation | LevtError) -> Translation | LevtError:
        """Note the next line's result, and report it if it is a refusal."""
        self._lines += 1
        if isinstance(result, SentenceError):
            result = result.at_line(self._lines)
        if isinstance(result, LevtError):
            self._refused += 1
            tqdm.write(f"fairseq-levt: error: {result}", file=sys.stderr)
        elif result.cut:
            self._cut.add(self._lines)
        return result


def as_line(result: Translation | LevtError) -> str:
    """Return a translation's text on one line, or an empty string for a refused line."""
    return "" if isinstance(result, LevtError) else re.sub(r"\r?\n", " ", result.text)
