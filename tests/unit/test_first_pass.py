"""The CTC first pass: its loss, its editor's roll-in, and what decoding makes of its lattice."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from fairseq_levt import LevtError
from fairseq_levt.decoding.levenshtein.first_pass.writing import FirstPass
from fairseq_levt.decoding.marks import JOINED, LOCKED, TERM_END, TERM_START
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.decoding.start import Request, Start
from fairseq_levt.models.edits import apply, noise
from fairseq_levt.models.levenshtein.config import Head
from fairseq_levt.models.levenshtein.first_pass.editor_loss import EditorObjective
from fairseq_levt.models.levenshtein.first_pass.loss import first_pass_loss
from fairseq_levt.models.levenshtein.first_pass.paths import collapse
from fairseq_levt.models.levenshtein.hooks import TrainingBatch
from fairseq_levt.models.levenshtein.network import BLANK
from fairseq_levt.models.losses.softmax import SampledSoftmax
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, EOS
from tests.networks import (
    PIECES,
    SUBWORDS,
    decode,
    ids,
    levenshtein_decoder,
    network,
    shared_rules,
    sources,
)

A, B, C, D, X = ids("▁a ▁b ▁c ▁d x")
SOURCES = sources([[A, B, C], [D], [B, B, A, C, D]])


def loss_of(built, targets, glancing=0.0):
    memory, upsampled = built.encode_and_upsample(SOURCES)
    sentences = apply.sentences(targets, "cpu")
    batch = (SampledSoftmax(built.token_head.weight), memory, upsampled, sentences)
    return first_pass_loss(built, *batch, glancing=glancing, smoothing=0)


def test_without_glancing_the_loss_and_its_gradient_are_torchs():
    built, targets = network(ctc=True), [[A, A, B], [], [C, X, D, D, A, B]]
    ours = loss_of(built, targets).sums
    memory, upsampled = built.encode_and_upsample(SOURCES)
    scores = (built.first_pass_states(upsampled, memory) @ built.token_head.weight.T).log_softmax(2)
    theirs = F.ctc_loss(
        scores.transpose(0, 1),
        torch.tensor([token for target in targets for token in target]),
        upsampled.present.sum(1),
        torch.tensor(list(map(len, targets))),
        blank=BLANK,
        reduction="sum",
    )
    torch.testing.assert_close((ours.loss, ours.nll), (theirs, theirs))
    weights = [built.token_head.weight, built.upsample.weight, built.encoder.embedding.weight]
    gradients = (torch.autograd.grad(loss, weights) for loss in (ours.loss, theirs))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_glancing_shows_positions_which_then_take_no_loss():
    built, targets = network(ctc=True), [[A, B], [C], [C, X, D]]
    blind, helped = (loss_of(built, targets, rate).sums for rate in (0.0, 1.0))
    assert blind.decisions == 2 * (4 + 2 + 6)
    assert helped.decisions < blind.decisions / 2
    assert 0 <= helped.nll < blind.nll


def test_a_target_too_long_for_its_lattice_is_counted_and_still_teaches_the_editor():
    built, long = network(ctc=True), [A, B, C, D, A]
    first = loss_of(built, [[A], long, [B]])
    assert (first.too_long, first.sums.decisions) == (1, 2 * (4 + 6))
    assert first.sums.loss.isfinite()

    targets = apply.sentences([[], long, []], "cpu")
    empty = apply.empty_sentences(targets)
    editor = EditorObjective(on_first_pass=1, on_draft=0, label_smoothing=0)
    output = SampledSoftmax(built.token_head.weight)
    heads = editor(
        built, output, built.encode(SOURCES), TrainingBatch(empty, targets), empty, empty
    )
    assert heads[Head.TOKEN].decisions == len(long)


def test_a_swapped_word_is_mostly_one_that_stands_between_the_same_neighbours():
    tokens = apply.sentences([[A, 20, B], [A, 21, B], [C, 22, D]] * 100, "cpu")
    changed, swapped = noise.swap_words(tokens, torch.tensor([1, 0, 0] * 100))
    assert swapped.sum(1).tolist() == [1, 0, 0] * 100
    assert set(changed[swapped[:, 2], 2].tolist()) == {21}
    assert swapped[:, 2].sum() > 50


def test_repeats_merge_unless_a_blank_parts_them():
    paths = torch.tensor([[A, A, BLANK, A, B, B], [BLANK] * 6])
    assert apply.trim(collapse(paths)).equal(apply.sentences([[A, A, B], []], "cpu"))


def test_the_second_copy_of_a_short_run_is_a_repeat():
    found = apply.repeats(apply.sentences([[A, A, B, X, B, X, C], [A, B, A]], "cpu"))
    assert found.nonzero().tolist() == [[0, 2], [0, 5], [0, 6]]


def term(*tokens):
    marks = [LOCKED | JOINED] * len(tokens)
    marks[0] = LOCKED | TERM_START
    marks[-1] |= TERM_END
    return Start([], [BOS, *tokens, EOS], [0, *marks, 0], limit=20)


def written(start, path, cheap_at=()):
    """Write around a term, given a lattice in which each of its tokens is cheap at one position."""
    scores = torch.full((len(path), len(PIECES)), -9.0)
    scores[:, BLANK] = -1
    scores[list(cheap_at), start.tokens[1 : 1 + len(cheap_at)]] = -0.5
    scores[range(len(path)), path] = 0
    rules = shared_rules(LevenshteinOptions(blank_penalty=0))
    (candidate,) = FirstPass(rules, torch.zeros(len(PIECES))).write(scores, [len(path)], [start])
    return candidate.hypothesis


@pytest.mark.parametrize(
    ("wanted", "cheap_at", "expected"),
    [
        (term(D), [2], [A, D, C]),  # It takes the place of the word that it resembles.
        (term(B), [3], [A, B, C]),  # The path has it already.
        (term(D), [1], [A, D, B, C]),
        (term(D, X), [2, 4], [A, D, X, C]),  # Nothing comes between its tokens.
    ],
)
def test_a_term_goes_where_it_costs_least(wanted, cheap_at, expected):
    assert written(wanted, [A, BLANK, B, BLANK, BLANK, C], cheap_at).tokens == expected


def test_terms_longer_than_the_lattice_do_not_fit():
    found = written(term(A, X, X), [A, B])
    assert (found.tokens, found.steps) == ([A, X, X], 0)


words = st.lists(st.integers(4, 9), max_size=6)


@pytest.fixture(scope="module")
def decoders():
    options = [{}, {"plain": True}, {"beam_size": 3}, {"max_length_b": 14, "max_iterations": 0}]
    return [
        levenshtein_decoder(
            [network(ctc=True)], SubwordInfo(symbols), **{"max_length_b": 30} | each
        )
        for symbols in (PIECES, SUBWORDS)
        for each in options
    ]


@given(
    st.integers(0, 7), words, st.lists(words.filter(bool).map(lambda w: w[:3]), max_size=3), words
)
def test_every_term_and_the_prefix_come_out_whole_and_in_order(
    decoders, pick, source, terms, prefix
):
    decoder, prefix = decoders[pick], prefix[:2]
    for found in decode(decoder, sources([source]), [Request(terms=terms, prefix=prefix)])[0]:
        assert found.tokens[: len(prefix)] == prefix
        assert len(found.tokens) <= decoder.options.max_length_b
        at = 0
        for wanted in terms:
            at = len(wanted) + next(
                start
                for start in range(at, len(found.tokens))
                if found.tokens[start : start + len(wanted)] == wanted
                and not any(
                    decoder.subword_info.sticks_left[t]
                    for t in found.tokens[start + len(wanted) :][:1]
                )
            )


def best(built, requests=None, **settings):
    decoder = levenshtein_decoder(built, max_length_b=30, **settings)
    return [found for found, *_ in decode(decoder, SOURCES, requests or [Request()] * 3)]


def test_history_shows_the_first_pass_as_a_step_and_a_draft_replaces_it():
    built, requests = [network(ctc=True)], [Request(), Request(draft=[A, B]), Request()]
    alone = best(built, requests, max_iterations=0)
    edited = best(built, requests, history=True)
    assert [(h.edits[0].before, h.edits[0].after) for h in edited[::2]] == [
        ([], h.tokens) for h in alone[::2]
    ]
    assert (alone[0].steps, alone[0].passes) == (1, 1)
    assert (alone[1].tokens, alone[1].passes, edited[1].edits[0].before) == ([A, B], 0, [A, B])


def test_the_blank_penalty_sets_the_length():
    lengths = [
        sum(len(h.tokens) for h in best([network(ctc=True)], blank_penalty=p, max_iterations=0))
        for p in (-50, -2, 5)
    ]
    assert lengths[0] == 0 < lengths[1] < lengths[2]


@pytest.mark.parametrize("plain", [False, True])
def test_only_a_confident_first_pass_skips_refinement(plain):
    built = [network(ctc=True)]
    weakest = sorted(math.exp(min(h.token_scores)) for h in best(built, max_iterations=0))
    found = best(built, skip_threshold=sum(weakest[:2]) / 2, plain=plain)
    assert sorted(h.passes == 1 for h in found) == [False, True, True]


def test_an_ensemble_of_twins_is_one_of_them_and_may_hold_the_papers_model():
    built = network(ctc=True)
    assert [h.tokens for h in best([built, built])] == [h.tokens for h in best([built])]
    mixed, alone = (best(each, max_iterations=0) for each in ([network(), built], [built]))
    assert [h.tokens for h in mixed] == [h.tokens for h in alone]


def test_its_options_need_a_first_pass():
    with pytest.raises(LevtError, match="--blank-penalty needs a model with --first-pass ctc"):
        best([network()], blank_penalty=2.0)
