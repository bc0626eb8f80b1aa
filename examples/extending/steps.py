"""Three decoding steps, which each change one choice. They need no training.

Decode with `--decoding-step no_repeats`, `one_at_a_time` or `fresh_tokens`.
"""

import torch

from fairseq_levt import LevenshteinStep, register_decoding_step


@register_decoding_step("no_repeats")
class NoRepeats(LevenshteinStep):
    """Also deletes each token that the sentence has had before."""

    reviews = False  # The review would undo a deletion that the network finds unlikely.

    def choose_deletions(self, probabilities, state):
        is_repeat = (state.tokens[:, :, None] == state.tokens[:, None]).tril(-1).any(2)
        return super().choose_deletions(probabilities, state) | is_repeat


@register_decoding_step("one_at_a_time")
class OneAtATime(LevenshteinStep):
    """Inserts at most one token into a gap in each iteration."""

    def choose_counts(self, scores, state):
        return super().choose_counts(scores, state).clamp(max=1)


@register_decoding_step("fresh_tokens")
class FreshTokens(LevenshteinStep):
    """Fills a placeholder only with a token that its sentence does not have yet."""

    def choose_tokens(self, scores, at, state):
        sentences = state.tokens[at // state.tokens.size(1)]
        present = sentences.clamp(min=0)  # A placeholder is -1, and <s> is never chosen anyway.
        return scores.scatter(1, present, -torch.inf).argmax(1)
