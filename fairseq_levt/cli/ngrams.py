"""Count an n-gram model of the training targets, to guide a first pass's search."""

import argparse
from pathlib import Path

from fairseq_levt.cli.arguments import positive
from fairseq_levt.cli.outputs import add_output, staged
from fairseq_levt.errors import LevtError, check_range
from fairseq_levt.files import prepared
from fairseq_levt.files.ngrams import MAX_ORDER, Ngrams
from fairseq_levt.text.vocabulary import Vocabulary


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "data", type=Path, help="a folder of prepared data, with real rather than distilled targets"
    )
    add("-t", "--target-lang", required=True, help="the targets' suffix")
    add("--order", type=positive, default=4, help="tokens in the longest n-gram (4)")
    add(
        "--max-sentences",
        type=positive,
        default=200_000,
        help="count at most this many, evenly spread (200000)",
    )
    add("--min-count", type=positive, default=1, help="prune n-grams that occur less often (1)")
    add_output(parser, "FILE", "the n-gram model to write")


def run(args: argparse.Namespace) -> None:
    check_range("--order", args.order, 1, MAX_ORDER)
    index = next(args.data.glob(f"train.*-*.{args.target_lang}.idx"), None)
    if not index or not prepared.is_memory_mapped(index):
        raise LevtError(
            f"{args.data} has no training text in '{args.target_lang}' as `fairseq-levt prepare` "
            "writes it; check the folder and -t."
        )
    vocabulary = Vocabulary(prepared.read_symbols(args.data / f"dict.{args.target_lang}.txt"))
    with staged(args.out, overwrite=args.overwrite) as file:
        sentences = prepared.read_sentences(index, args.max_sentences)
        ngrams = Ngrams.count(sentences, args.order, args.min_count)
        ngrams.write(file, vocabulary.digest())
    print(f"Wrote {args.out}, with {len(ngrams.keys):,} n-grams of {len(sentences):,} sentences.")
