"""One iteration of the Levenshtein Transformer, in the paper's three phases.

This is the reference. csrc/runtime/levenshtein.h does the same natively, and tests hold the two
together.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.decoding.distributions import sample
from fairseq_levt.decoding.levenshtein.policy import Policy
from fairseq_levt.decoding.levenshtein.search import Branching
from fairseq_levt.decoding.levenshtein.terms import TermGuard
from fairseq_levt.decoding.marks import DRAFTED, JOINED, LOCKED
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.decoding.start import Mode
from fairseq_levt.decoding.state import Iteration, State
from fairseq_levt.models.edits import apply
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, PLACEHOLDER


class LevenshteinStep:
    """Deletes tokens, inserts placeholders, and fills them, in a batch of sentences.

    A subclass may override the three `choose_` methods; docs/extending.md shows how.
    """

    reviews = True  # whether the review may undo this step's changes

    def __init__(
        self,
        options: LevenshteinOptions,
        subword_info: SubwordInfo,
        device: torch.device,
        *,
        after_first_pass: bool = False,
    ) -> None:
        self.options, self.symbols, self.device = options, subword_info.vocabulary.symbols, device
        # A first pass repeats words, and the deletion policy often doubts which copy should go.
        self.repeat_odds = options.rules.repeat_penalty if after_first_pass else 0.0
        self.may_repeat = torch.tensor(subword_info.may_repeat, device=device)
        self.guard = TermGuard(subword_info, device)
        self.word_bias = torch.tensor(subword_info.word_bias(options.unk_penalty), device=device)

    def __call__(
        self, policy: Policy, state: State, *, first: Branching | None = None, static: bool = False
    ) -> Iteration:
        """Run one iteration.

        Args:
            policy: the three policies, for the batch's sources.
            state: the sentences.
            first: makes this a first iteration, which places terms and starts a search.
            static: keep the width, run every phase, and never wait for the GPU, so that a CUDA
                graph can record the iteration.
        """
        sampling = self.options.sampling if first else None

        # 1. Delete tokens. An empty sentence has none.
        deletes = bool(first) or state.tokens.size(1) > 2
        deleted = torch.zeros_like(state.tokens, dtype=torch.bool)
        keep_scores = torch.zeros_like(state.scores)
        if deletes:
            scores = policy.deletion(state.tokens)
            keep_scores = self.keep_scores(scores, state)
            doubts = -keep_scores.expm1()
            if sampling:
                wanted = (sample(sampling, scores) == 1) & (doubts > state.thresholds[:, None])
            else:
                wanted = self.choose_deletions(doubts, state)
            state, deleted = self.delete(wanted, scores, state)

        # 2. Insert placeholders.
        scores = self.count_scores(policy.placeholders(state.tokens), state)
        counts = sample(sampling, scores) if sampling else self.choose_counts(scores, state)
        if first:
            counts = first.counts(scores, counts)
        counts = self.fit(counts, state)
        lengths = apply.lengths(state.tokens) + counts.sum(1)
        width = state.tokens.size(1) if static else None
        opened = filled = state.moved(*apply.insert(state.tokens, counts, width))
        stays_empty = scores[..., 0].exp()

        # 3. Fill them with tokens. A static iteration scores every position.
        is_empty = (opened.tokens == PLACEHOLDER).flatten()
        at = apply.positions(is_empty[None])[0] if static else is_empty.nonzero()[:, 0]
        if len(at):
            scores = policy.words(opened.tokens, at)
            if first:
                filled = first.with_terms(opened, scores)
            allowed = self.token_scores(scores, at, filled)
            if sampling:
                words = sample(sampling, allowed)
            else:
                words = self.choose_tokens(allowed, at, filled)
            filled = self.fill(words, scores, at, filled)

        passes = deletes + 1 + bool(len(at))
        return Iteration(filled, deleted, opened.tokens, lengths, passes, keep_scores, stays_empty)

    # The three choices

    def choose_deletions(self, probabilities: Tensor, state: State) -> Tensor:
        """Return a mask `[B, L]` of the tokens to delete, given the `probabilities` `[B, L]`."""
        return probabilities > torch.maximum(self._quantiles(state), state.thresholds[:, None])

    def choose_counts(self, scores: Tensor, state: State) -> Tensor:
        """Return each gap's count `[B, L - 1]`, given its log-probabilities `[B, L - 1, C]`."""
        if self.options.rules.mode_counts:
            return scores.argmax(-1)
        return (scores.exp().cumsum(-1) < self._quantiles(state)[..., None]).sum(-1)

    def choose_tokens(self, scores: Tensor, at: Tensor, state: State) -> Tensor:
        """Return a token `[N]` for the flat positions `at` `[N]`, given their `scores` `[N, V]`."""
        return scores.argmax(1)

    # Deletion

    def keep_scores(self, scores: Tensor, state: State) -> Tensor:
        """Return the log-probability `[B, L]` of keeping each token, less any repeat penalty."""
        odds = scores[..., 0] - scores[..., 1]
        if self.repeat_odds:
            suspect = apply.repeats(state.tokens) & (state.modes == Mode.WRITE)[:, None]
            odds = odds - self.repeat_odds * (suspect & ~self.may_repeat[state.tokens])
        return F.logsigmoid(odds)

    def delete(self, wanted: Tensor, scores: Tensor, state: State) -> tuple[State, Tensor]:
        """Delete those `wanted` tokens `[B, L]` that may go. Also return a mask of the deleted."""
        deletable = apply.is_word(state.tokens) & ~state.has(LOCKED)
        deleted = wanted & deletable & (state.modes != Mode.KEEP)[:, None]
        deleted = deleted | (self.guard.glued_by_deleting(state, deleted) & deletable)
        kept = torch.where(state.has(DRAFTED) & deletable, scores[..., 0], state.scores)
        return replace(state, scores=kept).moved(*apply.delete(state.tokens, deleted)), deleted

    # Placeholders

    def count_scores(self, scores: Tensor, state: State) -> Tensor:
        """Apply the EOS penalty to `scores` `[B, L - 1, C]`, and force 0 in the closed gaps."""
        inserts = torch.arange(scores.size(-1), device=scores.device) > 0
        scores = torch.where(inserts, scores, scores - self.options.eos_penalty).log_softmax(-1)
        closed = ~self.open_gaps(state)
        if not self.options.rules.reviews:  # A review applies a draft's threshold by itself.
            unsure = 1 - scores[..., 0].exp() <= state.thresholds[:, None]
            closed = closed | (unsure & (state.modes == Mode.EDIT)[:, None])
        closed = closed[..., None]
        return scores.masked_fill(closed, 0).masked_fill(closed & inserts, -torch.inf)

    def open_gaps(self, state: State) -> Tensor:
        """Return a mask `[B, L - 1]` of the gaps in which the model may insert."""
        return self._unjoined_gaps(state) & (state.modes != Mode.KEEP)[:, None]

    def fit(self, counts: Tensor, state: State) -> Tensor:
        """Fit `counts` to the length limits. A sentence that is too short grows at its end."""
        words = apply.lengths(state.tokens)[:, None] - 2
        shortfall = (self.options.min_length - words - counts.sum(1, keepdim=True)).clamp(min=0)
        last_gap = (apply.positions(counts) == words) & self._unjoined_gaps(state)
        return apply.fit_counts(state.tokens, counts + shortfall * last_gap, state.limits)

    # Tokens

    def token_scores(self, scores: Tensor, at: Tensor, state: State) -> Tensor:
        """Penalise repeats in `scores` `[N, V]`, and rule out what may not stand at `at` `[N]`."""
        allowed = scores + self.word_bias
        for shift in (1, -1):
            # A placeholder's neighbour may be another; that points at <s>, which is forbidden.
            beside = state.tokens.roll(shift, 1).flatten()[at, None].clamp(min=BOS)
            penalty = allowed.new_full(beside.shape, -self.options.rules.repeat_penalty)
            allowed.scatter_add_(1, beside, penalty)
        return allowed.masked_fill_(self.guard.glued_by_filling(state, at), -torch.inf)

    def fill(self, words: Tensor, scores: Tensor, at: Tensor, state: State) -> State:
        """Write `words` `[N]` into the placeholders among the flat positions `at` `[N]`."""

        def write(old: Tensor, new: Tensor) -> Tensor:
            written = old.flatten().scatter(0, at, new).view(old.shape)
            return torch.where(state.tokens == PLACEHOLDER, written, old)

        chosen = scores.gather(1, words[:, None])[:, 0]
        return replace(state, tokens=write(state.tokens, words), scores=write(state.scores, chosen))

    def _quantiles(self, state: State) -> Tensor:
        """Return each sentence's quantile `[B, 1]`. Drafts use the median, and their threshold."""
        return torch.where(state.modes == Mode.WRITE, self.options.rules.quantile, 0.5)[:, None]

    def _unjoined_gaps(self, state: State) -> Tensor:
        return apply.is_gap(state.tokens) & ~state.has(JOINED)[:, 1:]
