"""shards.py EUROPARL VARIED OUT: the training text, as OUT/train1.{en,fr}, OUT/train2.{en,fr}...

EUROPARL is the corpus's path without `.en` and `.fr`, and VARIED the folder that gather.py wrote.
The first shard has the most useful pairs, for runs that have time for no more.
"""

import argparse
import collections
import itertools
import math
import random
from collections.abc import Iterable, Iterator
from pathlib import Path

from cleaning import Pair, fault, tidy
from names import Names
from ranking import ranked
from reporting import capital
from varying import varied

VARIED_SHARE = 0.13


def lines(path: str | Path) -> Iterator[str]:
    with open(path, encoding="utf-8", newline="\n") as file:
        yield from (line.rstrip("\n") for line in file)


def read_pairs(prefix: str | Path) -> Iterator[Pair]:
    return zip(lines(f"{prefix}.en"), lines(f"{prefix}.fr"), strict=True)


def cleaned(name: str, pairs: Iterable[Pair]) -> list[Pair]:
    """The sound pairs, tidied, one for each English text. It prints what it left out, and why."""
    kept: dict[str, str] = {}
    dropped: collections.Counter[str] = collections.Counter()
    for pair in pairs:
        english, french = tidy(*pair)
        if reason := "repeated" if english in kept else fault(english, french):
            dropped[reason] += 1
        else:
            kept[english] = french
    reasons = ", ".join(f"{reason} {count:,}" for reason, count in dropped.most_common())
    print(f"{name}: kept {len(kept):,}; dropped {dropped.total():,} ({reasons})", flush=True)
    return list(kept.items())


def read_varied(folder: Path) -> tuple[list[Pair], list[Pair]]:
    """CLDR's pairs, which are few and go into every shard, and the others."""
    cldr, others = [], []
    for path in sorted(folder.glob("*.tsv")):
        pairs = [(row[0], row[1]) for row in (line.split("\t") for line in lines(path))]
        if path.name.startswith("cldr"):
            # The checks would take "3 p.m." and "15 heures" for a misaligned pair.
            tidied = (tidy(*pair) for pair in pairs)
            cldr += [(en, capital(fr) if en[0].isupper() else fr) for en, fr in tidied]
        else:
            others += cleaned(path.name, pairs)
    print(f"CLDR: {len(cldr):,}")
    return cldr, others


def write(prefix: Path, pairs: list[Pair]) -> None:
    for side, suffix in enumerate((".en", ".fr")):
        with prefix.with_suffix(suffix).open("w", encoding="utf-8") as file:
            file.writelines(pair[side] + "\n" for pair in pairs)
    words = sum(english.count(" ") + 1 for english, _ in pairs)
    print(f"{prefix}: {len(pairs):,} pairs, {words:,} English words", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("europarl")
    parser.add_argument("varied", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--size", type=int, default=400_000, help="pairs in a shard, at most")
    parser.add_argument("--limit", type=int, help="read only so many of Europarl's pairs")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    draw = random.Random(args.seed)

    europarl = cleaned("Europarl", itertools.islice(read_pairs(args.europarl), args.limit))
    europarl = [europarl[index] for index in ranked([english for english, _ in europarl])]
    names = Names(europarl, draw)
    cldr, others = read_varied(args.varied)
    in_turn = itertools.cycle(draw.sample(others, len(others)))

    args.out.mkdir(parents=True, exist_ok=True)
    step = math.ceil(args.size * (1 - VARIED_SHARE))
    for number, start in enumerate(range(0, len(europarl), step), 1):
        speech = europarl[start : start + step]
        room = round(len(speech) / step * (args.size - step))
        pairs = draw.sample(cldr, min(len(cldr), room // 4))
        writing = itertools.islice(in_turn, room - len(pairs))
        pairs += [varied(*pair, names, draw, is_speech=False) for pair in writing]
        pairs += [varied(*pair, names, draw, is_speech=True) for pair in speech]
        draw.shuffle(pairs)
        write(args.out / f"train{number}", pairs)


if __name__ == "__main__":
    main()
