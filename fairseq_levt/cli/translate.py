"""Translate or edit text, with one line out for each line in; or a whole file, or a folder."""

import argparse
import dataclasses
import json
import math
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fairseq_levt.cli import arguments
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
from fairseq_levt.files.formats import CATALOGUE_FORMATS, SUFFIXES, format_of, suffix_of
from fairseq_levt.text.lines import is_gzip, scan_inputs, shown_names
from fairseq_levt.translation.results import Details, Translation

_BLANK = Translation("", -math.inf, 0)
_CATALOGUES = set(CATALOGUE_FORMATS.values())
_DETAILS = ("nbest", "alignments", "confidences")  # each is a flag, and a key of the JSON output


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    add = parser.add_argument
    add(
        "--input",
        action="append",
        metavar="FILE",
        help="lines of text, a document, a catalogue, a locale file or a folder (standard input)",
    )
    add(
        "--format",
        choices=("lines", "markdown", "html"),
        help="of the input (default: by the ending of its name, or else lines)",
    )
    add("--output", default="-", metavar="FILE", help="where to write (standard output)")
    add("--overwrite", action="store_true", help="replace an existing --output")
    add("--update", action="store_true", help="follow the source's changes, and keep corrections")
    add("--check", action="store_true", help="write nothing; exit with 1 if --update is needed")
    add(
        "--report",
        action="append",
        type=Path,
        metavar="FILE",
        help="list what was done with each passage, in a .json or .html file",
    )
    add("--json", action="store_true", help="write objects with text, score, steps and cut")
    add("--nbest", type=arguments.positive, metavar="N", help="add up to N different translations")
    add("--alignments", action="store_true", help="add the source word of each target word")
    add("--confidences", action="store_true", help="add a confidence for each target word")
    add_decoding(parser)


def run(args: argparse.Namespace) -> int | None:
    args.input = args.input or ["-"]
    for name in _DETAILS:
        if getattr(args, name) and not args.json:
            raise LevtError(f"{as_flag(name)} needs --json; add that, or drop it.")
    formats = [_format_of(name, args) for name in args.input]
    if set(formats) == {"lines"} and not (args.update or args.check or args.report):
        _check_output(args, "lines")
        _translate_lines(args)
        return None
    from fairseq_levt.cli.projects import Run

    _check_flags_for_files(args, formats[0])
    return Run(args, open_translator(args))(formats[0])


def _format_of(name: str, args: argparse.Namespace) -> str | None:
    """Return the format of an input, or None for a folder."""
    if name != "-" and os.path.isdir(name):
        if args.format:
            raise LevtError("--format does not apply to a folder, whose files' names tell theirs.")
        return None
    if suffix_of(name) == ".tmx":
        raise LevtError(f"{name} is a memory, which has nothing to fill; give it to --memory.")
    if is_gzip(name) and suffix_of(name) in CATALOGUE_FORMATS:
        raise LevtError(f"{name} is a compressed catalogue or memory; unpack it.")
    is_json_lines = args.json_input and suffix_of(name) in (".json", ".jsonl", ".ndjson")
    return args.format or ("lines" if is_json_lines else format_of(name))


def _check_output(args: argparse.Namespace, file_format: str) -> None:
    """Refuse an output whose name promises another format, or that exists."""
    if suffix_of(args.output) == ".tmx":
        raise LevtError(f"{args.output} is a memory, which cannot be written; choose another name.")
    named = SUFFIXES.get(suffix_of(args.output), file_format)
    is_free = named == "lines" or (file_format == "lines" and named not in _CATALOGUES)
    if named != file_format and not is_free:
        raise LevtError(
            f"The output has the format of {args.input[0]}; name it with the same ending."
        )
    check_output(args.output, overwrite=args.overwrite or args.update or args.check)


def _check_flags_for_files(args: argparse.Namespace, file_format: str | None) -> None:
    """Check the flags for one whole file in this format, or for a folder."""
    (source, *others), output, updates = args.input, args.output, args.update or args.check
    flag = "--check" if args.check else "--update" if updates else "--report"
    kind = "a catalogue" if file_format in _CATALOGUES else "a document or a locale file"
    kind = {None: "a folder", "lines": f"a file with {flag}"}.get(file_format, kind)
    if others:
        raise LevtError(f"Only files of lines can be joined; give {kind} as the only --input.")
    for name in ("drafts", "json_input", "json", "constraints"):
        if getattr(args, name):
            raise LevtError(f"{as_flag(name)} does not apply to {kind}; drop it.")
    if updates and args.overwrite:
        raise LevtError(f"{flag} keeps the output, and --overwrite discards it; drop one of them.")
    if args.check and args.report:
        raise LevtError("--check writes nothing; drop --report.")
    for path in args.report or ():
        _check_report(path, args)
    if not file_format:
        if output == "-" or (os.path.exists(output) and not os.path.isdir(output)):
            raise LevtError(f"{source} is a folder; give a folder as --output too.")
        return
    if updates and (is_stream(source) or is_stream(output) or is_gzip(output)):
        raise LevtError(f"{flag} needs an --input and an --output that are ordinary files.")
    is_in_place = os.path.realpath(source) == os.path.realpath(output)
    if updates and is_in_place and file_format not in _CATALOGUES:
        raise LevtError(f"{flag} would replace the source; give --output another file.")
    _check_output(args, file_format)


def _check_report(path: Path, args: argparse.Namespace) -> None:
    """A report may replace an earlier report, but no other file."""
    from fairseq_levt.translation.projects.report import TITLE

    if path.suffix.lower() not in (".json", ".html"):
        raise LevtError(f"--report {path} must end in .json or .html.")
    if any(path.resolve().is_relative_to(Path(n).resolve()) for n in args.input):
        raise LevtError(f"--report {path} would be part of the input; put it somewhere else.")
    if path.exists() and not (path.is_file() and TITLE.encode() in path.read_bytes()[:1000]):
        raise LevtError(f"{path} exists, and is not a report; choose another name.")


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
        if problems.refused or problems.notices.counts["cut"]:
            check_not_input(args.output, [*args.input, *(args.drafts or ())])
    problems.finish()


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
    if not fields["replaced"]:
        del fields["replaced"]
    if not math.isfinite(fields["score"]):
        fields["score"] = None
    if "nbest" in fields:
        fields["nbest"] = [_json_fields(each, args) for each in fields["nbest"]]
    return fields
