"""The imitation losses of the three policies in a model with a CTC first pass.

The policies learn on the first pass's output, on the user's drafts, and on references in which some
tokens are replaced by tokens from similar contexts. Those references are still fluent, so the model
must read the source to find their errors.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from fairseq_levt.models.edits import apply, expert, noise
from fairseq_levt.models.layers.encoder import EncoderOutput
from fairseq_levt.models.layers.layout import Layout
from fairseq_levt.models.levenshtein import loss
from fairseq_levt.models.levenshtein.config import Head
from fairseq_levt.models.levenshtein.hooks import Hooks, TrainingBatch
from fairseq_levt.models.levenshtein.network import LevenshteinNetwork
from fairseq_levt.models.losses.cross_entropy import HeadLoss
from fairseq_levt.models.losses.softmax import Softmax

_MAX_SWAPS = 4  # in one reference; some get none, to teach leaving a sentence alone
_RANDOM_DROP_RATE = 2 / 3  # how often a reference teaches insertion by random drops, not its swaps
_MAX_EXTRA_MASKING = 1 / 3  # the largest share of further tokens hidden from the token policy


@dataclass(frozen=True)
class EditorObjective:
    """Computes the three losses of a model with a first pass."""

    on_first_pass: float  # how often a row without a draft learns on the first pass's output
    on_draft: float  # how often a row with a draft learns on it
    label_smoothing: float
    hooks: Hooks = field(default_factory=Hooks)

    def __call__(
        self,
        network: LevenshteinNetwork,
        softmax: Softmax,
        encoded: EncoderOutput,
        batch: TrainingBatch,
        first_pass: Tensor,
        drafts: Tensor,
    ) -> dict[Head, HeadLoss]:
        """Return each policy's loss.

        `first_pass` and `drafts` are sentences `[B, *]`. A row without a draft has an empty one.
        """
        targets = batch.targets
        on_draft = noise.coin(targets, self.on_draft) & (apply.lengths(drafts) > 2)
        on_reference = ~noise.coin(targets, self.on_first_pass) & ~on_draft
        swaps = torch.randint_like(targets[:, 0], _MAX_SWAPS + 1) * on_reference
        corrupted, swapped = noise.swap_words(targets, swaps)
        default = apply.choose(on_reference, corrupted, apply.choose(on_draft, drafts, first_pass))
        noisy = self.hooks.deletion_roll_in(default, batch)
        alignment = self.hooks.expert(noisy, batch)

        kept = expert.kept_positions(alignment, targets)
        drops = on_reference & noise.coin(targets, _RANDOM_DROP_RATE)
        kept = torch.where(drops[:, None], ~noise.random_words(targets), kept)
        kept = self.hooks.insertion_roll_in(kept, batch)
        heads, noisy_states = loss.deletion_and_placeholder_losses(
            network, encoded, noisy, alignment, targets, kept, noisy_rows=~on_reference
        )

        # A good first pass leaves few tokens to fill, and so too little to learn from.
        lengths = apply.lengths(targets) - 2
        shares = torch.rand_like(lengths, dtype=torch.float32) * _MAX_EXTRA_MASKING
        shown = kept & ~noise.random_words(targets, (shares * lengths).long())
        _, states, labels = loss.placeholder_states(network, encoded, targets, shown)
        if network.routes[Head.DELETION] == network.routes[Head.TOKEN]:
            # To see that a token is wrong, it helps to know which one belongs there. That is known
            # only in the rows that the hook left as they were.
            swapped = swapped & _equal_rows(noisy, default)[:, None]
            width = noisy.size(1)
            at_swaps = Layout.of(apply.widen(swapped, width, 0))
            states = torch.cat([states, at_swaps.pack(noisy_states)])
            labels = torch.cat([labels, at_swaps.pack(apply.widen(targets, width))])
        prediction = softmax.predict(states, labels, smoothing=self.label_smoothing)
        return heads | {Head.TOKEN: HeadLoss.of(prediction, labels)}


def _equal_rows(first: Tensor, second: Tensor) -> Tensor:
    """Mark the rows `[B]` in which two batches of any widths have the same sentence."""
    width = max(first.size(1), second.size(1))
    return (apply.widen(first, width) == apply.widen(second, width)).all(1)
