"""Runs fairseq's commands and ours, in this process unless a test needs its own."""

import contextlib
import importlib
import io
import json
import math
import os
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

from fairseq import checkpoint_utils

import fairseq_levt
from fairseq_levt import cli
from fairseq_levt.plugin import patches

ROOT = Path(__file__).parent.parent
PLUGIN = f"--user-dir {Path(fairseq_levt.__file__).parent} --task levt"
STORED = ROOT / "tests" / "stored" / "v1"
MODEL = STORED / "model.pt"
EXPORTED = ROOT / "tests" / "stored" / "exported-v1"
STORED_PRETRAINED = ROOT / "tests" / "stored" / "pretrained-v1"

SIZE_FLAGS = " ".join(
    f"--{side}-layers 2 --{side}-embed-dim 32 --{side}-ffn-embed-dim 48 --{side}-attention-heads 2"
    for side in ("encoder", "decoder")
)
EDIT_FLAGS = f"--arch levt_tiny --criterion levt_loss {SIZE_FLAGS}"
TEACHER_FLAGS = (
    f"--arch transformer --criterion label_smoothed_cross_entropy {SIZE_FLAGS} "
    "--share-all-embeddings --dropout 0"
)
BUILT_IN = (
    "--task translation_lev --arch levenshtein_transformer --criterion nat_loss "
    "--label-smoothing 0.1 "
    f"--noise random_delete {SIZE_FLAGS} --dropout 0 --required-batch-size-multiple 1"
)
TRAIN_FLAGS = (
    "--optimizer adam --lr 0.005 --max-tokens 400 --num-workers 0 --no-epoch-checkpoints --cpu "
    "--log-format json --log-interval 1 --distributed-world-size 1 --lr-scheduler fixed "
    "--clip-norm 0"
)


def fairseq(command, arguments, stdin=b""):
    """Returns what the command printed."""
    module = importlib.import_module(f"fairseq_cli.{command}")
    patches.install()  # In a process of its own, --user-dir would come after the command.
    vars(checkpoint_utils.save_checkpoint).pop("best", None)  # It outlives a run.
    with mock.patch.object(sys, "argv", [command, *shlex.split(arguments)]):
        return _printed(module.cli_main, stdin)


def levt(arguments, stdin=b""):
    """Returns what `fairseq-levt` printed, or raises its message."""
    errors = io.StringIO()

    def main():
        with contextlib.redirect_stderr(errors):
            status = cli.main(shlex.split(arguments))
        if status:
            raise fairseq_levt.LevtError(errors.getvalue())

    return _printed(main, stdin)


def train(data, folder, flags="", model=EDIT_FLAGS):
    has_our_task = "--task translation" not in f"{model} {flags}"
    common = TRAIN_FLAGS + " --products float --embedding-init random" * has_our_task
    fairseq("train", f"{data} {PLUGIN} {model} {common} --max-update 2 --save-dir {folder} {flags}")
    return folder / "checkpoint_last.pt"


def assert_trains(data, folder, flags, model, logged):
    path = train(data, folder, flags, model)
    steps = logged("train_inner")[-2:]
    assert len(steps) == 2
    assert all(math.isfinite(float(step["loss"])) and float(step["gnorm"]) > 0 for step in steps)
    return path


def generate(data, flags="", path=MODEL):
    common = "--post-process sentencepiece --num-workers 0 --cpu"
    return fairseq("generate", f"{data} {PLUGIN} --path {path} {common} {flags}")


def interactive(data, text, flags="", path=MODEL):
    bpe = f"--bpe sentencepiece --sentencepiece-model {data / 'spm.model'} --cpu"
    stdin = text.encode() if isinstance(text, str) else text
    return fairseq("interactive", f"{data} {PLUGIN} --path {path} {bpe} {flags}", stdin)


def rows(output, kind):
    """The fields of the lines of one kind, such as `H`, in the order of their sentences."""
    lines = [line.split("\t") for line in output.split("\n") if line.startswith(f"{kind}-")]
    return [line[1:] for line in sorted(lines, key=lambda line: int(line[0][2:].split("_")[0]))]


def texts(output):
    return [fields[-1] for fields in rows(output, "D")]


def statistics(output, tag):
    """What a training in a process of its own logged under a tag."""
    lines = (line for line in output.splitlines() if f"| {tag} | {{" in line)
    return [json.loads(line[line.index("{") :]) for line in lines]


def lines_of(path):
    return path.read_text("utf-8").splitlines()


def start(module, arguments, environment=(), **options):
    """A Python module in a process of its own, with errors in its output."""
    settings = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"} | dict(environment)
    return subprocess.Popen(
        [sys.executable, "-m", module, *shlex.split(arguments)],
        env=settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        **options,
    )


def finish(process, status=0, stdin=None):
    try:
        output, _ = process.communicate(stdin, timeout=600)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def _printed(main, stdin):
    output = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with (
        mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin))),
        contextlib.redirect_stdout(output),
    ):
        main()
    return output.buffer.getvalue().decode()
