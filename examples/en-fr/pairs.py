"""Join the sentences that sources.py chose with the teacher's translations, and filter them."""

import argparse
import collections
import random
import re
from pathlib import Path

from cleaning import Pair, fault, tidy, tidy_english
from shards import lines, write
from varying import varied

MAX_WORDS = 75
QUOTE = re.compile(r' ?" ?')
# T5 also translates into German and Romanian, and sometimes slips into them.
OTHER_LANGUAGE = re.compile(r"[äßășțşţ]|\b(?:und|der|nicht|ist)\b")


def with_guillemets(english: str, french: str) -> str:
    """The French with its own quotation marks, which open and close as the English ones do."""
    opens = [before in ("", " ", "(", "[") for before in re.findall(r'(.?)"', english)]
    if not opens or len(opens) != french.count('"') or re.search("[<=`]", english):
        return french
    french = QUOTE.sub(lambda _: " « " if opens.pop(0) else " » ", french)
    return " ".join(re.sub(r"(?<=») (?=[,.)])|(?<=[(']) (?=«)", "", french).split())


def teachers_fault(english: str, french: str) -> str | None:
    """Why a tidied translation should be left out, if it should."""
    sides = [english, french]
    if english.count('"') == french.count('"') == 1:  # A quotation may run over several sentences.
        sides = [side.replace('"', "").strip() for side in sides]
    if reason := fault(*(side.removeprefix("(").removesuffix(")") for side in sides), MAX_WORDS):
        return reason
    if (len(french) + 10) / (len(english) + 10) < 0.88:
        return "short"
    return "language" if OTHER_LANGUAGE.search(french) and english.isascii() else None


def pair_of(source: str, real: str, translation: str, draw: random.Random) -> Pair | str:
    """Return a row's pair, or the reason why it has none. Real French stands in for a bad one."""
    english, french = tidy(source, translation)
    if reason := teachers_fault(english, french) if french else "no translation":
        return (source, with_guillemets(tidy_english(source), real)) if real else reason
    french = re.sub(r"^A (?=l[ae']|ce|mon|un|partir)", "À ", with_guillemets(english, french))
    # The English of a real pair has been varied already.
    return (source, french) if real else varied(english, french, None, draw, is_speech=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, help="SOURCES.tsv, with the teacher's SOURCES.fr")
    parser.add_argument("out", type=Path, help="where to write OUT.en and OUT.fr")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    draw = random.Random(args.seed)
    rows = zip(*(lines(args.sources.with_suffix(end)) for end in (".tsv", ".fr")), strict=True)
    results = [pair_of(*row.split("\t"), translation, draw) for row, translation in rows]
    dropped = collections.Counter(each for each in results if isinstance(each, str))
    print(f"Dropped {dropped.total():,}: {dict(dropped.most_common())}")
    write(args.out, [each for each in results if not isinstance(each, str)])


if __name__ == "__main__":
    main()
