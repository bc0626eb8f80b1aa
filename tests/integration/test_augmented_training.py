"""Terms and matches are added in the data loader's workers, the same way in any run."""

import os
import pickle
import random
import shutil

import pytest
import torch

from fairseq_levt.cli.numbers import write_corpus
from fairseq_levt.plugin.data import augmentation
from fairseq_levt.plugin.task import LevtTask
from tests.commands import STORED, levt, train

FLAGS = "--learn-terms --learn-matches --max-tokens 1000 --disable-validation"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Two folders with different text. Each has a few batches."""
    parent = tmp_path_factory.mktemp("augmented")
    write_corpus(parent, {"first": 400, "second": 400})
    for name in ("first", "second"):
        flags = f"--matches --vocab-from {STORED / 'data'} --out {parent / name}"
        levt(f"prepare -s en -t de --train {parent / name} {flags}")
    return parent / "first", parent / "second"


@pytest.fixture
def batches(monkeypatch):
    """The batches that training has seen."""
    seen, train_step = [], LevtTask.train_step

    def record(task, sample, *arguments, **settings):
        seen.append((task, sample))
        return train_step(task, sample, *arguments, **settings)

    monkeypatch.setattr(LevtTask, "train_step", record)
    return seen


@pytest.mark.parametrize("count", [1, 2])
def test_a_resumed_run_with_other_workers_has_the_same_losses(count, folders, tmp_path, logged):
    data = os.pathsep.join(map(str, folders[:count]))
    flags = f"{FLAGS} --max-update 12 --save-interval-updates 1"
    train(data, tmp_path / "whole", flags)
    (tmp_path / "resumed").mkdir()
    second_epoch = min((tmp_path / "whole").glob("checkpoint_2_*.pt"), key=os.path.getmtime)
    shutil.copy(second_epoch, tmp_path / "resumed" / "checkpoint_last.pt")
    train(data, tmp_path / "resumed", f"{flags} --num-workers 2 --data-buffer-size 0")
    losses = [step["loss"] for step in logged("train_inner")]
    assert len(losses) > 15
    assert losses[12:] == losses[24 - len(losses) : 12]


def test_workers_augment_each_epoch_differently(folders, tmp_path, batches, monkeypatch):
    augment = augmentation.BatchAugmentation.__call__
    monkeypatch.setattr(
        augmentation.BatchAugmentation, "__call__", lambda *a: augment(*a) | {"by": os.getpid()}
    )
    train(folders[0], tmp_path, f"{FLAGS} --max-update 0 --max-epoch 2 --num-workers 1")
    samples = [sample for _, sample in batches]
    assert all(sample["augmented"]["by"] != os.getpid() for sample in samples)
    first, second = (s["augmented"] for s in samples if s["id"].equal(samples[0]["id"]))
    assert not first["draft"].equal(second["draft"])

    own = batches[0][0].augmentation
    spawned = pickle.loads(pickle.dumps(own))
    torch.testing.assert_close(*(each(samples[0], random.Random(0)) for each in (own, spawned)))


def test_words_are_aligned_once_for_all_folders(folders, tmp_path, monkeypatch):
    aligner, calls = augmentation.WordAligner, []
    monkeypatch.setattr(augmentation, "WordAligner", lambda *a: calls.append(1) or aligner(*a))
    train(os.pathsep.join(map(str, folders)), tmp_path, f"{FLAGS} --max-update 0 --max-epoch 3")
    assert len(calls) == 1
