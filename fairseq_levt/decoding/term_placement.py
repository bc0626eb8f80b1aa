"""Places terms when there is no draft and no first pass: they replace the first placeholders.

Starting from the terms alone is simpler, but a model seldom trains on so sparse a sentence, and a
term that it puts at the wrong distance from its neighbours can never move.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fairseq_levt.decoding.marks import UNPLACED
from fairseq_levt.decoding.state import State
from fairseq_levt.models.edits import apply
from fairseq_levt.text.symbols import PLACEHOLDER

Term = list[tuple[int, int]]  # tokens with their marks


def set_aside(state: State) -> tuple[State, list[list[Term]]]:
    """Empty the rows that hold unplaced terms, and return each row's terms."""
    lifted = apply.is_word(state.tokens) & state.has(UNPLACED).any(1, keepdim=True)
    terms: list[list[Term]] = [[] for _ in state.tokens]
    rows = lifted.nonzero()[:, 0].tolist()
    for row, token, mark in zip(
        rows, state.tokens[lifted].tolist(), state.marks[lifted].tolist(), strict=True
    ):
        if mark & UNPLACED:
            terms[row].append([])
        terms[row][-1].append((token, mark & ~UNPLACED))
    return state.moved(*apply.delete(state.tokens, lifted)), terms


def make_room(counts: Tensor, terms: list[list[Term]]) -> Tensor:
    """Raise the first placeholder count of each row in `[B, G]` to the length of its terms."""
    needed = counts.new_tensor([[sum(map(len, own))] for own in terms])
    return torch.maximum(counts, apply.widen(needed, counts.size(1), 0))


def place(state: State, scores: Tensor, terms: Sequence[list[Term]]) -> State:
    """Write the terms over placeholders. `scores` `[N, V]` has a row for each placeholder."""
    tokens, marks = state.tokens.clone(), state.marks.clone()
    each_row = scores.split((tokens == PLACEHOLDER).sum(1).tolist())
    for row, (own, row_scores) in enumerate(zip(terms, each_row, strict=True)):
        columns = [row_scores[:, [token for token, _ in term]].tolist() for term in own]
        for term, start in zip(own, best_slots(columns), strict=True):
            span = slice(start + 1, start + 1 + len(term))
            tokens[row, span], marks[row, span] = tokens.new_tensor(term).T
    return replace(state, tokens=tokens, marks=marks)


def best_slots(scores: list[list[list[float]]]) -> list[int]:
    """Choose each term's first slot, in order and without overlap, to maximise the total score.

    `scores[term][slot][i]` is the log-probability of the term's token i in that slot.
    """
    slots = len(scores[0]) if scores else 0
    # best[end]: the total and the first slots of the terms so far, within the first `end` slots.
    best: list[tuple[float, list[int]]] = [(0.0, [])] * (slots + 1)
    taken = 0
    for table in scores:
        size, earlier = len(table[0]), best
        taken += size
        best = [(-math.inf, [])] * taken
        for end in range(taken, slots + 1):
            total, starts = earlier[end - size]
            total += sum(table[end - size + i][i] for i in range(size))
            better = end == taken or total > best[-1][0]
            best.append((total, [*starts, end - size]) if better else best[-1])
    return best[-1][1]
