"""One table of the runs of examples/multi30k/families.sh: scores, and latency taken in turns."""

import argparse
import functools
import shlex
import statistics
from pathlib import Path
from typing import Any

import torch
from sacrebleu.metrics import BLEU, CHRF

from benchmarks.common import describe_machine, print_table, timed
from benchmarks.decoding import TURN
from benchmarks.systems import Pieces, Setting, System, Translate, in_fairseq
from fairseq_levt.ops import process
from fairseq_levt.text.lines import read_lines
from fairseq_levt.text.subwords.tokenizer import MODEL_FILE, Tokenizer


def last_fields(path: Path, kind: str) -> list[str]:
    """The last field of fairseq-generate's lines of one `kind`, such as D, in the input's order."""
    lines = path.read_text("utf-8").split("\n")
    rows = [line.split("\t") for line in lines if line.startswith(f"{kind}-")]
    return [row[-1] for row in sorted(rows, key=lambda row: int(row[0][2:]))]


def scores(out: Path, text: Path, run: str) -> dict[str, Any]:
    valid, test = (last_fields(out / f"{run}{part}.out", "D") for part in (".valid", ""))
    for_valid, for_test = ([list(read_lines(text / f"{part}.de"))] for part in ("valid", "test"))
    bleu, steps = BLEU().corpus_score(test, for_test), last_fields(out / f"{run}.out", "I")
    return {
        "Run": f"`{run}`",
        "Validation BLEU": BLEU().corpus_score(valid, for_valid).score,
        "Test BLEU": bleu.score,
        "chrF++": CHRF(word_order=2).corpus_score(test, for_test).score,
        "Length": bleu.sys_len / bleu.ref_len,
        "Steps": statistics.fmean(map(int, steps)) if steps else "",
    }


def translator(out: Path, run: str) -> Translate:
    path, *flags = read_lines(out / f"{run}.flags")
    return in_fairseq(System(run, "levt", path, shlex.join(flags)), Setting(out / "data", "cpu", 1))


def speeds(translators: list[Translate], sources: list[Pieces]) -> list[dict[str, Any]]:
    results: list[list[tuple[float, Any]]] = [[] for _ in translators]
    for start in range(0, len(sources), TURN):
        for translate, own in zip(translators, results, strict=True):
            translate(sources[:1], None)  # The others have pushed its weights out of the cache.
            calls = (functools.partial(translate, [s], None) for s in sources[start : start + TURN])
            own += [timed(call, "cpu") for call in calls]
    medians = [statistics.median(seconds for seconds, _ in own) for own in results]
    return [
        {
            "Passes": f"{statistics.fmean(passes for _, (_, (passes,)) in own):.1f}",
            "Latency, ms": f"{1000 * median:.1f}",
            "Ratio": f"{median / medians[0]:.3f}",
        }
        for own, median in zip(results, medians, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the recipe's folder")
    parser.add_argument("text", type=Path, help="the folder of raw text")
    parser.add_argument("runs", nargs="*", help="by default all; the first is the ratios' baseline")
    parser.add_argument("--latency-sentences", type=int, default=100)
    args = parser.parse_args()
    runs = args.runs or sorted(path.stem for path in args.out.glob("*.flags"))
    if not runs:
        parser.error(f"{args.out} holds no runs of families.sh")
    process.silence_dependencies()
    torch.set_num_threads(1)
    tokenizer = Tokenizer(args.out / "data" / MODEL_FILE)
    sources = list(map(tokenizer.pieces, read_lines(args.text / "test.en")))
    timings = speeds([translator(args.out, run) for run in runs], sources[: args.latency_sentences])
    print_table([scores(args.out, args.text, r) | t for r, t in zip(runs, timings, strict=True)])
    print(describe_machine("cpu"))


if __name__ == "__main__":
    main()
