"""How well the model itself likes a sentence, however the sentence came about."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fairseq_levt.decoding.levenshtein.policy import NetworkPolicy, Policy
from fairseq_levt.decoding.masking import masks
from fairseq_levt.models.edits import apply
from fairseq_levt.text.symbols import PLACEHOLDER


def token_scores(policy: Policy, tokens: Tensor) -> Tensor:
    """`[B, L]`: each token's log-probability when it is masked; 0 elsewhere."""
    scores = torch.zeros(tokens.shape, device=tokens.device)
    for masked in masks(tokens):
        scores[masked] = _masked_scores(policy, tokens, masked)
    return scores


def token_attention(policy: NetworkPolicy, tokens: Tensor) -> Tensor:
    """`[B, L, S]`: where in the source the model looks to predict each masked token."""
    views = [
        policy.attention(tokens.masked_fill(masked, PLACEHOLDER)) * masked[..., None]
        for masked in masks(tokens)
    ]
    return torch.stack(views).sum(0)


def best_place(
    policy: Policy,
    device: torch.device,
    sentence: list[int],
    term: Sequence[int],
    places: list[int],
) -> int:
    """Which of `places` in a `sentence` suits the `term`: the model must want an insertion there,
    and predict the term for it. The `policy` is bound to one source."""
    gaps = policy.placeholders(torch.tensor([sentence], device=device))[0]
    wanted = gaps[[place - 1 for place in places], 1:].logsumexp(1)
    tokens = torch.tensor([[*sentence[:at], *term, *sentence[at:]] for at in places], device=device)
    offsets = apply.positions(tokens) - torch.tensor(places, device=device)[:, None]
    masked = (offsets >= 0) & (offsets < len(term))
    copies = policy.select(torch.zeros(len(places), dtype=torch.long, device=device))
    fit = _masked_scores(copies, tokens, masked).view(len(places), -1).sum(1)
    return places[int((wanted + fit).argmax())]


def _masked_scores(policy: Policy, tokens: Tensor, masked: Tensor) -> Tensor:
    scores = policy.words(tokens.masked_fill(masked, PLACEHOLDER), masked.flatten().nonzero()[:, 0])
    return scores.gather(1, tokens[masked][:, None])[:, 0]
