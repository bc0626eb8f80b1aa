"""How well the model itself likes a sentence, however the sentence came about."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fairseq_levt.decoding.hiding import turns
from fairseq_levt.decoding.levenshtein.policy import NetworkPolicy, Policy
from fairseq_levt.edits import apply
from fairseq_levt.edits.symbols import PLACEHOLDER


def token_scores(policy: Policy, tokens: Tensor) -> Tensor:
    """`[B, L]`: each token's log-probability when it is hidden; 0 elsewhere."""
    scores = torch.zeros(tokens.shape, device=tokens.device)
    for hidden in turns(tokens):
        scores[hidden] = _hidden_scores(policy, tokens, hidden)
    return scores


def token_attention(policy: NetworkPolicy, tokens: Tensor) -> Tensor:
    """`[B, L, S]`: where in the source the model looks to predict each hidden token."""
    views = [
        policy.attention(tokens.masked_fill(hidden, PLACEHOLDER)) * hidden[..., None]
        for hidden in turns(tokens)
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
    hidden = (offsets >= 0) & (offsets < len(term))
    copies = policy.select(torch.zeros(len(places), dtype=torch.long, device=device))
    fit = _hidden_scores(copies, tokens, hidden).view(len(places), -1).sum(1)
    return places[int((wanted + fit).argmax())]


def _hidden_scores(policy: Policy, tokens: Tensor, hidden: Tensor) -> Tensor:
    scores = policy.words(tokens.masked_fill(hidden, PLACEHOLDER), hidden.flatten().nonzero()[:, 0])
    return scores.gather(1, tokens[hidden][:, None])[:, 0]
