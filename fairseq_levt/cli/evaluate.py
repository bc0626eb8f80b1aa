"""Score a model, or a file of any system's translations, against references.

It prints BLEU and chrF++ with 95% intervals, the length ratio, and the model's speed. With drafts,
it adds TER before and after editing.
"""

import argparse
import dataclasses
import time
from collections.abc import Iterator, Sized
from pathlib import Path

from fairseq_levt.cli import arguments
from fairseq_levt.cli.outputs import check_free, check_not_input, is_stream, open_output
from fairseq_levt.cli.segments import in_chunks, read_segments
from fairseq_levt.cli.translating import (
    CHUNK_LINES,
    LineTranslator,
    add_decoding,
    as_line,
    check_decoding,
    open_translator,
)
from fairseq_levt.decoding.options import flag_of
from fairseq_levt.errors import LevtError
from fairseq_levt.files.bilingual import is_bilingual
from fairseq_levt.text.lines import scan_input, shown_name, without_ending, without_gzip
from fairseq_levt.text.scoring import bleu_tokenizer
from fairseq_levt.translation.evaluation import Report, Speed, UnknownWords, evaluate
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.results import Translation


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help=arguments.MODEL_HELP)
    add("--translations", metavar="FILE", help="score these lines instead of a model")
    add(
        "--reference",
        action="append",
        required=True,
        metavar="FILE",
        help="a correct translation of each line; repeat the flag for several",
    )
    add(
        "--training-targets",
        metavar="FILE",
        help="also count the words that are in neither this text nor the source",
    )
    add("--json", action="store_true", help="print the report as one JSON object")
    tokenizer = parser.add_mutually_exclusive_group().add_argument
    tokenizer("--bleu-tokenizer", metavar="NAME", help="one of sacreBLEU's (the target language's)")
    tokenizer(
        "-t",
        "--target-lang",
        metavar="LANG",
        help="the language to tokenise for (the model's, or else the reference's suffix)",
    )
    _add_model_flags(parser)


def _add_model_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--input", metavar="FILE", help="the source lines, or - for standard input")
    add("--output", metavar="FILE", help="keep the model's translations here")
    add("--overwrite", action="store_true", help="replace an existing --output")
    add("--data", type=Path, metavar="DIR", help="a folder of prepared data, for a checkpoint")
    arguments.add_device(parser)
    add_decoding(parser)


def run(args: argparse.Namespace) -> None:
    if bool(args.model) == bool(args.translations):
        raise LevtError("Give either a MODEL with --input, or --translations FILE.")
    files = [args.input, args.translations, args.output, args.training_targets, *args.reference]
    for name in filter(None, files):
        if is_bilingual(name):
            raise LevtError(f"{name} is a catalogue or a memory; give a file of plain lines.")
    if args.model:
        _evaluate_model(args)
    else:
        _evaluate_file(args)


def _evaluate_file(args: argparse.Namespace) -> None:
    _refuse_model_flags(args)
    outputs = _read(args.translations)
    references = _read_references(args.reference, args.translations, outputs)
    drafts = _read(args.drafts) if args.drafts else [""] * len(outputs)
    _check_parallel(args.translations, outputs, args.drafts, drafts)
    suffix = Path(without_gzip(args.reference[0])).suffix.lstrip(".")
    tokenizer = bleu_tokenizer(args.target_lang or suffix, args.bleu_tokenizer)
    if args.training_targets and not args.input:
        raise LevtError("--training-targets needs the sources too; add --input FILE.")
    sources = _read(args.input) if args.input else [""] * len(outputs)
    _check_parallel(args.translations, outputs, args.input, sources)
    report = evaluate(outputs, references, [draft.strip() for draft in drafts], tokenizer)
    _print(_with_unknown_words(report, args, sources, outputs, references), args)


def _refuse_model_flags(args: argparse.Namespace) -> None:
    """Refuse the flags that only a model uses, when a file of translations is scored."""
    _add_model_flags(parser := argparse.ArgumentParser())
    usable = {"drafts", "input"} if args.training_targets else {"drafts"}
    for name, default in vars(parser.parse_args([])).items():
        if name not in usable and getattr(args, name) != default:
            flag = "--cpu" if name == "device" else flag_of(name)
            raise LevtError(
                f"{flag} is for a model, and does not apply to --translations; drop it."
            )


def _evaluate_model(args: argparse.Namespace) -> None:
    _check_model_flags(args)
    lines = read_segments(
        args.input, args.drafts, as_json=args.json_input, with_terms=bool(args.constraints)
    )
    segments = [line.segment for line in lines]
    references = _read_references(args.reference, args.input, segments)
    decoder = open_translator(args)
    tokenizer = bleu_tokenizer(args.target_lang or decoder.model.languages[1], args.bleu_tokenizer)

    translator, start = LineTranslator(decoder), time.perf_counter()
    chunks = translator(in_chunks(iter(segments), CHUNK_LINES), len(segments))
    results = [result for chunk in chunks for result in chunk]
    seconds = time.perf_counter() - start
    words = sum(len(str(s.source).split()) for s in segments if isinstance(s, Segment))
    speed = Speed(seconds, len(segments) / seconds, words / seconds)

    outputs = list(map(as_line, results))
    if args.output:
        if any(isinstance(result, LevtError) or result.cut for result in results):
            check_not_input(args.output, [args.input, args.drafts])
        with open_output(args.output, overwrite=args.overwrite) as file:
            file.writelines(f"{line}\n".encode() for line in outputs)
    drafts = [
        _draft_of(segment, result, source_is_draft=decoder.model.source_is_draft)
        for segment, result in zip(segments, results, strict=True)
    ]
    report = evaluate(outputs, references, drafts, tokenizer, speed)
    sources = [str(s.source) if isinstance(s, Segment) else "" for s in segments]
    _print(_with_unknown_words(report, args, sources, outputs, references), args)
    translator.finish()


def _check_model_flags(args: argparse.Namespace) -> None:
    check_decoding(args)
    if not args.input:
        raise LevtError("A model needs text to translate; add --input FILE.")
    if args.output == "-":
        raise LevtError("The report goes to standard output; give --output a file.")
    if args.overwrite and not args.output:
        raise LevtError("--overwrite needs --output; add that, or drop it.")
    if args.output and not is_stream(args.output):
        check_free(Path(args.output), overwrite=args.overwrite)


def _draft_of(
    segment: Segment | LevtError, result: Translation | LevtError, *, source_is_draft: bool
) -> str | None:
    """Return the text that the model edited: the line's own draft, its match, or its source."""
    if isinstance(segment, LevtError):
        return None
    if segment.draft:
        return str(segment.draft)
    if isinstance(result, Translation) and result.match:
        return result.match.target
    return str(segment.source).strip() if source_is_draft else None


def _read(name: str | Path) -> list[str]:
    return list(_stream(name))


def _stream(name: str | Path) -> Iterator[str]:
    for line in scan_input(name):
        if isinstance(line, LevtError):
            raise line
        yield without_ending(line)


def _read_references(names: list[str], scored_name: str, scored: Sized) -> list[tuple[str, ...]]:
    """Return each line's references. Each file must have as many lines as `scored`."""
    if not len(scored):
        raise LevtError(f"{shown_name(scored_name)} is empty; give some lines to score.")
    files = list(map(_read, names))
    for name, lines in zip(names, files, strict=True):
        if not any(map(str.strip, lines)):
            raise LevtError(f"{shown_name(name)} has no text; give a reference for each line.")
        _check_parallel(scored_name, scored, name, lines)
    return list(zip(*files, strict=True))


def _check_parallel(name: str, lines: Sized, other_name: str, other_lines: Sized) -> None:
    if len(lines) != len(other_lines):
        raise LevtError(
            f"{shown_name(name)} has {len(lines)} lines but {shown_name(other_name)} has "
            f"{len(other_lines)}; parallel files need one line for each sentence."
        )


def _with_unknown_words(
    report: Report,
    args: argparse.Namespace,
    sources: list[str],
    outputs: list[str],
    references: list[tuple[str, ...]],
) -> Report:
    """Add the share of unknown words to a report, if --training-targets is given."""
    if not args.training_targets:
        return report
    unknown = UnknownWords.count(_stream(args.training_targets), sources, outputs, references)
    return dataclasses.replace(report, unknown_words=unknown)


def _print(report: Report, args: argparse.Namespace) -> None:
    print(report.as_json() if args.json else report, flush=True)
