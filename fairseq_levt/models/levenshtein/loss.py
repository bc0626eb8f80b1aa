"""The Levenshtein Transformer's three imitation losses."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_levt.models.edits import apply, expert
from fairseq_levt.models.layers.backbone import gap_states
from fairseq_levt.models.layers.encoder import Memory
from fairseq_levt.models.levenshtein.config import Head
from fairseq_levt.models.levenshtein.network import MAX_INSERTIONS, LevenshteinNetwork
from fairseq_levt.models.levenshtein.roll_in import RollIn
from fairseq_levt.models.losses.cross_entropy import HeadLoss, likeliest, predict
from fairseq_levt.ops import align
from fairseq_levt.text.symbols import PAD, PLACEHOLDER, UNK

PLACEHOLDER_SMOOTHING = 0.01


@dataclass(frozen=True)
class LevenshteinObjective:
    roll_in: RollIn
    label_smoothing: float

    def __call__(
        self, network: LevenshteinNetwork, memory: Memory, initial: Tensor, targets: Tensor
    ) -> dict[Head, HeadLoss]:
        """`initial` `[B, L]` and `targets` `[B, T]` are sentences.

        Every head runs even when it has no decision to make, so that every parameter gets a
        gradient and no worker waits for one.
        """
        survivors = self.roll_in.survivors(initial, targets)
        if self.roll_in.paper:
            token, filled = self._token_loss(network, memory, targets, survivors)
        else:
            filled = _guess(network, memory, targets, survivors)
            survivors, shown = self.roll_in.after_guess(survivors, filled, targets)
            token, _ = self._token_loss(network, memory, targets, shown)

        on_initial = self.roll_in.on_initial(initial)
        faulty = apply.choose(on_initial, initial, filled)
        uncleaned = None if self.roll_in.paper else on_initial
        heads, _ = deletion_and_placeholder_losses(
            network, memory, faulty, targets, survivors, uncleaned
        )
        return heads | {Head.TOKEN: token}

    def _token_loss(
        self, network: LevenshteinNetwork, memory: Memory, targets: Tensor, survivors: Tensor
    ) -> tuple[HeadLoss, Tensor]:
        """Also returns the targets with the model's own tokens in the placeholders."""
        missing, states = placeholder_states(network, memory, targets, survivors)
        labels = targets[missing]
        prediction = predict(
            states,
            network.token_head.weight,
            labels,
            smoothing=self.label_smoothing,
            sample=self.roll_in.paper,
        )
        return HeadLoss.of(prediction, labels), _filled(targets, missing, prediction.sampled)


def deletion_and_placeholder_losses(
    network: LevenshteinNetwork,
    memory: Memory,
    faulty: Tensor,
    targets: Tensor,
    survivors: Tensor,
    uncleaned: Tensor | None,
) -> tuple[dict[Head, HeadLoss], Tensor]:
    """Deletion learns on the `faulty` sentences `[B, L]`, whose states `[B, L, D]` also come back.

    Placeholders learn on the `survivors` `[B, T]` of the targets, and on the faulty sentences of
    the `uncleaned` rows `[B]`: a cautious decoder leaves some faults, so insertion will meet them.
    """
    states = network.states(Head.DELETION, faulty, memory)
    kept, words = align(faulty, targets, PAD), apply.is_word(faulty)
    doomed = (kept[words] < 0).long()
    deletion = predict(states[words], network.deletion_head.weight, doomed)

    gaps, counts = _gaps(network, memory, *expert.subsequence(targets, survivors))
    if uncleaned is not None and network.routes[Head.DELETION] == network.routes[Head.PLACEHOLDER]:
        at = apply.is_gap(faulty) & uncleaned[:, None]
        gaps = torch.cat([gaps, gap_states(states)[at]])
        counts = torch.cat([counts, expert.expert_counts(kept)[at]])
    counts = counts.clamp(max=MAX_INSERTIONS)
    placeholder = predict(
        gaps, network.placeholder_head.weight, counts, smoothing=PLACEHOLDER_SMOOTHING
    )
    heads = {
        Head.DELETION: HeadLoss.of(deletion, doomed),
        Head.PLACEHOLDER: HeadLoss.of(placeholder, counts),
    }
    return heads, states


def placeholder_states(
    network: LevenshteinNetwork, memory: Memory, targets: Tensor, survivors: Tensor
) -> tuple[Tensor, Tensor]:
    """Where words are missing, `[B, T]`, and the token policy's states there, `[N, D]`."""
    missing = apply.is_word(targets) & ~survivors
    opened = targets.masked_fill(missing, PLACEHOLDER)
    return missing, network.states(Head.TOKEN, opened, memory)[missing]


def _filled(targets: Tensor, missing: Tensor, tokens: Tensor) -> Tensor:
    # An untrained model also picks boundaries and padding, which would break the sentence.
    return targets.masked_scatter(missing, tokens.clamp(min=UNK))


@torch.no_grad()
def _guess(
    network: LevenshteinNetwork, memory: Memory, targets: Tensor, survivors: Tensor
) -> Tensor:
    """The targets with the missing words as decoding would fill them."""
    missing, states = placeholder_states(network, memory, targets, survivors)
    return _filled(targets, missing, likeliest(states, network.token_head.weight))


def _gaps(
    network: LevenshteinNetwork, memory: Memory, tokens: Tensor, kept: Tensor
) -> tuple[Tensor, Tensor]:
    """The placeholder policy's states `[N, 2 * D]`, and the expert's counts `[N]`."""
    at = apply.is_gap(tokens)
    states = gap_states(network.states(Head.PLACEHOLDER, tokens, memory))
    return states[at], expert.expert_counts(kept)[at]
