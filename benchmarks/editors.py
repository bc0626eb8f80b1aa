"""The latency of exported editors, one sentence at a time, in turns, from text to text."""

import argparse
import itertools
import statistics
import time
from pathlib import Path

import fairseq_levt
from benchmarks.common import print_table
from fairseq_levt.text.lines import read_lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="the first is the ratios' baseline")
    parser.add_argument("--source", type=Path, required=True)
    parser.add_argument("--drafts", type=Path)
    parser.add_argument("--estimate", action="store_true", help="tag the drafts instead")
    parser.add_argument("--sentences", type=int, default=200)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    models = [fairseq_levt.load(path, device="cpu", threads=args.threads) for path in args.models]
    sides = [read_lines(path) for path in (args.source, args.drafts) if path]
    times: list[list[float]] = [[] for _ in models]
    for row in itertools.islice(zip(*sides, strict=True), args.sentences):
        for model, own in zip(models, times, strict=True):
            start = time.perf_counter()
            (model.estimate if args.estimate else model.translate)(*([text] for text in row))
            own.append(1000 * (time.perf_counter() - start))
    medians = list(map(statistics.median, times))
    print_table(
        [
            {"model": path, "median, ms": median, "ratio": median / medians[0]}
            for path, median in zip(args.models, medians, strict=True)
        ]
    )


if __name__ == "__main__":
    main()
