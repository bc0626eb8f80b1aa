"""pairs.py TEXT OUT ROUND ROUNDS: the text of one round of training, before noise is added.

It writes `NAME.txt` and its corrections `NAME.cor` to OUT, for these names:

- `learners`, from TEXT/train.m2, if there is one. M2 is tokenised, and a model that never saw
  `don't` or `end.` would take them for errors, so half of the pairs are written as people type.
- `careful` and `hasty`, from TEXT/clean.txt. They are correct, and differ in the noise they get.
"""

import random
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from fairseq_levt.files.corpus import Corpus
from fairseq_levt.text.lines import read_lines
from fairseq_levt.text.subwords.alphabet import PLAIN_TYPOGRAPHY

Pair = tuple[str, str]

RULES = [
    (r" (n't|'(?:s|m|d|ll|re|ve)\b|[.,;:!?%)\]])", r"\1"),
    (r"([(\[$£€]) ", r"\1"),
    (r'" (.*?) "', r'"\1"'),
    (r"(?<=\w) ([-/]) (?=\w)", r"\1"),
    (r"\b([Cc]an) not\b", r"\1not"),
]
CLEAN_BESIDE_LEARNERS = 7000  # sentences in a round
HASTY_SHARE = 0.15


def untokenised(text: str) -> str:
    for pattern, replacement in RULES:
        text = re.sub(pattern, replacement, text)
    return text


def learners(path: Path, draw: random.Random, *, only_wrong: bool) -> Iterator[Pair]:
    for source, correction in Corpus(str(path), ["src", "cor"]).rows():
        if source != correction or not only_wrong:
            typed = untokenised if draw.random() < 0.5 else str
            yield typed(source), typed(correction)


def write(prefix: Path, pairs: Iterable[Pair]) -> None:
    """Write both sides with plain quotation marks, which is how an editor reads all others."""
    for suffix, lines in zip((".txt", ".cor"), zip(*pairs, strict=True), strict=True):
        text = "".join(f"{line}\n" for line in lines)
        prefix.with_suffix(suffix).write_text(text.translate(PLAIN_TYPOGRAPHY), encoding="utf-8")


def main() -> None:
    text, out, number, rounds = Path(sys.argv[1]), Path(sys.argv[2]), *map(int, sys.argv[3:])
    clean = [line for line in read_lines(text / "clean.txt") if line]
    random.Random(0).shuffle(clean)
    clean, draw = clean[number::rounds], random.Random(number)
    if (m2 := text / "train.m2").exists():
        # The last round sets how often the model edits, so only that one needs correct sentences.
        write(out / "learners", learners(m2, draw, only_wrong=number < rounds - 1))
        clean = clean[:CLEAN_BESIDE_LEARNERS]
    # Contractions are rare in edited text, but that is where apostrophes get lost.
    clean.sort(key=lambda line: draw.random() * (0.3 if re.search(r"n['\u2019]t\b", line) else 1))
    hasty = max(1, int(HASTY_SHARE * len(clean)))
    write(out / "hasty", zip(clean[:hasty], clean[:hasty], strict=True))
    write(out / "careful", zip(clean[hasty:], clean[hasty:], strict=True))


if __name__ == "__main__":
    main()
