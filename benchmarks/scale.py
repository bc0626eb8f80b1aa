"""Time and peak memory of `prepare` and `distill`, on a corpus and on ten copies of it."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import describe_machine, print_table


def measure(*arguments: str | Path) -> str:
    start = time.perf_counter()
    command = [sys.executable, "-m", "fairseq_levt", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed")
    return f"{time.perf_counter() - start:.0f} s, {usage.ru_maxrss // 1024} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a folder with train.en and train.de")
    parser.add_argument("--teacher", required=True, help="a checkpoint")
    parser.add_argument("--vocab-from", required=True, help="the teacher's vocabulary")
    args = parser.parse_args()
    rows = []
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as name:
            work = Path(name)
            for language in ("en", "de"):
                text = (args.text / f"train.{language}").read_bytes()
                (work / f"train.{language}").write_bytes(text * copies)
            prepare = ["prepare", "-s", "en", "-t", "de", "--train", work / "train", "--out"]
            distill = ["distill", work / "data", "--teacher", args.teacher, "--out", work / "out"]
            rows.append(
                {
                    "lines": text.count(b"\n") * copies,
                    "prepare": measure(*prepare, work / "own"),
                    "prepare --vocab-from": measure(
                        *prepare, work / "data", "--vocab-from", args.vocab_from
                    ),
                    "distill --beam 1": measure(
                        *distill, "--beam", "1", "--max-tokens", "4096", "--cpu"
                    ),
                }
            )
    print(describe_machine("cpu"))
    print_table(rows)


if __name__ == "__main__":
    main()
