"""Real processes: kills, several workers, Hydra, and a clone that was never built."""

import json
import os
import shutil
import signal
import socket
import time

import pytest
import torch

import fairseq_levt
from fairseq_levt import LevtError
from fairseq_levt.ops import library
from tests.commands import (
    EDIT_FLAGS,
    MODEL,
    PLUGIN,
    SIZE_FLAGS,
    TEACHER_FLAGS,
    TRAIN_FLAGS,
    finish,
    generate,
    levt,
    start,
    texts,
    train,
)  # fmt: skip


def statistics(output, tag):
    return [
        json.loads(line[line.index("{") :])
        for line in output.splitlines()
        if f"| {tag} | {{" in line
    ]


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_killed_run_resumes_to_the_same_losses(data, tmp_path):
    def run(name):
        flags = (
            "--max-update 40 --save-interval-updates 7 --draft-lang mt "
            f"--save-dir {tmp_path / name}"
        )
        return start("fairseq_cli.train", f"{data} {PLUGIN} {EDIT_FLAGS} {TRAIN_FLAGS} {flags}")

    unbroken, killed = run("unbroken"), run("killed")
    next(line for line in killed.stdout if '"num_updates": "17"' in line)
    killed.kill()
    finish(killed, -signal.SIGKILL)
    expected, resumed = (
        [
            (step["num_updates"], step["loss"], step["gnorm"])
            for step in statistics(finish(process), "train_inner")
        ]
        for process in (unbroken, run("killed"))
    )
    assert 1 < len(resumed) < 30
    assert (
        resumed[1:] == expected[1 - len(resumed) :]
    )  # fairseq's first meter mixes in the old one.
    first, second = (
        torch.load(tmp_path / name / "checkpoint_last.pt")["model"]
        for name in ("unbroken", "killed")
    )
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def train_two_workers(data, folder, flags):
    """Checks that their parameters stay equal, and returns the first one's output."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = (
        f"{data} {PLUGIN} {TRAIN_FLAGS} {flags} --save-dir {folder} "
        f"--distributed-init-method tcp://127.0.0.1:{port} --distributed-world-size 2 "
        "--distributed-no-spawn --distributed-backend gloo --ddp-backend legacy_ddp"
    )
    ranks = [
        start(
            "tests.system.train_and_dump",
            f"{folder}/rank{rank}.pt {flags} --distributed-rank {rank}",
            {"GLOO_SOCKET_IFNAME": "lo"},
        )
        for rank in range(2)
    ]
    outputs = [finish(rank) for rank in ranks]
    torch.testing.assert_close(
        *(torch.load(folder / f"rank{rank}.pt") for rank in range(2)), atol=0, rtol=0
    )
    return outputs[0]


@pytest.mark.parametrize(
    "model",
    [
        f"{TEACHER_FLAGS} --criterion sequence_policy_gradient --action-value discriminator "
        "--decay-updates 1",
        f"--arch multipass_tiny --criterion multipass_loss {SIZE_FLAGS}",
    ],
    ids=["policy gradient", "multipass"],
)
def test_two_workers_that_decode_while_they_train(model, data, tmp_path):
    output = train_two_workers(data, tmp_path, f"{model} --max-update 4 --max-tokens 100")
    assert len(statistics(output, "train_inner")) == 4


def test_two_workers_stay_equal_and_sum_their_bleu(data, tmp_path):
    flags = f"{EDIT_FLAGS} --max-update 60 --eval-bleu --batch-size-valid 5"
    output = train_two_workers(data, tmp_path, flags)
    bleu = float(statistics(output, "valid")[-1]["valid_bleu"])
    assert bleu > 0
    assert f"BLEU = {bleu:.2f}" in generate(
        data, "--gen-subset valid --scoring sacrebleu", tmp_path / "checkpoint_last.pt"
    )


def test_hydra_builds_the_same_model_as_flags(data, tmp_path):
    config = {
        "common": {"user_dir": fairseq_levt.__path__[0], "cpu": True},
        "task": {"_name": "levt", "data": str(data)},
        "model": {"_name": "levt_tiny", "decoder_layers": 1},
        "criterion": {"_name": "levt_loss"},
        "optimizer": {"_name": "adam"},
        "lr_scheduler": {"_name": "fixed"},
        "optimization": {"max_update": 2, "lr": [0.005]},
        "dataset": {"max_tokens": 400, "num_workers": 0},
        "distributed_training": {"distributed_world_size": 1},
        "checkpoint": {"save_dir": str(tmp_path / "hydra")},
    }
    (tmp_path / "tiny.yaml").write_text("# @package _global_\n" + json.dumps(config))
    hydra = start(
        "fairseq_cli.hydra_train", f"--config-dir {tmp_path} --config-name tiny", cwd=tmp_path
    )
    by_flags = train(
        data, tmp_path / "flags", model="--arch levt_tiny --decoder-layers 1 --criterion levt_loss"
    )
    finish(hydra)
    by_hydra = tmp_path / "hydra" / "checkpoint_last.pt"
    first, second = (
        {name: w.shape for name, w in torch.load(path)["model"].items()}
        for path in (by_hydra, by_flags)
    )
    assert first == second
    assert len(texts(generate(data, path=by_hydra))) == 21


def test_a_killed_distillation_resumes(corpus, data, teacher, tmp_path):
    for language in ("en", "de"):
        (tmp_path / f"train.{language}").write_bytes(
            (corpus / f"train.{language}").read_bytes() * 15
        )
    levt(f"prepare -s en -t de --train {tmp_path}/train --vocab-from {data} --out {tmp_path}/data")
    command = (
        f"distill {tmp_path}/data --teacher {teacher} --beam 1 --max-len-b 20 --out {tmp_path}/out"
    )
    killed = start("fairseq_levt", command)
    wait_for(lambda: any(tmp_path.glob("out.parts-*/0.pt")))
    killed.kill()
    finish(killed, -signal.SIGKILL)
    assert not (tmp_path / "out").exists()
    assert "6045 distilled pairs" in levt(command)


def test_a_mistake_is_one_sentence_with_no_traceback(own_data, tmp_path):
    with (own_data / "dict.de.txt").open("a") as dictionary:
        dictionary.write("extra 1\n")
    flags = f"--finetune-from-model {MODEL} --save-dir {tmp_path}"
    output = finish(
        start("fairseq_cli.train", f"{own_data} {PLUGIN} {EDIT_FLAGS} {TRAIN_FLAGS} {flags}"), 1
    )
    assert output.splitlines()[-1].startswith(
        "fairseq-levt: error: This checkpoint was trained with another dictionary"
    )
    assert "Traceback" not in output


def test_a_bare_clone_builds_once_and_outlives_a_killed_build(data, tmp_path):
    clone = tmp_path / "clone" / "fairseq_levt"
    shutil.copytree(fairseq_levt.__path__[0], clone, ignore=shutil.ignore_patterns("*.so"))
    compiler, calls = tmp_path / "compiler", tmp_path / "calls"
    compiler.write_text(f'#!/bin/sh\necho >> "{calls}"\nexec c++ "$@" -O0\n')
    compiler.chmod(0o755)

    def translate():
        flags = (
            f"{data} --user-dir {clone} --task levt --path {MODEL} --bpe sentencepiece "
            f"--sentencepiece-model {data}/spm.model"
        )
        environment = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "CXX": str(compiler)}
        (tmp_path / "input").write_text("twelve\n")
        return start(
            "fairseq_cli.interactive",
            f"{flags} --cpu --input input",
            environment,
            cwd=tmp_path,
            start_new_session=True,
        )

    killed = translate()
    wait_for(calls.exists)
    os.killpg(killed.pid, signal.SIGKILL)
    finish(killed, -signal.SIGKILL)
    assert [texts(finish(process)) for process in [translate() for _ in range(3)]] == [
        ["zwölf"]
    ] * 3
    assert calls.read_text() == "\n" * 2


def test_a_missing_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(library, "_PACKAGE", tmp_path)
    with pytest.raises(LevtError, match="'no-such-compiler' was not found; install one"):
        library.load_kernels.__wrapped__("cpu")
