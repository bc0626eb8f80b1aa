"""One iteration of the Levenshtein Transformer, in the paper's three phases.

This is the reference. csrc/runtime/levenshtein.h does the same natively, and tests hold the two
together.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.decoding.levenshtein.policy import Policy
from fairseq_levt.decoding.levenshtein.terms import TermGuard
from fairseq_levt.decoding.marks import DRAFTED, JOINED, LOCKED
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.decoding.state import Iteration, State
from fairseq_levt.models.edits import apply
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, PLACEHOLDER

# Chooses a class [...] from log-probabilities [..., C]. Sampling passes one to replace the argmax.
Choice = Callable[[Tensor], Tensor]


class LevenshteinStep:
    def __init__(
        self,
        options: LevenshteinOptions,
        subword_info: SubwordInfo,
        device: torch.device,
        *,
        after_first_pass: bool = False,
    ) -> None:
        self.options = options
        # A first pass repeats words, and the deletion policy often doubts which copy should go.
        self.repeat_odds = options.rules.repeat_penalty if after_first_pass else 0.0
        self.may_repeat = torch.tensor(subword_info.may_repeat, device=device)
        self.guard = TermGuard(subword_info, device)
        self.word_bias = torch.tensor(subword_info.word_bias(options.unk_penalty), device=device)

    def __call__(self, policy: Policy, state: State) -> Iteration:
        # 1. Delete tokens. An empty sentence has none.
        has_words = state.tokens.size(1) > 2
        deleted = torch.zeros_like(state.tokens, dtype=torch.bool)
        keep_scores = torch.zeros_like(state.scores)
        if has_words:
            scores = policy.deletion(state.tokens)
            keep_scores = self.keep_scores(scores, state)
            state, deleted = self.delete(scores, state)
            state = state.widened(int(apply.lengths(state.tokens).max()))

        # 2. Insert placeholders.
        scores = self.count_scores(policy.placeholders(state.tokens), state)
        counts = self.fit(self.choose_counts(scores, state), state)
        opened = state.moved(*apply.insert(state.tokens, counts))

        # 3. Fill them with tokens.
        has_placeholders = bool(counts.any())
        filled = self.fill(policy, opened) if has_placeholders else opened

        passes = has_words + 1 + has_placeholders
        wanted, stays_empty = apply.lengths(filled.tokens), scores[..., 0].exp()
        return Iteration(
            *(filled, deleted, opened.tokens, wanted, passes),
            keep_scores=keep_scores,
            stays_empty=stays_empty,
        )

    # Deletion

    def keep_scores(self, scores: Tensor, state: State) -> Tensor:
        """Return the log-probability `[B, L]` of keeping each token, less any repeat penalty."""
        odds = scores[..., 0] - scores[..., 1]
        if self.repeat_odds:
            suspect = apply.repeats(state.tokens) & (state.thresholds == 0)[:, None]
            odds = odds - self.repeat_odds * (suspect & ~self.may_repeat[state.tokens])
        return F.logsigmoid(odds)

    def delete(
        self, scores: Tensor, state: State, choose: Choice | None = None
    ) -> tuple[State, Tensor]:
        """Delete by the policy's `scores` `[B, L, 2]`. Also return a mask of the deleted tokens."""
        confidence = -self.keep_scores(scores, state).expm1()
        wanted = confidence > self._quantiles(state) if choose is None else choose(scores) == 1
        deletable = apply.is_word(state.tokens) & ~state.has(LOCKED)
        deleted = wanted & (confidence > state.thresholds[:, None]) & deletable
        deleted = deleted | (self.guard.glued_by_deleting(state, deleted) & deletable)
        kept = torch.where(state.has(DRAFTED) & deletable, scores[..., 0], state.scores)
        return replace(state, scores=kept).moved(*apply.delete(state.tokens, deleted)), deleted

    # Placeholders

    def count_scores(self, scores: Tensor, state: State) -> Tensor:
        """Apply the EOS penalty to `scores` `[B, L - 1, C]`, and force 0 in the closed gaps."""
        inserts = torch.arange(scores.size(-1), device=scores.device) > 0
        scores = torch.where(inserts, scores, scores - self.options.eos_penalty).log_softmax(-1)
        thresholds = state.thresholds[:, None]
        # A review applies a draft's threshold later, to each change as a whole.
        is_gated = thresholds == 1 if self.options.rules.reviews else thresholds > 0
        unsure = (1 - scores[..., 0].exp() <= thresholds) & is_gated
        closed = (unsure | ~self._open_gaps(state))[..., None]
        return scores.masked_fill(closed, 0).masked_fill(closed & inserts, -torch.inf)

    def choose_counts(self, scores: Tensor, state: State) -> Tensor:
        """Take the mode or a quantile `[B, L - 1]` of each gap's `count_scores`."""
        if self.options.rules.mode_counts:
            return scores.argmax(-1)
        return (scores.exp().cumsum(-1) < self._quantiles(state)[..., None]).sum(-1)

    def fit(self, counts: Tensor, state: State) -> Tensor:
        """Fit `counts` to the length limits. A sentence that is too short grows at its end."""
        words = apply.lengths(state.tokens)[:, None] - 2
        shortfall = (self.options.min_length - words - counts.sum(1, keepdim=True)).clamp(min=0)
        last_gap = (apply.positions(counts) == words) & self._open_gaps(state)
        return apply.fit_counts(state.tokens, counts + shortfall * last_gap, state.limits)

    # Tokens

    def fill(self, policy: Policy, state: State) -> State:
        at = placeholder_positions(state)
        return self.write_words(policy.words(state.tokens, at), at, state)

    def write_words(
        self, scores: Tensor, at: Tensor, state: State, choose: Choice | None = None
    ) -> State:
        """Fill the placeholders among the flat positions `at` `[N]`, by `scores` `[N, V]`."""
        allowed = scores + self.word_bias
        for shift in (1, -1):
            # A placeholder's neighbour may be another; that points at <s>, which is forbidden.
            beside = state.tokens.roll(shift, 1).flatten()[at, None].clamp(min=BOS)
            penalty = allowed.new_full(beside.shape, -self.options.rules.repeat_penalty)
            allowed.scatter_add_(1, beside, penalty)
        allowed.masked_fill_(self.guard.glued_by_filling(state, at), -torch.inf)
        words = allowed.argmax(1) if choose is None else choose(allowed)

        def write(old: Tensor, new: Tensor) -> Tensor:
            written = old.flatten().scatter(0, at, new).view(old.shape)
            return torch.where(state.tokens == PLACEHOLDER, written, old)

        chosen = scores.gather(1, words[:, None])[:, 0]
        return replace(state, tokens=write(state.tokens, words), scores=write(state.scores, chosen))

    def _quantiles(self, state: State) -> Tensor:
        """Return each sentence's quantile `[B, 1]`. Drafts use the median, and their threshold."""
        return torch.where(state.thresholds > 0, 0.5, self.options.rules.quantile)[:, None]

    def _open_gaps(self, state: State) -> Tensor:
        return apply.is_gap(state.tokens) & ~state.has(JOINED)[:, 1:]


def placeholder_positions(state: State) -> Tensor:
    """Return the flat positions `[N]` of all placeholders. This waits for the GPU."""
    return (state.tokens == PLACEHOLDER).flatten().nonzero()[:, 0]
