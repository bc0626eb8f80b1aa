"""Scores outputs of fairseq-generate, with paired bootstrap tests against the first."""

import argparse
import itertools
import statistics
from pathlib import Path

from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest

from benchmarks.common import print_table
from fairseq_levt.text.lines import read_lines


def last_fields(path: Path, kind: str) -> list[str]:
    lines = [
        line.split("\t")
        for line in path.read_text("utf-8").split("\n")
        if line.startswith(f"{kind}-")
    ]
    return [line[-1] for line in sorted(lines, key=lambda line: int(line[0][2:]))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path, help="raw text")
    parser.add_argument("outputs", type=Path, nargs="+", help="what fairseq-generate printed")
    args = parser.parse_args()
    references = [list(read_lines(args.reference))]
    outputs = [(str(path), last_fields(path, "D")) for path in args.outputs]
    bleu, chrf = BLEU(references=references), CHRF(word_order=2, references=references)
    signatures, tests = PairedTest(outputs, {"BLEU": bleu}, references, test_type="bs")()
    rows = []
    for path, (_, texts), test in zip(args.outputs, outputs, tests["BLEU"], strict=True):
        score, steps = bleu.corpus_score(texts, None), last_fields(path, "I")
        repeats = [any(a == b for a, b in itertools.pairwise(text.split())) for text in texts]
        rows.append(
            {
                "output": path.stem,
                "BLEU": f"{score.score:.2f} ± {test.ci:.1f}",
                "p": "" if test.p_value is None else f"{test.p_value:.3f}",
                "chrF++": chrf.corpus_score(texts, None).score,
                "length": f"{score.sys_len / score.ref_len:.3f}",
                "repeats, %": f"{100 * statistics.fmean(repeats):.1f}",
                "iterations": statistics.fmean(map(int, steps)) if steps else "",
            }
        )
    print_table(rows)
    print(signatures["BLEU"], chrf.get_signature(), sep="\n")


if __name__ == "__main__":
    main()
