"""Turn raw parallel text into a SentencePiece model and fairseq's binary data."""

import argparse
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from fairseq_levt.cli.arguments import positive
from fairseq_levt.cli.outputs import PREPARED_DATA, add_output, staged
from fairseq_levt.errors import LevtError
from fairseq_levt.plugin.data import fertility_labels
from fairseq_levt.plugin.data.binary import SplitWriter
from fairseq_levt.plugin.data.dictionary import TextDictionary
from fairseq_levt.text import alignments
from fairseq_levt.text.corpus import Corpus
from fairseq_levt.text.lines import read_lines
from fairseq_levt.text.tokenizer import MODEL_FILE, Tokenizer, train_tokenizer

SPLITS = ("train", "valid", "test")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-s", "--source-lang", required=True, help="the sources' file suffix")
    parser.add_argument("-t", "--target-lang", required=True, help="the targets' file suffix")
    parser.add_argument("--draft", metavar="LANG", help="the drafts' file suffix, such as mt")
    for split in SPLITS:
        parser.add_argument(
            f"--{split}",
            metavar="PREFIX",
            help=f"the {split} files, less the suffix; or a TSV file",
        )
    vocabulary = parser.add_mutually_exclusive_group()
    vocabulary.add_argument("--vocab-size", type=positive, help="at most this many pieces (8000)")
    vocabulary.add_argument(
        "--vocab-from", type=Path, metavar="DIR", help="keep the vocabulary of this prepared folder"
    )
    fertilities = parser.add_mutually_exclusive_group()
    fertilities.add_argument("--align", action="store_true", help="make fertilities with eflomal")
    fertilities.add_argument(
        "--alignments", metavar="SUFFIX", help="make fertilities from these Pharaoh files"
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
            _learn_vocabulary(files["train"], args.vocab_size or 8000, folder, languages[:2])
        tokenizer = Tokenizer(folder / MODEL_FILE)
        source, target = (
            TextDictionary.load(str(folder / f"dict.{name}.txt")) for name in languages[:2]
        )
        dictionaries = [source, target, target][: len(languages)]
        for split, corpus in files.items():
            prefixes = [
                folder / f"{split}.{languages[0]}-{languages[1]}.{name}" for name in languages
            ]
            kept = _binarise(split, corpus, counts[split], prefixes, tokenizer, dictionaries)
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
    if fertility_labels.SUFFIX in languages:
        raise LevtError(f"The suffix '{fertility_labels.SUFFIX}' is taken; rename those files.")
    if len(set(languages)) < len(languages):
        raise LevtError("Source, target and draft need different suffixes, such as src and tgt.")
    return languages


def _checked_count(split: str, corpus: Corpus) -> int:
    count = corpus.count()
    if not count or (split == "train" and not any(row[0] and row[1] for row in corpus.rows())):
        raise LevtError(f"{corpus} hold no pair of sentences; check the text.")
    return count


def _learn_vocabulary(corpus: Corpus, size: int, folder: Path, languages: list[str]) -> None:
    columns = map(corpus.column, range(len(corpus.suffixes)))
    sentences = (line for column in columns for line in column if line)
    with tqdm(sentences, desc="vocabulary", unit=" lines", leave=False) as progress:
        train_tokenizer(iter(progress), size, folder / MODEL_FILE)
    # Every piece is listed, used or not, so that no later text becomes <unk>.
    entries = "".join(f"{piece} 1\n" for piece in Tokenizer(folder / MODEL_FILE).vocabulary())
    for language in languages:
        (folder / f"dict.{language}.txt").write_text(entries, encoding="utf-8")


def _copy_vocabulary(origin: Path, folder: Path, languages: list[str]) -> None:
    for name in (MODEL_FILE, *(f"dict.{language}.txt" for language in languages)):
        if not (origin / name).is_file():
            raise LevtError(
                f"--vocab-from {origin} has no {name}; give a folder prepared for these languages."
            )
        shutil.copyfile(origin / name, folder / name)


def _binarise(
    split: str,
    corpus: Corpus,
    count: int,
    prefixes: list[Path],
    tokenizer: Tokenizer,
    dictionaries: list[TextDictionary],
) -> int:
    """Returns how many lines it kept."""
    writers = [SplitWriter(p, len(d)) for p, d in zip(prefixes, dictionaries, strict=True)]
    kept = 0
    for lines in tqdm(corpus.rows(), desc=split, total=count, unit=" lines", leave=False):
        if _keeps(split, lines[0], lines[1]):
            kept += 1
            for line, writer, dictionary in zip(lines, writers, dictionaries, strict=True):
                writer.add(dictionary.encode(tokenizer.encode(line)))
    for writer in writers:
        writer.close()
    return kept


def _keeps(split: str, source: str, target: str) -> bool:
    """Only training drops lines: outputs must line up with inputs."""
    return split != "train" or bool(source and target)


def _word_fertilities(
    split: str, corpus: Corpus, links: Path, tokenizer: Tokenizer
) -> Iterator[list[int]]:
    rows = zip(corpus.rows(), read_lines(links), strict=True)
    for number, ((source, target, *_), line) in enumerate(rows, 1):
        if _keeps(split, source, target):
            pieces = tokenizer.pieces(source), tokenizer.pieces(target)
            try:
                piece_links = alignments.between_pieces(alignments.parse_links(line), *pieces)
            except LevtError as error:
                raise LevtError(f"{links}, line {number}: {error}") from None
            yield alignments.fertilities(piece_links, len(pieces[0]), len(pieces[1]))
