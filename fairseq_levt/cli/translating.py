"""The decoding flags, the loop over input lines and the final report that commands share."""

import argparse
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from fairseq_levt.cli import arguments
from fairseq_levt.cli.segments import InputLine
from fairseq_levt.decoding.notices import Notices
from fairseq_levt.decoding.options import DECODING_OPTIONS, DRAFTS
from fairseq_levt.errors import LevtError, SentenceError
from fairseq_levt.translation.pipeline.resources import Resources
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.results import NO_DETAILS, Details, Translation
from fairseq_levt.translation.translator import Translator

T = TypeVar("T")
_BATCH_TOKENS_FOR_A_LINE = 4  # Lines are longer, so a chunk fills several batches.


def add_decoding(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--drafts",
        action="append",
        type=Path,
        metavar="FILE",
        help="a draft for each line; a blank one is none",
    )
    add("--json-input", action="store_true", help="read objects with source, draft and terms")
    arguments.add_threads(parser)
    arguments.add_all_options(parser)


def open_translator(args: argparse.Namespace) -> Translator:
    if args.json_input and (args.drafts or args.constraints):
        raise LevtError("--json-input carries its own drafts and terms; drop the other flag.")
    resources = Resources.from_flags(args)
    settings = arguments.given_settings(args, input_has_terms=args.json_input)
    model = arguments.chosen_model(args)
    if not (args.drafts or args.json_input or args.memory or model.source_is_draft):
        DECODING_OPTIONS.refuse_if_needing(DRAFTS, settings, "--drafts or --memory")
    return Translator(
        model, settings, resources, splits_sentences=args.split_sentences, threads=args.threads
    )


class Problems:
    """Reports what is refused as it comes, and sums up when a command has done all its text."""

    def __init__(self, translator: Translator) -> None:
        self.translator, self.notices, self.refused = translator, Notices(), 0

    def refuse(self, message: object) -> None:
        from tqdm import tqdm

        self.refused += 1
        tqdm.write(f"fairseq-levt: error: {message}", file=sys.stderr)

    def finish(self, what: str = "lines", fate: str = "their outputs are blank") -> None:
        """Print the warnings, and raise an error if anything was refused."""
        for warning in [*self.translator.idle_warnings(), *self.notices.warnings()]:
            print(f"fairseq-levt: warning: {warning}", file=sys.stderr)
        if self.refused:
            raise LevtError(f"{self.refused} of the {what} were refused, and {fate}.")


def chunk_size(translator: Translator) -> int:
    """Return how many lines to read at once. They are sorted by length, and then batched."""
    return translator.decoder.backend.batch_tokens // _BATCH_TOKENS_FOR_A_LINE


def translate_lines(
    translator: Translator,
    chunks: Iterable[list[InputLine]],
    problems: Problems,
    details: Details = NO_DETAILS,
    *,
    is_stream: bool = False,
) -> Iterator[tuple[InputLine, Translation | LevtError]]:
    """Yield each line of the `chunks` with its translation, or with why it is refused."""

    def translate(chunk: list[InputLine]) -> list[tuple[InputLine, Translation | LevtError]]:
        segments = [line.segment for line in chunk if isinstance(line.segment, Segment)]
        results = iter(translator.translate_segments(segments, details=details))
        return [
            (line, next(results) if isinstance(line.segment, Segment) else line.segment)
            for line in chunk
        ]

    translated: Iterable[list[tuple[InputLine, Translation | LevtError]]] = map(translate, chunks)
    if translator.can_overlap and not is_stream:  # A stream's results must not wait for more.
        from fairseq_levt.ops.workers import overlapped  # multiprocessing is slow to import.

        translated = overlapped(translate, chunks)
    for number, (line, result) in enumerate(itertools.chain.from_iterable(translated), 1):
        if isinstance(result, SentenceError):
            result = result.at_line(number)
        if isinstance(result, LevtError):
            problems.refuse(result)
        else:
            problems.notices.add(number, cut=result.cut, replaced=result.replaced)
        yield line, result


def progress(items: Iterable[T], total: int | None, unit: str) -> Iterable[T]:
    """Show a progress bar if the `total` is known and standard error is a terminal."""
    if not (total and sys.stderr.isatty()):
        return items
    from tqdm import tqdm

    return tqdm(items, total=total, unit=f" {unit}")


def as_line(result: Translation | LevtError) -> str:
    """Return a translation's text on one line, or an empty string for a refused line."""
    return "" if isinstance(result, LevtError) else re.sub(r"\r?\n", " ", result.text)
