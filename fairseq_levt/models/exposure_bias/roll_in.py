"""Roll-in policies for autoregressive models, which mix the reference with other words."""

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

# Chooses a word [B] from log-probabilities [B, V].
Choice = Callable[[Tensor], Tensor]


def sampled_positions(targets: Tensor, reference_share: float) -> Tensor:
    """Return a random mask `[B, T]` of the reference words to replace by the model's own."""
    coins = torch.rand(targets.shape, device=targets.device)
    return apply.is_word(targets) & (coins >= reference_share)


def noisy_best(noise: float) -> Choice:
    """Return a choice of the best word under Gumbel noise, which samples at that temperature."""
    if not noise:
        return lambda scores: scores.argmax(1)
    return lambda scores: draw((scores / noise).softmax(1))


def mix_words(model: Autoregressive, targets: Tensor, own: Tensor, choose: Choice) -> Tensor:
    """Replace the target words marked by `own` `[B, T]` with the model's, from left to right."""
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
    """Replace the words marked by `own` with those of the beam's best-rewarded candidate."""
    if not own.any():
        return targets
    lengths = apply.lengths(targets).clamp(min=2)  # Length 1 allows only one candidate.
    candidates = apply.widen(model.candidates(lengths, beam), targets.size(1))
    sentences = map(apply.from_fairseq, (candidates, targets[apply.copies(targets, beam)]))
    best = reward(*sentences).view(-1, beam).argmax(1)
    return torch.where(own, candidates[apply.copies(targets, 1) * beam + best], targets)


def substitution_rate(temperature: float, vocabulary: int) -> float:
    """Return the probability that `perturb` replaces a word at this temperature."""
    others = (vocabulary - UNK - 1) * math.exp(-1 / temperature)
    return others / (1 + others)


def temperature_for(rate: float, vocabulary: int) -> float:
    """Return the temperature at which `perturb` replaces this share of the words."""
    return 1 / math.log((vocabulary - UNK - 1) * (1 - rate) / rate)


def perturb(targets: Tensor, temperature: float, vocabulary: int) -> Tensor:
    """Sample sentences of the targets' length with weight exp(-substitutions / temperature).

    That distribution factorises, so each word is replaced independently.
    """
    changed = sampled_positions(targets, 1 - substitution_rate(temperature, vocabulary))
    words = vocabulary - UNK
    others = (targets - UNK + torch.randint_like(targets, 1, words)) % words + UNK
    return torch.where(changed, others, targets)


def policy(scores: Tensor, temperature: float) -> Tensor:
    """Return the log-probabilities to sample from, at a temperature, over words and `</s>`."""
    never = torch.arange(scores.size(-1), device=scores.device) < EOS
    return (scores / temperature).masked_fill(never, -torch.inf).log_softmax(-1)


def continue_prefix(
    model: Autoregressive, targets: Tensor, kept: Tensor, limits: Tensor, temperature: float
) -> tuple[Tensor, Tensor]:
    """Keep `kept` `[B]` tokens of each target, and sample the rest, up to `limits` `[B]` words.

    Returns the outputs `[B, T']`, and a mask of the tokens that were sampled.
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
