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
from fairseq_levt.cli.outputs import check_not_input, check_output, open_output
from fairseq_levt.cli.segments import in_chunks, read_segments
from fairseq_levt.cli.translating import (
    CHUNK_LINES,
    Problems,
    add_decoding,
    as_line,
    open_translator,
    progress,
    translate_lines,
)
from fairseq_levt.decoding.options import flag_of
from fairseq_levt.errors import LevtError
from fairseq_levt.files.bilingual import is_bilingual
from fairseq_levt.text.lines import raw_lines, shown_name, without_ending, without_gzip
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
    if args.training_targets and not args.input:
        raise LevtError("--training-targets needs the sources too; add --input FILE.")
    outputs = list(_read(args.translations))
    references = _read_references(args.reference, args.translations, outputs)
    drafts, sources = (
        _read_parallel(name, args.translations, outputs) if name else [""] * len(outputs)
        for name in (args.drafts, args.input)
    )
    suffix = Path(without_gzip(args.reference[0])).suffix.lstrip(".")
    tokenizer = bleu_tokenizer(args.target_lang or suffix, args.bleu_tokenizer)
    report = evaluate(outputs, references, [draft.strip() for draft in drafts], tokenizer)
    _print(report, args, sources, outputs, references)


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
    if not args.input:
        raise LevtError("A model needs text to translate; add --input FILE.")
    if args.output == "-":
        raise LevtError("The report goes to standard output; give --output a file.")
    check_output(args.output, overwrite=args.overwrite)
    lines = list(read_segments(args))
    references = _read_references(args.reference, args.input, lines)
    translator = open_translator(args)
    model, problems = translator.model, Problems(translator)
    tokenizer = bleu_tokenizer(args.target_lang or model.languages[1], args.bleu_tokenizer)
    segments = [own if isinstance(own, Segment) else Segment("") for own, _ in lines]
    sources = [str(segment.source) for segment in segments]

    start = time.perf_counter()
    translated = translate_lines(translator, in_chunks(lines, CHUNK_LINES), problems)
    results = [result for _, result in progress(translated, len(lines), "lines")]
    seconds = time.perf_counter() - start
    speed = Speed(seconds, len(lines) / seconds, len(" ".join(sources).split()) / seconds)

    outputs = list(map(as_line, results))
    if args.output:
        if problems.refused or problems.cut.count:
            check_not_input(args.output, [args.input, args.drafts])
        with open_output(args.output, overwrite=args.overwrite) as file:
            file.writelines(f"{line}\n".encode() for line in outputs)
    pairs = zip(segments, results, strict=True)
    drafts = [_draft_of(*pair, source_is_draft=model.source_is_draft) for pair in pairs]
    report = evaluate(outputs, references, drafts, tokenizer, speed)
    _print(report, args, sources, outputs, references)
    problems.finish()


def _draft_of(segment: Segment, result: Translation | LevtError, *, source_is_draft: bool) -> str:
    """Return the text that the model edited: the line's own draft, its match, or its source."""
    if segment.draft:
        return str(segment.draft)
    if isinstance(result, Translation) and result.match:
        return result.match.target
    return str(segment.source).strip() if source_is_draft else ""


def _read(name: str | Path) -> Iterator[str]:
    return map(without_ending, raw_lines(name))


def _read_references(names: list[str], scored_name: str, scored: Sized) -> list[tuple[str, ...]]:
    """Return each line's references."""
    if not len(scored):
        raise LevtError(f"{shown_name(scored_name)} is empty; give some lines to score.")
    files = [_read_parallel(name, scored_name, scored) for name in names]
    for name, lines in zip(names, files, strict=True):
        if not any(map(str.strip, lines)):
            raise LevtError(f"{shown_name(name)} has no text; give a reference for each line.")
    return list(zip(*files, strict=True))


def _read_parallel(name: str, other_name: str, other: Sized) -> list[str]:
    """Read a file that must have as many lines as another."""
    if len(lines := list(_read(name))) != len(other):
        raise LevtError(
            f"{shown_name(other_name)} has {len(other)} lines but {shown_name(name)} has "
            f"{len(lines)}; parallel files need one line for each sentence."
        )
    return lines


def _print(
    report: Report,
    args: argparse.Namespace,
    sources: list[str],
    outputs: list[str],
    references: list[tuple[str, ...]],
) -> None:
    """Print a report, with the share of unknown words if --training-targets is given."""
    if args.training_targets:
        unknown = UnknownWords.count(_read(args.training_targets), sources, outputs, references)
        report = dataclasses.replace(report, unknown_words=unknown)
    print(report.as_json() if args.json else report, flush=True)
