"""Translate and edit real text with en-fr, and then train a toy model with fairseq's commands."""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

import fairseq_levt
from fairseq_levt.cli.numbers import write_corpus
from fairseq_levt.errors import LevtError
from fairseq_levt.ops.library import load_kernels
from fairseq_levt.text.lines import read_lines
from fairseq_levt.text.noise import Noise, Rates

PARAGRAPH = (
    "The government presented its new budget yesterday. "
    "Unemployment is still a serious problem in many regions."
)
SOURCE = "We must find a solution to this problem."
DRAFT = "Nous devons devons trouver une à ce problème."
TERM_SOURCE, TERM = "We must protect the personal data of users.", "usagers"

UPDATES = 300
_PLUGIN = ["--user-dir", str(Path(__file__).absolute().parent.parent), "--task", "levt"]
_TRAINING = f"""
    --arch levt_tiny --first-pass ctc --max-update {UPDATES} --max-tokens 768 --draft-lang mt
    --dropout 0 --no-epoch-checkpoints --num-workers 0 --distributed-world-size 1
    --log-format json --log-interval 10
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
    show_real_text()
    load_kernels("cpu")
    checkpoint = _train_toy_model(out)
    _score_toy_model(out, checkpoint)
    _explain_toy_model(out, checkpoint)


def show_real_text() -> None:
    """Translate a paragraph, correct a draft and enforce a term, with the packaged model."""
    model = fairseq_levt.load("en-fr")
    paragraph, corrected, free, constrained = model.translate(
        [PARAGRAPH, SOURCE, TERM_SOURCE, TERM_SOURCE],
        drafts=[None, DRAFT, None, None],
        terms=[None, None, None, [TERM]],
    )
    print(f"Translating a paragraph with en-fr:\n  {PARAGRAPH}\n  {paragraph.text}\n")
    print(f"Correcting a draft:\n  {SOURCE}\n  draft:  {DRAFT}\n  edited: {corrected.text}\n")
    print(f"Enforcing the term '{TERM}':\n  {TERM_SOURCE}")
    print(f"  without: {free.text}\n  with:    {constrained.text}\n")


def _train_toy_model(out: Path) -> Path:
    """Prepare English and German number words, train on them, and return the checkpoint."""
    print("Training a toy model on English and German number words.", flush=True)
    corpus, data, folder = out / "corpus", out / "data", out / "model"
    write_corpus(corpus, {"train": 12000, "valid": 200, "test": 500})
    _write_drafts(corpus)
    splits = [f"--{split}={corpus / split}" for split in ("train", "valid", "test")]
    languages = "-s en -t de --draft mt".split()
    list(_run(out, "fairseq_levt", "prepare", *languages, *splits, "--out", data))
    with tqdm(desc="fairseq-train", total=UPDATES, unit=" updates", disable=None) as progress:
        for line in _run(
            out, "fairseq_cli.train", data, *_PLUGIN, *_TRAINING, "--save-dir", folder
        ):
            if "train_inner" in line:
                done = int(json.loads(line[line.index("{") :])["num_updates"])
                progress.update(done - progress.n)
    return folder / "checkpoint_best.pt"


def _write_drafts(corpus: Path) -> None:
    """Write the German text again with words dropped, replaced and added, to teach editing."""
    rates = Rates(spelling=0, inflection=0, function_words=0.2)
    noise = Noise(read_lines(corpus / "train.de"), "de", rates, seed=1)
    for references in corpus.glob("*.de"):
        drafts = "".join(f"{noise(line)}\n" for line in read_lines(references))
        references.with_suffix(".mt").write_text(drafts, encoding="utf-8")


def _score_toy_model(out: Path, checkpoint: Path) -> None:
    print("Translating unseen numbers with fairseq-generate.", flush=True)
    flags = [*_PLUGIN, "--path", str(checkpoint), "--post-process", "sentencepiece"]
    lines = _run(out, "fairseq_cli.generate", out / "data", *flags)
    rows = [line.rstrip("\n").split("\t") for line in lines if line.startswith("D-")]
    outputs = [row[2] for row in sorted(rows, key=lambda row: int(row[0][2:]))]
    references = list(read_lines(out / "corpus" / "test.de"))
    exact = sum(output == reference for output, reference in zip(outputs, references, strict=True))
    print(f"Exact match: {exact / len(references):.1%} of {len(references)} unseen sentences")


def _explain_toy_model(out: Path, checkpoint: Path) -> None:
    print("\nOne sentence from nothing, and the same one from a faulty draft:\n")
    source = "four hundred twelve thousand three hundred sixty seven"
    draft = "vier hundert zwölf tausend hundert acht und sechzig"
    (out / "examples.txt").write_text(f"{source}\n{source} ||| {draft}\n", encoding="utf-8")
    flags = ["--data", str(out / "data"), "--input", str(out / "examples.txt")]
    print("".join(_run(out, "fairseq_levt", "explain", checkpoint, *flags)), end="")


def _run(out: Path, module: str, *arguments: str | Path) -> Iterator[str]:
    """Run a Python module and yield its output lines. They also go to the log, with its errors."""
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
