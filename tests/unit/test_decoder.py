"""The decoder's own work (starts, limits, terms and ranking), on a fake backend."""

import math

import numpy as np
import pytest

from fairseq_levt.decoding.backend import Backend, TokenScores
from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.marks import LOCKED
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.decoding.start import Mode, Request
from fairseq_levt.errors import SentenceError
from fairseq_levt.text.source_factors import TermAnnotation, with_terms
from tests.networks import SUBWORD_INFO, ids

A, B, C, D = ids("▁a ▁b ▁c ▁d")


class FakeBackend(Backend):
    """Its candidate n is the start followed by n copies of D. It likes copies of the source."""

    def __init__(self, **settings):
        super().__init__(LevenshteinOptions(**settings), max_length=50)
        self.batches = []

    def refine(self, starts):
        self.batches.append(starts)
        return [[self.candidate(start, n) for n in range(start.candidates)] for start in starts]

    def candidate(self, start, number):
        tokens = start.tokens[1:-1] + [D] * number
        return Hypothesis(tokens, [-1.0] * len(tokens), steps=0, passes=0)

    def score_tokens(self, sources, sentences, *, attention=False):
        return [
            TokenScores(
                [-0.5 if token in source[at : at + 1] else -4.5 for at, token in enumerate(tokens)],
                np.full((len(tokens), len(source) + 1), 0.25),
            )
            for source, tokens in zip(sources, sentences, strict=True)
        ]

    def score_gaps(self, source, sentence, term, gaps):
        return [-abs(gap - source.index(term[0])) for gap in gaps]


class FakeFirstPass(FakeBackend):
    """Its search ranks the candidates in their order."""

    has_first_pass = True

    def candidate(self, start, number):
        return Hypothesis(
            [A, B + number], [-1.0, -2.0], steps=1, passes=1, search_total=-5.0 - number
        )


def decoder(kind=FakeBackend, reranker=None, **settings):
    return Decoder(kind(**settings), SUBWORD_INFO, reranker)


def test_the_limit_does_not_count_the_terms_in_a_source():
    each = decoder(max_length_a=2, max_length_b=1)
    annotated = with_terms([A, A], [TermAnnotation(range(1), [B, B, B])])
    assert each.length_limit(annotated) == each.length_limit([A, A]) == 5


def test_each_start_has_its_limit_and_threshold():
    each = decoder(max_length_a=10, max_length_b=5, edit_threshold=0.7)
    requests = [
        Request(source=[A]),
        Request(),
        Request(source=[A] * 9, draft=[B]),
        Request(draft=[B], is_final=True),
    ]
    each.decode(requests)
    (starts,) = each.backend.batches
    assert [(s.limit, s.threshold) for s in starts] == [(15, 0), (0, 1), (50, 0.7), (15, 1)]
    assert [start.mode for start in starts] == [Mode.WRITE, Mode.KEEP, Mode.EDIT, Mode.KEEP]


def test_a_missing_term_is_locked_into_the_gap_that_scores_best():
    (start,) = decoder().starts(Request(source=[A, B, C], draft=[A, C], terms=[[B]]))
    assert start.tokens[1:-1] == [A, B, C]
    assert [bool(mark & LOCKED) for mark in start.marks[1:-1]] == [False, True, False]


def test_a_lone_hypothesis_keeps_its_scores_and_rivals_are_rescored():
    requests = [Request(source=[B, A], terms=[[A], [B]]), Request(source=[A], terms=[[A]])]
    orders, (alone,) = decoder(unordered_terms=True).decode(requests)
    assert [(h.tokens, h.score) for h in orders] == [([B, A], -0.5), ([A, B], -4.5)]
    assert alone.score == -1


def test_a_search_ranks_by_the_mean_score_and_an_empty_output_comes_last():
    (ranked,) = decoder(beam_size=3).decode([Request(source=[A, D])])
    assert [(h.tokens, h.score) for h in ranked] == [([D, D], -2.5), ([D], -4.5), ([], -math.inf)]
    (ranked,) = decoder(beam_size=3, length_penalty=0).decode([Request(source=[A, D])])
    assert ranked[0].tokens == [D]


def test_a_first_pass_search_keeps_its_ranking_and_refines_only_the_best():
    each, requests = decoder(FakeFirstPass, beam_size=3), [Request(source=[A])]
    assert [h.score for h in each.decode(requests)[0]] == [-1.5, -2.0, -2.5]
    assert [h.score for h in each.decode(requests, nbest=2)[0]] == [-1.5, -2.0]


def test_a_reranker_sees_all_candidates():
    def reranker(sources, sentences):
        return [[float(tokens[1] - B)] * 3 for tokens in sentences]

    (ranked,) = decoder(FakeFirstPass, reranker, beam_size=3).decode([Request(source=[A])], 1)
    assert [(h.search_total, h.score) for h in ranked] == [(-7, 2), (-6, 1), (-5, 0)]


def test_only_a_search_is_split_into_parts():
    wide, plain = decoder(beam_size=100), decoder()
    ranked = wide.decode([Request(source=[A], draft=[draft]) for draft in (A, B, C, A, B)])
    assert [len(batch) for batch in wide.backend.batches] == [2, 2, 1]
    assert [{h.tokens[0] for h in own} for own in ranked] == [{A}, {B}, {C}, {A}, {B}]
    plain.decode([Request(source=[A])] * 300)
    assert len(plain.backend.batches) == 1


def test_a_refusal_names_its_row_before_anything_is_decoded():
    each = decoder(max_length_b=2)
    with pytest.raises(SentenceError, match=r"Sentence 2 is refused: .* take 3 tokens"):
        each.decode([Request(source=[A]), Request(source=[A], draft=[A, B, C])])
    each.backend.refusal = lambda request: "it has a draft" if request.draft else None
    with pytest.raises(SentenceError, match="Sentence 1 is refused: it has a draft"):
        each.decode([Request(draft=[A])])
    assert not each.backend.batches


def test_equal_source_words_are_told_apart_by_their_places():
    words = [[0], [1]]
    assert decoder().align_words([A, A], [A, A], words, words).argmax(1).tolist() == [0, 1]


def test_a_token_is_aligned_to_the_phrase_that_it_depends_on():
    assert decoder().alignment_scores([A, B], [A, B], [[1]]) == [[0.25 * 0.5, 0.25 * 4.5]]
