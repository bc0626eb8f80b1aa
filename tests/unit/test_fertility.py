import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairseq_levt.decoding import fertility
from fairseq_levt.decoding.options import PAPER_RULES
from fairseq_levt.decoding.start import Request
from fairseq_levt.models.fertility import copying
from fairseq_levt.models.fertility.loss import likelihood
from fairseq_levt.models.fertility.network import LENGTH_OFFSETS, FertilityConfig, FertilityNetwork
from fairseq_levt.models.layers.layout import Layout
from fairseq_levt.models.layers.transformer import self_attention_mask
from fairseq_levt.text import alignments
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import PAD
from tests.networks import (
    PIECES,
    decode,
    decoder_of,
    other_network,
    sources,
)

PAPER = {"hides_self": True, "positional_attention": True}


def network(stack=PAPER, uniform=False):
    built = other_network(FertilityNetwork, FertilityConfig, stack, uniform=uniform)
    near = torch.arange(len(built.count_head.bias)) - (LENGTH_OFFSETS // 2 if uniform else 1)
    built.count_head.bias.data = -near.abs().float()
    return built


def test_copying():
    source = sources([[4, 5, 6], [7]])
    counts = torch.tensor([[2, 0, 1, 0], [1, 0, 0, 0]])
    assert copying.copy(source, counts).tolist() == [[4, 4, 6], [7, PAD, PAD]]
    assert copying.even_counts(source, torch.tensor([5, 2])).tolist() == [
        [2, 1, 2, 0],
        [2, 0, 0, 0],
    ]
    fitted = copying.fit_total(source, counts, 4, torch.tensor([2, 9]))
    assert fitted.tolist() == [[2, 0, 0, 0], [4, 0, 0, 0]]


@given(st.data(), st.integers(0, 6), st.integers(0, 9))
def test_fertilities_add_up_to_the_targets_length(data, source, target):
    link = st.tuples(st.integers(0, max(0, source - 1)), st.integers(0, max(0, target - 1)))
    links = data.draw(st.lists(link)) if source and target else []
    counts = alignments.fertilities(links, source, target)
    assert (len(counts), sum(counts)) == (source + 1, target)
    assert not (source and counts[-1])


def test_links_between_words_reach_their_pieces():
    source, target = "▁foot ball ▁game".split(), "▁ein ▁Fuß b all spiel ▁hier".split()
    links = alignments.between_pieces([(0, 1)], source, target)
    assert links == [(0, 1), (0, 2), (1, 3), (1, 4)]
    assert alignments.fertilities(links, 3, 6) == [3, 3, 0, 0]


def test_a_position_does_not_attend_to_itself_unless_it_is_alone():
    layout = Layout.of(torch.tensor([[True, True, True], [True, False, False]]))
    weights = (
        self_attention_mask(layout, network().config.decoder, torch.float16).float().softmax(3)
    )
    assert not weights[0].diagonal(dim1=1, dim2=2).any()
    assert weights[1, :, 0].tolist() == [[1, 0, 0]] * 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("uniform", [False, True])
def test_outputs_of_one_token_and_of_none_stay_finite(uniform, dtype, device):
    built = network(uniform=uniform).to(device, dtype).train()
    encoded = built.read(sources([[4, 5], [6], [7]]).to(device))
    counts = torch.tensor([[0, 1, 0], [0, 0, 0], [3, 0, 0]], device=device)
    heads = likelihood(built, encoded, sources([[8], [], [4, 5, 6]]).to(device), counts, 0.1)
    sum(head.loss for head in heads.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in built.parameters())


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"fertility_decoding": "argmax", "min_length": 6, "rules": PAPER_RULES, "unk_penalty": -2},
    ],
)
@pytest.mark.parametrize("config", [{}, {"uniform": True}, {"stack": {"pre_norm": False}}])
def test_a_batch_gives_each_sentences_own_output_in_one_pass(config, settings, device):
    built, draw = network(**config), random.Random(0)
    rows = [[draw.randrange(4, len(PIECES)) for _ in range(size)] for size in range(24)]
    source, requests = sources(rows), [Request()] * len(rows)
    settings = settings | {"max_length_b": 20}
    alone = decoder_of(fertility.FAMILY, [built], **settings)
    expected = [decode(alone, row[None], [Request()])[0][0] for row in source]
    batched = decoder_of(fertility.FAMILY, [built.to(device)], **settings)
    for (found,), best in zip(decode(batched, source, requests), expected, strict=True):
        assert (found.tokens, found.steps, found.passes) == (best.tokens, best.steps, 1)
        assert found.token_scores == pytest.approx(best.token_scores, abs=1e-3)
    assert len({len(best.tokens) for best in expected}) > 3
    repeats = [
        a for best in expected for a, b in zip(best.tokens, best.tokens[1:], strict=False) if a == b
    ]
    may_stay = {"▁(", ")", "<0xC5>", "<0xBD>"}
    assert any(PIECES[token] not in may_stay for token in repeats) == ("rules" in settings)


@pytest.mark.parametrize(
    ("piece", "collapses"),
    [(piece, True) for piece in "x,."] + [(piece, False) for piece in (":", "*", "1", "a1")],
)
def test_doubled_digits_and_signs_stay(piece, collapses):
    info = SubwordInfo([piece if symbol == "x" else symbol for symbol in PIECES])
    step = fertility.FertilityStep(network(), fertility.FertilityOptions(), info)
    assert step.collapses[PIECES.index("x")] == collapses
