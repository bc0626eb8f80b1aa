"""The processor time of the default training recipe, and of Adam's, with their validation BLEU."""

import argparse
import os
import resource
import subprocess
import sys
from pathlib import Path

import sacrebleu

import fairseq_levt
from benchmarks.common import print_table
from fairseq_levt.text.lines import read_lines

_MODEL = "--task levt --arch levt_tiny --first-pass ctc --cpu --distributed-world-size 1"
_QUIET = "--disable-validation --no-epoch-checkpoints --num-workers 0 --log-format simple"
_ADAM = (
    "--criterion levt_loss --optimizer adam --adam-betas (0.9,0.98) --lr 0.003 "
    "--lr-scheduler inverse_sqrt --warmup-updates 400 --max-tokens 2048"
)


def train(data: Path, code: Path, flags: str, folder: Path) -> float:
    """Train on one thread with the package in `code`, and return the processor seconds."""
    command = [sys.executable, "-m", "fairseq_cli.train", str(data), "--save-dir", "."]
    command += ["--user-dir", str(code / "fairseq_levt"), *f"{_MODEL} {_QUIET} {flags}".split()]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(code)}
    folder.mkdir(parents=True)
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with (folder / "log.txt").open("w") as log:
        subprocess.run(command, env=environment, cwd=folder, stdout=log, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def bleu(checkpoint: Path, data: Path, valid: str) -> float:
    model = fairseq_levt.load(checkpoint, data_dir=data)
    outputs = [result.text for result in model.translate(list(read_lines(Path(f"{valid}.en"))))]
    return sacrebleu.corpus_bleu(outputs, [list(read_lines(Path(f"{valid}.de")))]).score


def main() -> None:
    own_code = Path(fairseq_levt.__file__).parent.parent
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="prepared English to German data")
    add("valid", help="its validation text, without the suffix")
    add("out", type=Path, help="a new folder for the runs")
    add("--updates", type=int, default=1300, help="of the default recipe")
    add("--adam-updates", type=int, default=2000, help="of Adam's recipe")
    add("--adam-code", type=Path, default=own_code, help="a built checkout to run Adam's recipe in")
    args = parser.parse_args()

    data, rows = args.data.absolute(), []
    for name, code, flags, updates in [
        ("adam", args.adam_code.absolute(), _ADAM, args.adam_updates),
        ("default", own_code, "", args.updates),
    ]:
        seconds = train(data, code, f"{flags} --max-update {updates}", args.out / name)
        score = bleu(args.out / name / "checkpoint_last.pt", data, args.valid)
        rows.append({"recipe": name, "updates": updates, "seconds": round(seconds), "BLEU": score})
    print_table(rows)


if __name__ == "__main__":
    main()
