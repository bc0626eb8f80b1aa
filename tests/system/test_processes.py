"""Real processes: kills, Hydra, and a clone that was never built."""

import json
import os
import shutil
import signal
import time

import pytest
import torch

import fairseq_levt
from fairseq_levt import LevtError
from fairseq_levt.ops import build, library
from tests.commands import (
    EDIT_FLAGS,
    MODEL,
    PLUGIN,
    TRAIN_FLAGS,
    finish,
    generate,
    levt,
    start,
    statistics,
    texts,
    train,
)  # fmt: skip


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_killed_run_resumes_to_the_same_losses(start_warm, data, tmp_path):
    def run(name):
        flags = (
            "--max-update 40 --save-interval-updates 7 --draft-lang mt "
            f"--save-dir {tmp_path / name}"
        )
        return start_warm(
            "fairseq_cli.train", f"{data} {PLUGIN} {EDIT_FLAGS} {TRAIN_FLAGS} {flags}"
        )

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


def test_a_killed_distillation_resumes(start_warm, corpus, data, teacher, tmp_path):
    for language in ("en", "de"):
        (tmp_path / f"train.{language}").write_bytes(
            (corpus / f"train.{language}").read_bytes() * 15
        )
    levt(f"prepare -s en -t de --train {tmp_path}/train --vocab-from {data} --out {tmp_path}/data")
    command = (
        f"distill {tmp_path}/data --teacher {teacher} --beam 1 --max-len-b 20 --out {tmp_path}/out"
    )
    killed = start_warm("fairseq_levt", command)
    wait_for(lambda: any(tmp_path.glob("out.parts-*/0.json")))
    killed.kill()
    finish(killed, -signal.SIGKILL)
    assert not (tmp_path / "out").exists()
    assert "6045 distilled pairs" in levt(command)


def test_a_mistake_is_one_sentence_with_no_traceback(own_data, tmp_path):
    first = train(own_data, tmp_path / "first")
    with (own_data / "dict.de.txt").open("a") as dictionary:
        dictionary.write("extra 1\n")
    flags = f"--finetune-from-model {first} --save-dir {tmp_path}"
    output = finish(
        start("fairseq_cli.train", f"{own_data} {PLUGIN} {EDIT_FLAGS} {TRAIN_FLAGS} {flags}"), 1
    )
    assert output.splitlines()[-1].startswith(
        "fairseq-levt: error: This checkpoint was trained with another dictionary"
    )
    assert "Traceback" not in output


@pytest.mark.slow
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


def fake_nvcc(folder, release):
    (folder / "bin").mkdir(parents=True)
    (folder / "bin" / "nvcc").write_text(f"#!/bin/sh\necho 'tools, release {release}, V1'\n")
    (folder / "bin" / "nvcc").chmod(0o755)
    return str(folder)


def test_nvcc_must_suit_torch_and_gets_the_chosen_compiler(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    monkeypatch.setenv("CXX", "ccache g++-12 -pipe")
    monkeypatch.setenv("CUDA_HOME", fake_nvcc(tmp_path / "new", "13.0"))
    with pytest.raises(build.BuildError, match=r"is of CUDA 13, but this torch is for CUDA 12\.8"):
        build.compile_command("cuda")
    monkeypatch.setenv("CUDA_HOME", fake_nvcc(tmp_path / "old", "12.4"))
    assert build.compile_command("cuda")[:3] == [f"{tmp_path}/old/bin/nvcc", "-ccbin", "g++-12"]


def test_headers_are_sought_where_torch_says(monkeypatch):
    monkeypatch.setattr("torch.utils.cpp_extension.include_paths", lambda: ["/conda/include"])
    assert "-I/conda/include" in build.compile_command("cpu")


def test_fairseqs_commands_count_cut_outputs_once_and_print_no_warnings_of_others(data):
    flags = f"{data} {PLUGIN} --path {MODEL} --cpu --max-len-b 2 --num-workers 0 --batch-size 4"
    output = finish(start("fairseq_cli.generate", flags))
    assert output.count("of the outputs may be cut") == 1
    assert "Warning:" not in output


def test_a_missing_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(library, "_PACKAGE", tmp_path)
    with pytest.raises(LevtError, match="'no-such-compiler' was not found; install one"):
        library.load_kernels.__wrapped__("cpu")
