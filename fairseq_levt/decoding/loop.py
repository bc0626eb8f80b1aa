"""The refinement loop: iterate until a sentence repeats an earlier state."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from fairseq_levt.decoding import term_placement
from fairseq_levt.decoding.hypothesis import Edit, Hypothesis
from fairseq_levt.decoding.marks import ORIGIN_SHIFT
from fairseq_levt.decoding.options import DecodeOptions
from fairseq_levt.decoding.state import Iteration, State
from fairseq_levt.models.edits import apply
from fairseq_levt.text.symbols import PAD


class Encoded(Protocol):
    """A model of any family that has encoded a batch of sources."""

    def select(self, rows: Tensor) -> Any:
        """Keep only the sources with the numbers `rows`."""


P = TypeVar("P", bound=Encoded)
Step = Callable[[P, State], Iteration]


def refine(
    step: Step[P],
    policy: P,
    state: State,
    iterations: int,
    options: DecodeOptions,
    first: Step[P] | None = None,
) -> list[Hypothesis]:
    """Run at most `iterations` steps on each sentence. Finished sentences leave the batch.

    `first`, if given, replaces the first step. The loop waits for the GPU once an iteration.
    """
    results = [Hypothesis([], [], steps=0, passes=0) for _ in range(len(state.tokens))]
    active = results
    finished: list[tuple[list[Hypothesis], State]] = []
    seen = state.tokens[:, None]  # [B, earlier states, L]
    while active and seen.size(1) <= iterations:
        iteration = (first if first and seen.size(1) == 1 else step)(policy, state)
        tokens = iteration.state.tokens
        width = max(tokens.size(1), seen.size(2))
        earlier, tokens = _widen_seen(seen, width), apply.widen(tokens, width)[:, None]
        same = (earlier == tokens).all(2)
        at_limit = (iteration.wanted - 2 >= state.limits) & (state.limits > 0)
        answers = torch.stack([same.any(1), same[:, -1], at_limit, iteration.wanted])
        ended, unchanged, met_limit, wanted = answers.tolist()
        if max(wanted) > iteration.state.tokens.size(1):
            state = state.widened(max(wanted))
            continue

        for result, stayed, met in zip(active, unchanged, met_limit, strict=True):
            result.met_limit |= bool(met)
            result.steps += not stayed
            result.passes += iteration.passes
        if options.history:
            for result, edit in zip(active, read_edits(state, iteration), strict=True):
                result.edits.append(edit)
        state, seen = iteration.state, torch.cat([earlier, tokens], 1)
        if any(ended) and not options.force_max_iterations:
            finished.append((active, state))
            going = [row for row, done in enumerate(ended) if not done]
            active = [active[row] for row in going]
            if active:
                rows = torch.tensor(going).to(seen.device, non_blocking=True)
                state, policy, seen = state.select(rows), policy.select(rows), seen[rows]

    # A row that went on is overwritten by its later state.
    for owners, last in [*finished, *([(active, state)] if active else [])]:
        tensors = (last.tokens, last.scores, last.marks >> ORIGIN_SHIFT)
        for result, row, scores, origins in zip(owners, *map(Tensor.tolist, tensors), strict=True):
            result.tokens = _words(row)
            result.origins = origins[1 : len(result.tokens) + 1]
            result.token_scores = scores[1 : len(result.tokens) + 1]
    return results


def read_edits(before: State, iteration: Iteration) -> list[Edit]:
    before, _ = term_placement.set_aside(before)  # Unplaced terms are not in the sentence yet.
    tensors = (before.tokens, iteration.deleted, iteration.opened, iteration.state.tokens)
    probabilities = iteration.probabilities or [[] for _ in range(len(before.tokens))]
    rows = zip(*(tensor.tolist() for tensor in tensors), probabilities, strict=True)
    return [
        Edit(_words(old), deleted[1 : len(_words(old)) + 1], _words(opened), _words(new), own)
        for old, deleted, opened, new, own in rows
    ]


def _words(sentence: list[int]) -> list[int]:
    return sentence[1 : len(sentence) - sentence.count(PAD) - 1]


def _widen_seen(seen: Tensor, width: int) -> Tensor:
    return apply.widen(seen.flatten(0, 1), width).unflatten(0, seen.shape[:2])
