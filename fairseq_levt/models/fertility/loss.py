"""The fertility model's losses: likelihood, and the reverse KL to a teacher."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_levt.models.edits import apply
from fairseq_levt.models.fertility import copying
from fairseq_levt.models.fertility.network import EncodedSource, FertilityNetwork
from fairseq_levt.models.losses.cross_entropy import HeadLoss, draw
from fairseq_levt.models.losses.policy_gradient import policy_gradient_loss
from fairseq_levt.models.losses.softmax import softmax_of
from fairseq_levt.text.symbols import EOS, PAD, UNK

# Maps sources [B, S] and outputs [B, T] that end in </s> to log-probabilities [B, T, V].
Teacher = Callable[[Tensor, Tensor], Tensor]


def likelihood(
    network: FertilityNetwork,
    encoded: EncodedSource,
    targets: Tensor,
    counts: Tensor,
    smoothing: float,
) -> dict[str, HeadLoss]:
    """Compute the count and token losses for `targets` `[B, T]` and fertilities `[B, S]`."""
    uniform = network.config.uniform
    labels = network.length_class(encoded, counts.sum(1))[:, None] if uniform else counts
    labels = labels[encoded.decides].clamp(0, encoded.scores.size(2) - 1)
    scores = encoded.scores[encoded.decides]
    nll = -scores.gather(1, labels[:, None]).sum()

    words = targets[apply.is_word(targets)]
    states, _ = network.states(encoded, counts)
    tokens = softmax_of(network.token_head).predict(states, words, smoothing=smoothing)
    return {
        "count": HeadLoss(nll, nll.detach(), (scores.argmax(1) == labels).sum(), len(labels)),
        "token": HeadLoss.of(tokens, words),
    }


@dataclass(frozen=True)
class ReverseKl:
    """Fine-tunes on the reverse KL divergence to an autoregressive teacher."""

    teacher: Teacher
    samples: int = 2

    def __call__(
        self, network: FertilityNetwork, encoded: EncodedSource, counts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the loss, and the divergence at the labelled `counts`, summed over sentences.

        The words are trained at those counts. The counts themselves are discrete, so they are
        sampled and trained with the policy gradient.
        """
        labelled = self.divergence(network, encoded, counts).sum()
        rows = apply.copies(counts, self.samples)
        copies = encoded.select(rows)
        classes = draw(copies.scores.detach().exp().flatten(0, 1)).view_as(copies.decides)
        chances = (copies.scores.gather(2, classes[..., None])[..., 0] * copies.decides).sum(1)
        with torch.no_grad():
            # This keeps one very large count from using too much memory.
            limits = (2 * counts.sum(1) + 8).clamp(max=network.config.decoder.max_positions - 2)
            drawn = network.counts(copies, classes)
            drawn = copying.fit_total(copies.tokens, drawn, 1, limits[rows])
            rewards = -self.divergence(network, copies, drawn)
        shape = (-1, self.samples)
        sampled = policy_gradient_loss(chances.view(shape), rewards.view(shape))
        return labelled + sampled, labelled.detach()

    def divergence(
        self, network: FertilityNetwork, encoded: EncodedSource, counts: Tensor
    ) -> Tensor:
        """Return KL(student, teacher) `[B]`, with the student's words as the teacher's input."""
        states, present = network.states(encoded, counts)
        own = network.token_head(states).float().log_softmax(1)
        present = apply.widen(present, present.size(1) + 1, 0)
        ends = apply.positions(present) == counts.sum(1, keepdim=True)
        outputs = torch.where(ends, EOS, PAD).masked_scatter(present, own.argmax(1).clamp(min=UNK))
        theirs = self.teacher(encoded.tokens, outputs)
        each = (own.exp() * (own - theirs[present])).sum(1)
        # Add the teacher's cost for `</s>`. Without it, shorter outputs would always be closer.
        return (-theirs[..., EOS][ends]).index_add(0, present.nonzero()[:, 0], each)
