"""Score a model, or files of any systems' translations, against references.

It prints BLEU and chrF++ with 95% intervals and by sentence length, the length ratio, the rate of
repeated words, and a model's iterations and speed. With drafts, it adds TER before and after
editing. Several systems share one table, and each is tested against the first.
"""

import argparse
import dataclasses
import json
import statistics
import time
from collections.abc import Iterator, Sequence, Sized
from pathlib import Path

from fairseq_levt.cli import arguments, score_tables
from fairseq_levt.cli.outputs import check_not_input, check_output, open_output
from fairseq_levt.cli.segments import in_chunks, read_segments
from fairseq_levt.cli.translating import (
    Problems,
    add_decoding,
    as_line,
    chunk_size,
    open_translator,
    progress,
    translate_lines,
)
from fairseq_levt.decoding.options import flag_of
from fairseq_levt.errors import LevtError
from fairseq_levt.files.bilingual import is_bilingual
from fairseq_levt.text.lines import raw_lines, shown_names, without_ending, without_gzip
from fairseq_levt.text.scoring.bleu import bleu_tokenizer
from fairseq_levt.translation.evaluation import Speed, System, evaluate
from fairseq_levt.translation.pipeline.segment import Segment
from fairseq_levt.translation.results import Translation


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help=arguments.MODEL_HELP)
    add(
        "--translations",
        action="append",
        default=[],
        metavar="FILE",
        help="score these lines; repeat the flag to compare systems",
    )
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
    add("--input", action="append", metavar="FILE", help="the source lines; - is standard input")
    add("--output", metavar="FILE", help="keep the model's translations here")
    add("--overwrite", action="store_true", help="replace an existing --output")
    add("--data", type=Path, metavar="DIR", help="a folder of prepared data, for a checkpoint")
    arguments.add_user_dir(parser)
    arguments.add_device(parser)
    add_decoding(parser)


def run(args: argparse.Namespace) -> None:
    if not (args.model or args.translations):
        raise LevtError("Give either a MODEL with --input, or --translations FILE.")
    files = [*(args.input or ()), *args.translations, args.output, args.training_targets]
    for name in filter(None, [*files, *args.reference]):
        if is_bilingual(name):
            raise LevtError(f"{name} is a catalogue or a memory; give a file of plain lines.")
    if args.model:
        _evaluate_model(args)
    else:
        _evaluate_files(args)


def _evaluate_files(args: argparse.Namespace) -> None:
    _refuse_model_flags(args)
    if args.training_targets and not args.input:
        raise LevtError("--training-targets needs the sources too; add --input FILE.")
    first, *others = args.translations
    lines = list(_read([first]))
    references = _read_references(args.reference, [first], lines)
    outputs = [lines, *(_read_parallel([name], [first], lines) for name in others)]
    drafts, sources = (
        _read_parallel(names, [first], lines) if names else [""] * len(lines)
        for names in (args.drafts, args.input)
    )
    drafts = [draft.strip() for draft in drafts]
    systems = [System(*each, drafts) for each in zip(args.translations, outputs, strict=True)]
    language = Path(without_gzip(args.reference[0])).suffix.lstrip(".")
    _print_scores(systems, references, sources, _tokenizer(args, language), args)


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
    others = [(name, _read_parallel([name], args.input, lines)) for name in args.translations]
    translator = open_translator(args)
    model, problems = translator.model, Problems(translator)
    tokenizer = _tokenizer(args, model.languages[1])
    segments = [own if isinstance(own, Segment) else Segment("") for own, _ in lines]
    sources = [str(segment.source) for segment in segments]

    start = time.perf_counter()
    translated = translate_lines(translator, in_chunks(lines, chunk_size(translator)), problems)
    results = [result for _, result in progress(translated, len(lines), "lines")]
    seconds = time.perf_counter() - start
    speed = Speed(seconds, len(lines) / seconds, len(" ".join(sources).split()) / seconds)

    outputs = list(map(as_line, results))
    if args.output:
        if problems.refused or problems.notices.counts["cut"]:
            check_not_input(args.output, [*args.input, *(args.drafts or ())])
        with open_output(args.output, overwrite=args.overwrite) as file:
            file.writelines(f"{line}\n".encode() for line in outputs)
    pairs = zip(segments, results, strict=True)
    drafts = [_draft_of(*pair, source_is_draft=model.source_is_draft) for pair in pairs]
    steps = statistics.fmean(each.steps if isinstance(each, Translation) else 0 for each in results)
    systems = [System(args.model, outputs, drafts, steps, speed)]
    systems += [System(name, own, drafts) for name, own in others]
    _print_scores(systems, references, sources, tokenizer, args)
    problems.finish()


def _draft_of(segment: Segment, result: Translation | LevtError, *, source_is_draft: bool) -> str:
    """Return the text that the model edited: the line's own draft, its match, or its source."""
    if segment.draft:
        return str(segment.draft)
    if isinstance(result, Translation) and result.match:
        return result.match.target
    return str(segment.source).strip() if source_is_draft else ""


def _read(names: Sequence[str | Path]) -> Iterator[str]:
    return (without_ending(line) for name in names for line in raw_lines(name))


def _read_references(names: list[str], scored: list[str], lines: Sized) -> list[tuple[str, ...]]:
    """Return each line's references, for the `lines` of the `scored` files."""
    if not len(lines):
        raise LevtError(f"{shown_names(scored)} is empty; give some lines to score.")
    files = [_read_parallel([name], scored, lines) for name in names]
    for name, references in zip(names, files, strict=True):
        if not any(map(str.strip, references)):
            raise LevtError(f"{shown_names([name])} has no text; give a reference for each line.")
    return list(zip(*files, strict=True))


def _read_parallel(names: list[str], scored: list[str], lines: Sized) -> list[str]:
    """Read files that must together have as many lines as the `scored` ones."""
    if len(own := list(_read(names))) != len(lines):
        raise LevtError(
            f"{shown_names(scored)} has {len(lines)} lines but {shown_names(names)} has "
            f"{len(own)}; parallel files need one line for each sentence."
        )
    return own


def _tokenizer(args: argparse.Namespace, language: str) -> str:
    return bleu_tokenizer(args.target_lang or language, args.bleu_tokenizer)


def _print_scores(
    systems: list[System],
    references: list[tuple[str, ...]],
    sources: list[str],
    tokenizer: str,
    args: argparse.Namespace,
) -> None:
    training_targets = _read([args.training_targets]) if args.training_targets else None
    reports = evaluate(systems, references, tokenizer, sources, training_targets)
    objects = list(map(dataclasses.asdict, reports))
    as_json = json.dumps(objects[0] if len(objects) == 1 else {"systems": objects})
    print(as_json if args.json else score_tables.describe(reports), flush=True)
