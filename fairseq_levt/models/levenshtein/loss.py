"""The imitation losses of the deletion, placeholder and token policies (Gu et al., 2019)."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from fairseq_levt.models.edits import apply, expert
from fairseq_levt.models.layers.backbone import gap_states
from fairseq_levt.models.layers.encoder import EncoderOutput
from fairseq_levt.models.layers.layout import Layout
from fairseq_levt.models.levenshtein.config import Head
from fairseq_levt.models.levenshtein.hooks import Hooks, TrainingBatch
from fairseq_levt.models.levenshtein.network import MAX_INSERTIONS, LevenshteinNetwork
from fairseq_levt.models.levenshtein.roll_in import RollIn
from fairseq_levt.models.losses.cross_entropy import HeadLoss
from fairseq_levt.models.losses.softmax import softmax_of
from fairseq_levt.text.symbols import PLACEHOLDER, UNK

PLACEHOLDER_SMOOTHING = 0.01


@dataclass(frozen=True)
class LevenshteinObjective:
    """Computes the three losses of a model without a first pass."""

    roll_in: RollIn
    label_smoothing: float
    hooks: Hooks = field(default_factory=Hooks)

    def __call__(
        self,
        network: LevenshteinNetwork,
        encoded: EncoderOutput,
        batch: TrainingBatch,
        initial: Tensor,
    ) -> dict[Head, HeadLoss]:
        """Return each policy's loss, when editing starts from the sentences `initial` `[B, L]`.

        Every head runs even when it has no decision to make. Data-parallel training needs a
        gradient for every parameter.
        """
        targets, hooks = batch.targets, self.hooks
        in_initial = expert.kept_positions(hooks.expert(initial, batch), targets)
        kept = hooks.insertion_roll_in(self.roll_in.for_insertion(in_initial, targets), batch)
        if self.roll_in.paper:
            token, guess = self._token_loss(network, encoded, targets, kept)
        else:
            guess = _greedy_guess(network, encoded, targets, kept)
            in_guess = expert.kept_positions(hooks.expert(guess, batch), targets)
            kept, shown = self.roll_in.after_guess(kept, guess, in_guess, targets)
            token, _ = self._token_loss(network, encoded, targets, shown)

        on_initial = self.roll_in.on_initial(initial)
        noisy = hooks.deletion_roll_in(apply.choose(on_initial, initial, guess), batch)
        alignment = hooks.expert(noisy, batch)
        noisy_rows = None if self.roll_in.paper else on_initial
        heads, _ = deletion_and_placeholder_losses(
            network, encoded, noisy, alignment, targets, kept, noisy_rows
        )
        return heads | {Head.TOKEN: token}

    def _token_loss(
        self, network: LevenshteinNetwork, encoded: EncoderOutput, targets: Tensor, kept: Tensor
    ) -> tuple[HeadLoss, Tensor]:
        """Return the token policy's loss, and the targets `[B, T]` with its tokens filled in."""
        missing, states, labels = placeholder_states(network, encoded, targets, kept)
        prediction = softmax_of(network.token_head).predict(
            states, labels, smoothing=self.label_smoothing, sample=self.roll_in.paper
        )
        return HeadLoss.of(prediction, labels), _fill(targets, missing, prediction.sampled)


def deletion_and_placeholder_losses(
    network: LevenshteinNetwork,
    encoded: EncoderOutput,
    noisy: Tensor,
    alignment: Tensor,
    targets: Tensor,
    kept: Tensor,
    noisy_rows: Tensor | None,
) -> tuple[dict[Head, HeadLoss], Tensor]:
    """Return the losses of two policies, and the deletion policy's states `[B, L, D]`.

    Args:
        noisy: `[B, L]`, the sentences that deletion learns on.
        alignment: `[B, L]`, the expert's target position for each of their tokens, or -1.
        targets: `[B, T]` sentences.
        kept: `[B, T]`, the target tokens that the placeholder policy learns on.
        noisy_rows: `[B]`, the rows in which it also learns on the noisy sentence. A cautious
            decoder leaves some wrong tokens in place, so the policy will meet such sentences.
    """
    states = network.states(Head.DELETION, noisy, encoded)
    word_states, positions = Layout.of(apply.is_word(noisy)).pack_each(states, alignment)
    should_delete = (positions < 0).long()
    deletion = softmax_of(network.deletion_head).predict(word_states, should_delete)

    gaps, counts = _gap_examples(network, encoded, *expert.subsequence(targets, kept))
    if noisy_rows is not None and network.routes[Head.DELETION] == network.routes[Head.PLACEHOLDER]:
        chosen = Layout.of(apply.is_gap(noisy) & noisy_rows[:, None])
        gaps = torch.cat([gaps, chosen.pack(gap_states(states))])
        counts = torch.cat([counts, chosen.pack(expert.expert_counts(alignment))])
    counts = counts.clamp(max=MAX_INSERTIONS)
    placeholder = softmax_of(network.placeholder_head).predict(
        gaps, counts, smoothing=PLACEHOLDER_SMOOTHING
    )
    heads = {
        Head.DELETION: HeadLoss.of(deletion, should_delete),
        Head.PLACEHOLDER: HeadLoss.of(placeholder, counts),
    }
    return heads, states


def placeholder_states(
    network: LevenshteinNetwork, encoded: EncoderOutput, targets: Tensor, kept: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Run the token policy on `targets` `[B, T]`, with a placeholder for each token not `kept`.

    Returns a mask `[B, T]` of the `N` placeholders, their states `[N, D]` and their labels `[N]`.
    """
    missing = apply.is_word(targets) & ~kept
    with_placeholders = targets.masked_fill(missing, PLACEHOLDER)
    states = network.states(Head.TOKEN, with_placeholders, encoded)
    states, labels = Layout.of(missing).pack_each(states, targets)
    return missing, states, labels


def _fill(targets: Tensor, missing: Tensor, tokens: Tensor) -> Tensor:
    """Put `tokens` `[N]` at the `missing` positions `[B, T]` of the targets."""
    # An untrained model also picks boundaries and padding, which would break the sentence.
    return targets.masked_scatter(missing, tokens.clamp(min=UNK))


@torch.no_grad()
def _greedy_guess(
    network: LevenshteinNetwork, encoded: EncoderOutput, targets: Tensor, kept: Tensor
) -> Tensor:
    """Replace each target token that is not `kept` `[B, T]` by the model's most likely token."""
    missing, states, _ = placeholder_states(network, encoded, targets, kept)
    return _fill(targets, missing, softmax_of(network.token_head).likeliest(states))


def _gap_examples(
    network: LevenshteinNetwork, encoded: EncoderOutput, sentences: Tensor, alignment: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the states `[N, 2 * D]` of all gaps of `sentences`, and the expert's counts `[N]`."""
    gaps = Layout.of(apply.is_gap(sentences))
    states = gap_states(network.states(Head.PLACEHOLDER, sentences, encoded))
    return gaps.pack(states), gaps.pack(expert.expert_counts(alignment))
