"""The first iteration of a search, which tries the K best insertions or draws K samples."""

import functools

import torch
from torch import Tensor

from fairseq_levt.decoding import term_placement
from fairseq_levt.decoding.distributions import sample
from fairseq_levt.decoding.levenshtein.policy import Policy
from fairseq_levt.decoding.levenshtein.step import LevenshteinStep, placeholder_positions
from fairseq_levt.decoding.state import Iteration, State
from fairseq_levt.models.edits import apply


def branch(step: LevenshteinStep, copies: int, policy: Policy, state: State) -> Iteration:
    """Run one iteration on a batch that has each sentence `copies` times, differently for each.

    It also places the terms that have no place yet, so it is used with one copy too.
    """
    sampling = step.options.sampling
    choose = functools.partial(sample, sampling) if sampling else None
    state, terms = term_placement.set_aside(state)
    scores = policy.deletion(state.tokens)
    keep_scores = step.keep_scores(scores, state)
    state, deleted = step.delete(scores, state, choose)
    scores = step.count_scores(policy.placeholders(state.tokens), state)
    if choose:
        counts = choose(scores)
    else:
        usual = step.choose_counts(scores, state)
        counts = best_counts(scores[::copies], usual[::copies], copies).flatten(0, 1)
    counts = step.fit(term_placement.make_room(counts, terms), state)
    opened = state.moved(*apply.insert(state.tokens, counts))
    at = placeholder_positions(opened)
    words = policy.words(opened.tokens, at)
    with_terms = term_placement.place(opened, words, terms) if any(terms) else opened
    filled = step.write_words(words, at, with_terms, choose)
    return Iteration(
        *(filled, deleted, opened.tokens, apply.lengths(filled.tokens)),
        passes=3,
        keep_scores=keep_scores,
        stays_empty=scores[..., 0].exp(),
    )


def best_counts(scores: Tensor, usual: Tensor, count: int) -> Tensor:
    """Return `[B, count, G]`: the most likely placeholder counts for all G gaps together.

    `scores` is `[B, G, C]`. The first is always `usual` `[B, G]`, so that a search contains the
    plain decoding. It also stands in where fewer than `count` are possible.
    """
    batch, gaps, _ = scores.shape
    totals = scores.new_zeros(batch, 1)
    paths = usual.new_zeros(batch, 1, 0)
    top_scores, top_counts = scores.topk(count, 2)
    for gap in range(gaps):
        totals, picks = (totals[:, :, None] + top_scores[:, None, gap]).flatten(1).topk(count, 1)
        earlier = paths.gather(1, (picks // count)[..., None].expand(-1, -1, gap))
        paths = torch.cat([earlier, top_counts[:, gap].gather(1, picks % count)[..., None]], 2)
    paths = torch.where(totals[..., None].isfinite(), paths, usual[:, None])
    others = (paths == usual[:, None]).all(2).int().argsort(dim=1, stable=True)[:, : count - 1]
    return torch.cat([usual[:, None], paths.gather(1, others[..., None].expand(-1, -1, gaps))], 1)
