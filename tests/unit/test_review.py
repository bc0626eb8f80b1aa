"""Each change of an iteration is kept or undone as a whole."""

from dataclasses import replace

import pytest
import torch

from fairseq_levt.decoding.levenshtein.step import LevenshteinStep
from fairseq_levt.decoding.loop import Loop
from fairseq_levt.decoding.options import Rules
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.files.lexicon import Lexicon
from fairseq_levt.files.ngrams import Ngrams
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS
from tests.networks import PIECES, SUBWORD_INFO, ids, shared_rules, state_of
from tests.unit.test_loop import Scripted

A, B, C, D, X = ids("▁a ▁b ▁c ▁d x")


def edit(policy, sentence, threshold=0.75, limit=50, has_first_pass=True, **settings):
    """Run one iteration, and return what it did."""
    usual = {"rules": Rules(repeat_penalty=0), "history": True, "beam_size": 2}
    options = LevenshteinOptions(**usual | settings)
    loop = Loop(options, review=shared_rules(options, has_first_pass=has_first_pass).review)
    step = LevenshteinStep(options, SUBWORD_INFO, torch.device("cpu"))
    (result,) = loop([step], policy, state_of([sentence], limit, threshold))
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
    assert edit(policy, [A, B], 0.0, beam_size=1).after == [A, D, B]
    assert edit(policy, [A, B], 0.0, has_first_pass=False).after == [A, D, B]


@pytest.mark.parametrize(("doubt", "expected"), [(0.7, [A, B, C]), (0.9, [A, C])])
def test_a_first_pass_loses_a_word_only_if_the_policies_are_sure(doubt, expected):
    assert edit(Scripted(deleting(B, doubt)), [A, B, C], threshold=0.0).after == expected
    replacing = Scripted(deleting(B, doubt), inserting_after(A, 0.9), filling(D, 0.9))
    assert edit(replacing, [A, B, C], threshold=0.0).after == [A, D, C]


@pytest.mark.parametrize(("piece", "copies"), [("x", 1), (":", 2), ("*", 2), ("1", 2)])
def test_only_letters_are_suspected_of_being_repeats(piece, copies):
    info = SubwordInfo([piece if symbol == "x" else symbol for symbol in PIECES])
    options = LevenshteinOptions()
    step = LevenshteinStep(options, info, torch.device("cpu"), after_first_pass=True)
    loop = Loop(options, review=shared_rules(options, info).review)
    (result,) = loop([step], Scripted(deleting(X, 0.2)), state_of([[A, X, X]]))
    assert result.tokens == [A] + [X] * copies


@pytest.mark.parametrize(("known", "expected"), [([A, X], [A, X, B]), ([C, X], [A, B])])
def test_an_edit_makes_no_unknown_word(known, expected, tmp_path):
    policy = Scripted(insert=inserting_after(A, 0.99), fill=filling(X, 1.0))
    counted = replace(Ngrams.count([known], 2), lexicon=Lexicon.of([known], SUBWORD_INFO))
    counted.write(tmp_path / "ngrams", SUBWORD_INFO.vocabulary.digest())
    assert edit(policy, [A, B], ngram_model=tmp_path / "ngrams").after == expected


def test_a_result_past_the_limit_is_undone():
    def insert(row, i):
        return {0: 0.55, 1: 0.45} if row[i] == BOS else inserting_after(B, 0.99)(row, i)

    policy = Scripted(deleting(A, 0.8), insert, filling(D, 1.0))
    assert edit(policy, [A, B], limit=3).after == [A, B, D]
    assert edit(policy, [A, B], limit=2).after == [A, B]
