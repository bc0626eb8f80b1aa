import gc
import importlib.util
import json
import logging
import os
import shutil

import pytest
import torch
from hypothesis import HealthCheck, settings

from fairseq_levt.cli.numbers import write_corpus
from tests.commands import STORED, TEACHER_FLAGS, levt, train

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ["HF_HUB_OFFLINE"] = "1"  # for the processes that tests start
if not torch.cuda.is_available():  # Triton reads this when it is imported.
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_collection_finish():
    gc.freeze()  # Collections would otherwise go through all of torch and fairseq, again and again.


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def offline(request, monkeypatch):
    """A missing model named `a/b` must reach no server. Only a slow test may download one."""
    # A worker of pytest-xdist inherits HF_HUB_OFFLINE, so a slow test must turn it off.
    is_slow = request.node.get_closest_marker("slow") is not None
    if importlib.util.find_spec("huggingface_hub"):  # scripts/check-gpu runs without it.
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", not is_slow)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device(request.param)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """No split is a multiple of 8. Each draft lacks its target's second word."""
    folder = tmp_path_factory.mktemp("corpus")
    write_corpus(folder, {"train": 403, "valid": 13, "test": 21})
    for split in ("train", "valid", "test"):
        rows = [line.split() for line in (folder / f"{split}.de").read_text("utf-8").splitlines()]
        drafts = "".join(" ".join(words[:1] + words[2:]) + "\n" for words in rows)
        (folder / f"{split}.mt").write_text(drafts, "utf-8")
    return folder


@pytest.fixture(scope="session")
def data(corpus, tmp_path_factory):
    """The corpus in the vocabulary of the stored model."""
    folder = tmp_path_factory.mktemp("prepared") / "data"
    splits = " ".join(f"--{split} {corpus / split}" for split in ("train", "valid", "test"))
    levt(f"prepare -s en -t de --draft mt {splits} --vocab-from {STORED / 'data'} --out {folder}")
    return folder


@pytest.fixture(scope="session")
def teacher(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("teacher"), "--max-update 120", model=TEACHER_FLAGS)


@pytest.fixture
def own_data(data, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(data, tmp_path / "own-data")


@pytest.fixture
def logged(caplog):
    """The statistics that training logs under a tag."""
    caplog.set_level(logging.INFO)
    return lambda tag: [
        json.loads(r.message) for r in caplog.records if r.name == tag and r.message.startswith("{")
    ]
