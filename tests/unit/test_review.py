"""Each change of an iteration is kept or undone as a whole."""

from dataclasses import replace

import pytest
import torch

from fairseq_levt.decoding.levenshtein.review import Reviewer
from fairseq_levt.decoding.levenshtein.step import LevenshteinStep
from fairseq_levt.decoding.loop import refine
from fairseq_levt.decoding.options import Rules
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.decoding.state import State
from fairseq_levt.files.lexicon import Lexicon
from fairseq_levt.models.edits.apply import sentences
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, EOS
from tests.networks import PIECES, SUBWORD_INFO, ids
from tests.unit.test_loop import Scripted

A, B, C, D, X = ids("▁a ▁b ▁c ▁d x")
USUAL = Reviewer(reviews_all=True, growth_threshold=0.5, min_length=1, lexicon=None)


def edit(policy, sentence, threshold=0.75, reviewer=USUAL, limit=50):
    """Run one iteration, and return what it did."""
    options = LevenshteinOptions(rules=Rules(repeat_penalty=0), history=True)
    tokens = sentences([sentence], "cpu")
    per_row = torch.tensor([limit]), torch.tensor([threshold])
    state = State(tokens, torch.zeros(tokens.shape), torch.zeros_like(tokens), *per_row)
    step = reviewer.around(LevenshteinStep(options, SUBWORD_INFO, torch.device("cpu")))
    (result,) = refine(step, policy, state, 1, options)
    assert result.tokens == result.edits[0].after
    return result.edits[0]


def deleting(token, probability):
    return lambda row, i: probability * (row[i] == token)


def inserting_after(token, probability):
    return lambda row, i: {0: 1 - probability, 1: probability} if row[i] == token else {0: 1.0}


def filling(token, probability):
    return lambda row, i: {token: probability} | dict.fromkeys(range(15, 21), 0.1)


@pytest.mark.parametrize(("fit", "expected"), [(0.9, [A, D, C]), (0.2, [A, B, C])])
def test_a_word_stays_if_its_replacement_is_poor(fit, expected):
    policy = Scripted(deleting(B, 0.9), inserting_after(A, 0.6), filling(D, fit))
    found = edit(policy, [A, B, C])
    assert found.after == expected
    assert found.deleted == [False, D in expected, False]
    assert found.probabilities == pytest.approx([0.81 / 0.91] * (D in expected))


@pytest.mark.parametrize(("wanted", "expected"), [(0.05, [A, C]), (0.45, [A, B, C])])
def test_a_word_is_not_dropped_where_another_may_belong(wanted, expected):
    policy = Scripted(deleting(B, 0.8), inserting_after(A, wanted))
    assert edit(policy, [A, B, C]).after == expected


@pytest.mark.parametrize(
    ("going", "coming", "expected"),
    [(0.95, 0.95, [B, C, A]), (0.95, 0.6, [A, B, C]), (0.76, 0.95, [A, B, C])],
)
def test_a_move_is_whole_or_absent(going, coming, expected):
    def insert(row, i):
        return {0: 0.8, 1: 0.2} if row[i] == BOS else inserting_after(C, coming)(row, i)

    assert edit(Scripted(deleting(A, going), insert, filling(A, 1.0)), [A, B, C]).after == expected


def test_changes_are_judged_one_by_one():
    policy = Scripted(deleting(A, 0.99), inserting_after(C, 0.6), filling(D, 0.9))
    assert edit(policy, [A, B, C]).after == [B, C]
    assert edit(policy, [A, B, C], threshold=0.5).after == [B, C, D]


def test_a_first_pass_grows_more_easily_than_it_changes():
    policy = Scripted(insert=inserting_after(A, 0.4), fill=filling(D, 0.9))
    assert edit(policy, [A, B], threshold=0.0).after == [A, B]
    assert edit(policy, [A, B], 0.0, replace(USUAL, growth_threshold=0.2)).after == [A, D, B]
    assert edit(policy, [A, B], 0.0, replace(USUAL, reviews_all=False)).after == [A, D, B]


@pytest.mark.parametrize(("doubt", "expected"), [(0.7, [A, B, C]), (0.9, [A, C])])
def test_a_first_pass_loses_a_word_only_if_the_policies_are_sure(doubt, expected):
    assert edit(Scripted(deleting(B, doubt)), [A, B, C], threshold=0.0).after == expected
    replacing = Scripted(deleting(B, doubt), inserting_after(A, 0.9), filling(D, 0.9))
    assert edit(replacing, [A, B, C], threshold=0.0).after == [A, D, C]


@pytest.mark.parametrize(("piece", "copies"), [("x", 1), (":", 2), ("*", 2), ("1", 2)])
def test_only_letters_are_suspected_of_being_repeats(piece, copies):
    info = SubwordInfo([piece if symbol == "x" else symbol for symbol in PIECES])
    options, tokens = LevenshteinOptions(), sentences([[A, X, X]], "cpu")
    per_row = torch.tensor([50]), torch.tensor([0.0])
    state = State(tokens, torch.zeros(tokens.shape), torch.zeros_like(tokens), *per_row)
    step = LevenshteinStep(options, info, torch.device("cpu"), after_first_pass=True)
    (result,) = refine(USUAL.around(step), Scripted(deleting(X, 0.2)), state, 1, options)
    assert result.tokens == [A] + [X] * copies


@pytest.mark.parametrize(("known", "expected"), [([A, X], [A, X, B]), ([C, X], [A, B])])
def test_an_edit_makes_no_unknown_word(known, expected):
    policy = Scripted(insert=inserting_after(A, 0.99), fill=filling(X, 1.0))
    reviewer = replace(USUAL, lexicon=Lexicon.of([known], SUBWORD_INFO))
    assert edit(policy, [A, B], reviewer=reviewer).after == expected


def test_the_lexicon_finds_unknown_words_once():
    lexicon = Lexicon.of([[A, X, B]], SUBWORD_INFO)
    assert not lexicon.unknown([BOS, B, A, X, *ids("."), EOS])
    assert len(lexicon.unknown([BOS, A, B, X, A, EOS])) == 2


def test_a_result_past_the_limit_is_undone():
    def insert(row, i):
        return {0: 0.55, 1: 0.45} if row[i] == BOS else inserting_after(B, 0.99)(row, i)

    policy = Scripted(deleting(A, 0.8), insert, filling(D, 1.0))
    assert edit(policy, [A, B], limit=3).after == [A, B, D]
    assert edit(policy, [A, B], limit=2).after == [A, B]
