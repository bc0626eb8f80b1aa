"""The three imitation losses for policies that start from a first pass.

They learn on what that pass wrote, on the user's drafts, and on references in which some words are
swapped for those of similar sentences. The last are fluent, so only the source shows their faults.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_levt.models.edits import apply, expert, noise
from fairseq_levt.models.layers.encoder import Memory
from fairseq_levt.models.levenshtein import loss
from fairseq_levt.models.levenshtein.config import Head
from fairseq_levt.models.levenshtein.network import LevenshteinNetwork
from fairseq_levt.models.losses.candidates import OutputLayer
from fairseq_levt.models.losses.cross_entropy import HeadLoss

_MOST_SWAPS = 4  # in one reference; some get none, to teach leaving a sentence alone
_DROPPED = 2 / 3  # how often a reference teaches insertion by random drops, rather than its swaps
_MORE_HIDDEN = 1 / 3  # at most this share of further words is hidden from the token policy


@dataclass(frozen=True, kw_only=True)
class EditorObjective:
    on_first_pass: float  # how often a sentence without a draft is the first pass's
    on_draft: float
    label_smoothing: float

    def __call__(
        self,
        network: LevenshteinNetwork,
        output: OutputLayer,
        memory: Memory,
        written: Tensor,
        drafts: Tensor,
        targets: Tensor,
    ) -> dict[Head, HeadLoss]:
        """All are sentences: the first pass's, the drafts (empty for none) and the references."""
        on_draft = noise.coin(targets, self.on_draft) & (apply.lengths(drafts) > 2)
        on_reference = ~noise.coin(targets, self.on_first_pass) & ~on_draft
        swaps = torch.randint_like(targets[:, 0], _MOST_SWAPS + 1) * on_reference
        spoilt, swapped = noise.swap_words(targets, swaps)
        faulty = apply.choose(on_reference, spoilt, apply.choose(on_draft, drafts, written))

        survivors = expert.expert_survivors(faulty, targets)
        drops = on_reference & noise.coin(targets, _DROPPED)
        survivors = torch.where(drops[:, None], ~noise.random_words(targets), survivors)
        heads, faulty_states = loss.deletion_and_placeholder_losses(
            network, memory, faulty, targets, survivors, uncleaned=~on_reference
        )

        # A good first pass leaves few words to fill, and so too little to learn from.
        words = apply.lengths(targets) - 2
        more = (torch.rand_like(words, dtype=torch.float32) * _MORE_HIDDEN * words).long()
        shown = survivors & ~noise.random_words(targets, more)
        missing, states = loss.placeholder_states(network, memory, targets, shown)
        labels = targets[missing]
        if network.routes[Head.DELETION] == network.routes[Head.TOKEN]:
            # To see that a word is wrong, it helps to know which one belongs there.
            states = torch.cat([states, faulty_states[apply.widen(swapped, faulty.size(1), 0)]])
            labels = torch.cat([labels, targets[swapped]])
        prediction = output.predict(states, labels, smoothing=self.label_smoothing)
        return heads | {Head.TOKEN: HeadLoss.of(prediction, labels)}
