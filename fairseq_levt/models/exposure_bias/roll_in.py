"""Where an autoregressive model's training states come from, if not from the reference alone."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.models.edits import apply
from fairseq_levt.models.losses.autoregressive import Autoregressive
from fairseq_levt.models.losses.cross_entropy import draw
from fairseq_levt.models.losses.rewards import Reward
from fairseq_levt.text.symbols import EOS, PAD, UNK

# Log-probabilities [B, V] to a word for each row.
Choice = Callable[[Tensor], Tensor]


def sampled_positions(targets: Tensor, reference_share: float) -> Tensor:
    """`[B, T]`: the words that are to be the model's own."""
    coins = torch.rand(targets.shape, device=targets.device)
    return apply.is_word(targets) & (coins >= reference_share)


def noisy_best(noise: float) -> Choice:
    """The best word under Gumbel noise of this scale, which is a draw at that temperature."""
    if not noise:
        return lambda scores: scores.argmax(1)
    return lambda scores: draw((scores / noise).softmax(1))


def mix_words(model: Autoregressive, targets: Tensor, own: Tensor, choose: Choice) -> Tensor:
    """The `targets`, but for words that the model picks, in turn, where `own` is set."""
    if not own.any():
        return targets
    decoder, written = model.incremental_decoder(), F.pad(targets, (1, 0), value=EOS)
    for step in range(int(own.any(0).nonzero().max()) + 1):
        scores = decoder.next(written[:, : step + 1])
        scores[:, :UNK] = -torch.inf  # The sentence must keep the reference's length.
        written[:, step + 1] = torch.where(own[:, step], choose(scores), targets[:, step])
    return written[:, 1:]


def mix_sentence(
    model: Autoregressive, targets: Tensor, own: Tensor, reward: Reward, beam: int
) -> Tensor:
    """The same, with the words of the best-rewarded beam candidate of the reference's length."""
    if not own.any():
        return targets
    lengths = apply.lengths(targets).clamp(min=2)  # There are no two ways to write nothing.
    candidates = apply.widen(model.candidates(lengths, beam), targets.size(1))
    sentences = map(apply.from_fairseq, (candidates, targets[apply.copies(targets, beam)]))
    best = reward(*sentences).view(-1, beam).argmax(1)
    return torch.where(own, candidates[apply.copies(targets, 1) * beam + best], targets)


def substitution_rate(temperature: float, vocabulary: int) -> float:
    others = (vocabulary - UNK - 1) * math.exp(-1 / temperature)
    return others / (1 + others)


def temperature_for(rate: float, vocabulary: int) -> float:
    return 1 / math.log((vocabulary - UNK - 1) * (1 - rate) / rate)


def perturb(targets: Tensor, temperature: float, vocabulary: int) -> Tensor:
    """Draws among sentences of the same length, in proportion to exp(-substitutions / temperature).

    That distribution factorises, so each word gets a coin of its own.
    """
    changed = sampled_positions(targets, 1 - substitution_rate(temperature, vocabulary))
    words = vocabulary - UNK
    others = (targets - UNK + torch.randint_like(targets, 1, words)) % words + UNK
    return torch.where(changed, others, targets)


def policy(scores: Tensor, temperature: float) -> Tensor:
    """Log-probabilities of what is sampled: a word or `</s>`."""
    never = torch.arange(scores.size(-1), device=scores.device) < EOS
    return (scores / temperature).masked_fill(never, -torch.inf).log_softmax(-1)


def continue_prefix(
    model: Autoregressive, targets: Tensor, kept: Tensor, limits: Tensor, temperature: float
) -> tuple[Tensor, Tensor]:
    """Samples on from the first `kept` `[B]` tokens of the targets, to `limits` `[B]` words.

    Returns the outputs `[B, T']`, and which of their tokens were drawn.
    """
    decoder, width = model.incremental_decoder(), int(limits.max()) + 1
    written = F.pad(apply.widen(targets, width), (1, 0), value=EOS)
    drawn = torch.zeros_like(written[:, 1:], dtype=torch.bool)
    going = torch.ones_like(drawn[:, 0])
    step = 0
    while going.any():
        words = draw(policy(decoder.next(written[:, : step + 1]), temperature).exp())
        drawn[:, step] = going & (step >= kept) & (step < limits)
        given = torch.where(step < kept, written[:, step + 1], EOS)
        step += 1
        written[:, step] = torch.where(drawn[:, step - 1], words, given).masked_fill(~going, PAD)
        going &= written[:, step] != EOS
    return written[:, 1 : step + 1], drawn[:, :step]
