"""The prefix beam search and its n-gram model, against every path and every count spelt out."""

import collections
import dataclasses
import itertools
import math

import numpy as np
import pytest
import torch

from fairseq_levt import LevtError
from fairseq_levt.decoding.levenshtein.first_pass.writing import FirstPass
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.decoding.start import Request, Start
from fairseq_levt.files import ngrams
from fairseq_levt.files.lexicon import Lexicon
from fairseq_levt.files.ngrams import Ngrams
from fairseq_levt.models.levenshtein.network import BLANK
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, EOS
from tests.networks import (
    SPECIAL,
    SUBWORD_INFO,
    decode,
    levenshtein_decoder,
    network,
    shared_rules,
    sources,
)

SMALL = SubwordInfo([*SPECIAL, "▁a", "▁b"])
TEXT = [[4, 5, 4], [4, 4], [5, 4, 5, 4], [4, 5]]


def searcher(options, subword_info):
    """Return a function that gives the `count` best hypotheses of each lattice."""
    rules = shared_rules(options, subword_info)

    def search(scores, bias, lengths, count, sources=None):
        first_pass = FirstPass(rules, bias)
        first_pass.bias = bias
        starts = [Start(s, limit=50, candidates=count) for s in sources or [[]] * len(lengths)]
        found = [each.hypothesis for each in first_pass.write(scores, lengths, starts)]
        return [found[first : first + count] for first in range(0, len(found), count)]

    return search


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
    search = searcher(LevenshteinOptions(beam_size=100, **settings), SMALL)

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
        totals = {tuple(p.tokens): p.search_total for p in found}
        assert totals == pytest.approx(expected, abs=1e-4)
        assert list(totals.values()) == sorted(totals.values(), reverse=True)


PIECES = SubwordInfo([*SPECIAL, "▁con", "stru", "ire", "▁l", "'", "eau", "▁O", "b", "ama", "日"])


def pieces(text):
    return [PIECES.vocabulary.symbols.index(piece) for piece in text.split()]


def lexicon_search(tmp_path, **settings):
    """A search whose n-gram model has no weight, so that only its lexicon counts."""
    text = [pieces("▁con stru ire ▁l ' eau 日 日")]
    counted = dataclasses.replace(Ngrams.count(text, 2), lexicon=Lexicon.of(text, PIECES))
    counted.write(tmp_path / "ngrams", PIECES.vocabulary.digest())
    options = {"ngram_model": tmp_path / "ngrams", "ngram_weight": 0, "length_bonus": 0}
    return searcher(LevenshteinOptions(beam_size=4, **options, **settings), PIECES)


@pytest.mark.parametrize(
    ("sentence", "source", "penalties"),
    [
        ("▁con stru ire", "", 0),
        ("▁con stru", "", 1),  # It ends too soon.
        ("▁con stru ▁l", "", 1),
        ("▁con ire", "", 2),  # It goes wrong, and ends.
        ("▁l ' eau ' eau", "", 0),
        ("▁l 日 eau", "", 0),
        ("▁O b ama", "", 4),
        ("▁O b ama", "▁l ▁O b ama '", 0),
        ("▁O b", "▁O b ama", 1),
    ],
)
def test_a_word_outside_the_lexicon_and_the_source_is_penalised(
    sentence, source, penalties, tmp_path
):
    scores = torch.full((len(sentence.split()), 14), -50.0)
    scores[range(len(scores)), pieces(sentence)] = 0
    search = lexicon_search(tmp_path, word_penalty=3)
    ((path,),) = search(scores, torch.zeros(14), [len(scores)], 1, [pieces(source)])
    assert path.search_total == pytest.approx(-3 * penalties)


@pytest.mark.parametrize(("penalty", "expected"), [(0, "▁con stru"), (2, "▁con stru ire")])
def test_the_lexicon_completes_a_broken_word(penalty, expected, tmp_path):
    scores = torch.full((3, 14), -50.0)
    scores[range(3), pieces("▁con stru ire")] = torch.tensor([0, 0, math.log(0.3)])
    scores[2, BLANK] = math.log(0.7)
    ((path,),) = lexicon_search(tmp_path, word_penalty=penalty)(scores, torch.zeros(14), [3], 1)
    assert path.tokens == pieces(expected)


@pytest.mark.parametrize("seed", range(5))
def test_a_narrow_beam_keeps_the_prefixes_that_a_plain_search_keeps(seed):
    scores = torch.randn(12, 6, generator=torch.Generator().manual_seed(seed)).log_softmax(1)
    beam = {(): (1.0, 0.0)}  # each prefix's alignments that end in a blank, and in its last token
    for row in scores.exp().tolist():
        grown = collections.defaultdict(lambda: np.zeros(2))
        for prefix, (in_blank, in_token) in beam.items():
            grown[prefix][0] += (in_blank + in_token) * row[BLANK]
            for token in (4, 5):
                repeats = prefix[-1:] == (token,)
                grown[prefix][1] += repeats * in_token * row[token]
                grown[(*prefix, token)][1] += (in_blank + in_token * (not repeats)) * row[token]
        beam = dict(sorted(grown.items(), key=lambda item: -item[1].sum())[:3])
    bias = torch.tensor([-math.inf, 0, -math.inf, -math.inf, 0, 0])
    (found,) = searcher(LevenshteinOptions(beam_size=3), SMALL)(scores, bias, [12], 3)
    assert [tuple(path.tokens) for path in found] == list(beam)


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
        decode(levenshtein_decoder([network(ctc=True)], beam_size=5), batch, [Request()] * 3, nbest)
        for nbest in (1, None)
    )
    assert [len(ranked) for ranked in few + many] == [1, 1, 1, 5, 5, 5]
    assert [(h.tokens, h.score) for h, *_ in few] == [(h.tokens, h.score) for h, *_ in many]
    assert len({h.score for h in many[0]}) == 5


def test_a_beam_with_an_ngram_model_edits_a_draft_as_no_beam_does(tmp_path):
    Ngrams.count(TEXT, 2).write(tmp_path / "ngrams", SUBWORD_INFO.vocabulary.digest())
    built, batch, requests = network(ctc=True), sources([[4, 5, 6]]), [Request(draft=[7, 5, 8])]
    searching = levenshtein_decoder([built], beam_size=5, ngram_model=tmp_path / "ngrams")
    (plain,) = decode(levenshtein_decoder([built]), batch, requests, 1)
    assert decode(searching, batch, requests, 1) == [plain]
    assert len(decode(searching, batch, requests, 3)[0]) == 3


def test_an_ngram_model_of_another_vocabulary_is_refused(tmp_path):
    Ngrams.count(TEXT, 2).write(tmp_path / "ngrams", SMALL.vocabulary.digest())
    with pytest.raises(LevtError, match="another vocabulary"):
        searcher(LevenshteinOptions(beam_size=2, ngram_model=tmp_path / "ngrams"), SUBWORD_INFO)


def test_a_word_penalty_without_a_lexicon_is_refused(tmp_path):
    Ngrams.count(TEXT, 2).write(tmp_path / "ngrams", SMALL.vocabulary.digest())
    options = LevenshteinOptions(beam_size=2, ngram_model=tmp_path / "ngrams", word_penalty=5)
    with pytest.raises(LevtError, match="needs a list of words"):
        searcher(options, SMALL)


@pytest.mark.parametrize("part", [{"keys": np.array([2, 1])}, {"edges": np.zeros(2, np.int8)}])
def test_a_damaged_lexicon_is_refused(part, tmp_path):
    lexicon = dataclasses.replace(Lexicon.of(TEXT, SMALL), **part)
    counted = dataclasses.replace(Ngrams.count(TEXT, 2), lexicon=lexicon)
    counted.write(tmp_path / "ngrams", SMALL.vocabulary.digest())
    with pytest.raises(LevtError, match="damaged"):
        Ngrams.read(tmp_path / "ngrams", SMALL.vocabulary)
