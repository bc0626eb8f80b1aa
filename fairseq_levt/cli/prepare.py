"""Turn raw parallel text into a vocabulary and fairseq's binary data."""

import argparse
import dataclasses
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from tqdm import tqdm

from fairseq_levt.cli.arguments import add_protection, positive
from fairseq_levt.cli.outputs import PREPARED_DATA, add_output, staged
from fairseq_levt.errors import LevtError
from fairseq_levt.formats import prepared
from fairseq_levt.formats.tokenizers import find_tokenizer, open_tokenizer
from fairseq_levt.huggingface.masked_lm import open_masked_lm
from fairseq_levt.huggingface.vocabulary import adopt_vocabulary
from fairseq_levt.plugin.data import fertility_labels
from fairseq_levt.plugin.data.binary import SplitWriter
from fairseq_levt.plugin.data.dictionary import TextDictionary
from fairseq_levt.plugin.data.preparation import Preparation, keeps, kept_rows
from fairseq_levt.resources.corpus import Corpus
from fairseq_levt.resources.memory import Memory
from fairseq_levt.text import alignments
from fairseq_levt.text.lines import plain_spaced, read_lines
from fairseq_levt.text.spans import MASKS, Protection
from fairseq_levt.text.tokenizer import MODEL_FILE, BaseTokenizer, Tokenizer, train_tokenizer

SPLITS = ("train", "valid", "test")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-s", "--source-lang", required=True, help="the sources' file suffix")
    parser.add_argument("-t", "--target-lang", required=True, help="the targets' file suffix")
    parser.add_argument("--draft", metavar="LANG", help="the drafts' file suffix, such as mt")
    for split in SPLITS:
        parser.add_argument(
            f"--{split}",
            metavar="PREFIX",
            help=f"the {split} files, less the suffix; or a TSV, PO, TMX, XLIFF or M2 file",
        )
    vocabulary = parser.add_mutually_exclusive_group()
    vocabulary.add_argument(
        "--vocab-size", type=positive, help="at most this many pieces (8000; all with --pretrained)"
    )
    vocabulary.add_argument(
        "--vocab-from", type=Path, metavar="DIR", help="keep the vocabulary of this prepared folder"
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
    add_protection(parser)
    parser.add_argument(
        "--matches", action="store_true", help="find each pair's match, for --learn-matches"
    )
    add_output(parser, "DIR", "the data folder to write")


def run(args: argparse.Namespace) -> None:
    languages = _languages(args)
    files = {
        split: Corpus(prefix, languages) for split in SPLITS if (prefix := getattr(args, split))
    }
    if "train" not in files and not (args.vocab_from and files):
        raise LevtError("Give --train to learn a vocabulary from, or --vocab-from and any split.")
    labelled = [split for split in files if split != "test"]
    if (args.align or args.alignments) and not labelled:
        raise LevtError("Only --train and --valid get fertilities; drop --align or --alignments.")
    if args.align:
        fertility_labels.load_aligner("--align")
    if args.matches and "train" not in files:
        raise LevtError("--matches are found among the training pairs; add --train, or drop it.")
    preparation = Preparation(languages, _protection(args), args.draft == args.source_lang)
    if args.alignments and preparation.protection:
        raise LevtError("Masks change the words that --alignments count; use --align.")
    if args.pretrained and args.vocab_from:
        raise LevtError("--vocab-from brings a vocabulary, and --pretrained another; drop one.")
    if args.pretrained and preparation.protection:
        raise LevtError("A pretrained model has no masks; give --protect when translating instead.")
    with staged(args.out, overwrite=args.overwrite, folder=PREPARED_DATA) as folder:
        counts = {split: _checked_count(split, corpus) for split, corpus in files.items()}
        for split in labelled if args.alignments else ():
            links = files[split].beside(args.alignments)
            if (found := sum(1 for _ in read_lines(links))) != counts[split]:
                raise LevtError(
                    f"{files[split].paths[0]} has {counts[split]} lines but {links} has {found}; "
                    "give a line of links for each pair."
                )
        if args.vocab_from:
            _copy_vocabulary(args.vocab_from, folder, languages[:2])
        else:
            _learn_vocabulary(files["train"], args, folder, preparation)
        source, target = (
            TextDictionary.load(str(folder / f"dict.{name}.txt")) for name in languages[:2]
        )
        tokenizer = open_tokenizer(find_tokenizer(folder) or folder / MODEL_FILE, source.vocabulary)
        if preparation.protection:
            if not (isinstance(tokenizer, Tokenizer) and all(map(tokenizer.has_piece, MASKS))):
                raise LevtError(
                    f"The vocabulary of {args.vocab_from} has no masks; learn a new one, or give "
                    "--protect when translating instead."
                )
            prepared.write_protection(folder, _as_learned(preparation.protection, files, args))
        if args.matches:
            pairs = ((row[0], row[1]) for row in kept_rows("train", files["train"]))
            memory = Memory.of(pairs, preparation.protection)
            preparation = dataclasses.replace(preparation, memory=memory)
        of_source = (languages[0], prepared.UNMASKED + languages[0], prepared.MATCH_SIDES[0])
        for split, corpus in files.items():
            sides = {
                folder / f"{split}.{languages[0]}-{languages[1]}.{name}": (
                    source if name in of_source else target
                )
                for name in preparation.suffixes()
            }
            lines = preparation.lines(split, corpus)
            with tqdm(lines, desc=split, total=counts[split], unit=" lines", leave=False) as bar:
                kept = _binarise(bar, sides, tokenizer)
            dropped = f", {counts[split] - kept} dropped for an empty side" * (kept < counts[split])
            print(f"{split}: {kept} pairs{dropped}")
            if args.alignments and split in labelled:
                rows = _word_fertilities(split, corpus, corpus.beside(args.alignments), tokenizer)
                fertility_labels.write(folder, split, languages[0], languages[1], rows)
        if args.align:
            fertility_labels.align(folder, labelled, languages[0], languages[1])
    print(f"Wrote {args.out}, with a vocabulary of {len(target)}.")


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


def _protection(args: argparse.Namespace) -> Protection:
    """Text for an existing vocabulary is masked as that one's was."""
    given = Protection.of(args.protect, args.protect_pattern)
    return given | prepared.read_protection(args.vocab_from) if args.vocab_from else given


def _as_learned(
    protection: Protection, files: dict[str, Corpus], args: argparse.Namespace
) -> Protection:
    """With the sorts of span that are rare in this training text, and in any before it."""
    known = prepared.read_protection(args.vocab_from) if args.vocab_from else Protection()
    rare = protection.with_rare_sorts_of(files["train"].column(0) if "train" in files else ()).rare
    return dataclasses.replace(protection, rare=tuple(s for s in rare if not known.covers(s)))


def _checked_count(split: str, corpus: Corpus) -> int:
    count = corpus.count()
    if not count or (split == "train" and not any(row[0] and row[1] for row in corpus.rows())):
        raise LevtError(f"{corpus} hold no pair of sentences; check the text.")
    return count


def _learn_vocabulary(
    corpus: Corpus, args: argparse.Namespace, folder: Path, preparation: Preparation
) -> None:
    sentences = (line for row in corpus.rows() for line in preparation.masked(row) if line)
    masks = MASKS if preparation.protection else []
    with tqdm(sentences, desc="vocabulary", unit=" lines", leave=False) as progress:
        if args.pretrained:
            model = open_masked_lm(args.pretrained)
            pieces = adopt_vocabulary(model, progress, args.vocab_size, folder)
        else:
            train_tokenizer(iter(progress), args.vocab_size or 8000, folder / MODEL_FILE, masks)
            pieces = Tokenizer(folder / MODEL_FILE).vocabulary()
    # Every piece is listed, used or not, so that no later text becomes <unk>.
    entries = "".join(f"{piece} 1\n" for piece in pieces)
    for language in preparation.languages[:2]:
        (folder / f"dict.{language}.txt").write_text(entries, encoding="utf-8")


def _copy_vocabulary(origin: Path, folder: Path, languages: list[str]) -> None:
    names = [(find_tokenizer(origin) or Path(MODEL_FILE)).name]
    names += [prepared.PRETRAINED_FILE] * (origin / prepared.PRETRAINED_FILE).is_file()
    for name in (*names, *(f"dict.{language}.txt" for language in languages)):
        if not (origin / name).is_file():
            raise LevtError(
                f"--vocab-from {origin} has no {name}; give a folder prepared for these languages."
            )
        shutil.copyfile(origin / name, folder / name)


def _binarise(
    lines: Iterable[list[str]], sides: dict[Path, TextDictionary], tokenizer: BaseTokenizer
) -> int:
    """Returns how many lines it wrote."""
    writers = [SplitWriter(prefix, len(dictionary)) for prefix, dictionary in sides.items()]
    count = 0
    for texts in lines:
        count += 1
        for text, writer, dictionary in zip(texts, writers, sides.values(), strict=True):
            writer.add(dictionary.encode(tokenizer.encode(text)))
    for writer in writers:
        writer.close()
    return count


def _word_fertilities(
    split: str, corpus: Corpus, links: Path, tokenizer: BaseTokenizer
) -> Iterator[list[int]]:
    rows = zip(corpus.rows(), read_lines(links), strict=True)
    for number, ((source, target, *_), line) in enumerate(rows, 1):
        if keeps(split, source, target):
            pieces = tokenizer.pieces(plain_spaced(source)), tokenizer.pieces(target)
            try:
                piece_links = alignments.between_pieces(alignments.parse_links(line), *pieces)
            except LevtError as error:
                raise LevtError(f"{links}, line {number}: {error}") from None
            yield alignments.fertilities(piece_links, len(pieces[0]), len(pieces[1]))
