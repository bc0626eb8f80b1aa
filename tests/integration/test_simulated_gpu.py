"""Every family trains and decodes with its tensors on a simulated GPU."""

import gc
import weakref

import pytest
import torch

import fairseq_levt
from fairseq_levt import LevtError
from fairseq_levt.models.losses import cross_entropy
from fairseq_levt.plugin.task import LevtTask
from fairseq_levt.translation import devices
from tests.commands import (
    EDIT_FLAGS,
    EXPORTED,
    STORED_PRETRAINED,
    TEACHER_FLAGS,
    assert_trains,
    levt,
    lines_of,
)
from tests.integration.test_exposure import RNN_FLAGS
from tests.integration.test_gpu import OTHERS
from tests.integration.test_pretrained import MODEL as PRETRAINED_FLAGS
from tests.integration.test_pretrained import folder  # noqa: F401
from tests.simulated_gpu import is_on_gpu, put_on_gpu, simulated_gpu

MODEL = EXPORTED / "model"


class Forgetful(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.sum()

    @staticmethod
    def backward(ctx, scale):
        return torch.ones(3, device=scale.device) * torch.ones(3)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: (x * 2).detach().numpy(),
        lambda x: torch.ones(3)[x > 0],
        lambda x: x.gather(0, torch.tensor([0])),
        lambda x: torch.cat([x.cpu(), x.new_zeros(1)]),
        lambda x: Forgetful.apply(x).backward(),
    ],
)
def test_the_simulation_finds_mistakes(mistake):
    with simulated_gpu():
        x = torch.ones(3, device="cuda", requires_grad=True)
        assert x[torch.tensor([0])].is_cuda and (x * torch.tensor(2)).cpu().sum() == 6
        with pytest.raises((RuntimeError, TypeError), match="cuda:0"):
            mistake(x)


@pytest.fixture
def steps_on_gpu(monkeypatch):
    """Run the forward and backward pass of each update on the simulated GPU."""
    train_step = LevtTask.train_step

    def step(task, sample, model, criterion, *args, **kwargs):
        for module in (model, criterion):
            put_on_gpu([*module.parameters(), *module.buffers()])
        with simulated_gpu():
            result = train_step(task, put_on_gpu(sample), model, criterion, *args, **kwargs)
        assert is_on_gpu(result[0])
        return result

    monkeypatch.setattr(LevtTask, "train_step", step)


def assert_decodes_alike(model, sources, drafts=None, **settings):
    expected = fairseq_levt.load(model, device="cpu", **settings).translate(sources, drafts)
    with simulated_gpu():
        translator = fairseq_levt.load(model, device="cuda", **settings)
        found = translator.translate(sources, drafts)
        assert next(translator.model.network.parameters()).is_cuda
    assert [each.text for each in found] == [each.text for each in expected]


@pytest.mark.parametrize(
    "model",
    [EDIT_FLAGS, f"{EDIT_FLAGS} --first-pass ctc --learn-terms", *OTHERS],
    ids=range(len(OTHERS) + 2),
)
def test_a_family_trains_and_decodes(model, data, corpus, tmp_path, logged, steps_on_gpu):
    path = assert_trains(data, tmp_path, "", model, logged)
    if not model.startswith((TEACHER_FLAGS, RNN_FLAGS)):  # fairseq decodes those
        assert_decodes_alike(path, lines_of(corpus / "test.en")[:3], data_dir=data, max_length=20)


def test_a_pretrained_editor_trains(folder, tmp_path, logged, steps_on_gpu):  # noqa: F811
    assert_trains(folder / "data", tmp_path, "--draft-lang mt", PRETRAINED_FLAGS, logged)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (MODEL, {"beam": 3, "glossary": {"two": "zwo"}}),
        (EXPORTED.with_name("exported-v2") / "fast", {"beam": 3}),
        (STORED_PRETRAINED / "exported", {}),
    ],
)
def test_an_exported_model_decodes(model, settings):
    drafts = ["vierzig" if model.name == "exported" else None, "sieben acht"]
    assert_decodes_alike(model, ["forty <b>two</b>", "seven"], drafts, **settings)


@pytest.mark.parametrize(
    ("settings", "sentences", "is_graphed"),
    [
        ({}, 8, True),
        ({}, 9, False),
        ({"cuda_graphs": True}, 9, True),
        ({"cuda_graphs": False}, 1, False),
        ({"plain_decoder": True}, 1, False),
    ],
)
def test_small_batches_replay_graphs(settings, sentences, is_graphed):
    with simulated_gpu():
        translator = fairseq_levt.load(MODEL, device="cuda", max_iterations=1, **settings)
        translator.translate(["seven"] * sentences)
    backend = translator.decoder.backend
    assert bool(backend.graphed and backend.graphed.iterations.graphs) == is_graphed
    assert backend.batch_tokens == 32768


def test_graphs_cannot_be_asked_of_a_cpu():
    with pytest.raises(LevtError, match="--cuda-graphs needs a GPU"):
        fairseq_levt.load(MODEL, device="cpu", cuda_graphs=True)


@pytest.mark.parametrize(
    ("settings", "chosen"),
    [
        ({"threads": 64}, "CPU"),
        ({"threads": 1}, "GPU"),
        ({"threads": 1, "int8": True}, "CPU"),
        ({"threads": 64, "cuda_graphs": True}, "GPU"),
    ],
)
def test_load_chooses_the_faster_device_and_says_which(settings, chosen, monkeypatch, caplog):
    monkeypatch.setattr(devices, "_may_have_gpu", lambda: True)
    monkeypatch.setattr(devices, "_BYTES_FOR_A_CORE", 50_000)
    monkeypatch.setattr(torch, "set_num_threads", lambda threads: None)
    with simulated_gpu(), caplog.at_level("INFO"):
        backend = fairseq_levt.load(MODEL, **settings).decoder.backend
    assert backend.is_native == (chosen == "CPU")
    assert f"Decoding on the {chosen}" in caplog.text


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a machine without a GPU")
def test_a_missing_gpu_is_named():
    with pytest.raises(LevtError, match="torch finds no GPU"):
        levt(f"translate {MODEL} --gpu")


def test_a_translator_is_freed_without_the_collector():
    """Otherwise it would hold its share of a GPU's memory for longer."""
    translator = fairseq_levt.load(MODEL, plain_decoder=True)
    translator.translate(["one"])
    backend = weakref.ref(translator.decoder.backend)
    gc.disable()
    try:
        del translator
        assert backend() is None
    finally:
        gc.enable()


def test_many_rows_in_half_precision_have_a_finite_gradient():
    states, labels = torch.full((32768, 2), 8.0).half(), torch.zeros(32768, dtype=torch.long)
    weight = torch.zeros(2, 2, dtype=torch.half, requires_grad=True)
    (cross_entropy.predict(states, weight, labels).loss / 1024).backward()
    assert weight.grad.tolist() == [[-128, -128], [128, 128]]
