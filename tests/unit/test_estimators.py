"""On a vocabulary small enough to enumerate, each sampled gradient is the exact one on average."""

import collections
import itertools
import math
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F

from fairseq_levt.models.edits import apply
from fairseq_levt.models.exposure_bias import roll_in
from fairseq_levt.models.exposure_bias.action_values import (
    ByCritic,
    ByDiscriminator,
    Samples,
    by_metric,
)
from fairseq_levt.models.exposure_bias.beam_margin import BeamMargin
from fairseq_levt.models.exposure_bias.schedules import Schedule
from fairseq_levt.models.exposure_bias.sequence_level import SequenceObjective
from fairseq_levt.models.fertility import copying
from fairseq_levt.models.fertility.loss import ReverseKl
from fairseq_levt.models.fertility.network import FertilityConfig, FertilityNetwork
from fairseq_levt.models.layers.halting import Halting, PassStates
from fairseq_levt.models.losses.autoregressive import picked, shifted
from fairseq_levt.models.losses.halting import depth_scores, halting_loss
from fairseq_levt.models.losses.rewards import make_reward
from fairseq_levt.text.symbols import EOS, PAD
from tests.networks import PIECES, other_network, sources

A, B = 3, 4
VOCABULARY, LIMIT, TEMPERATURE = 5, 3, 0.7
TARGET = [A, B, B]
REWARD = make_reward("distance", str)


@dataclass
class Bigram:
    """A model whose next token depends on the last one alone."""

    logits: torch.Tensor

    def select(self, rows):
        return self

    def incremental_decoder(self):
        return self

    reorder = select

    def scores(self, inputs):
        return self.logits.log_softmax(1)[inputs]

    def next(self, inputs):
        return self.scores(inputs[:, -1]).detach()


def assert_agree(estimate, exact, inputs):
    sampled, wanted = (
        torch.cat([g.flatten() for g in torch.autograd.grad(loss, inputs, retain_graph=True)])
        for loss in (estimate, exact)
    )
    assert (sampled - wanted).norm() < 0.06 * wanted.norm()


def every_output(model, prefix):
    """All outputs that go on from `prefix`, and their probabilities."""
    tails = [t for n in range(LIMIT - len(prefix) + 1) for t in itertools.product((A, B), repeat=n)]
    outputs = sources([[*prefix, *tail] for tail in tails])
    scores = picked(roll_in.policy(model.scores(shifted(outputs)), TEMPERATURE), outputs)
    chances = scores[:, len(prefix) : LIMIT].sum(1).exp()
    assert float(chances.detach().sum()) == pytest.approx(1)
    return outputs, chances


def rewards_of(outputs):
    return REWARD(apply.from_fairseq(outputs), apply.sentences([TARGET] * len(outputs), "cpu"))


def perfect_critic(model):
    """The expected final reward after each token, less the reward before it."""
    outputs, chances = every_output(model, [])
    rewards, chances = rewards_of(outputs), chances.detach()

    def judge(_, samples):
        width = samples.size(1)
        same = (samples[:, None] == outputs[None, :, :width]).cumprod(2) * chances[:, None]
        before = [rewards_of(F.pad(samples[:, :t], (0, 1), value=EOS)) for t in range(width)]
        return (same * rewards[:, None]).sum(1) / same.sum(1) - torch.stack(before, 1)

    return judge


def counts_b(_, outputs):
    return (outputs == B).cumsum(1) - 1.0


@pytest.mark.parametrize("kept", [0, 1])
@pytest.mark.parametrize("kind", ["metric", "critic", "discriminator"])
def test_the_sequence_level_gradient(kind, kept):
    model, count = Bigram(torch.randn(VOCABULARY, VOCABULARY, requires_grad=True)), 6000
    value = {
        "metric": by_metric,
        "critic": ByCritic(perfect_critic(model), REWARD),
        "discriminator": ByDiscriminator(counts_b),
    }[kind]
    objective = SequenceObjective(
        reward=REWARD,
        value=value,
        samples=3,
        temperature=TEMPERATURE,
        label_smoothing=0,
        rest_weight=0,
    )
    targets = sources([TARGET] * count)
    loss, _ = objective(model, targets, targets, kept / 4, torch.full((count,), LIMIT))

    outputs, chances = every_output(model, TARGET[:kept])
    beliefs = 10 * counts_b(None, outputs)[:, -1].sigmoid()
    exact = -chances @ (beliefs if kind == "discriminator" else rewards_of(outputs))
    prefix = -picked(model.scores(shifted(targets[:1])), targets[:1])[0, :kept].sum()
    assert_agree(loss / count - prefix, exact, [model.logits])


def test_a_critic_learns_the_gain_from_each_token_on():
    outputs, targets = sources([[A, A]]), sources([TARGET])
    samples = Samples(
        targets, targets, outputs, torch.tensor([[False, True, True]]), rewards_of(outputs)
    )
    # The distance is 2 after the first token, and 3 after the second.
    assert ByCritic(counts_b, REWARD).gains(samples).tolist() == [-1, 0]


def test_a_discriminator_learns_to_favour_the_reference():
    weight = torch.zeros((), requires_grad=True)
    outputs, targets = sources([[A]]), sources([TARGET])
    samples = Samples(targets, targets, outputs, outputs != PAD, torch.zeros(1))
    ByDiscriminator(lambda *pair: weight * counts_b(*pair))(samples).own_loss.backward()
    assert weight.grad < 0


def test_the_halting_gradient():
    halting = Halting(6)
    passes = [
        PassStates(torch.randn(2, 3, 6), torch.rand(2, 3) < 2, torch.randn(2)) for _ in range(4)
    ]
    scores, rewards = depth_scores(halting, passes), torch.randn(2, 4)
    torch.testing.assert_close(scores.exp().sum(1), torch.ones(2))
    estimate = halting_loss(scores.repeat(8000, 1), rewards.repeat(8000, 1), 4) / 8000
    assert_agree(estimate, -(scores.exp() * rewards).sum(), list(halting.parameters()))


def test_the_fertilities_gradient():
    built, count = other_network(FertilityNetwork, FertilityConfig), 3000
    built.count_head.bias.data[3:] = -50
    teacher = Bigram(torch.randn(len(PIECES), len(PIECES)))
    objective = ReverseKl(lambda _, outputs: teacher.scores(shifted(outputs)))
    encoded = built.read(sources([[4, 5]]))
    loss, _ = objective(
        built,
        encoded.select(torch.zeros(count, dtype=torch.long)),
        torch.tensor([[1, 1, 0]] * count),
    )
    every = torch.tensor([[a, b, 0] for a in range(3) for b in range(3)])
    nine = encoded.select(torch.zeros(9, dtype=torch.long))
    chances = nine.scores.gather(2, every[..., None])[:, :2, 0].sum(1).exp()
    costs = objective.divergence(
        built, nine, copying.fit_total(nine.tokens, every, 1, torch.full((9,), 9))
    )
    assert_agree(loss / count, chances @ costs.detach(), [built.count_head.bias])


def test_reward_augmented_samples_follow_their_distribution():
    words, count, temperature = range(3, 6), 60000, 0.8
    drawn = roll_in.perturb(sources([[3, 5]] * count + [[4, 4, 4]]), temperature, 6)[:count]
    found = collections.Counter(map(tuple, drawn.tolist()))
    weights = {
        (a, b, EOS, PAD): math.exp(-((a != 3) + (b != 5)) / temperature)
        for a in words
        for b in words
    }
    expected = {output: weight / sum(weights.values()) for output, weight in weights.items()}
    assert {output: n / count for output, n in found.items()} == pytest.approx(expected, abs=0.006)
    assert roll_in.substitution_rate(roll_in.temperature_for(0.03, 8000), 8000) == pytest.approx(
        0.03
    )


def test_mixed_words_follow_the_models_own_and_not_the_reference():
    logits = torch.zeros(VOCABULARY, VOCABULARY)
    logits[EOS, B] = logits[B, A] = logits[A, B] = 1
    logits[:, EOS] = 5  # It would rather end.
    targets = sources([[A, A, A, A], [A]])
    own = torch.tensor([[True, True, False, True, False], [False] * 5])
    mixed = roll_in.mix_words(Bigram(logits), targets, own, roll_in.noisy_best(0))
    assert mixed.tolist() == [[B, A, A, B, EOS], [A, EOS, PAD, PAD, PAD]]


def test_the_noisy_oracle_is_the_best_word_under_gumbel_noise():
    scores = torch.tensor([0.6, 0.3, 0.1]).log().repeat(40000, 1)
    gumbel = -(-torch.rand_like(scores).log()).log()
    ours, stated = roll_in.noisy_best(0.5)(scores), (scores + 0.5 * gumbel).argmax(1)
    torch.testing.assert_close(
        ours.bincount() / 40000, stated.bincount() / 40000, atol=0.01, rtol=0
    )


def test_the_sentence_oracle_is_the_best_rewarded_candidate():
    model, targets = Bigram(None), sources([TARGET])
    model.candidates = lambda lengths, beam: sources([[A, A, A], [B, B, B]])
    own = torch.tensor([[True, False, False, False]])
    assert roll_in.mix_sentence(model, targets, own, REWARD, 2).tolist() == [[B, B, B, EOS]]


def test_the_beam_restarts_where_the_reference_falls_off():
    chances = torch.full((VOCABULARY, VOCABULARY), 1e-9)
    chances[EOS, EOS:] = torch.tensor([0.1, 0.2, 0.7])
    chances[A, EOS:] = torch.tensor([0.05, 0.05, 0.9])
    chances[B, EOS:] = torch.tensor([0.3, 0.6, 0.1])
    model = Bigram(chances.log())
    margins = BeamMargin(beam=1, margin=0.5, label_smoothing=0, likelihood_weight=0)
    targets = sources([[A, B]])
    _, starts, rivals = margins.violations(model, targets)
    assert (starts.tolist(), rivals.tolist()) == ([0, 1], [[B, PAD, PAD], [A, B, A]])
    loss, _ = margins(model, targets)
    assert float(loss) == pytest.approx(1 + math.log(0.7 / 0.2) + math.log(0.6 / 0.3), abs=1e-5)


@pytest.mark.parametrize(
    ("decay", "expected"),
    [
        ("linear", [1, 0.5, 0]),
        ("exponential", [1, 0.1, 0.01]),
        ("inverse_sigmoid", [0.99, 0.5, 0.01]),
    ],
)
def test_schedules(decay, expected):
    assert [Schedule(decay, 80, 0)(n) for n in (0, 40, 80)] == pytest.approx(expected, abs=1e-3)
    assert Schedule(decay, 80, 0.25)(10**9) == pytest.approx(0.25)
