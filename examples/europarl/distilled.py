"""Build the text for the end of a training, in which a teacher has translated the plain sentences.

distilled.py sources SHARD COUNT       print the first COUNT plain English sentences of a shard
distilled.py mix SHARD TRANSLATED OUT  write OUT.{en,fr}, given those as TRANSLATED.{en,fr}

Labels, headings and sentences with markup keep their real translations, since the teacher would
damage them.
"""

import argparse
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from cleaning import Pair, fault, tidy
from shards import lines, write

SENTENCE = re.compile(r'[A-Z"].{30,}[.?!"]')
MARKUP = re.compile(r"[][<>{}`_*%/\\|=]|http")


def is_plain(english: str) -> bool:
    return bool(SENTENCE.fullmatch(english)) and not MARKUP.search(english)


def pairs(prefix: str) -> Iterator[Pair]:
    return zip(lines(f"{prefix}.en"), lines(f"{prefix}.fr"), strict=True)


def mixed(shard: Iterable[Pair], translated: Iterable[Pair]) -> Iterator[Pair]:
    """Yield the shard's pairs, with the teacher's French in the plain ones, until that runs out.

    A translation that fails the checks for real pairs is left out.
    """
    real = iter(shard)
    for source, translation in translated:
        yield from itertools.takewhile(lambda pair: not is_plain(pair[0]), real)
        english, french = tidy(source, translation)
        if not fault(english, french):
            yield source, french


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    sources, mix = commands.add_parser("sources"), commands.add_parser("mix")
    sources.add_argument("shard")
    sources.add_argument("count", type=int)
    for name in ("shard", "translated", "out"):
        mix.add_argument(name)
    args = parser.parse_args()
    if args.command == "sources":
        for english in itertools.islice(filter(is_plain, lines(f"{args.shard}.en")), args.count):
            print(english)
    else:
        write(Path(args.out), list(mixed(pairs(args.shard), pairs(args.translated))))


if __name__ == "__main__":
    main()
