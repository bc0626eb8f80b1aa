"""One iteration of the Levenshtein Transformer: delete, open gaps, fill them.

This is the reference. csrc/refine.h does the same natively, and tests hold the two together.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.decoding import seating
from fairseq_levt.decoding.levenshtein.policy import Policy
from fairseq_levt.decoding.options import DecodeOptions
from fairseq_levt.decoding.spelling import Spelling
from fairseq_levt.decoding.state import (
    DRAFTED,
    JOINED,
    LOCKED,
    TERM_END,
    TERM_START,
    Iteration,
    State,
)
from fairseq_levt.edits import apply
from fairseq_levt.edits.symbols import BOS, PLACEHOLDER

# Log-probabilities [..., C] to a class [...].
Choice = Callable[[Tensor], Tensor]


class LevenshteinStep:
    def __init__(self, options: DecodeOptions, spelling: Spelling, device: torch.device) -> None:
        self.options = options
        self.glues_left = spelling.glues_left.to(device)
        self.glues_right = spelling.glues_right.to(device)
        self.word_bias = spelling.word_bias(options.unk_penalty).to(device)

    def __call__(self, policy: Policy, state: State, *, static: bool = False) -> Iteration:
        """A `static` iteration keeps the state's width and never waits for the device."""
        has_words = state.tokens.size(1) > 2
        deleted = torch.zeros_like(state.tokens, dtype=torch.bool)
        if has_words:
            state, deleted = self.delete(policy.deletion(state.tokens), state)
        if not static:
            state = state.widened(int(apply.lengths(state.tokens).max()))
        counts = self.counts(self.count_scores(policy.placeholders(state.tokens), state), state)
        counts = self.fit(counts, state)
        wanted = apply.lengths(state.tokens) + counts.sum(1)
        width = state.tokens.size(1) if static else None
        opened = state.moved(*apply.insert(state.tokens, counts, width))
        fills = static or bool(counts.any())
        filled = self.fill(policy, opened, static=static) if fills else opened
        return Iteration(filled, deleted, opened.tokens, wanted, has_words + 1 + fills)

    def delete(
        self, scores: Tensor, state: State, choose: Choice | None = None
    ) -> tuple[State, Tensor]:
        """Applies the deletion policy's `scores` `[B, L, 2]`. Also returns what it deleted."""
        confidence = scores[..., 1].exp()
        wanted = confidence > self._quantiles(state) if choose is None else choose(scores) == 1
        deletable = apply.is_word(state.tokens) & ~state.has(LOCKED)
        deleted = wanted & (confidence > state.thresholds[:, None]) & deletable
        deleted = deleted | (self._would_glue(state, deleted) & deletable)
        kept = torch.where(state.has(DRAFTED) & deletable, scores[..., 0], state.scores)
        return replace(state, scores=kept).moved(*apply.delete(state.tokens, deleted)), deleted

    def count_scores(self, scores: Tensor, state: State) -> Tensor:
        """The placeholder policy's `scores` `[B, L - 1, C]` with the penalty, and with all of the
        probability on zero where nothing may be inserted."""
        inserts = torch.arange(scores.size(-1), device=scores.device) > 0
        scores = torch.where(inserts, scores, scores - self.options.eos_penalty).log_softmax(-1)
        thresholds = state.thresholds[:, None]
        unsure = (1 - scores[..., 0].exp() <= thresholds) & (thresholds > 0)
        closed = unsure | ~self._open_gaps(state)
        return scores.masked_fill(closed[..., None], 0).masked_fill(
            closed[..., None] & inserts, -torch.inf
        )

    def counts(self, scores: Tensor, state: State) -> Tensor:
        """`[B, L - 1]` from `count_scores`."""
        if self.options.rules.mode_counts:
            return scores.argmax(-1)
        return (scores.exp().cumsum(-1) < self._quantiles(state)[..., None]).sum(-1)

    def fit(self, counts: Tensor, state: State) -> Tensor:
        """Keeps each sentence within its limits: the last gap makes up for a shortfall."""
        words = apply.lengths(state.tokens)[:, None] - 2
        shortfall = (self.options.min_length - words - counts.sum(1, keepdim=True)).clamp(min=0)
        last_gap = (apply.positions(counts) == words) & self._open_gaps(state)
        return apply.fit_counts(state.tokens, counts + shortfall * last_gap, state.limits)

    def fill(
        self,
        policy: Policy,
        state: State,
        choose: Choice | None = None,
        terms: Sequence[list[seating.Term]] = (),
        *,
        static: bool = False,
    ) -> State:
        """Turns each placeholder into a word, or into part of a row's floating `terms`."""
        empty = (state.tokens == PLACEHOLDER).flatten()
        at = torch.arange(len(empty), device=empty.device) if static else empty.nonzero()[:, 0]
        scores = policy.words(state.tokens, None if static else at)
        if any(terms):
            state = seating.seat(state, scores, terms)
            empty = (state.tokens == PLACEHOLDER).flatten()
        after_term = F.pad(state.has(TERM_END)[:, :-1], (1, 0)).flatten()[at, None]
        before_term = F.pad(state.has(TERM_START)[:, 1:], (0, 1)).flatten()[at, None]
        allowed = scores + self.word_bias
        for shift in (1, -1):
            # A placeholder's neighbour may be another; that points at <s>, which is forbidden.
            beside = state.tokens.roll(shift, 1).flatten()[at, None].clamp(min=BOS)
            penalty = allowed.new_full(beside.shape, -self.options.rules.repeat_penalty)
            allowed = allowed.scatter_add(1, beside, penalty)
        if static or bool(after_term.any() | before_term.any()):
            glued = (after_term & self.glues_left) | (before_term & self.glues_right)
            allowed = allowed.masked_fill(glued, -torch.inf)
        words = allowed.argmax(1) if choose is None else choose(allowed)

        def write(old: Tensor, new: Tensor) -> Tensor:
            flat = old.flatten()
            return torch.where(empty, flat.scatter(0, at, new), flat).view(old.shape)

        chosen = scores.gather(1, words[:, None])[:, 0]
        return replace(state, tokens=write(state.tokens, words), scores=write(state.scores, chosen))

    def _quantiles(self, state: State) -> Tensor:
        """`[B, 1]`. A draft has its threshold instead, and leans neither way."""
        return torch.where(state.thresholds > 0, 0.5, self.options.rules.quantile)[:, None]

    def _open_gaps(self, state: State) -> Tensor:
        return apply.is_gap(state.tokens) & ~state.has(JOINED)[:, 1:]

    def _would_glue(self, state: State, deleted: Tensor) -> Tensor:
        """`[B, L]`: pieces of words that the deletions would leave stuck to a term."""

        def touches(glues: Tensor, stays: Tensor, edge: Tensor) -> Tensor:
            nearest = torch.where(stays, apply.positions(stays), 0).cummax(1).values
            return glues & edge.gather(1, nearest)

        locked = state.has(LOCKED)
        left, right = self.glues_left[state.tokens], self.glues_right[state.tokens]
        after = touches(left, locked | ~(deleted | left), state.has(TERM_END))
        before = touches(
            right.flip(1), (locked | ~(deleted | right)).flip(1), state.has(TERM_START).flip(1)
        )
        return after | before.flip(1)
