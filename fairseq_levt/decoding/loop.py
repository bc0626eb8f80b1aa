"""The refinement loop: iterate until a sentence repeats an earlier state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from fairseq_levt.decoding.hypothesis import Edit, Hypothesis
from fairseq_levt.decoding.marks import ORIGIN_SHIFT, UNPLACED
from fairseq_levt.decoding.options import DecodeOptions
from fairseq_levt.decoding.state import Iteration, State
from fairseq_levt.models.edits import apply


class Encoded(Protocol):
    """A model of any family that has encoded a batch of sources."""

    def select(self, rows: Tensor) -> Any:
        """Keep only the sources with the numbers `rows`."""


Step = Callable[[Any, State], Iteration]


@dataclass(frozen=True)
class Loop:
    """Runs steps on a device. Between them the sentences are on the CPU, where it compares them."""

    options: DecodeOptions
    device: torch.device | str = "cpu"
    review: Callable[[State, Iteration], Iteration] | None = None

    def __call__(
        self,
        steps: Sequence[Step],
        policy: Encoded,
        state: State,
        *,
        branches: bool = False,
        results: list[Hypothesis] | None = None,
    ) -> list[Hypothesis]:
        """Refine a batch of sentences. Those that have finished leave the batch.

        Args:
            steps: the function for each iteration that may be run.
            policy: what the steps get as their first argument.
            state: the initial sentences, on the CPU.
            branches: whether the first step is a search's, after which every sentence goes on.
            results: hypotheses that hold what came before, to be continued.

        Returns:
            A hypothesis for each sentence.
        """
        if results is None:
            results = [Hypothesis([], [], steps=0, passes=0) for _ in range(len(state.tokens))]
            _write(state, results)
        active: list[tuple[Hypothesis, list[list[int]]]] = [(result, []) for result in results]
        going = list(range(len(results)))
        for number, step in enumerate(steps):
            if len(going) < len(active):
                rows = torch.tensor(going)
                state, policy = state.select(rows), policy.select(rows.to(self.device))
                active = [active[row] for row in going]
            owners, earlier = [result for result, _ in active], [r.tokens for r, _ in active]
            state = self._iterate(step, policy, state, owners)
            for (result, seen), tokens in zip(active, earlier, strict=True):
                result.steps += result.tokens != tokens
                if number or not branches:
                    seen.append(tokens)
            if not self.options.force_max_iterations:
                going = [row for row, (r, seen) in enumerate(active) if r.tokens not in seen]
            if not going:
                break
        return results

    def _iterate(
        self, step: Step, policy: Encoded, state: State, results: list[Hypothesis]
    ) -> State:
        """Run one step and its review, record them in the `results`, and return the new state."""
        state = state.widened(int(apply.lengths(state.tokens).max()))
        iteration = step(policy, state.to(self.device)).on_cpu()
        if (width := int(iteration.wanted.max())) > iteration.state.tokens.size(1):
            iteration = step(policy, state.widened(width).to(self.device)).on_cpu()
        if self.review:
            iteration = self.review(state, iteration)
        at_limit = (iteration.wanted - 2 >= state.limits) & (state.limits > 0)
        for result, met_limit in zip(results, at_limit.tolist(), strict=True):
            result.met_limit |= met_limit
            result.passes += iteration.passes
        if self.options.history:
            for result, edit in zip(results, _edits(state, iteration), strict=True):
                result.edits.append(edit)
        _write(iteration.state, results)
        return iteration.state


def without_terms(state: State) -> State:
    """Empty the sentences that hold only terms, for which no place has been found yet."""
    return state.moved(*apply.delete(state.tokens, state.has(UNPLACED).any(1, keepdim=True)))


def _write(state: State, results: list[Hypothesis]) -> None:
    parts = _lists(state.tokens, state.tokens, state.scores, state.marks >> ORIGIN_SHIFT)
    for result, *own in zip(results, *parts, strict=True):
        result.tokens, result.token_scores, result.origins = own
    for result, marks in zip(results, state.marks.tolist(), strict=True):
        result.marks = marks[: len(result.tokens) + 2]


def _edits(before: State, iteration: Iteration) -> list[Edit]:
    old, new = without_terms(before).tokens, iteration.state.tokens
    probabilities = iteration.probabilities or [[] for _ in old]
    parts = (*_lists(old, old, iteration.deleted), *_lists(new, iteration.opened, new))
    return list(map(Edit, *parts, probabilities))


def _lists(tokens: Tensor, *tensors: Tensor) -> list[list[Any]]:
    """Turn tensors `[B, L]` into lists, with one value for each word of the sentences `tokens`."""
    ends = (apply.lengths(tokens) - 1).tolist()
    return [
        [row[1:end] for row, end in zip(tensor.tolist(), ends, strict=True)] for tensor in tensors
    ]
