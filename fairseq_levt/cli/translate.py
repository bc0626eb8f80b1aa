"""Translate or edit text, with one line out for each line in; or fill a PO or XLIFF file."""

import argparse
import contextlib
import dataclasses
import json
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tqdm import tqdm

from fairseq_levt.cli import arguments, catalogues
from fairseq_levt.cli.outputs import check_free, staged
from fairseq_levt.cli.segments import as_they_arrive, in_chunks, read_segments
from fairseq_levt.cli.warnings import warn
from fairseq_levt.decoding.cut import CutOutputs
from fairseq_levt.errors import LevtError, SentenceError, as_flag
from fairseq_levt.pipeline.job import Segment
from fairseq_levt.pipeline.resources import Resources
from fairseq_levt.resources.bilingual import catalogue_kind, is_bilingual
from fairseq_levt.resources.catalogue import Catalogue
from fairseq_levt.text.lines import scan_input
from fairseq_levt.text_decoder import TextDecoder, Translation

_CHUNK_LINES = 1000  # Lines are sorted by length within a chunk, which bounds memory.
_BLANK = Translation("", -math.inf, 0)


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    add = parser.add_argument
    add("--input", default="-", metavar="FILE", help="lines, PO or XLIFF (standard input)")
    add("--output", default="-", metavar="FILE", help="where to write (standard output)")
    add("--overwrite", action="store_true", help="replace an existing --output")
    add("--drafts", type=Path, metavar="FILE", help="a draft for each line; a blank one is none")
    add("--json-input", action="store_true", help="read objects with source, draft and terms")
    add("--json", action="store_true", help="write objects with text, score, steps and cut")
    add("--split-sentences", action="store_true", help="translate a paragraph by its sentences")
    add("--int8", action="store_true", help="decode with int8 weights, on the CPU")
    add(
        "--threads",
        type=arguments.positive,
        metavar="N",
        help="how many to decode with (all cores)",
    )
    arguments.add_terms(parser)
    arguments.add_memory(parser)
    arguments.add_protection(parser)
    arguments.add_settings(parser)


def run(args: argparse.Namespace) -> None:
    _check_flags(args)
    if kind := catalogue_kind(args.input):
        _fill_catalogue(args, kind)
    else:
        _translate_lines(args)


def _fill_catalogue(args: argparse.Namespace, kind: type[Catalogue]) -> None:
    for name in ("drafts", "json_input", "json", "constraints"):
        if getattr(args, name):
            raise LevtError(f"{as_flag(name)} does not apply to a catalogue; drop it.")
    resources = Resources.from_flags(args)
    resources = dataclasses.replace(resources, protect=f"{args.protect or ''},{kind.protects}")
    decoder = _open_decoder(args, resources, splits_sentences=True)
    catalogue = kind(Path(args.input), decoder.model.languages)
    tally = catalogues.fill(catalogue, decoder)
    with _output(args) as output:
        output.write(catalogue.as_bytes())
    print(tally, file=sys.stderr)
    warn(decoder, CutOutputs())
    if tally.refused:
        raise LevtError(f"{tally.refused} of the entries were refused, and they stay empty.")


def _translate_lines(args: argparse.Namespace) -> None:
    total = _count_lines(args)
    resources = Resources.from_flags(args)
    decoder = _open_decoder(args, resources, splits_sentences=args.split_sentences)
    segments = read_segments(
        args.input, args.drafts, as_json=args.json_input, with_terms=bool(args.constraints)
    )
    chunks = (as_they_arrive if total is None else in_chunks)(segments, _CHUNK_LINES)
    # A bar would tear up translations that go to the same terminal.
    shows_progress = total is not None and sys.stderr.isatty()
    shows_progress &= args.output != "-" or not sys.stdout.isatty()
    number, refused, cut = 0, 0, CutOutputs()
    with (
        _output(args) as output,
        tqdm(total=total, unit=" lines", disable=not shows_progress) as bar,
    ):
        for chunk in chunks:
            for result in _translate(decoder, chunk, number + 1):
                number += 1
                if isinstance(result, LevtError):
                    refused += 1
                    bar.write(f"fairseq-levt: error: {result}", file=sys.stderr)
                elif result.cut:
                    cut.add(number)
                output.write(f"{_line(result, args)}\n".encode())
            output.flush()
            bar.update(len(chunk))
    warn(decoder, cut)
    if refused:
        raise LevtError(f"{refused} of the lines were refused, and their outputs are blank.")


def _check_flags(args: argparse.Namespace) -> None:
    if args.json_input and (args.drafts or args.constraints):
        raise LevtError("--json-input carries its own drafts and terms; drop the other flag.")
    if args.split_sentences and args.drafts:
        raise LevtError("--split-sentences cannot tell which sentence a draft is for; drop one.")
    for name in (args.input, args.output):
        if is_bilingual(name) and not catalogue_kind(name):
            raise LevtError(f"{name} is a memory, which has nothing to fill; give it to --memory.")
    if catalogue_kind(args.output) not in (None, catalogue_kind(args.input)):
        raise LevtError(f"The output has the format of {args.input}; name it with the same ending.")
    if args.output == "-":
        if args.overwrite:
            raise LevtError("--overwrite needs --output; add that, or drop it.")
    elif not _is_stream(args.output):
        check_free(Path(args.output), overwrite=args.overwrite)


def _is_stream(name: str | Path) -> bool:
    """A pipe or a device, which can be neither read twice nor replaced."""
    is_special = os.path.exists(name) and not (os.path.isfile(name) or os.path.isdir(name))
    return name == "-" or is_special or str(name).startswith("/dev/std")


def _count_lines(args: argparse.Namespace) -> int | None:
    """None for a stream."""
    total, drafts = (
        None if not name or _is_stream(name) else sum(1 for _ in scan_input(name))
        for name in (args.input, args.drafts)
    )
    if None not in (total, drafts) and total != drafts:
        raise LevtError(
            f"{args.input} has {total} lines but {args.drafts} has {drafts}; "
            "give a draft for each line."
        )
    return total


def _open_decoder(
    args: argparse.Namespace, resources: Resources, *, splits_sentences: bool
) -> TextDecoder:
    settings = arguments.given_settings(args) | {"int8": args.int8}
    settings |= arguments.term_settings(args, other_terms=args.json_input)
    model = arguments.chosen_model(args)
    has_drafts = args.drafts or args.json_input or args.memory or model.source_is_draft
    for name in ("edit_threshold", "check_meaning"):
        if settings.get(name) and not has_drafts:
            raise LevtError(f"{as_flag(name)} needs --drafts or --memory; add one, or drop it.")
    return TextDecoder(
        model, settings, resources, splits_sentences=splits_sentences, threads=args.threads
    )


@contextlib.contextmanager
def _output(args: argparse.Namespace) -> Iterator[BinaryIO]:
    if args.output == "-":
        yield sys.stdout.buffer
    elif _is_stream(args.output):
        with open(args.output, "wb") as stream:
            yield stream
    else:
        with staged(Path(args.output), overwrite=args.overwrite) as path, path.open("wb") as file:
            yield file


def _translate(
    decoder: TextDecoder, chunk: list[Segment | LevtError], first_line: int
) -> Iterator[Translation | LevtError]:
    results = iter(decoder.translate([item for item in chunk if isinstance(item, Segment)]))
    for number, item in enumerate(chunk, first_line):
        result = next(results) if isinstance(item, Segment) else item
        if isinstance(result, SentenceError):
            result = result.at_line(number)
        yield result


def _line(result: Translation | LevtError, args: argparse.Namespace) -> str:
    translation = _BLANK if isinstance(result, LevtError) else result
    if not args.json:  # A JSON draft or a match may have several lines.
        return re.sub(r"\r?\n", " ", translation.text)
    fields = dataclasses.asdict(translation)
    if not args.memory:
        del fields["match"]
    if not math.isfinite(translation.score):
        fields["score"] = None
    if isinstance(result, LevtError):
        fields["error"] = str(result)
    return json.dumps(fields, ensure_ascii=False)
