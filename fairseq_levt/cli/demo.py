"""Prepare, train and decode a toy corpus through fairseq's own commands, in a few minutes."""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import sacrebleu
from tqdm import tqdm

from fairseq_levt.cli.numbers import write_corpus
from fairseq_levt.errors import LevtError
from fairseq_levt.ops.library import load_kernels
from fairseq_levt.text.lines import read_lines

UPDATES = 500
_PLUGIN = ["--user-dir", str(Path(__file__).absolute().parent.parent), "--task", "levt"]
_TRAINING = f"""
    --arch levt_tiny --criterion levt_loss --dropout 0 --optimizer adam --adam-betas (0.9,0.98)
    --lr 0.002 --lr-scheduler polynomial_decay --warmup-updates 50 --total-num-update {UPDATES}
    --clip-norm 1 --max-tokens 768 --max-update {UPDATES} --num-workers 0 --no-epoch-checkpoints
    --eval-bleu --best-checkpoint-metric bleu --maximize-best-checkpoint-metric
    --distributed-world-size 1 --log-format json --log-interval 10
""".split()


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="a new or empty folder"
    )


def run(args: argparse.Namespace) -> None:
    out: Path = args.out.absolute()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise LevtError(f"{args.out} exists and is not an empty folder; remove it or name another.")
    if ":" in str(out):
        raise LevtError(f"fairseq reads the colon in {out} as a list of folders; name another.")
    load_kernels("cpu")
    corpus, data, best = out / "corpus", out / "data", out / "model" / "checkpoint_best.pt"

    print("Preparing English and German number words.", flush=True)
    write_corpus(corpus, {"train": 12000, "valid": 200, "test": 500})
    splits = [f"--{split}={corpus / split}" for split in ("train", "valid", "test")]
    list(_run(out, "fairseq_levt", "prepare", "-s", "en", "-t", "de", *splits, "--out", data))

    with tqdm(desc="fairseq-train", total=UPDATES, unit=" updates") as progress:
        for line in _run(
            out, "fairseq_cli.train", data, *_PLUGIN, *_TRAINING, "--save-dir", best.parent
        ):
            if "train_inner" in line:
                progress.update(
                    int(json.loads(line[line.index("{") :])["num_updates"]) - progress.n
                )

    print("Translating unseen numbers with fairseq-generate.", flush=True)
    lines = _run(
        out,
        "fairseq_cli.generate",
        data,
        *_PLUGIN,
        "--path",
        best,
        "--post-process",
        "sentencepiece",
    )
    rows = [line.rstrip("\n").split("\t") for line in lines if line.startswith("D-")]
    outputs = [row[2] for row in sorted(rows, key=lambda row: int(row[0][2:]))]
    references = list(read_lines(corpus / "test.de"))
    exact = sum(output == reference for output, reference in zip(outputs, references, strict=True))
    print(f"sacreBLEU: {sacrebleu.corpus_bleu(outputs, [references]).score:.1f}")
    print(f"Exact match: {exact / len(references):.1%} of {len(references)} unseen sentences")

    print("\nOne sentence from nothing, and the same one from a faulty draft:\n")
    source = "four hundred twelve thousand three hundred sixty seven"
    draft = "vier hundert zwölf tausend hundert sieben sieben und sechzig"
    (out / "examples.txt").write_text(f"{source}\n{source} ||| {draft}\n", encoding="utf-8")
    print(
        *_run(
            out, "fairseq_levt", "explain", best, "--data", data, "--input", out / "examples.txt"
        ),
        sep="",
        end="",
    )


def _run(out: Path, module: str, *arguments: str | Path) -> Iterator[str]:
    """Yields a command's output lines, and keeps them with its errors in the log."""
    command = [sys.executable, "-X", "utf8", "-u", "-m", module, *map(str, arguments)]
    with (out / "demo.log").open("a", encoding="utf-8", buffering=1) as log:
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=log, encoding="utf-8"
        ) as process:
            for line in process.stdout or ():
                log.write(line)
                yield line
        if process.returncode:
            raise LevtError(f"{module} failed; {log.name} says why.")
