"""Make synthetic drafts: write clean text again with errors, one line out for each line in."""

import argparse
import dataclasses
import itertools
from pathlib import Path

from fairseq_levt.cli.outputs import add_output, open_output
from fairseq_levt.errors import LevtError, as_flag, check_range
from fairseq_levt.text.languages import english_name
from fairseq_levt.text.lines import read_lines
from fairseq_levt.text.noise import Noise, Rates
from fairseq_levt.text.words import writes_spaces

_LINES_LEARNED = 200_000  # bounds the memory for its counts
_ERRORS = {
    "spelling": "a word gets a wrong, missing, doubled or misplaced letter",
    "apostrophes": "a word loses its apostrophe",
    "inflection": "a word turns into another form or case of itself",
    "function_words": "a frequent word or sign is dropped, replaced or added",
    "order": "a word swaps with the next",
    "capitals": "a line loses the capitals of its common words",
    "confusions": "an English word is taken for one that sounds alike, as its for it's",
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("text", type=Path, help="a file of clean sentences")
    add("-l", "--language", required=True, help="its language's code, such as en")
    add_output(parser, "FILE", "the drafts to write")
    for name, default in dataclasses.asdict(Rates()).items():
        description = f"how often {_ERRORS[name]} ({default})"
        add(as_flag(name), type=float, default=default, metavar="X", help=description)
    add("--seed", type=int, default=1, help="another gives other errors (1)")


def run(args: argparse.Namespace) -> None:
    for name in _ERRORS:
        check_range(as_flag(name), getattr(args, name), 0, 1)
    if not english_name(args.language) or not writes_spaces(args.language):
        raise LevtError(
            f"--language is {args.language}; give the code of one that has spaces between words."
        )
    if args.confusions and english_name(args.language) != "English":
        raise LevtError("--confusions knows only English words; drop it.")
    if args.out.resolve() == args.text.resolve():
        raise LevtError("--out is the clean text itself, which would be lost; name another file.")
    rates = Rates(**{name: getattr(args, name) for name in _ERRORS})
    # A pipe can be read only once.
    lines = read_lines(args.text)
    learned = list(itertools.islice(lines, _LINES_LEARNED))
    noise = Noise(learned, args.language, rates, args.seed)
    count = changed = 0
    with open_output(str(args.out), overwrite=args.overwrite) as file:
        for line in itertools.chain(learned, lines):
            draft = noise(line)
            file.write(f"{draft}\n".encode())
            count, changed = count + 1, changed + (draft != line)
    print(f"Wrote {args.out}: {changed} of its {count} lines have errors.")
