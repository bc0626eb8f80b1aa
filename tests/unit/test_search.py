import itertools
import math

import pytest
import torch

from fairseq_levt.decoding.distributions import sample
from fairseq_levt.decoding.levenshtein.policy import NetworkPolicy
from fairseq_levt.decoding.levenshtein.search import best_counts
from fairseq_levt.decoding.options import Sampling
from fairseq_levt.decoding.start import Request
from fairseq_levt.models.edits.apply import sentences
from fairseq_levt.text.symbols import PLACEHOLDER
from tests.networks import decode, levenshtein_decoder, network, sources
from tests.unit.test_loop import A, B, C, Scripted

ROWS = [[4, 5, 6], [7]]
SOURCES = sources(ROWS)


def test_best_counts_match_an_enumeration():
    scores = torch.randn(1, 3, 6).log_softmax(2)
    paths = sorted(
        itertools.product(range(6), repeat=3), key=lambda p: -scores[0, range(3), p].sum()
    )
    assert best_counts(scores, torch.tensor([paths[2]]), 4)[0].tolist() == [
        list(paths[i]) for i in (2, 0, 1, 3)
    ]
    assert best_counts(scores, torch.tensor([paths[50]]), 3)[0].tolist() == [
        list(paths[i]) for i in (50, 0, 1)
    ]


def test_closed_gaps_stay_closed():
    scores = torch.tensor([[[1.0, 0, 0, 0], [0.7, 0.3, 0, 0]]]).log()
    assert best_counts(scores, torch.tensor([[0, 0]]), 3)[0].tolist() == [[0, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Sampling(), [0.1, 0.5, 0.3, 0.1]),
        (Sampling(top_k=2), [0, 0.625, 0.375, 0]),
        (Sampling(top_p=0.45), [0, 1, 0, 0]),
        (Sampling(top_p=0.6), [0, 0.625, 0.375, 0]),
        (Sampling(temperature=0.5), [1 / 36, 25 / 36, 9 / 36, 1 / 36]),
    ],
)
def test_sampling_follows_its_distribution(sampling, expected):
    drawn = sample(sampling, torch.tensor([0.1, 0.5, 0.3, 0.1]).log().expand(20000, 4))
    assert (drawn.bincount(minlength=4) / 20000).tolist() == pytest.approx(expected, abs=0.012)


def test_a_search_holds_the_plain_output_and_ranks_by_rescoring():
    plain, wide = (levenshtein_decoder([network()], beam_size=k, max_length_b=30) for k in (1, 4))
    requests = [Request()] * 2
    for row, ((best,), ranked) in enumerate(
        zip(decode(plain, SOURCES, requests), decode(wide, SOURCES, requests), strict=True)
    ):
        assert best.tokens in [hypothesis.tokens for hypothesis in ranked]
        again = plain.score([ROWS[row]] * 4, [hypothesis.tokens for hypothesis in ranked])
        assert [h.score for h in ranked] == pytest.approx(
            sorted((h.score for h in again), reverse=True), abs=1e-4
        )


def test_rescoring_hides_each_token_and_shows_its_neighbours(monkeypatch):
    def fill(row, i):
        assert row[i] == PLACEHOLDER != row[i - 1] != row[i + 1] != PLACEHOLDER
        return {A: 0.5, B: 0.25, C: 0.125}

    backend = levenshtein_decoder([network()], plain=True).backend
    monkeypatch.setattr(backend, "_encode", lambda sources: Scripted(fill=fill))
    ((scores, _),) = backend.score_tokens([[4]], [[A, B, C, A]])
    assert list(map(math.exp, scores)) == pytest.approx([0.5, 0.25, 0.125, 0.5])


def test_an_empty_output_does_not_win():
    decoder = levenshtein_decoder([network()])
    empty, other = decoder.score(ROWS, [[], [4, 4, 4]])
    assert empty.score == -math.inf < other.score


def test_an_ensemble_averages_probabilities():
    members, tokens = [network(1), network(2)], sentences([[A], [B, C]], "cpu")
    each = [
        NetworkPolicy.encode([member], SOURCES).placeholders(tokens).exp() for member in members
    ]
    torch.testing.assert_close(
        NetworkPolicy.encode(members, SOURCES).placeholders(tokens).exp(), sum(each) / 2
    )
