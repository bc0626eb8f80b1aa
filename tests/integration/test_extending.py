"""Subclasses of `LevtLoss`, as a user writes them, and the example in examples/extending."""

import collections
from argparse import Namespace

import pytest
import torch
from fairseq import utils
from fairseq.criterions import CRITERION_REGISTRY, register_criterion

from fairseq_levt import LevtError, LevtLoss, LevtLossConfig, TrainingBatch
from fairseq_levt.models.edits import apply
from fairseq_levt.models.levenshtein.config import Head
from fairseq_levt.models.levenshtein.network import LevenshteinNetwork
from fairseq_levt.models.pretrained.network import PretrainedNetwork
from fairseq_levt.plugin.checkpoints.loading import open_data
from fairseq_levt.text.symbols import BOS, EOS, PAD, PLACEHOLDER, UNK
from tests.commands import ROOT, SIZE_FLAGS, fairseq, finish, levt, start, train

EXAMPLE = ROOT / "examples" / "extending"
MODELS = ["", "--paper-roll-in", "--first-pass ctc --policy-share 0.5"]
QUICK = "--disable-validation"


@register_criterion("users_loss", dataclass=LevtLossConfig)
class UsersLoss(LevtLoss):
    """Each test gives this the hooks that it needs."""


@pytest.fixture
def override(monkeypatch):
    return lambda name, hook: monkeypatch.setattr(UsersLoss, name, hook)


@pytest.fixture
def seen(monkeypatch):
    """The batches that each policy has learnt on."""
    batches, states = collections.defaultdict(list), LevenshteinNetwork.states

    def record(network, head, tokens, memory):
        if torch.is_grad_enabled():
            batches[head].append(tokens)
        return states(network, head, tokens, memory)

    monkeypatch.setattr(LevenshteinNetwork, "states", record)
    return batches


def weights(path):
    return torch.load(path, weights_only=True)["model"]


@pytest.mark.parametrize("model", ["", "--first-pass ctc"])
def test_hooks_that_change_nothing_train_as_levt_loss_with_its_defaults(
    model, data, tmp_path, override
):
    for name in ("deletion_roll_in", "insertion_roll_in", "expert"):
        override(name, lambda *arguments, name=name: getattr(LevtLoss, name)(*arguments))
    for criterion in ("levt_loss", "users_loss"):
        fairseq(
            "train",
            f"{data} --task levt --arch levt_tiny {SIZE_FLAGS} {model} --criterion {criterion} "
            f"--max-update 2 --max-tokens 300 --cpu --num-workers 0 --distributed-world-size 1 "
            f"{QUICK} --save-dir {tmp_path / criterion}",
        )
    own, built_in = (weights(path) for path in tmp_path.glob("*/checkpoint_last.pt"))
    torch.testing.assert_close(own, built_in, atol=0, rtol=0)


@pytest.mark.parametrize("model", MODELS)
def test_the_policies_learn_on_what_the_roll_ins_return(model, data, tmp_path, override, seen):
    batches = []

    def three_unknown_tokens(self, sentences, batch):
        batches.append(batch)
        return sentences.new_tensor([BOS, UNK, UNK, UNK, EOS]).expand(len(sentences), -1)

    override("deletion_roll_in", three_unknown_tokens)
    override("insertion_roll_in", lambda self, kept, batch: kept & False)
    alone = "" if model else "--roll-in-own-output 0 --glancing 0"
    train(data, tmp_path, f"--criterion users_loss {model} {alone} {QUICK}")

    assert [batch.updates for batch in batches] == [0, 1]
    for batch, *inputs in zip(batches, *(seen[head] for head in Head), strict=True):
        deletion, placeholder, token = inputs
        assert deletion.tolist() == [[BOS, UNK, UNK, UNK, EOS]] * len(batch.sources)
        assert placeholder.tolist() == [[BOS, EOS]] * len(batch.sources)
        assert token.equal(batch.targets.masked_fill(apply.is_word(batch.targets), PLACEHOLDER))
        assert (batch.sources[:, 0] == BOS).all()


@pytest.mark.parametrize("model", MODELS)
def test_the_expert_gives_the_labels(model, data, tmp_path, override, logged):
    def delete_everything(self, sentences, batch):
        alignment = LevtLoss.expert(self, sentences, batch)
        return alignment.masked_fill(apply.is_word(sentences), -1)

    # The default expert would keep every token of these sentences.
    override("deletion_roll_in", lambda self, sentences, batch: batch.targets)
    override("expert", delete_everything)
    path = train(data, tmp_path, f"--criterion users_loss {model} --max-update 12 {QUICK}")
    assert float(logged("train_inner")[-1]["deletion_accuracy"]) == 1
    override("expert", LevtLoss.expert)
    flags = f"--criterion users_loss {model} --finetune-from-model {path} --max-update 1 {QUICK}"
    train(data, tmp_path / "default", flags)
    assert float(logged("train_inner")[-1]["deletion_accuracy"]) == 0


def with_first_word(sentences, value):
    sentences[:, 1] = value
    return sentences


@pytest.mark.parametrize(
    ("name", "hook", "message"),
    [
        ("deletion_roll_in", lambda s, b: None, "tensor of shape .*, not NoneType"),
        ("deletion_roll_in", lambda s, b: s[1:], "tensor of shape"),
        ("deletion_roll_in", lambda s, b: s[:, 1:], "rows of <s>, tokens, </s> and then padding"),
        ("deletion_roll_in", lambda s, b: with_first_word(s, PAD), "rows of <s>"),
        ("deletion_roll_in", lambda s, b: s.masked_fill(s > UNK, 10**6), "tokens from 0 to"),
        ("insertion_roll_in", lambda kept, b: kept.long(), "torch.bool .*, not torch.int64"),
        ("expert", lambda s, b: torch.full_like(s, -1), "the target's <s> and </s>"),
        ("expert", lambda s, b: (s == EOS) * (apply.lengths(b.targets)[:, None] - 1), "increasing"),
    ],
)
def test_a_bad_result_names_its_hook(name, hook, message, data, tmp_path, override):
    override(name, lambda self, *arguments: hook(*arguments))
    with pytest.raises(LevtError, match=f"UsersLoss.{name} must return .*{message}"):
        train(data, tmp_path, "--criterion users_loss")


def test_a_subclass_without_the_dataclass_is_told_so(data, tmp_path):
    register_criterion("bare_loss")(type("BareLoss", (LevtLoss,), {}))
    with pytest.raises(LevtError, match=r"dataclass=fairseq_levt\.LevtLossConfig"):
        train(data, tmp_path, "--criterion bare_loss")


def test_a_pretrained_editor_refuses_hooks(data, override):
    override("expert", lambda self, sentences, batch: sentences)
    criterion = UsersLoss(LevtLossConfig(), open_data(data, None))
    with pytest.raises(LevtError, match=r"UsersLoss\.expert does not apply to levt_pretrained"):
        criterion.check_model(Namespace(network=PretrainedNetwork.__new__(PretrainedNetwork)))


def test_the_examples_expert_deletes_a_whole_word_for_one_wrong_piece(data):
    utils.import_user_module(Namespace(user_dir=str(EXAMPLE)))
    task = open_data(data, None)
    symbols = list(enumerate(task.target_dictionary.symbols))[UNK + 1 :]
    first, second, *_ = (token for token, symbol in symbols if symbol.startswith("▁"))
    right, wrong, *_ = (token for token, symbol in symbols if not symbol.startswith("▁"))
    targets = apply.sentences([[first, right, second]] * 2, "cpu")
    sentences = apply.sentences([[first, wrong, second], [wrong, second]], "cpu")
    criterion = CRITERION_REGISTRY["whole_word_loss"](LevtLossConfig(), task)
    alignment = criterion.expert(sentences, TrainingBatch(targets, targets))
    assert alignment.tolist() == [[0, -1, -1, 3, 4], [0, -1, 3, 4, -1]]


@pytest.mark.parametrize("model", ["--paper-roll-in", "--first-pass ctc"])
def test_the_example_hides_whole_words(model, corpus, tmp_path, seen):
    data = tmp_path / "data"  # So few pieces that many words take several.
    levt(f"prepare -s en -t de --train {corpus}/train --vocab-size 320 --out {data}")
    utils.import_user_module(Namespace(user_dir=str(EXAMPLE)))
    vocabulary = open_data(data, None).target_dictionary.vocabulary
    words = set((corpus / "train.de").read_text("utf-8").split())

    def broken_words(criterion):
        seen.clear()
        train(data, tmp_path / criterion, f"--criterion {criterion} {model} {QUICK}")
        rows = (row for batch in seen[Head.PLACEHOLDER] for row in batch.tolist())
        return {word for row in rows for word in vocabulary.text(row).split()} - words

    assert broken_words("levt_loss")
    assert not broken_words("whole_word_loss")


def test_the_example_trains_from_its_user_dir_and_its_model_works_without_it(data, tmp_path):
    assert len((EXAMPLE / "whole_words.py").read_text("utf-8").splitlines()) < 60
    flags = (
        f"{data} --user-dir {EXAMPLE} --task levt --arch levt_tiny --first-pass ctc {SIZE_FLAGS} "
        f"--criterion whole_word_loss --whole-word-rate 0.5 --max-update 1 --max-tokens 300 --cpu "
        f"--num-workers 0 --distributed-world-size 1 --save-dir {tmp_path}"
    )
    finish(start("fairseq_cli.train", flags))
    path = tmp_path / "checkpoint_last.pt"
    settings = torch.load(path, weights_only=True)["cfg"]["criterion"]
    assert (settings["whole_word_rate"], settings["candidates"]) == (0.5, 512)
    output = finish(start("fairseq_levt", f"export {path} --data {data} --out {tmp_path / 'out'}"))
    assert "Wrote" in output
