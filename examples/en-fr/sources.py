"""Choose the training sentences, and write those that the teacher is to translate.

OUT.tsv gets a row for each sentence, with its English and any real French. OUT.en has a line for
each row. It is blank where the real French stays, because the teacher would damage that text.
"""

import argparse
import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cleaning import tidy_english
from sample import is_sound
from shards import lines, read_pairs

SENTENCE = re.compile(r"[A-Z“\"].{30,}[.?!\"”]|[A-Z“][\w ,\u2019'-]*[.?!]")
MARKUP = re.compile(r"[][<>{}`_*\\|=]|http|%[s(1]")
FOREIGN_LETTER = re.compile("[ëïñíúæøåłńřšžčğşőã]")  # T5 cannot spell names that have these.


class Row(NamedTuple):
    english: str
    french: str  # the real translation, or nothing
    for_teacher: str  # the English as the teacher reads it, or nothing


def real_rows(prefix: Path, labels: set[str]) -> Iterator[Row]:
    """Yield a shard's pairs. Its `labels`, headings and markup keep their real translations."""
    for english, french in read_pairs(prefix):
        plain = tidy_english(english)
        is_prose = SENTENCE.fullmatch(english) and not MARKUP.search(english)
        is_taught = is_prose and plain not in labels and not FOREIGN_LETTER.search(english)
        yield Row(english, french, plain if is_taught else "")


def english_rows(path: Path) -> Iterator[Row]:
    return (Row(text, "", text) for text in filter(is_sound, map(tidy_english, lines(path))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("out", type=Path)
    add("--real", type=Path, nargs="+", required=True, help="shards, without .en and .fr")
    add("--varied", type=Path, required=True, help="the folder that gather.py wrote")
    add("--english", type=Path, nargs="*", default=[], help="files of text without translations")
    add("--exclude", type=Path, nargs="*", default=[], help="files of sentences to leave out")
    add("--limit", type=int, help="keep only so many rows, at random")
    add("--seed", type=int, default=1)
    args = parser.parse_args()
    tables = (line for path in args.varied.glob("*.tsv") for line in lines(path))
    labels = {tidy_english(line.partition("\t")[0]) for line in tables}
    excluded = {tidy_english(line) for path in args.exclude for line in lines(path)}
    rows = [row for prefix in args.real for row in real_rows(prefix, labels)]
    rows += [row for path in args.english for row in english_rows(path)]
    rows = [row for row in rows if (row.for_teacher or tidy_english(row.english)) not in excluded]
    random.Random(args.seed).shuffle(rows)
    rows = rows[: args.limit]
    with args.out.with_suffix(".tsv").open("w", encoding="utf-8") as file:
        file.writelines(f"{row.english}\t{row.french}\n" for row in rows)
    with args.out.with_suffix(".en").open("w", encoding="utf-8") as file:
        file.writelines(f"{row.for_teacher}\n" for row in rows)
    print(f"{len(rows):,} sentences, {sum(bool(row.for_teacher) for row in rows):,} to translate")


if __name__ == "__main__":
    main()
