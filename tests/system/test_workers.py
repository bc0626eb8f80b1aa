"""Several workers, each a process of its own."""

import random
import shutil
import socket
import time

import pytest
import torch

from tests.commands import (
    EDIT_FLAGS,
    PLUGIN,
    STORED_PRETRAINED,
    TEACHER_FLAGS,
    TRAIN_FLAGS,
    finish,
    generate,
    statistics,
    train,
)
from tests.integration import test_fertility, test_insertion, test_multipass

FAMILIES = {
    "levenshtein": EDIT_FLAGS,
    "first pass": f"{EDIT_FLAGS} --first-pass ctc",
    "pretrained": "--arch levt_pretrained --criterion levt_loss --draft-lang mt",
    "insertion": test_insertion.FLAGS,
    "fertility": f"{test_fertility.FLAGS} --copying uniform",
    "multipass": test_multipass.FLAGS,
    "policy gradient": f"{TEACHER_FLAGS} --criterion sequence_policy_gradient "
    "--action-value discriminator --decay-updates 1",
}
SMALL = "--max-tokens 100 --disable-validation"


def start_two(start_warm, data, folder, flags):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = (
        f"{data} {PLUGIN} {TRAIN_FLAGS} {flags} --save-dir {folder} "
        f"--distributed-init-method tcp://127.0.0.1:{port} --distributed-world-size 2 "
        "--distributed-no-spawn --distributed-backend gloo"
    )
    return [
        start_warm(
            "tests.system.train_and_dump",
            f"{folder}/rank{rank}.pt {flags} --distributed-rank {rank}",
            {"GLOO_SOCKET_IFNAME": "lo"},
        )
        for rank in range(2)
    ]


def train_two(start_warm, data, folder, flags):
    """Checks that their parameters stay equal, and returns those and the first one's output."""
    outputs = [finish(rank) for rank in start_two(start_warm, data, folder, flags)]
    weights = [torch.load(folder / f"rank{rank}.pt") for rank in range(2)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    return weights[0], outputs[0]


@pytest.mark.slow
@pytest.mark.parametrize("model", FAMILIES.values(), ids=FAMILIES)
def test_every_family_fine_tunes_and_resumes_exactly(start_warm, model, data, tmp_path):
    data = STORED_PRETRAINED / "data" if "levt_pretrained" in model else data
    first = train(data, tmp_path / "first", SMALL, model)
    flags = (
        f"{model} {SMALL} --finetune-from-model {first} --max-update 4 --save-interval-updates 2"
    )
    unbroken, output = train_two(start_warm, data, tmp_path / "unbroken", flags)
    assert len(statistics(output, "train_inner")) == 4
    (tmp_path / "resumed").mkdir()
    shutil.copy(tmp_path / "unbroken/checkpoint_1_2.pt", tmp_path / "resumed/checkpoint_last.pt")
    resumed, output = train_two(start_warm, data, tmp_path / "resumed", flags)
    assert len(statistics(output, "train_inner")) == 2
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)


@pytest.mark.slow
def test_killing_either_worker_at_any_moment_changes_nothing(start_warm, data, tmp_path):
    flags = f"{EDIT_FLAGS} {SMALL} --max-update 60 --save-interval-updates 3"
    unbroken, _ = train_two(start_warm, data, tmp_path / "unbroken", flags)
    draw = random.Random(0)
    for victim in range(2):
        ranks = start_two(start_warm, data, tmp_path / "killed", flags)
        updates = (line for line in ranks[0].stdout if "| train_inner |" in line)
        for _ in range(draw.randrange(5, 15)):
            next(updates)
        time.sleep(draw.random() / 10)
        ranks[victim].kill()
        assert all(rank.communicate(timeout=300) and rank.returncode for rank in ranks)
    resumed, output = train_two(start_warm, data, tmp_path / "killed", flags)
    assert 0 < len(statistics(output, "train_inner")) < 58
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)


def test_two_workers_fine_tune_and_sum_their_bleu(start_warm, data, tmp_path):
    flags = f"{EDIT_FLAGS} --max-update 60 --eval-bleu --batch-size-valid 5"
    flags += f" --ddp-backend legacy_ddp --finetune-from-model {train(data, tmp_path / 'first')}"
    _, output = train_two(start_warm, data, tmp_path, flags)
    bleu = float(statistics(output, "valid")[-1]["valid_bleu"])
    assert bleu > 0
    assert f"BLEU = {bleu:.2f}" in generate(
        data, "--gen-subset valid --scoring sacrebleu", tmp_path / "checkpoint_last.pt"
    )
