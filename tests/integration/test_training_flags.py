"""fairseq's other training flags work or are refused by name, and no setting differs silently."""

import importlib.util

import pytest
import torch
from fairseq import checkpoint_utils
from fairseq.tasks import FairseqTask
from fairseq.utils import apply_to_sample

from fairseq_levt import LevtError
from fairseq_levt.plugin.checkpoints.loading import load_model
from tests.commands import (
    EDIT_FLAGS,
    MODEL,
    TEACHER_FLAGS,
    assert_trains,
    fairseq,
    generate,
    levt,
    texts,
    train,
)
from tests.integration import test_exposure, test_fertility, test_insertion, test_multipass

FERTILITY = f"{test_fertility.FLAGS} --copying uniform"
CRITERIA = [
    EDIT_FLAGS,
    f"{EDIT_FLAGS} --first-pass ctc",
    f"{EDIT_FLAGS} --criterion levt_reward",
    f"{EDIT_FLAGS} --criterion levt_reward --first-pass ctc",
    test_insertion.FLAGS,
    FERTILITY,
    test_multipass.FLAGS,
    *(f"{TEACHER_FLAGS} --criterion {criterion}" for criterion in test_exposure.CRITERIA),
]


@pytest.mark.parametrize("model", CRITERIA, ids=range(len(CRITERIA)))
def test_under_autocast_every_parameter_gets_a_gradient(model, data, tmp_path, monkeypatch, device):
    class Checked(Exception):
        pass

    def train_step(task, sample, model, criterion, *_, **__):
        if hasattr(criterion, "follow_update"):
            criterion.follow_update(5)
        model, criterion = model.train().to(device), criterion.to(device)
        with torch.autocast(device.type, torch.bfloat16):
            # torch 2.10 would reuse, for training, the copies that a roll-in cast without gradient.
            cached = []
            for module in model.modules():
                module.register_forward_pre_hook(
                    lambda *_: cached.append(
                        torch.is_autocast_cache_enabled() and not torch.is_grad_enabled()
                    )
                )
            loss, _, _ = criterion(model, apply_to_sample(lambda t: t.to(device), sample))
        loss.backward()
        assert not any(cached)
        idle = getattr(model, "_ddp_params_and_buffers_to_ignore", [])  # the official fairseq's
        assert [name for name, p in model.named_parameters() if p.grad is None] == idle
        raise Checked

    monkeypatch.setattr(FairseqTask, "train_step", train_step)
    monkeypatch.setattr("fairseq_levt.plugin.patches.tell_criteria_the_update", lambda: None)
    with pytest.raises(Checked):
        train(data, tmp_path, "--max-tokens 100", model)


@pytest.mark.parametrize("flags", ["", "--ema-fp32"])
def test_the_moving_average_is_exact_resumes_and_decodes(flags, data, tmp_path):
    start = train(data, tmp_path / "start")
    flags += f" --store-ema --ema-decay 0.75 --finetune-from-model {start}"
    expected = torch.load(start)["model"]["network.embedding.weight"]
    for updates in (1, 2):
        path = train(data, tmp_path / "run", f"{flags} --max-update {updates}")
        expected = 0.75 * expected + 0.25 * torch.load(path)["model"]["network.embedding.weight"]
    levt(f"average {path} --ema --out {tmp_path / 'ema.pt'}")
    averaged = torch.load(tmp_path / "ema.pt")["model"]
    torch.testing.assert_close(averaged["network.token_head.weight"], expected)
    assert any(texts(generate(data, "--max-len-b 5", tmp_path / "ema.pt")))
    with pytest.raises(LevtError, match="no moving average"):
        levt(f"average {start} --ema --out {tmp_path / 'none.pt'}")


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        (TEACHER_FLAGS, "--bf16"),
        (EDIT_FLAGS, "--first-pass ctc --bf16 --draft-lang mt"),
        (EDIT_FLAGS, "--first-pass ctc --fp16 --fp16-init-scale 1 --fp16-no-flatten-grads"),
        (EDIT_FLAGS, "--memory-efficient-fp16 --fp16-init-scale 1"),
    ],
    ids=range(4),
)
def test_half_precision(model, flags, data, tmp_path, logged):
    assert_trains(data, tmp_path, f"{flags} --max-tokens 100 --disable-validation", model, logged)


@pytest.mark.parametrize("kind", ["raw", "lazy", "cached"])
def test_every_dataset_format_gives_the_same_run_with_drafts(kind, corpus, tmp_path):
    def trained(name):
        data, flags = tmp_path / name, f"--dataset-impl {name}"
        common = f"{flags} --trainpref {corpus}/valid --validpref {corpus}/valid"
        fairseq("preprocess", f"-s en -t de {common} --joined-dictionary --destdir {data}")
        words = f"--srcdict {data}/dict.de.txt --only-source"
        fairseq(
            "preprocess", f"-s mt -t de {common} {words} --destdir {tmp_path / 'drafts' / name}"
        )
        for path in (tmp_path / "drafts" / name).glob("*.mt-de.mt*"):
            path.rename(data / path.name.replace("mt-de", "en-de"))
        return torch.load(train(data, data / "run", f"{flags} --draft-lang mt"))["model"]

    torch.testing.assert_close(trained(kind), trained("mmap"))


@pytest.mark.parametrize(
    "flags",
    [
        "--fp16",
        "--ddp-backend fully_sharded",
        "--model-parallel-size 2",
        "--quantization-config-path x",
        "--first-pass-layers 1",
        "--roll-in-first-pass 0.1",
        "--paper-roll-in --first-pass ctc",
    ],
)
def test_refused_by_name(flags, data, tmp_path):
    with pytest.raises(LevtError, match=flags.split()[0]):
        train(data, tmp_path, flags)


def test_tensorboard_gets_the_losses_or_is_named(data, tmp_path):
    flags = f"--tensorboard-logdir {tmp_path / 'board'}"
    if any(map(importlib.util.find_spec, ("tensorboard", "tensorboardX"))):
        train(data, tmp_path, flags)
        logs = (tmp_path / "board" / "train_inner").iterdir()
        assert any(b"deletion_loss" in log.read_bytes() for log in logs)
    else:
        with pytest.raises(LevtError, match="--tensorboard-logdir needs TensorBoard"):
            train(data, tmp_path, flags)


@pytest.mark.parametrize(
    ("model", "before", "message"),
    [
        (EDIT_FLAGS, "--no-end-positions", "--no-end-positions is set there and not set here"),
        (EDIT_FLAGS, "--decoder-attention-heads 4", "--decoder-attention-heads is 4 there and 2"),
        (EDIT_FLAGS, "--early-exit 1,1,2", "--early-exit is 1,1,2 there and 2,2,2 here"),
        (EDIT_FLAGS, "--first-pass ctc", "--first-pass is ctc there and not set here"),
        (EDIT_FLAGS, "--no-share-embeddings", "this model ties them"),
        (test_insertion.FLAGS, "--finalization sequence", "--finalization is sequence"),
        (FERTILITY, "--encoder-from TEACHER --encoder-normalize-after", "--encoder-from is set"),
        (test_multipass.FLAGS, "--activation-fn gelu", "--activation-fn is gelu"),
        (TEACHER_FLAGS, "--encoder-attention-heads 4", "--encoder-attention-heads is 4"),
    ],
    ids=range(9),
)
def test_no_setting_differs_silently(model, before, message, data, teacher, tmp_path):
    quick = "--max-update 1 --disable-validation"
    path = train(data, tmp_path, f"{quick} {before.replace('TEACHER', str(teacher))}", model)
    with pytest.raises(Exception) as refusal:
        train(data, tmp_path / "tuned", f"{quick} --finetune-from-model {path}", model)
    assert message in f"{refusal.value} {refusal.value.__context__}"


def test_dropout_may_change_and_a_default_may_be_spelt_out(data, tmp_path):
    first = train(data, tmp_path / "first")
    flags = f"--finetune-from-model {first} --dropout 0.3 --early-exit 2,2,2 --share-all-embeddings"
    levt(f"average {first} {train(data, tmp_path / 'second', flags)} --out {tmp_path / 'mean.pt'}")
    other = train(data, tmp_path / "other", "--activation-fn gelu")
    with pytest.raises(LevtError, match="--activation-fn is gelu"):
        levt(f"average {first} {other} --out {tmp_path / 'mixed.pt'}")


def bleu_of(logged):
    return float(logged("valid")[-1]["valid_bleu"])


def test_eval_bleu_scores_the_student_and_not_its_teacher(data, teacher, tmp_path, logged):
    flags = f"--reverse-kl-teacher {teacher} --eval-bleu --max-update 1"
    path = train(data, tmp_path, flags, FERTILITY)
    own = generate(data, "--gen-subset valid --scoring sacrebleu", path)
    assert f"BLEU = {bleu_of(logged):.2f}" in own


def test_eval_bleu_scores_words_whatever_remove_bpe_says(data, tmp_path, logged):
    stored = checkpoint_utils.load_checkpoint_to_cpu(MODEL)["cfg"].model
    sizes = " ".join(
        f"--{side}-{name} {getattr(stored, f'{side}_{name}'.replace('-', '_'))}"
        for side in ("encoder", "decoder")
        for name in ("embed-dim", "ffn-embed-dim", "attention-heads")
    )
    flags = f"{sizes} --finetune-from-model {MODEL} --lr 0.01 --eval-bleu"
    scores = []
    for number, extra in enumerate(["", "--eval-bleu-remove-bpe"]):
        train(data, tmp_path / str(number), f"{flags} {extra}")
        scores.append(bleu_of(logged))
    assert 0 < scores[0] == scores[1] < 100
    with pytest.raises(LevtError, match="--iter-decode-max-iter 0 would leave it empty"):
        train(data, tmp_path, f"""{flags} --eval-bleu-args '{{"iter_decode_max_iter": 0}}'""")


@pytest.mark.parametrize("name", ["multipass", "teacher"])
def test_a_checkpoint_of_fairseqs_layers_opens_under_either_fairseq(name, data, teacher, tmp_path):
    """The official release stores two kinds of idle weights that the later code lacks."""
    path = teacher if name == "teacher" else MODEL.with_name("multipass.pt")
    state = torch.load(path)
    prefix = "encoder." if name == "teacher" else "encoder.stock."
    idle = {f"{prefix}layers.0.in_proj_weight", "decoder.embed_positions._float_tensor"}
    state["model"] = {k: v for k, v in state["model"].items() if k not in idle} | {
        key: torch.zeros(1) for key in idle - state["model"].keys()
    }
    torch.save(state, tmp_path / "other.pt")
    models = (
        load_model(each, data, torch.device("cpu"))[1] for each in (path, tmp_path / "other.pt")
    )
    torch.testing.assert_close(*(model.decoder.layers.state_dict() for model in models))
