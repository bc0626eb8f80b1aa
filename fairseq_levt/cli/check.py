"""Proofread text, Markdown and HTML files.

The exit status is 0 without suggestions, 1 with suggestions, and 2 after an error.
"""

import argparse
import dataclasses
import difflib
import json
import re
import sys
from collections.abc import Iterator

from fairseq_levt.cli import arguments
from fairseq_levt.cli.outputs import is_stream, open_output
from fairseq_levt.errors import LevtError, SentenceError
from fairseq_levt.files.documents.document import Document, document_format
from fairseq_levt.files.documents.passages import Passage
from fairseq_levt.ops import process
from fairseq_levt.text.corrections import apply_corrections
from fairseq_levt.text.lines import read_lines
from fairseq_levt.translation.explanation.terminal import inert
from fairseq_levt.translation.pipeline.resources import Resources
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.proofreading import Findings, Proofreader, Suggestion
from fairseq_levt.translation.translator import Translator

ERROR_STATUS = 2


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="a file to check, or - for standard input")
    add(
        "--format",
        choices=("text", "markdown", "html"),
        help="of all files (default: by the ending of each name, or else text)",
    )
    shown = parser.add_mutually_exclusive_group().add_argument
    shown("--json", action="store_true", help="print one JSON object for each suggestion")
    shown("--diff", action="store_true", help="print the suggestions as a unified diff")
    add("--fix", action="store_true", help="also apply the suggestions to the files")
    arguments.add_ignore(parser)
    arguments.add_threads(parser)
    names = ["edit_threshold", "sentence_threshold", "protect", "protect_pattern"]
    arguments.add_options(parser, "decoding", names)


def run(args: argparse.Namespace) -> int:
    if args.fix and (stream := next(filter(is_stream, args.files), None)):
        raise LevtError(f"--fix cannot write back to {stream}; give a file, or use --diff.")
    ignored = list(read_lines(args.ignore)) if args.ignore else []
    model, settings = arguments.chosen_model(args), arguments.given_settings(args)
    translator = Translator(
        model, settings | {"history": True}, Resources.from_flags(args), threads=args.threads
    )
    proofreader, status = translator.proofreader(ignored), 0
    for name in dict.fromkeys(args.files):
        try:
            status = max(status, _check(name, proofreader, args))
        except BrokenPipeError:
            raise
        except (LevtError, OSError) as error:  # The other files are still checked.
            process.report(error)
            status = ERROR_STATUS
    return status


def _check(name: str, proofreader: Proofreader, args: argparse.Namespace) -> int:
    """Check one file, and return its exit status."""
    file_format = args.format or document_format(name) or "text"
    document = Document(name, file_format)
    segments = [Segment(p.prose.text, protected=p.prose.protected) for p in document.passages]
    found = list(zip(document.passages, proofreader(segments), strict=True))
    for passage, findings in found:
        for suggestion in () if args.diff else findings.suggestions:
            _write(_describe(document, passage, suggestion, as_json=args.json) + "\n")
        for start, reason in findings.unchecked:
            line, _ = document.position(passage.start + passage.prose.raw_offset(start))
            process.report(LevtError(f"{document.name}, line {line} is not checked: {reason}."))
    has_suggestions = any(findings.suggestions for _, findings in found)
    if has_suggestions and (args.diff or args.fix):
        content = document.as_bytes([_corrected(document, *each) for each in found])
        if args.diff:
            _write("".join(_diff(document.name, document.as_bytes([None] * len(found)), content)))
        if args.fix:
            with open_output(name, overwrite=True) as file:
                file.write(content)
                if Document(name, file_format).source != document.source:
                    raise LevtError(f"{name} changed while it was checked; check it again.")
    is_whole = not any(findings.unchecked for _, findings in found)
    return int(has_suggestions) if is_whole else ERROR_STATUS


def _describe(document: Document, passage: Passage, found: Suggestion, *, as_json: bool) -> str:
    start, end = (passage.start + passage.prose.raw_offset(at) for at in (found.start, found.end))
    line, column = document.position(start)
    if as_json:
        end_line, end_column = document.position(end)
        place = {"line": line, "column": column, "end_line": end_line, "end_column": end_column}
        fields = dataclasses.asdict(dataclasses.replace(found, start=start, end=end))
        return json.dumps({"file": document.name} | place | fields)
    old, new = (re.sub(r"\s+", " ", text) for text in (found.original, found.replacement))
    probability = "" if found.probability is None else f" ({found.probability:.0%})"
    return inert(f'{document.name}:{line}:{column}: "{old}" -> "{new}"{probability}')


def _corrected(document: Document, passage: Passage, findings: Findings) -> str | None:
    """Return a passage as the file would have it after its suggestions, or None if it has none."""
    prose, suggestions = passage.prose, findings.suggestions
    if not suggestions:
        return None
    places = []
    for start, end, _ in prose.protected:
        shift = sum(len(s.replacement) - len(s.original) for s in suggestions if s.end <= start)
        places.append(range(start + shift, end + shift))
    try:
        return passage.write(prose, apply_corrections(prose.text, suggestions), places)
    except SentenceError as error:
        line = document.line_of(passage)
        raise LevtError(f"{document.name}, line {line} cannot be fixed: {error.reason}.") from None


def _diff(name: str, old: bytes, new: bytes) -> Iterator[str]:
    """Yield the lines of a diff that `patch -p0` can apply."""
    texts = (content.decode(errors="surrogateescape") for content in (old, new))
    before, after = (re.findall(r".*\n|.+", text) for text in texts)
    label = name if name.isprintable() and " " not in name else json.dumps(name, ensure_ascii=False)
    for line in difflib.unified_diff(before, after, label, label):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _write(text: str) -> None:
    # A file's name, and a page's text, may not be UTF-8.
    sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
    sys.stdout.buffer.flush()
