"""The prefix beam search and its n-gram model, against every path and every count spelt out."""

import collections
import itertools
import math

import numpy as np
import pytest
import torch

from fairseq_levt import LevtError
from fairseq_levt.decoding.levenshtein.first_pass.search import PrefixSearch
from fairseq_levt.decoding.levenshtein.options import LevenshteinOptions
from fairseq_levt.decoding.start import Request
from fairseq_levt.files import ngrams
from fairseq_levt.files.ngrams import Ngrams
from fairseq_levt.models.levenshtein.network import BLANK
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, EOS
from tests.networks import (
    SPECIAL,
    SUBWORD_INFO,
    decode,
    levenshtein_decoder,
    network,
    sources,
)

SMALL = SubwordInfo([*SPECIAL, "▁a", "▁b"])
TEXT = [[4, 5, 4], [4, 4], [5, 4, 5, 4], [4, 5]]


def kneser_ney(order):
    """The slow twin."""
    padded = [(*[BOS] * order, *row, EOS) for row in TEXT]
    grams = [row[at : at + order] for row in padded for at in range(1, len(row) - order + 1)]
    counts = {order: collections.Counter(grams)}
    for length in range(order - 1, 0, -1):
        counts[length] = collections.Counter(gram[1:] for gram in counts[length + 1])

    def probability(gram):
        if not gram:
            return 1 / 6
        seen = [count for other, count in counts[len(gram)].items() if other[:-1] == gram[:-1]]
        lower, own = probability(gram[1:]), max(counts[len(gram)][gram] - 0.8, 0)
        return (own + 0.8 * len(seen) * lower) / sum(seen) if seen else lower

    assert sum(probability((*[4] * (order - 1), token)) for token in range(6)) == pytest.approx(1)
    return probability


@pytest.mark.parametrize("order", [0, 1, 3])
@pytest.mark.parametrize("seed", range(3))
def test_a_wide_beam_gives_every_sentence_its_exact_total(order, seed, tmp_path):
    scores = torch.randn(7, 6, generator=torch.Generator().manual_seed(seed)).log_softmax(1)
    bias = torch.tensor([-math.inf, -0.5, -math.inf, -math.inf, 0, 0])
    settings = {}
    if order:
        Ngrams.count(TEXT, order).write(tmp_path / "ngrams", SMALL.vocabulary.digest())
        settings = {"ngram_model": tmp_path / "ngrams", "ngram_weight": 0.5, "length_bonus": 1.0}
    search = PrefixSearch(LevenshteinOptions(candidates=100, **settings), SMALL)

    for lattice, found in zip(scores.split([5, 2]), search(scores, bias, [5, 2], 100), strict=True):
        sums = collections.Counter()
        for path in itertools.product((BLANK, 4, 5), repeat=len(lattice)):
            sentence = tuple(label for label, _ in itertools.groupby(path) if label != BLANK)
            sums[sentence] += (lattice + bias)[range(len(path)), path].sum().exp().item()
        expected = {sentence: math.log(total) for sentence, total in sums.items()}
        for sentence in expected if order else ():
            row, probability = (*[BOS] * order, *sentence, EOS), kneser_ney(order)
            for at in range(1, len(sentence) + 2):
                expected[sentence] += 0.5 * math.log(probability(row[at : at + order])) + 1
        totals = {tuple(token.token for _, token in p.emissions()): p.total for p in found}
        assert totals == pytest.approx(expected, abs=1e-4)
        assert list(totals.values()) == sorted(totals.values(), reverse=True)


def test_a_pruned_model_is_smaller_and_its_probabilities_still_sum_to_one():
    whole, pruned = Ngrams.count(TEXT, 3), Ngrams.count(TEXT, 3, min_count=2)
    assert len(pruned.keys) < len(whole.keys)
    table = dict(zip(pruned.keys.tolist(), pruned.weights.tolist(), strict=True))

    def weights(*gram):
        key = ngrams._keys(np.array(gram, np.uint64), np.array([len(gram) - 1]), len(gram))
        return table.get(int(key[0]), (0, 1))

    def probability(*gram):
        return (
            weights(*gram)[0] + weights(*gram[:-1])[1] * probability(*gram[1:]) if gram else 1 / 6
        )

    assert weights(4, 5, 4)[0] > 0 == weights(5, 4, 5)[0]  # seen twice, and once
    for context in itertools.product((BOS, 4, 5), repeat=2):
        assert sum(probability(*context, token) for token in range(6)) == pytest.approx(1)


def test_refining_only_the_winner_gives_the_winner_of_all():
    batch = sources([[4, 5, 6], [], [7, 4]])
    few, many = (
        decode(
            levenshtein_decoder([network(ctc=True)], candidates=5), batch, [Request()] * 3, nbest
        )
        for nbest in (1, None)
    )
    assert [len(ranked) for ranked in few + many] == [1, 1, 1, 5, 5, 5]
    assert [(h.tokens, h.score) for h, *_ in few] == [(h.tokens, h.score) for h, *_ in many]
    assert len({h.score for h in many[0]}) == 5


def test_an_ngram_model_of_another_vocabulary_is_refused(tmp_path):
    Ngrams.count(TEXT, 2).write(tmp_path / "ngrams", SMALL.vocabulary.digest())
    with pytest.raises(LevtError, match="another vocabulary"):
        PrefixSearch(LevenshteinOptions(ngram_model=tmp_path / "ngrams"), SUBWORD_INFO)
