import os
import shutil

import pytest
import torch
from fairseq.file_io import PathManager

import fairseq_levt
from fairseq_levt import LevtError
from tests.commands import MODEL, STORED, generate, levt, lines_of, rows, texts, train


def test_the_stored_checkpoint_and_data_give_their_stored_output():
    """Never make these files again: users hold files like them. A new format gets a new folder."""
    for flags, expected in (("", "translated.de"), ("--draft-lang mt", "refined.de")):
        assert texts(generate(STORED / "data", flags)) == lines_of(STORED / expected)


@pytest.fixture(params=["generate", "load", "convert", "resume"])
def open_checkpoint(request, data, tmp_path):
    return {
        "generate": lambda path: generate(data, path=path),
        "load": lambda path: fairseq_levt.load(path, data),
        "convert": lambda path: levt(f"convert {path} --out {tmp_path / 'out.pt'}"),
        "resume": lambda path: train(data, tmp_path, f"--restore-file {path}"),
    }[request.param]


@pytest.mark.parametrize("size", [0, 3, 1000, -1000])
def test_a_truncated_checkpoint(size, open_checkpoint, tmp_path):
    (tmp_path / "cut.pt").write_bytes(MODEL.read_bytes()[:size])
    with pytest.raises(LevtError, match=r"cut\.pt is truncated"):
        open_checkpoint(tmp_path / "cut.pt")


def test_a_checkpoint_that_carries_code_is_not_run(open_checkpoint, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(torch.load(MODEL) | {"extra": Trap()}, tmp_path / "trap.pt")
    with pytest.raises(LevtError, match=r"carries code \(posix.mkdir\)"):
        open_checkpoint(tmp_path / "trap.pt")
    assert not (tmp_path / "ran").exists()


def test_a_later_format_is_refused(data, tmp_path):
    state = torch.load(MODEL)
    state["model"]["format_version"] += 1
    torch.save(state, tmp_path / "later.pt")
    with pytest.raises(LevtError, match="upgrade fairseq-levt"):
        fairseq_levt.load(tmp_path / "later.pt", data)


def test_an_interrupted_copy_keeps_the_last_checkpoint(tmp_path, monkeypatch):
    def dies_halfway(source, destination):
        with open(destination, "wb") as file:
            file.write(b"half")
        raise KeyboardInterrupt

    (tmp_path / "last.pt").write_bytes(b"whole")
    monkeypatch.setattr(shutil, "copyfile", dies_halfway)
    with pytest.raises(KeyboardInterrupt):
        PathManager.copy(str(MODEL), str(tmp_path / "last.pt"), overwrite=True)
    assert (tmp_path / "last.pt").read_bytes() == b"whole"


@pytest.mark.parametrize("family", ["insertion", "fertility_nat", "multipass"])
def test_the_stored_checkpoints_of_the_other_families(family):
    output = generate(STORED / "data", "--print-step --max-len-b 20", STORED / f"{family}.pt")
    found = [
        f"{steps}\t{text}" for (steps,), text in zip(rows(output, "I"), texts(output), strict=True)
    ]
    assert found == lines_of(STORED / f"{family}.tsv")
