"""Replaces a draft's words that the source gives no ground for.

The deletion policy often passes a fluent wrong word, such as another colour. The first pass never
sees the draft, so it is not misled.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from fairseq_levt.decoding.levenshtein.first_pass.lattice import Lattices
from fairseq_levt.decoding.levenshtein.policy import Policy
from fairseq_levt.decoding.marks import DRAFTED, LOCKED
from fairseq_levt.decoding.masking import masks
from fairseq_levt.decoding.state import State
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.symbols import PLACEHOLDER, UNK

_UNSUPPORTED = math.log(0.0025)  # The lattice gives the draft's word less than this everywhere,
_SURE = math.log(0.5)  # while both it and the token policy give another more than this.


def check_meaning(
    policy: Policy, lattices: Lattices, state: State, subword_info: SubwordInfo
) -> State:
    """Swaps words of one token each, and only for a word that the draft lacks."""
    tokens = state.tokens
    rows = list(range(len(tokens)))
    # [B, V]: each token's highest log-probability at any position
    support = torch.stack(
        [
            own.amax(0)
            for group, scores in lattices.scores(rows)
            for own in scores.split([lattices.lengths[row] for row in group])
        ]
    )
    glues_left, glues_right = (
        torch.tensor(glues, device=tokens.device)
        for glues in (subword_info.glues_left, subword_info.glues_right)
    )
    is_whole = ~(glues_left | glues_right)
    stands_alone = ~(glues_left[tokens].roll(-1, 1) | glues_right[tokens].roll(1, 1))
    suspects = state.has(DRAFTED) & ~state.has(LOCKED) & (state.thresholds < 1)[:, None]
    suspects &= is_whole[tokens] & stands_alone & (support.gather(1, tokens) < _UNSUPPORTED)

    proposed, scores = _proposals(policy, tokens, suspects)
    is_new = ~(proposed[:, :, None] == tokens[:, None]).any(2)
    agreed = (scores > _SURE) & (support.gather(1, proposed) > _SURE)
    swaps = suspects & agreed & is_new & is_whole[proposed] & (proposed > UNK)
    return replace(state, tokens=torch.where(swaps, proposed, tokens))


def _proposals(policy: Policy, tokens: Tensor, suspects: Tensor) -> tuple[Tensor, Tensor]:
    """`[B, L]` each: the likeliest token for each suspect's place, and its log-probability."""
    proposed, scores = tokens.clone(), torch.zeros(tokens.shape, device=tokens.device)
    for masked in masks(tokens):
        if (hidden := masked & suspects).any():
            at = hidden.flatten().nonzero()[:, 0]
            best = policy.words(tokens.masked_fill(hidden, PLACEHOLDER), at).max(1)
            scores[hidden], proposed[hidden] = best.values, best.indices
    return proposed, scores
