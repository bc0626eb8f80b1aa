"""Turn raw parallel text into a vocabulary and fairseq's binary data."""

import argparse
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path

from fairseq_levt.cli.arguments import add_options, positive
from fairseq_levt.cli.outputs import PREPARED_DATA, add_output, staged
from fairseq_levt.errors import LevtError, as_flag
from fairseq_levt.files import prepared
from fairseq_levt.files.corpus import Corpus
from fairseq_levt.files.memory import Memory
from fairseq_levt.files.selection import Filters, Selection, progress
from fairseq_levt.files.tokenizers import find_tokenizer, open_tokenizer
from fairseq_levt.models.pretrained.masked_lm import open_masked_lm
from fairseq_levt.models.pretrained.vocabulary import adopt_vocabulary
from fairseq_levt.plugin.data import fertility_labels
from fairseq_levt.plugin.data.dictionary import TextDictionary
from fairseq_levt.plugin.data.encoding import SplitEncoder
from fairseq_levt.plugin.data.preparation import Preparation
from fairseq_levt.text import alignments
from fairseq_levt.text.lines import plain_spaced, read_lines
from fairseq_levt.text.markup.spans import MASKED_KINDS, MASKS, Protection
from fairseq_levt.text.subwords.tokenizer import (
    MODEL_FILE,
    BaseTokenizer,
    Tokenizer,
    train_tokenizer,
)
from fairseq_levt.translation.inherited_vocabulary import InheritedVocabulary
from fairseq_levt.translation.opening import locate

SPLITS = ("train", "valid", "test")
_VOCABULARY_SAMPLE = 250_000  # pairs; this bounds the time and the memory of learning pieces


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-s", "--source-lang", required=True, help="the sources' file suffix")
    parser.add_argument("-t", "--target-lang", required=True, help="the targets' file suffix")
    parser.add_argument("--draft", metavar="LANG", help="the drafts' file suffix, such as mt")
    for split in SPLITS:
        parser.add_argument(
            f"--{split}",
            action="append",
            metavar="PREFIX",
            help=f"the {split} files, less the suffix; or a TSV, PO, TMX, XLIFF or M2 file. "
            "Repeat the flag to join several corpora",
        )
    add = parser.add_argument_group("dropping training pairs").add_argument
    add("--drop-duplicates", action="store_true", help="keep only the first of equal pairs")
    add("--min-words", type=positive, metavar="N", help="drop a pair if a side has fewer words")
    add("--max-words", type=positive, metavar="N", help="drop a pair if a side has more words")
    add(
        "--max-ratio",
        type=float,
        metavar="X",
        help="drop a pair if a side is over X times as long as the other side suggests",
    )
    vocabulary = parser.add_mutually_exclusive_group()
    vocabulary.add_argument(
        "--vocab-size",
        type=positive,
        help="at most this many pieces (8000); with --pretrained, those that the model may write",
    )
    vocabulary.add_argument(
        "--vocab-from",
        metavar="MODEL",
        help="keep the vocabulary and the protected spans of a prepared folder, or of a model: "
        "en-fr, an exported folder or a Hugging Face repository",
    )
    parser.add_argument(
        "--pretrained",
        metavar="NAME",
        help="take the vocabulary and the weights of this masked language model, or of a folder",
    )
    fertilities = parser.add_mutually_exclusive_group()
    fertilities.add_argument("--align", action="store_true", help="make fertilities with eflomal")
    fertilities.add_argument(
        "--alignments", metavar="SUFFIX", help="make fertilities from these Pharaoh files"
    )
    add_options(parser, "protected spans", ["protect", "protect_pattern"])
    parser.add_argument(
        "--matches", action="store_true", help="find each pair's match, for --learn-matches"
    )
    add_output(parser, "DIR", "the data folder to write")


def run(args: argparse.Namespace) -> None:
    languages = _languages(args)
    files = {
        split: [Corpus(name, languages) for name in names]
        for split in SPLITS
        if (names := getattr(args, split))
    }
    labelled = [split for split in files if split != "test"]
    _check_flags(args)
    filters = _filters(args)
    protection = Protection.of(args.protect, args.protect_pattern, MASKED_KINDS)
    inheritance = None
    if args.vocab_from:
        inheritance = InheritedVocabulary.read(
            args.vocab_from, locate(args.vocab_from), languages[:2]
        )
        protection = inheritance.extended_protection(protection)
    if args.alignments and protection:
        raise LevtError("Masks change the words that --alignments count; use --align.")
    if args.pretrained and protection:
        raise LevtError("A pretrained model has no masks; give --protect when translating instead.")
    preparation = Preparation(languages, protection, args.draft == args.source_lang)
    with staged(args.out, overwrite=args.overwrite, folder=PREPARED_DATA) as folder:
        # Only training drops pairs, since outputs must line up with inputs.
        splits = {
            split: Selection(corpora, filters if split == "train" else None)
            for split, corpora in files.items()
        }
        for split in labelled if args.alignments else ():
            _check_links(splits[split], args.alignments)
        if inheritance:
            inheritance.write(folder)
        else:
            _learn_vocabulary(splits["train"], args, folder, preparation)
        source, target = (
            TextDictionary.load(str(folder / f"dict.{name}.txt")) for name in languages[:2]
        )
        tokenizer = open_tokenizer(find_tokenizer(folder) or folder / MODEL_FILE, source.vocabulary)
        if protection and not _has_masks(tokenizer):
            raise LevtError(
                f"The vocabulary of {args.vocab_from} has no masks; learn a new one, or give "
                "--protect when translating instead."
            )
        if args.matches:
            pairs = ((row[0], row[1]) for row in splits["train"].rows())
            preparation = dataclasses.replace(preparation, memory=Memory.of(pairs, protection))
        encoder = SplitEncoder(preparation, tokenizer, source.vocabulary, target.vocabulary)
        span_counts = {}
        for split, selection in splits.items():
            rows = progress(selection.rows(), split, len(selection))
            span_counts[split] = encoder.write(folder, split, rows)
            print(f"{split}: {selection.report()}")
            if args.alignments and split in labelled:
                labels = _word_fertilities(selection, args.alignments, tokenizer)
                fertility_labels.write(folder, split, languages[0], languages[1], labels)
        if protection:
            protection = protection.with_rare_subtypes(span_counts.get("train", {}))
            if inheritance:
                protection = inheritance.without_learned_subtypes(protection)
            prepared.write_protection(folder, protection)
        if args.align:
            fertility_labels.align(folder, labelled, languages[0], languages[1])
    print(f"Wrote {args.out}, with a vocabulary of {len(target)}.")


def _check_flags(args: argparse.Namespace) -> None:
    if not (args.train or (args.vocab_from and (args.valid or args.test))):
        raise LevtError("Give --train to learn a vocabulary from, or --vocab-from and any split.")
    if (args.align or args.alignments) and not (args.train or args.valid):
        raise LevtError("Only --train and --valid get fertilities; drop --align or --alignments.")
    if args.align:
        fertility_labels.load_aligner("--align")
    if args.matches and not args.train:
        raise LevtError("--matches are found among the training pairs; add --train, or drop it.")
    if args.pretrained and args.vocab_from:
        raise LevtError("--vocab-from brings a vocabulary, and --pretrained another; drop one.")


def _languages(args: argparse.Namespace) -> list[str]:
    languages = [args.source_lang, args.target_lang]
    # The source can serve as the draft with no file of its own.
    languages += [args.draft] if args.draft not in (None, args.source_lang) else []
    for language in languages:
        if not re.fullmatch(r"\w+", language):
            raise LevtError(
                f"fairseq cannot read '{language}' back from a file name; "
                "name the files with letters, digits and underscores, such as pt_BR."
            )
    for taken in {fertility_labels.SUFFIX, *prepared.MATCH_SIDES} & set(languages):
        raise LevtError(f"The suffix '{taken}' is taken; rename those files.")
    if len(set(languages)) < len(languages):
        raise LevtError("Source, target and draft need different suffixes, such as src and tgt.")
    return languages


def _filters(args: argparse.Namespace) -> Filters:
    settings = {field.name: getattr(args, field.name) for field in dataclasses.fields(Filters)}
    filters = Filters(**settings)
    for name, value in settings.items():
        if value and not args.train:
            raise LevtError(f"{as_flag(name)} applies only to --train; add that, or drop it.")
    return filters


def _has_masks(tokenizer: BaseTokenizer) -> bool:
    return isinstance(tokenizer, Tokenizer) and all(map(tokenizer.has_piece, MASKS))


def _learn_vocabulary(
    training: Selection, args: argparse.Namespace, folder: Path, preparation: Preparation
) -> None:
    size = len(training) if args.pretrained else min(len(training), _VOCABULARY_SAMPLE)
    rows = progress(training.sample(size), "vocabulary", size)
    sentences = (line for row in rows for line in preparation.masked(row) if line)
    if args.pretrained:
        model = open_masked_lm(args.pretrained)
        pieces = adopt_vocabulary(model, sentences, args.vocab_size, folder)
    else:
        masks = MASKS if preparation.protection else []
        train_tokenizer(sentences, args.vocab_size or 8000, folder / MODEL_FILE, masks)
        pieces = Tokenizer(folder / MODEL_FILE).vocabulary()
    # Every piece is listed, used or not, so that no later text becomes <unk>.
    symbols = [*prepared.SPECIAL_SYMBOLS, *pieces]
    for language in preparation.languages[:2]:
        prepared.write_symbols(folder / f"dict.{language}.txt", symbols)


def _check_links(selection: Selection, suffix: str) -> None:
    for corpus, verdicts in zip(selection.corpora, selection.verdicts, strict=True):
        links = corpus.beside(suffix)
        if (found := sum(1 for _ in read_lines(links))) != len(verdicts):
            raise LevtError(
                f"{corpus.paths[0]} has {len(verdicts)} lines but {links} has {found}; "
                "give a line of links for each pair."
            )


def _word_fertilities(
    selection: Selection, suffix: str, tokenizer: BaseTokenizer
) -> Iterator[list[int]]:
    for index, corpus in enumerate(selection.corpora):
        links = corpus.beside(suffix)
        rows = enumerate(zip(corpus.rows(), read_lines(links), strict=True), 1)
        for number, ((source, target, *_), line) in selection.kept_of(index, rows):
            pieces = tokenizer.pieces(plain_spaced(source)), tokenizer.pieces(target)
            try:
                piece_links = alignments.between_pieces(alignments.parse_links(line), *pieces)
            except LevtError as error:
                raise LevtError(f"{links}, line {number}: {error}") from None
            yield alignments.fertilities(piece_links, len(pieces[0]), len(pieces[1]))
