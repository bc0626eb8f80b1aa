"""Keeps the Levenshtein Transformer's edits from joining a subword to a term."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.decoding.marks import LOCKED, TERM_END, TERM_START
from fairseq_levt.decoding.state import State
from fairseq_levt.models.edits import apply
from fairseq_levt.text.subwords.subword_info import SubwordInfo


class TermGuard:
    def __init__(self, subword_info: SubwordInfo, device: torch.device) -> None:
        self.glues_left = torch.tensor(subword_info.glues_left, device=device)
        self.glues_right = torch.tensor(subword_info.glues_right, device=device)

    def glued_by_deleting(self, state: State, deleted: Tensor) -> Tensor:
        """Mark the subwords `[B, L]` that the deletions would leave joined to a term."""

        def touches(glues: Tensor, stays: Tensor, edge: Tensor) -> Tensor:
            nearest = torch.where(stays, apply.positions(stays), 0).cummax(1).values
            return glues & edge.gather(1, nearest)

        locked = state.has(LOCKED)
        left, right = self.glues_left[state.tokens], self.glues_right[state.tokens]
        after = touches(left, locked | ~(deleted | left), state.has(TERM_END))
        before = touches(
            right.flip(1), (locked | ~(deleted | right)).flip(1), state.has(TERM_START).flip(1)
        )
        return after | before.flip(1)

    def glued_by_filling(self, state: State, at: Tensor) -> Tensor:
        """Mark the tokens `[N, V]` that would join a term at the flat positions `at` `[N]`."""
        after_term = F.pad(state.has(TERM_END)[:, :-1], (1, 0)).flatten()[at, None]
        before_term = F.pad(state.has(TERM_START)[:, 1:], (0, 1)).flatten()[at, None]
        return (after_term & self.glues_left) | (before_term & self.glues_right)
