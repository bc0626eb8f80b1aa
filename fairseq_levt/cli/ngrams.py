"""Count the n-grams and the words of the training targets, to guide a first pass's search.

With --pieces, write the targets as subword pieces instead, for KenLM's lmplz.
"""

import argparse
import dataclasses
from pathlib import Path

from fairseq_levt.cli.arguments import positive
from fairseq_levt.cli.outputs import add_output, open_output, staged
from fairseq_levt.errors import LevtError, as_flag, check_range
from fairseq_levt.files import prepared
from fairseq_levt.files.lexicon import Lexicon
from fairseq_levt.files.ngrams import MAX_ORDER, Ngrams
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.text.symbols import UNK

_ORDER = 4
_MAX_SENTENCES = 200_000


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add = parser.add_argument
    add(
        "data", type=Path, help="a folder of prepared data, with real rather than distilled targets"
    )
    add("-t", "--target-lang", required=True, help="the targets' suffix")
    add("--order", type=positive, help=f"tokens in the longest n-gram ({_ORDER})")
    add(
        "--max-sentences",
        type=positive,
        help=f"use at most this many, evenly spread ({_MAX_SENTENCES}; all with --pieces)",
    )
    add("--min-count", type=positive, help="prune n-grams that occur less often (1)")
    add("--min-word-count", type=positive, help="list only words that occur so often (1)")
    add("--pieces", action="store_true", help="write the targets as pieces, for KenLM's lmplz")
    add_output(parser, "FILE", "the n-gram model to write, or the text (- is standard output)")


def run(args: argparse.Namespace) -> None:
    """Write the n-gram model, or the text for another tool to count."""
    index = next(args.data.glob(f"train.*-*.{args.target_lang}.idx"), None)
    if not index or not prepared.is_memory_mapped(index):
        raise LevtError(
            f"{args.data} has no training text in '{args.target_lang}' as `fairseq-levt prepare` "
            "writes it; check the folder and -t."
        )
    vocabulary = Vocabulary(prepared.read_symbols(args.data / f"dict.{args.target_lang}.txt"))
    write = _write_pieces if args.pieces else _write_model
    write(args, index, vocabulary)


def _write_model(args: argparse.Namespace, index: Path, vocabulary: Vocabulary) -> None:
    order = args.order or _ORDER
    check_range("--order", order, 1, MAX_ORDER)
    with staged(args.out, overwrite=args.overwrite) as file:
        sentences = prepared.read_sentences(index, args.max_sentences or _MAX_SENTENCES)
        ngrams = Ngrams.count(sentences, order, args.min_count or 1)
        lexicon = Lexicon.of(sentences, SubwordInfo(vocabulary.symbols), args.min_word_count or 1)
        dataclasses.replace(ngrams, lexicon=lexicon).write(file, vocabulary.digest())
    print(f"Wrote {args.out}, with {len(ngrams.keys):,} n-grams of {len(sentences):,} sentences.")


def _write_pieces(args: argparse.Namespace, index: Path, vocabulary: Vocabulary) -> None:
    for name in ("order", "min_count", "min_word_count"):
        if getattr(args, name):
            raise LevtError(f"{as_flag(name)} does not apply to --pieces, which counts nothing.")
    with open_output(str(args.out), overwrite=args.overwrite) as file:
        for tokens in prepared.map_sentences(index, args.max_sentences):
            # lmplz refuses text that has <unk> or another special symbol.
            pieces = (vocabulary.symbols[token] for token in tokens.tolist() if token > UNK)
            file.write(f"{' '.join(pieces)}\n".encode())
