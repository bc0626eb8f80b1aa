"""Training and decoding on a GPU, through fairseq's commands."""

import math

import pytest
import torch

from fairseq_levt.decoding import graphs
from tests.commands import EDIT_FLAGS, PLUGIN, TEACHER_FLAGS, fairseq, texts
from tests.integration import test_exposure, test_fertility, test_insertion, test_multipass
from tests.integration.test_train import BY_BLEU
from tests.networks import decode, network
from tests.unit.test_fast_paths import assert_same, batch, decoder

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
COMMON = (
    "--optimizer adam --lr 0.005 --max-tokens 400 --log-format json --distributed-world-size 1 "
    "--num-workers 0 --no-epoch-checkpoints --lr-scheduler fixed --clip-norm 0"
)
FP16 = "--fp16 --fp16-init-scale 1"
OTHERS = [
    f"{EDIT_FLAGS} --first-pass ctc",
    test_insertion.FLAGS,
    f"{test_fertility.FLAGS} --copying uniform",
    test_multipass.FLAGS,
    f"{EDIT_FLAGS} --criterion levt_reward",
    f"{test_exposure.RNN_FLAGS} --criterion beam_search_optimization",
    *(f"{TEACHER_FLAGS} --criterion {criterion}" for criterion in test_exposure.CRITERIA),
]


def generated(data, folder, flags):
    path = folder / "checkpoint_last.pt"
    return texts(
        fairseq("generate", f"{data} {PLUGIN} --path {path} --max-len-b 20 --num-workers 0 {flags}")
    )


@pytest.mark.parametrize("flag", ["", FP16, "--bf16", "--amp"])
def test_the_levenshtein_transformer_learns(flag, data, tmp_path, logged):
    flags = f"{EDIT_FLAGS} {COMMON} --max-update 60 {BY_BLEU} {flag}"
    fairseq("train", f"{data} {PLUGIN} {flags} --save-dir {tmp_path}")
    assert float(logged("train")[-1]["train_loss"]) < 0.8 * float(logged("train")[0]["train_loss"])
    assert len(generated(data, tmp_path, flag.removeprefix("--amp"))) == 21


@pytest.mark.parametrize("flag", [FP16, "--amp"])
@pytest.mark.parametrize("model", OTHERS, ids=range(len(OTHERS)))
def test_every_other_family_and_criterion_trains(model, flag, data, tmp_path, logged):
    fairseq(
        "train", f"{data} {PLUGIN} {model} {COMMON} --max-update 3 {flag} --save-dir {tmp_path}"
    )
    (epoch,) = logged("train")[-1:]
    assert math.isfinite(float(epoch["train_loss"])) and float(epoch["train_gnorm"]) > 0
    assert len(generated(data, tmp_path, "--fp16")) == 21


def test_more_shapes_than_graphs_leave_the_earlier_graphs_right(monkeypatch):
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 2)
    built = network(ctc=True).cuda()
    graphed, plain = decoder(built, cuda_graphs=True), decoder(built, cuda_graphs=False)
    for size in (1, 2, 3, 6, 12, 1, 2):
        source, requests = batch(size, size)
        assert_same(*(decode(each, source.cuda(), requests) for each in (graphed, plain)))


def test_half_precision_attention_never_takes_cudnn():
    built, (source, _) = network(stack={"width": 192}).cuda().half(), batch()
    with torch.profiler.profile() as profile:
        built.encode(source.cuda())
    names = [event.key for event in profile.key_averages() if "scaled_dot_product" in event.key]
    assert names
    assert not any("cudnn" in name for name in names)
