"""Training calls a user's heads and extra losses, and reports what does not learn."""

from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from fairseq.criterions import register_criterion
from torch import nn

from fairseq_levt import (
    LevtError,
    LevtLoss,
    LevtLossConfig,
    LevtModel,
    LevtModelConfig,
    register_levt_model,
)
from fairseq_levt.models.layers.heads import linear_weight
from fairseq_levt.plugin.flags import flag
from tests.commands import SIZE_FLAGS, train
from tests.training_effects import weights

HEADS = ("deletion_head", "placeholder_head", "token_head")
OWN = f"--arch gained_tiny --criterion levt_loss {SIZE_FLAGS} --disable-validation"
IDLE = "got no gradient"


class Gained(nn.Linear):
    """It starts equal to the head that it replaces, and still has a `weight` to read by mistake."""

    def __init__(self, head):
        super().__init__(head.in_features, head.out_features, bias=False, device="meta")
        self.weight, self.gain = head.weight, nn.Parameter(torch.ones(()))

    def forward(self, states):
        return self.gain * super().forward(states)


@dataclass
class GainedConfig(LevtModelConfig):
    length_head: bool = flag(False, "add a head that predicts the target's length")


@register_levt_model("gained", dataclass=GainedConfig)
class GainedModel(LevtModel):
    @classmethod
    def build_network(cls, config, flags):
        network = super().build_network(config, flags)
        for name in HEADS:
            setattr(network, name, Gained(getattr(network, name)))
        if flags.length_head:
            network.length_head = nn.Linear(config.encoder.width, 100, bias=False)
            nn.init.zeros_(network.length_head.weight)
        return network


@register_criterion("tested_length_loss", dataclass=LevtLossConfig)
class UsersLengthLoss(LevtLoss):
    def extra_losses(self, network, encoded, batch):
        logits = network.length_head(encoded.states.sum(1))
        return {"length_loss": F.cross_entropy(logits, (batch.targets > 2).sum(1), reduction="sum")}


@pytest.mark.parametrize(
    "flags",
    ["", "--paper-roll-in", "--first-pass ctc --candidates 0", "--criterion levt_reward"],
)
def test_every_head_is_called_and_gives_the_fused_loss(flags, data, tmp_path, logged, caplog):
    trained = weights(train(data, tmp_path / "own", flags, OWN))
    assert all(trained[f"network.{name}.gain"] != 1 for name in HEADS)
    assert IDLE not in caplog.text
    train(data, tmp_path / "plain", f"{flags} --max-update 1 --disable-validation")
    own, _, plain = logged("train_inner")
    for key in (key for key in plain if key.endswith(("loss", "accuracy"))):
        assert float(own[key]) == pytest.approx(float(plain[key]), abs=0.002), key


def test_a_hook_makes_a_head_one_that_must_be_called():
    head = nn.Linear(3, 2, bias=False)
    assert linear_weight(head) is head.weight
    head.register_forward_hook(lambda *_: None)
    assert linear_weight(head) is None
    assert linear_weight(nn.Linear(3, 2)) is None


def test_a_changed_token_head_says_that_it_is_not_sampled(data, tmp_path, caplog):
    train(data, tmp_path, "--first-pass ctc --candidates 20 --max-update 1", OWN)
    assert "--candidates is not used" in caplog.text


def test_an_extra_loss_trains_its_head_which_is_reported_without_it(data, tmp_path, logged, caplog):
    path = train(data, tmp_path / "used", "--length-head --criterion tested_length_loss", OWN)
    assert weights(path)["network.length_head.weight"].any()
    assert float(logged("train_inner")[0]["length_loss"]) > 0
    assert IDLE not in caplog.text
    train(data, tmp_path / "idle", "--length-head", OWN)
    assert f"{IDLE} in the first update: network.length_head.weight." in caplog.text


@pytest.mark.parametrize(
    ("losses", "message"),
    [({"mine": torch.ones(2)}, "scalar tensor"), ({"token_loss": torch.ones(())}, "rename it")],
)
def test_a_bad_extra_loss_is_named(losses, message, data, tmp_path, monkeypatch):
    monkeypatch.setattr(UsersLengthLoss, "extra_losses", lambda *_: losses)
    with pytest.raises(LevtError, match=rf"LengthLoss\.extra_losses .*{message}"):
        train(data, tmp_path, "--criterion tested_length_loss")


def test_a_changed_model_is_fine_tuned_from_a_plain_one(data, tmp_path, caplog):
    start = train(data, tmp_path / "plain", "--disable-validation")
    flags = f"--finetune-from-model {start} --lr 1e-9"
    tuned = weights(train(data, tmp_path / "own", flags, OWN))
    torch.testing.assert_close({name: tuned[name] for name in weights(start)}, weights(start))
    assert "start anew: network.deletion_head.gain" in caplog.text
    with pytest.raises(LevtError, match="--activation-fn is relu there"):
        train(data, tmp_path / "other", f"{flags} --activation-fn gelu", OWN)
