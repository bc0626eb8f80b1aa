"""Translate or edit text, with one line out for each line in; or a document, or a catalogue."""

import argparse
import dataclasses
import json
import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fairseq_levt.cli import arguments, catalogues
from fairseq_levt.cli.documents import translate_document
from fairseq_levt.cli.outputs import check_not_input, check_output, is_stream, open_output
from fairseq_levt.cli.segments import as_they_arrive, in_chunks, read_segments
from fairseq_levt.cli.translating import (
    Problems,
    add_decoding,
    as_line,
    chunk_size,
    open_translator,
    progress,
    translate_lines,
)
from fairseq_levt.errors import LevtError, as_flag
from fairseq_levt.files.bilingual import catalogue_kind, is_bilingual
from fairseq_levt.files.catalogues.catalogue import Catalogue
from fairseq_levt.files.documents.document import Document, document_format
from fairseq_levt.text.lines import is_gzip, scan_inputs, shown_names, without_gzip
from fairseq_levt.text.markup.spans import Protection
from fairseq_levt.translation.results import Details, Translation

_BLANK = Translation("", -math.inf, 0)
_DETAILS = ("nbest", "alignments", "confidences")  # each is a flag, and a key of the JSON output


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    add = parser.add_argument
    add(
        "--input",
        action="append",
        metavar="FILE",
        help="lines of text, or a Markdown, HTML, PO or XLIFF file (standard input)",
    )
    add(
        "--format",
        choices=("lines", "markdown", "html"),
        help="of the input (default: by the ending of its name, or else lines)",
    )
    add("--output", default="-", metavar="FILE", help="where to write (standard output)")
    add("--overwrite", action="store_true", help="replace an existing --output")
    add("--json", action="store_true", help="write objects with text, score, steps and cut")
    add("--nbest", type=arguments.positive, metavar="N", help="add up to N different translations")
    add("--alignments", action="store_true", help="add the source word of each target word")
    add("--confidences", action="store_true", help="add a confidence for each target word")
    add_decoding(parser)


def run(args: argparse.Namespace) -> None:
    args.input = args.input or ["-"]
    _check_flags(args)
    for name in args.input:
        kind = None if args.format else catalogue_kind(name)
        file_format = args.format or document_format(name) or "lines"
        if kind:
            return _fill_catalogue(args, kind)
        if file_format != "lines":
            return _translate_document(args, file_format)
    return _translate_lines(args)


def _fill_catalogue(args: argparse.Namespace, kind: type[Catalogue]) -> None:
    _refuse_flags_for_lines(args, "a catalogue")
    translator = open_translator(args)
    # Whatever --protect says, a message without its tags and fields would break its program.
    protection = translator.preprocessor.protection | Protection.of("tags,fields,literals")
    translator.preprocessor = dataclasses.replace(translator.preprocessor, protection=protection)
    catalogue = kind(Path(args.input[0]), translator.model.languages)
    problems = Problems(translator)
    tally = catalogues.fill(catalogue, translator, problems)
    with open_output(args.output, overwrite=args.overwrite) as output:
        output.write(catalogue.as_bytes())
    print(tally, file=sys.stderr)
    problems.finish("entries", "they stay empty")


def _translate_document(args: argparse.Namespace, file_format: str) -> None:
    _refuse_flags_for_lines(args, "a document")
    document, translator = Document(args.input[0], file_format), open_translator(args)
    result, problems = translate_document(document, translator), Problems(translator)
    with open_output(args.output, overwrite=args.overwrite) as output:
        output.write(result.content)
    for refusal in result.refusals:
        problems.refuse(refusal)
    problems.finish("passages", "they stay as they were")


def _refuse_flags_for_lines(args: argparse.Namespace, kind: str) -> None:
    if len(args.input) > 1:
        raise LevtError(f"Only files of lines can be joined; give {kind} as the only --input.")
    for name in ("drafts", "json_input", "json", "constraints"):
        if getattr(args, name):
            raise LevtError(f"{as_flag(name)} does not apply to {kind}; drop it.")


def _translate_lines(args: argparse.Namespace) -> None:
    total, translator = _count_lines(args), open_translator(args)
    details, problems = Details(args.nbest, args.alignments, args.confidences), Problems(translator)
    details.check(translator.decoder)
    in_parts = as_they_arrive if total is None else in_chunks
    chunks = in_parts(read_segments(args), chunk_size(translator))
    results = translate_lines(translator, chunks, problems, details, is_stream=total is None)
    # A progress bar would tear up translations that go to the same terminal.
    shares_terminal = args.output == "-" and sys.stdout.isatty()
    with open_output(args.output, overwrite=args.overwrite) as output:
        for line, result in progress(results, None if shares_terminal else total, "lines"):
            text = _as_json(result, line.other_keys, args) if args.json else as_line(result)
            # JSON input may hold half of a surrogate pair, which this writes as its escape.
            output.write(f"{text}\n".encode(errors="backslashreplace"))
            if total is None:  # The writer of a stream may be waiting for this answer.
                output.flush()
        if problems.refused or problems.cut.count:
            check_not_input(args.output, [*args.input, *(args.drafts or ())])
    problems.finish()


def _check_flags(args: argparse.Namespace) -> None:
    for name in _DETAILS:
        if getattr(args, name) and not args.json:
            raise LevtError(f"{as_flag(name)} needs --json; add that, or drop it.")
    for name in args.input:
        if is_gzip(name) and is_bilingual(without_gzip(name)):
            raise LevtError(f"{name} is a compressed catalogue or memory; unpack it.")
        if catalogue_kind(without_gzip(args.output)) not in (None, catalogue_kind(name)):
            raise LevtError(f"The output has the format of {name}; name it with the same ending.")
    for name in (*args.input, without_gzip(args.output)):
        if is_bilingual(name) and not catalogue_kind(name):
            raise LevtError(f"{name} is a memory, which has nothing to fill; give it to --memory.")
    check_output(args.output, overwrite=args.overwrite)


def _count_lines(args: argparse.Namespace) -> int | None:
    """Return the number of input lines, or None for a stream."""
    total, drafts = (
        None if not names or any(map(is_stream, names)) else sum(1 for _ in scan_inputs(names))
        for names in (args.input, args.drafts)
    )
    if None not in (total, drafts) and total != drafts:
        raise LevtError(
            f"{shown_names(args.input)} has {total} lines but {shown_names(args.drafts)} has "
            f"{drafts}; give a draft for each line."
        )
    return total


def _as_json(
    result: Translation | LevtError, other_keys: Mapping[str, Any], args: argparse.Namespace
) -> str:
    if isinstance(result, LevtError):
        fields = _json_fields(dataclasses.asdict(_BLANK), args)
        fields |= {name: [] for name in _DETAILS if getattr(args, name)} | {"error": str(result)}
    else:
        fields = _json_fields(dataclasses.asdict(result), args)
    passed = {}
    for key, value in other_keys.items():
        name = key
        while name in fields or name == "error" or (name != key and name in other_keys):
            name = f"input_{name}"
        passed[name] = value
    return json.dumps(passed | fields, ensure_ascii=False)


def _json_fields(translation: dict[str, Any], args: argparse.Namespace) -> dict[str, Any]:
    """Leave out what was not asked for, and write a score of minus infinity as null."""
    fields = {
        name: value
        for name, value in translation.items()
        if value is not None or (name == "match" and args.memory)
    }
    if not math.isfinite(fields["score"]):
        fields["score"] = None
    if "nbest" in fields:
        fields["nbest"] = [_json_fields(each, args) for each in fields["nbest"]]
    return fields
