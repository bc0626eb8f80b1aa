import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairseq_levt import LevtError
from fairseq_levt.decoding.marks import LOCKED, UNPLACED
from fairseq_levt.decoding.options import Sampling
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.decoding.start import Request, Start, build_start, term_orders
from fairseq_levt.decoding.state import State
from fairseq_levt.text.subwords.pieces import join_pieces
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, EOS, PLACEHOLDER
from tests.networks import (
    PIECES,
    SUBWORD_INFO,
    SUBWORDS,
    decode,
    ids,
    levenshtein_decoder,
    network,
    shared_rules,
    sources,
    state_of,
)

SEARCHES = [{}, {"plain": True}, {"beam_size": 3}, {"beam_size": 2, "sampling": Sampling()}]


def decoded(request, seed=0, subword_info=SUBWORD_INFO, **settings):
    decoder = levenshtein_decoder([network(seed)], subword_info, **settings)
    return decode(decoder, sources([[4, 5, 6]]), [request])[0]


def laid_out(draft, *terms, ordered=True, soft=False):
    """Locked pieces are starred. A missing term takes the first place that it may."""
    request = Request(draft=ids(draft), terms=[ids(term) for term in terms])
    start = build_start(
        request,
        range(len(terms)),
        SUBWORD_INFO,
        lambda sentence, term, gaps: gaps[0],
        ordered=ordered,
        soft=soft,
    )
    marked = zip(start.tokens[1:-1], start.marks[1:-1], strict=True)
    return " ".join(PIECES[token] + "*" * bool(mark & LOCKED) for token, mark in marked)


@given(
    seed=st.integers(0, 10**6),
    terms=st.lists(
        st.sampled_from(["▁a", "▁b x", "▁c ▁d y", "▁ <0xC5> <0xBD>"]), min_size=1, max_size=3
    ),
    # A tokenizer never starts a sentence with the inside of a word.
    draft=st.lists(st.integers(4, len(PIECES) - 3), max_size=6).filter(
        lambda draft: draft[:1] != ids("a")
    ),
    spare=st.integers(0, 12),
    search=st.sampled_from(SEARCHES),
    unordered=st.booleans(),
)
def test_whatever_the_weights_terms_survive_and_the_limit_holds(
    seed, terms, draft, spare, search, unordered
):
    request = Request(draft=draft, terms=[ids(term) for term in terms])
    limit = len(draft) + sum(map(len, request.terms)) + spare
    patterns = [rf"(?<!\w){join_pieces(term.split())}(?!\w)" for term in terms]
    for hypothesis in decoded(
        request, seed, max_length_b=limit, unordered_terms=unordered, **search
    ):
        text = join_pieces(PIECES[token] for token in hypothesis.tokens)
        assert len(hypothesis.tokens) <= limit
        assert all(
            len(re.findall(pattern, text)) >= patterns.count(pattern) for pattern in patterns
        )
        assert unordered or re.search(".*".join(patterns), text)


@given(seed=st.integers(0, 10**6), search=st.sampled_from(SEARCHES))
def test_no_subword_is_glued_to_the_front_of_a_term(seed, search):
    request = Request(draft=ids("b y@@ c d", SUBWORDS), terms=[ids("x@@ a", SUBWORDS)])
    for hypothesis in decoded(request, seed, SubwordInfo(SUBWORDS), max_length_b=20, **search):
        assert (
            "xa"
            in " ".join(SUBWORDS[token] for token in hypothesis.tokens).replace("@@ ", "").split()
        )


@given(seed=st.integers(0, 10**6))
def test_a_word_that_the_vocabulary_cannot_spell_stays_whole(seed):
    (best,) = decoded(Request(draft=ids("▁a ▁b <0xC5> <0xBD> x ▁c")), seed, max_length_b=20)
    assert re.search(r"(?<!\w)bŽx(?!\w)", join_pieces(PIECES[token] for token in best.tokens))


@given(seed=st.integers(0, 10**6))
def test_a_threshold_of_one_leaves_any_draft_alone(seed):
    draft = ids("▁a x ▁b . ▁c")
    assert decoded(Request(draft=draft), seed, edit_threshold=1.0)[0].tokens == draft


@given(seed=st.integers(0, 10**6), search=st.sampled_from(SEARCHES))
def test_a_prefix_stays_in_front(seed, search):
    prefix = ids("▁a x ▁b")
    assert all(h.tokens[:3] == prefix for h in decoded(Request(prefix=prefix), seed, **search))
    assert all(h.tokens == prefix for h in decoded(Request(prefix=[*prefix, EOS]), seed, **search))


@pytest.mark.parametrize(
    ("draft", "terms", "expected"),
    [
        ("", ["▁b", "▁a x"], "▁b* ▁a* x*"),
        ("▁c ▁a . ▁d", ["▁a"], "▁c ▁a* . ▁d"),
        ("▁c ▁( a ) ▁d", ["▁a"], "▁c ▁(* a* ) ▁d"),
        ("▁a x ▁c", ["▁a"], "▁a* ▁a x ▁c"),
        ("▁c a", ["▁a"], "▁a* ▁c a"),
        ("▁c ▁a x ▁d", ["▁a x", "▁b"], "▁c ▁a* x* ▁b* ▁d"),
        ("▁a", ["▁a", "▁a"], "▁a* ▁a*"),
        ("▁b ▁a", ["▁a", "▁b"], "▁b ▁a* ▁b*"),
    ],
)
def test_terms_in_a_draft(draft, terms, expected):
    assert laid_out(draft, *terms) == expected


def test_unordered_terms_are_found_in_any_order():
    assert laid_out("▁b ▁a", "▁a", "▁b", ordered=False) == "▁b* ▁a*"


def test_an_order_that_the_prefix_breaks_is_kept_after_it():
    request = Request(terms=[ids("▁b"), ids("▁a")], prefix=ids("▁a"))
    assert decoded(request, max_iterations=0)[0].tokens == ids("▁a ▁b ▁a")


def test_slots_keep_the_order_and_maximise_the_total():
    scores, empty = torch.zeros(5, len(PIECES)), state_of([[PLACEHOLDER] * 5])
    scores[:, 4:7] = torch.tensor([[-5, 0, 0], [-1, -9, 0], [-9, -2, -9], [0, -9, -2], [-9, 0, -9]])

    def placed(tokens, marks):
        terms = State.of([Start([], [BOS, *tokens, EOS], [0, *marks, 0])])
        return shared_rules(LevenshteinOptions()).place_terms(terms, empty, scores).tokens[0, 1:-1]

    assert placed([4, 5, 6], [UNPLACED, UNPLACED, 0]).tolist() == [-1, 4, 5, 6, -1]
    assert placed([5, 6, 4], [UNPLACED, 0, UNPLACED]).tolist() == [5, 6, -1, 4, -1]


def test_soft_terms_are_not_locked():
    assert laid_out("▁c", "▁a", "▁c", soft=True) == "▁a ▁c"


def test_orders_start_from_the_given_one_and_stop_at_the_limit():
    a, b, c = (4,), (5,), (6,)
    assert term_orders([a, b, c], 3) == [(0, 1, 2), (1, 0, 2), (0, 2, 1)]
    assert len(term_orders([a, b, c], 24)) == 6
    assert len(term_orders([a, a, b], 24)) == 3
    assert len(term_orders([(token,) for token in range(40)], 24)) == 24


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (Request(terms=[[4, 12]] * 3), "take 6 tokens, but the limit is 5"),
        (Request(draft=[4] * 6), "take 6 tokens, but the limit is 5"),
        (Request(terms=[[4]] * 65), "65 terms; the limit is 64"),
        (Request(terms=[[4]], prefix=[5, EOS]), "no place for a term"),
    ],
)
def test_refusals(given, message):
    with pytest.raises(LevtError, match=message):
        decoded(given, max_length_b=5)
