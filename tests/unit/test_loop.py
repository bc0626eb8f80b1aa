"""The step and the loop, under scripted policies."""

from dataclasses import dataclass, replace

import pytest
import torch

from fairseq_levt.decoding.levenshtein.step import LevenshteinStep
from fairseq_levt.decoding.loop import Loop
from fairseq_levt.decoding.options import PAPER_RULES, Rules
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.text.symbols import BOS, EOS, PAD, PLACEHOLDER, UNK
from tests.networks import PIECES, SUBWORD_INFO, ids, state_of

A, B, C = ids("▁a ▁b ▁c")


def logs(probabilities, classes):
    return torch.tensor([probabilities.get(i, 0.0) for i in range(classes)]).log()


@dataclass
class Scripted:
    """Each script sees a sentence and a position."""

    delete: object = lambda row, i: 0.0
    insert: object = lambda row, i: {0: 1.0}
    fill: object = lambda row, i: {A: 1.0}
    batch_sizes: list = None

    def select(self, rows):
        return self

    def deletion(self, tokens):
        chances = torch.tensor(
            [[self.delete(r, i) for i in range(len(r))] for r in tokens.tolist()]
        )
        return torch.stack([1 - chances, chances], 2).log()

    def placeholders(self, tokens):
        if self.batch_sizes is not None:
            self.batch_sizes.append(len(tokens))
        rows = tokens.tolist()
        gaps = [logs(self.insert(row, i), 256) for row in rows for i in range(len(row) - 1)]
        return torch.stack(gaps).view(len(rows), -1, 256)

    def words(self, tokens, at):
        rows, width = tokens.tolist(), tokens.size(1)
        return torch.stack(
            [logs(self.fill(rows[i // width], i % width), len(PIECES)) for i in at.tolist()]
        )


def run(policy, starts=((),), limit=50, threshold=0.0, **settings):
    options = LevenshteinOptions(**{"rules": Rules(repeat_penalty=0)} | settings)
    step = LevenshteinStep(options, SUBWORD_INFO, torch.device("cpu"))
    return Loop(options)([step] * options.iterations(), policy, state_of(starts, limit, threshold))


def length(row):
    return row.index(EOS) - 1


GROWS = Scripted(insert=lambda row, i: {int(i == 0): 1.0})
ONCE = Scripted(insert=lambda row, i: {0 if length(row) else 2: 1.0})


@pytest.mark.parametrize("iterations", [0, 1, 4])
def test_runs_exactly_the_most_iterations(iterations):
    (result,) = run(GROWS, max_iterations=iterations)
    assert (result.tokens, result.steps) == ([A] * iterations, iterations)


def test_the_unchanged_iteration_shows_in_passes_only():
    (result,) = run(ONCE)
    assert (result.tokens, result.steps, result.passes) == ([A, A], 1, 4)


def test_force_max_iter_goes_on():
    (result,) = run(ONCE, max_iterations=5, force_max_iterations=True, history=True)
    assert (result.steps, len(result.edits)) == (1, 5)


def test_sees_a_cycle_of_two():
    swaps = Scripted(
        delete=lambda row, i: float(i == 1),
        insert=lambda row, i: {int(i == 1): 1.0},
        fill=lambda row, i: {B if row[1] == A else A: 1.0},
    )
    (result,) = run(swaps, [[A, B]])
    assert (result.tokens, result.steps) == ([A, B], 2)


def test_finished_sentences_leave_the_batch():
    policy = Scripted(insert=lambda row, i: {int(i == 0 and length(row) < 3): 1.0}, batch_sizes=[])
    results = run(policy, [[B, B], [C], [B, C, B]])
    assert [result.tokens for result in results] == [[A, B, B], [A, A, C], [B, C, B]]
    assert policy.batch_sizes == [3, 2, 1]


def test_the_length_limit_is_for_the_whole_sentence():
    (result,) = run(Scripted(insert=lambda row, i: {19: 1.0}), [[B, B, B]], limit=20)
    assert result.tokens == [A] * 17 + [B] * 3


def test_never_writes_a_symbol_but_may_write_unk():
    policy = replace(ONCE, fill=lambda row, i: {BOS: 0.3, PAD: 0.3, EOS: 0.3, UNK: 0.06, B: 0.04})
    assert run(policy)[0].tokens == [UNK, UNK]
    assert run(policy, unk_penalty=1.0)[0].tokens == [B, B]


def test_scores_belong_to_the_tokens_that_survive():
    policy = Scripted(
        delete=lambda row, i: float(row[i] == B),
        insert=lambda row, i: {0 if length(row) else 3: 1.0},
        fill=lambda row, i: {[A, B, C][i - 1]: i / 4},
    )
    (result,) = run(policy)
    assert result.tokens == [A, C]
    assert torch.tensor(result.token_scores).exp().tolist() == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({"rules": PAPER_RULES}, 0),
        ({"rules": PAPER_RULES, "eos_penalty": 1.0}, 3),
        ({"rules": Rules(quantile=0.5)}, 2),
        ({}, 3),
        ({"threshold": 0.5}, 2),
        ({"eos_penalty": -2.0}, 0),
    ],
)
def test_count_rules(settings, count):
    policy = Scripted(insert=lambda row, i: {0: 0.4, 2: 0.25, 3: 0.35} if i == 0 else {0: 1.0})
    assert run(policy, [[B]], max_iterations=1, **settings)[0].tokens == [A] * count + [B]


def test_a_fill_shuns_its_neighbour_unless_it_is_sure():
    for other, expected in ((0.3, [A, B]), (0.001, [B, B])):
        policy = replace(GROWS, fill=lambda row, i, other=other: {B: 1 - other, A: other})
        assert run(policy, [[B]], max_iterations=1, rules=Rules())[0].tokens == expected


def test_deletion_leans_toward_keeping_except_in_a_draft():
    policy = Scripted(delete=lambda row, i: 0.6 * (row[i] == B))
    assert run(policy, [[A, B]])[0].tokens == [A, B]
    assert run(policy, [[A, B]], threshold=0.5)[0].tokens == [A]
    assert run(policy, [[A, B]], rules=PAPER_RULES)[0].tokens == [A]


def test_min_length():
    assert run(Scripted())[0].tokens == [A]
    assert run(Scripted(), min_length=0)[0].tokens == []
    assert run(Scripted(), [[B]], min_length=3)[0].tokens == [B, A, A]


@pytest.mark.parametrize(("threshold", "expected"), [(0.5, [A, C]), (0.8, [C]), (0.95, [B, C])])
def test_without_a_review_each_decision_must_exceed_the_threshold(threshold, expected):
    policy = Scripted(
        delete=lambda row, i: 0.9 * (row[i] == B),
        insert=lambda row, i: {0: 0.3, 1: 0.7} if i == 0 and A not in row else {0: 1.0},
    )
    assert run(policy, [[B, C]], threshold=threshold, rules=PAPER_RULES)[0].tokens == expected


def test_history_holds_each_stage():
    policy = replace(ONCE, delete=lambda row, i: float(row[i] == B))
    first = run(policy, [[B]], history=True)[0].edits[0]
    assert (first.before, first.deleted) == ([B], [True])
    assert (first.opened, first.after) == ([PLACEHOLDER] * 2, [A, A])
