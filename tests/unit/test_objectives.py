import collections
import itertools
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from fairseq_levt.models.edits import apply
from fairseq_levt.models.edits.apply import sentences
from fairseq_levt.models.layers.dropout import Dropout
from fairseq_levt.models.levenshtein.config import Head
from fairseq_levt.models.levenshtein.hooks import TrainingBatch
from fairseq_levt.models.levenshtein.loss import LevenshteinObjective
from fairseq_levt.models.levenshtein.roll_in import RollIn
from fairseq_levt.models.levenshtein.trajectories import TrajectoryObjective
from fairseq_levt.models.losses import cross_entropy
from fairseq_levt.models.losses.policy_gradient import policy_gradient_loss
from fairseq_levt.models.losses.rewards import make_reward
from fairseq_levt.text.symbols import PLACEHOLDER, UNK
from tests.networks import network, sources

ROLL_IN = RollIn(alpha=0.5, beta=0.5, draft_dropout=0.0, own_output=0.3, glancing=0.5, paper=False)
TARGETS = [[4, 5, UNK, 7], [8]]


def losses(built, initial, targets=TARGETS, **roll_in):
    device = built.placeholder.device
    memory = built.encode(sources([[4, 5]] * len(targets)).to(device))
    objective = LevenshteinObjective(replace(ROLL_IN, **roll_in), 0.1)
    batch = TrainingBatch(sentences([[4, 5]] * len(targets), device), sentences(targets, device))
    return objective(built, memory, batch, sentences(initial, device))


def states_seen(built):
    seen, states = collections.defaultdict(list), built.states

    def record(head, tokens, memory):
        seen[head].append([[t for t in row if t not in (0, 1, 2)] for row in tokens.tolist()])
        return states(head, tokens, memory)

    built.states = record
    return seen


@pytest.mark.parametrize("rows", [0, 1, 23])
def test_the_fused_loss_is_torchs_cross_entropy(rows, device, monkeypatch):
    for name in ("_CPU_CHUNK", "_GPU_CHUNK"):
        monkeypatch.setattr(cross_entropy, name, 50)
    inputs = [torch.randn(n, 6, device=device, requires_grad=True) for n in (rows, 10)]
    labels, logits = torch.randint(10, (rows,), device=device), inputs[0] @ inputs[1].T
    expected = F.cross_entropy(logits, labels, label_smoothing=0.1, reduction="sum")
    found = cross_entropy.predict(*inputs, labels, smoothing=0.1)
    torch.testing.assert_close(found.loss, expected)
    torch.testing.assert_close(found.nll, F.cross_entropy(logits, labels, reduction="sum"))
    assert (
        found.best.tolist()
        == logits.argmax(1).tolist()
        == cross_entropy.likeliest(*inputs).tolist()
    )
    torch.testing.assert_close(
        torch.autograd.grad(3 * found.loss, inputs), torch.autograd.grad(3 * expected, inputs)
    )


@pytest.mark.parametrize("classes", [7, 24, 128])
def test_draws_follow_the_weights(classes):
    weights = torch.rand(classes) * (torch.arange(classes) % 3 > 0)
    counts = cross_entropy.draw(weights.expand(40000, -1)).bincount(minlength=classes)
    torch.testing.assert_close(counts / 40000, weights / weights.sum(), atol=0.01, rtol=0)
    assert not counts[::3].any()


def test_dropout_keeps_its_rate_and_the_mean():
    dropped = Dropout(0.3)(torch.ones(333, 303))
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.02)


def test_the_papers_roll_in_on_the_initial_sentence():
    seen = states_seen(built := network())
    heads = losses(built, [[9, 5, 7], [8]], alpha=1, beta=1, paper=True)
    assert seen == {
        Head.DELETION: [[[9, 5, 7], [8]]],
        Head.PLACEHOLDER: [[[5, 7], [8]]],
        Head.TOKEN: [[[PLACEHOLDER, 5, PLACEHOLDER, 7], [8]]],
    }
    assert [heads[head].decisions for head in Head] == [4, 5, 2]


def test_the_paper_samples_its_fills_and_the_default_takes_the_likeliest():
    for paper in (True, False):
        seen = states_seen(built := network())
        losses(built, [[]] * 20, [TARGETS[0]] * 20, beta=1, paper=paper)
        assert (len(set(map(tuple, seen[Head.DELETION][0]))) > 1) == paper


def test_glancing_reveals_half_as_many_words_as_were_wrong():
    roll_in = replace(ROLL_IN, own_output=0.0)
    targets, guess = (
        sentences([[4, 5, 6, 7, 8, 9]], "cpu"),
        sentences([[4, 5, 10, 10, 10, 10]], "cpu"),
    )
    nothing = ~apply.is_word(targets)
    for_counts, for_words = roll_in.after_guess(nothing, guess, guess == targets, targets)
    assert for_counts.equal(nothing)
    assert (for_words & ~nothing).sum() == 2
    own = replace(roll_in, own_output=1.0).after_guess(nothing, guess, guess == targets, targets)
    assert [targets[mask].tolist() for mask in own] == [[0, 4, 5, 2]] * 2


@pytest.mark.parametrize("paper", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "config", [{}, {"exits": (1, 2, 1), "decoders": (1, 2, 0), "share_output_embedding": False}]
)
@pytest.mark.parametrize(
    ("initial", "targets"), [(TARGETS, TARGETS), ([[], []], [[], []]), ([[], []], TARGETS)]
)
def test_every_parameter_gets_a_finite_gradient_when_a_head_has_no_work(
    initial, targets, config, dtype, paper, device
):
    built = network(**config).train().to(device, dtype)
    loss = sum(
        head.loss for head in losses(built, initial, targets, alpha=1, beta=1, paper=paper).values()
    )
    loss.backward()
    assert loss.isfinite()
    assert [
        name
        for name, p in built.named_parameters()
        if p.grad is None or not p.grad.isfinite().all()
    ] == []


def test_autocast_lowers_the_precision_and_keeps_the_gradient(device):
    results = []
    for enabled in (False, True):
        built = network().to(device)
        with torch.autocast(device.type, torch.bfloat16, enabled):
            loss = sum(
                head.loss
                for head in losses(built, [[9, 5], [4]], alpha=1, beta=1, paper=True).values()
            )
        loss.backward()
        results.append((loss.item(), torch.cat([p.grad.flatten() for p in built.parameters()])))
    (exact, exact_gradient), (rounded, rounded_gradient) = results
    assert exact != rounded == pytest.approx(exact, rel=0.05)
    assert F.cosine_similarity(exact_gradient, rounded_gradient, 0) > 0.99


def test_more_missing_words_than_one_gap_can_take():
    built = network(stack={"max_positions": 400})
    assert losses(built, [[]], [[4] * 300], beta=1, paper=True)[Head.PLACEHOLDER].loss.isfinite()


def test_the_policy_gradient_is_unbiased():
    logits, rewards = torch.randn(3, requires_grad=True), torch.tensor([1.0, 5.0, -2.0])
    scores = logits.log_softmax(0)
    expected_loss = sum(
        scores[list(draws)].sum().exp().detach()
        * policy_gradient_loss(scores[list(draws)][None], rewards[list(draws)][None])
        for draws in itertools.product(range(3), repeat=3)
    )
    exact = -(logits.softmax(0) * rewards).sum()
    torch.testing.assert_close(
        torch.autograd.grad(expected_loss, logits), torch.autograd.grad(exact, logits)
    )


def test_rewards():
    outputs, targets = (
        sentences([[4, 5, 6, 7, 8], [4, 9, 6], []], "cpu"),
        sentences([[4, 5, 6, 7, 8]] * 3, "cpu"),
    )
    assert make_reward("distance", str)(outputs, targets).tolist() == [0, -4, -5]
    partial = {}
    for name in ("bleu", "chrf", "bleu+chrf"):
        whole, part, nothing = make_reward(name, lambda row: " ".join(map(str, row[1:-1])))(
            outputs, targets
        ).tolist()
        assert pytest.approx(10) == whole > part > nothing == 0
        partial[name] = part
    assert partial["bleu+chrf"] == pytest.approx((partial["bleu"] + partial["chrf"]) / 2)


@pytest.mark.parametrize("seed", range(2))
def test_reward_alone_teaches_a_sentence(seed):
    built = network(seed, vocabulary=7).train()
    objective = TrajectoryObjective(
        reward=make_reward("distance", str), samples=32, iterations=1, temperature=1.0
    )
    optimizer, rewards = torch.optim.Adam(built.parameters(), 0.003), []
    for _ in range(60):
        loss, reward = objective(
            built,
            built.encode(sources([[4]])),
            sentences([[4, 6, 5]], "cpu"),
            sentences([[4, 5]], "cpu"),
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        rewards.append(float(reward))
    assert rewards[0] < -2
    assert rewards[-1] > -0.5
