"""What a perfect halting policy would gain: each sentence takes the best of its outputs."""

import argparse
from pathlib import Path

from sacrebleu.metrics import BLEU

from benchmarks.common import print_table
from fairseq_levt.text.lines import read_lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path)
    parser.add_argument("outputs", type=Path, nargs="+", help="a file of text for each depth")
    args = parser.parse_args()
    references = list(read_lines(args.reference))
    systems = {path.stem: list(read_lines(path)) for path in args.outputs}
    rows = list(zip(*systems.values(), strict=True))
    smoothed = BLEU(smooth_method="add-k", effective_order=True)
    systems["the best of each"] = [
        max(row, key=lambda text: smoothed.sentence_score(text, [reference]).score)
        for row, reference in zip(rows, references, strict=True)
    ]
    print_table(
        [
            {"output": name, "BLEU": BLEU().corpus_score(texts, [references]).score}
            for name, texts in systems.items()
        ]
    )
    print(f"The outputs differ in {sum(len(set(row)) > 1 for row in rows)} of {len(rows)}.")


if __name__ == "__main__":
    main()
