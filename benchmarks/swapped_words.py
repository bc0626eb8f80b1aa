"""Whether a model checks meaning: German references as drafts, with one word swapped."""

import argparse
import random
import re
import statistics
from pathlib import Path

import fairseq_levt
from benchmarks.common import print_table
from fairseq_levt.text.lines import read_lines

_COLOURS = "rot blau grün gelb schwarz weiß braun grau".split()
# A swap within a group leaves the sentence fluent: colours keep their ending, nouns their gender.
GROUPS = {
    "colour": [[stem + ending for stem in _COLOURS] for ending in ("e", "en", "em", "er", "es")],
    "number": ["zwei drei vier fünf sechs".split(), "Zwei Drei Vier Fünf Sechs".split()],
    "noun": [
        "Mann Hund Ball Tisch Hut Baum Strand Stuhl Berg".split(),
        "Frau Straße Gitarre Jacke Bank Wand Kamera Bühne".split(),
        "Kind Mädchen Hemd Fahrrad Auto Gebäude Pferd Boot".split(),
    ],
}


def spoil(reference: str, draw: random.Random) -> tuple[str, str, str, str] | None:
    """The kind of swap, the right word, the wrong one and the draft; None if no word is listed."""
    words = re.findall(r"[\w-]+", reference)
    choices = [
        (kind, word, other)
        for kind, groups in GROUPS.items()
        for group in groups
        for word in group
        for other in group
        if words.count(word) == 1 and other not in words
    ]
    if not choices:
        return None
    kind = draw.choice(sorted({choice[0] for choice in choices}))
    _, right, wrong = draw.choice([choice for choice in choices if choice[0] == kind])
    return kind, right, wrong, re.sub(rf"(?<![\w-]){right}(?![\w-])", wrong, reference)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an exported folder, or a checkpoint")
    parser.add_argument("--data", type=Path, help="a checkpoint's data folder")
    for name in ("--source", "--reference"):
        parser.add_argument(name, type=Path, required=True, help="raw text")
    parser.add_argument("--thresholds", type=float, nargs="+", default=[0.75])
    parser.add_argument("--check-meaning", action=argparse.BooleanOptionalAction)
    args = parser.parse_args()
    sources, references = list(read_lines(args.source)), list(read_lines(args.reference))
    draw = random.Random(1)
    swaps = {row: swap for row, line in enumerate(references) if (swap := spoil(line, draw))}

    rows = []
    for threshold in args.thresholds:
        model = fairseq_levt.load(
            args.model, args.data, edit_threshold=threshold, check_meaning=args.check_meaning
        )
        kept = model.translate(sources, references)
        edited = model.translate([sources[row] for row in swaps], [s[3] for s in swaps.values()])
        mended: dict[str, list[bool]] = {"all": [], **{kind: [] for kind in GROUPS}}
        for (kind, right, wrong, _), result in zip(swaps.values(), edited, strict=True):
            words = re.findall(r"[\w-]+", result.text)
            for key in ("all", kind):
                mended[key].append(right in words and wrong not in words)
        unchanged = [result.text == line for result, line in zip(kept, references, strict=True)]
        rows.append(
            {"threshold": threshold, "unspoilt and unchanged, %": 100 * statistics.fmean(unchanged)}
            | {
                f"{k} mended, % of {len(v)}": 100 * statistics.fmean(v)
                for k, v in mended.items()
                if v
            }
        )
    print_table(rows)


if __name__ == "__main__":
    main()
