import collections
import math
import random
from dataclasses import dataclass

import pytest
import torch

from fairseq_levt.decoding import insertion
from fairseq_levt.decoding.insertion import InsertionStep
from fairseq_levt.decoding.loop import Loop
from fairseq_levt.decoding.options import PAPER_RULES
from fairseq_levt.decoding.options.insertion import InsertionOptions
from fairseq_levt.decoding.start import Request
from fairseq_levt.errors import LevtError
from fairseq_levt.models.edits.apply import is_gap, sentences
from fairseq_levt.models.insertion.loss import InsertionObjective
from fairseq_levt.models.insertion.network import InsertionConfig, InsertionNetwork, SlotScores
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import EOS, PAD
from tests.networks import (
    SPECIAL,
    decode,
    decoder_of,
    other_network,
    sources,
    state_of,
)

A, B, C, D = 4, 5, 6, 7
VARIANTS = [{}, {"conditional": True}, {"vocabulary_bias": True, "softmaxes": 3}]


def labels(words, kept=(), *, slots_end=True, order="tree", **settings):
    """The total weight of each slot and word."""
    targets = sentences([words], "cpu")
    survivors = torch.tensor([[True, *(i in kept for i in range(len(words))), True]])
    _, found = InsertionObjective(order=order, **settings).labels(
        targets, survivors, slots_end=slots_end
    )
    totals = collections.Counter()
    for slot, word, weight in zip(*(part.tolist() for part in found), strict=True):
        totals[slot, word] += weight
    return dict(+totals)


def near(expected):
    return pytest.approx(expected, abs=5e-4)


def test_tree_weights_worked_out_by_hand():
    assert labels([A, B, C]) == near({(0, A): 0.212, (0, B): 0.576, (0, C): 0.212})
    # Distances 1.5 and 0.5 at temperature 2: e^-0.75 and e^-0.25, over twice their sum.
    expected = {(0, A): 0.1888, (0, B): 0.3112, (0, C): 0.3112, (0, D): 0.1888}
    assert labels([A, B, C, D], temperature=2) == near(expected)
    assert labels([A, B, C, D], temperature=0.001) == near({(0, B): 0.5, (0, C): 0.5})


def test_a_repeated_word_gets_both_weights():
    assert labels([A, B, A]) == near({(0, A): 0.424, (0, B): 0.576})
    assert labels([A, A, B]) == near({(0, A): 0.788, (0, B): 0.212})


def test_slots_are_averaged_and_end_as_the_finalisation_says():
    words = [A, B, C, D]
    by_slot = {(0, EOS): 1 / 3, (1, B): 1 / 6, (1, C): 1 / 6, (2, EOS): 1 / 3}
    assert labels(words, (0, 3), order="uniform") == near(by_slot)
    assert labels(words, (0, 3), slots_end=False) == near({(1, B): 0.5, (1, C): 0.5})
    assert labels([A], (0,), slots_end=False) == near({(0, EOS): 0.5, (1, EOS): 0.5})
    assert labels(words, (0,), order="left_to_right", slots_end=False) == {(1, B): 1}


@pytest.mark.parametrize(
    ("equal_slots", "expected"), [(False, [1, 1 / 3, 1 / 3, 1 / 3]), (True, [0.5] * 4)]
)
def test_sentences_or_slots_weigh_the_same(equal_slots, expected):
    survivors = torch.tensor([[True, False, False, True], [True] * 4])
    _, found = InsertionObjective(order="tree", equal_slots=equal_slots).labels(
        sentences([[A, B]] * 2, "cpu"), survivors, slots_end=True
    )
    assert found.slots.bincount(found.weights).tolist() == near(expected)


@pytest.mark.parametrize("order", ["tree", "left_to_right"])
def test_the_subsets_size_is_uniform(order):
    kept = InsertionObjective(order=order).survivors(sentences([[A, B, C]] * 8000, "cpu"))[:, 1:-1]
    assert (kept.sum(1).bincount() / 8000).tolist() == pytest.approx([0.25] * 4, abs=0.02)
    assert bool((kept[:, :-1] >= kept[:, 1:]).all()) == (order == "left_to_right")


@pytest.mark.parametrize("config", VARIANTS)
def test_each_sentence_has_one_distribution_whatever_its_batch(config, device):
    built = other_network(InsertionNetwork, InsertionConfig, **config).to(device)
    source, tokens = sources([[A], [B, C]]).to(device), sentences([[D], [A, B, C]], device)
    slots, words = built.slots(tokens, built.encode(source))
    totals = [float(part.sum()) for part in (slots[:, None] + words).detach().exp().split([2, 4])]
    assert totals == near([1, 1])
    alone = built.slots(tokens[:1, :3], built.encode(source[:1]))
    torch.testing.assert_close(alone, SlotScores(slots[:2], words[:2]), atol=1e-4, rtol=0)

    objective = InsertionObjective(order="tree", label_smoothing=0.1)
    objective(built, built.encode(source), tokens)[0].backward()
    assert all(parameter.grad.isfinite().all() for parameter in built.parameters())


def test_the_joint_distribution_is_one_softmax_over_words_and_slots():
    built, projected = other_network(InsertionNetwork, InsertionConfig), []
    built.slot_projection.register_forward_hook(lambda *call: projected.append(call[2]))
    slots, words = built.slots(sentences([[A, B]], "cpu"), built.encode(sources([[A]])))
    expected = (projected[0] @ built.token_head.weight.T).flatten().log_softmax(0)
    torch.testing.assert_close((slots[:, None] + words).flatten(), expected)


@dataclass
class Perfect:
    """Puts the middle missing word in each slot. The target is the tokens 4, 5, 6 and so on."""

    size: int

    def select(self, rows):
        return self

    def slots(self, tokens):
        places = torch.where(tokens == EOS, self.size + 4, tokens.clamp(min=3))
        left, right = places[:, :-1][is_gap(tokens)], places[:, 1:][is_gap(tokens)]
        words = torch.where(right - left > 1, (left + right) // 2, EOS)
        chances = torch.nn.functional.one_hot(words, self.size + 4) * 0.999 + 1e-6
        return SlotScores(torch.zeros(len(words)), chances.log())


def run(size, *, slots_end=True, **settings):
    options = InsertionOptions(**settings)
    subword_info = SubwordInfo([*SPECIAL, *map(str, range(size))])
    step = InsertionStep(options, subword_info, torch.device("cpu"), slots_end=slots_end)
    return Loop(options)([step] * 200, Perfect(size), state_of([[]], 200))[0]


@pytest.mark.parametrize("size", [1, 2, 3, 4, 7, 8, 15, 16, 100])
def test_a_perfect_policy_takes_logarithmically_many_steps(size):
    result = run(size)
    assert result.tokens == list(range(4, size + 4))
    assert (result.steps, result.passes) == (math.floor(math.log2(size)) + 1, result.steps + 1)
    assert run(size, insertion_decoding="sequential").steps == size


def test_sequence_finalisation_cannot_go_parallel():
    with pytest.raises(LevtError, match="needs a model trained with --finalization slot"):
        run(3, slots_end=False, insertion_decoding="parallel")


@pytest.mark.parametrize("mode", ["parallel", "sequential"])
def test_batched_output_equals_unbatched_and_keeps_its_limits(mode, device):
    built = other_network(InsertionNetwork, InsertionConfig).to(device)
    decoder = decoder_of(
        insertion.FAMILY, [built], max_length_a=2, max_length_b=3, insertion_decoding=mode
    )
    source = sources([[A], [B, C, D, A], [], [C, C]]).to(device)
    requests = [Request(), Request(draft=[B, A]), Request(), Request(terms=[[D, 12]])]
    together = [best.tokens for (best,) in decode(decoder, source, requests)]
    assert together == [
        decode(decoder, s[s != PAD][None], [r])[0][0].tokens
        for s, r in zip(source, requests, strict=True)
    ]
    assert list(map(len, together)) == [5, 11, 0, 7]


@pytest.mark.parametrize("config", VARIANTS)
def test_the_loss_reads_the_scores_that_decoding_does(config, device):
    built = other_network(InsertionNetwork, InsertionConfig, **config).to(device)
    source, tokens = sources([[A], [B, C]]).to(device), sentences([[D], [A, B, C]], device)
    slots, words = torch.tensor([[0, 0, 1, 3, 5], [A, B, EOS, C, D]], device=device)
    states = built.read(tokens, built.encode(source))
    scores, (chosen, mean) = states.scores(), states.of_insertions(slots, words)
    joint = scores.slots[:, None] + scores.words
    torch.testing.assert_close(chosen, joint[slots, words], atol=1e-4, rtol=0)
    fused, plain = (
        torch.autograd.grad(each.sum(), [states.vectors, states.table], retain_graph=True)
        for each in (chosen, joint[slots, words])
    )
    torch.testing.assert_close(fused, plain, atol=1e-4, rtol=0)
    if "softmaxes" in config:
        assert (mean <= joint.mean(1)[slots]).all()
    else:
        torch.testing.assert_close(mean, joint.mean(1)[slots], atol=1e-4, rtol=0)


def test_grown_subsets_are_the_levels_of_a_tree():
    objective = InsertionObjective(order="tree", temperature=0.001, draws=5, subsets="grown")
    # Seven words have the depths 0 to 4, so each draw gets its own. The last row adds padding.
    targets = sentences([list(range(4, 11))] * 5 + [[A] * 9], "cpu")
    kept = ["".join(".x"[k] for k in row) for row in objective.grown(targets)[:5].tolist()]
    assert kept == ["x.......x..", "x...x...x..", "x.x.x.x.x..", "xxxxxxxxx..", "xxxxxxxxx.."]


def test_a_grown_subset_draws_its_words_by_their_weights():
    objective = InsertionObjective(order="tree", draws=4, subsets="grown")
    first_words = objective.grown(sentences([[A, B, C]] * 16000, "cpu"))[1::4, 1:-1]
    assert first_words.float().mean(0).tolist() == pytest.approx([0.212, 0.576, 0.212], abs=0.02)


@pytest.mark.parametrize("slots_end", [True, False])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"eos_penalty": -2.0, "edit_threshold": 0.9},
        {"eos_penalty": -3.0, "min_length": 4},
        {"eos_penalty": -1.5, "insertion_decoding": "sequential"},
        {"max_iterations": 2, "rules": PAPER_RULES},
    ],
)
def test_a_batch_gives_each_sentences_own_output(settings, slots_end):
    built = other_network(InsertionNetwork, InsertionConfig, slots_end=slots_end)
    draw = random.Random(0)
    rows = [[draw.randrange(4, 12) for _ in range(draw.randrange(9))] for _ in range(24)]
    kinds = [
        Request(),
        Request(draft=[B, A, C]),
        Request(terms=[[D, 12], [A]]),
        Request(prefix=[C]),
    ]
    settings = settings | {"max_length_a": 5, "max_length_b": 16}
    decoder, batch = decoder_of(insertion.FAMILY, [built], **settings), sources(rows)
    ours = decode(decoder, batch, kinds * 6)
    theirs = [decode(decoder, batch[row, None], [kinds[row % 4]])[0] for row in range(24)]
    for (found,), (expected,) in zip(ours, theirs, strict=True):
        for name in ("tokens", "steps", "passes", "met_limit", "origins"):
            assert getattr(found, name) == getattr(expected, name)
        assert found.token_scores == near(expected.token_scores)
