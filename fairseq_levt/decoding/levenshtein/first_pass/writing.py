"""Turns the lattices of a first pass into the sentences that refinement starts from.

It reads from the logits what csrc/runtime/paths.h needs. csrc/runtime/first_pass.h does the same
natively.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fairseq_levt.decoding.distributions import sample
from fairseq_levt.decoding.levenshtein.first_pass.lattice import Lattices
from fairseq_levt.decoding.levenshtein.rules import Candidate, SharedRules
from fairseq_levt.decoding.start import Start
from fairseq_levt.models.edits import apply
from fairseq_levt.models.levenshtein.network import BLANK

_CHOICES = 8  # tokens that each position offers to a search


class FirstPass:
    """Its tensors hold the N positions of several lattices end to end, and K paths through each."""

    def __init__(self, rules: SharedRules, word_bias: Tensor) -> None:
        self.engine, self.options, self.bias = rules.engine, rules.options, word_bias.clone()
        self.bias[BLANK] = -self.options.blank_penalty

    def __call__(self, lattices: Lattices, starts: Sequence[Start]) -> list[Candidate]:
        """Write the candidates of each start, in order. All starts want equally many."""
        return [
            candidate
            for rows, scores in lattices.scores()
            for candidate in self.write(scores, lattices.lengths[rows], starts[rows])
        ]

    def write(self, scores: Tensor, lengths: list[int], starts: Sequence[Start]) -> list[Candidate]:
        """Write the candidates for lattices of these `lengths`, from their `scores` `[N, V]`."""
        offsets = [0, *itertools.accumulate(lengths)]
        is_first = torch.zeros(len(scores), dtype=torch.bool)
        is_first[offsets[:-1]] = True
        is_first = is_first.to(scores.device)
        if self.options.beam_size > 1 and not self.options.sampling:
            labels, totals = self._search(scores, offsets, starts)
        else:
            labels, totals = self._draw(scores, is_first, starts[0].candidates), []
        chosen = scores.T.gather(0, labels)
        held, wanted = chosen, scores[:, :0]  # Only given tokens need these two.
        if not all(start.is_empty for start in starts):
            held = self._held(scores, labels, is_first)
            wanted = self._wanted(scores, is_first, starts)
        tensors = {"labels": labels, "scores": chosen, "held": held, "wanted": wanted}
        return self.engine(
            "write_first_pass",
            options=self.options,
            starts=starts,
            offsets=offsets,
            totals=totals,
            **{name: tensor.contiguous().cpu() for name, tensor in tensors.items()},
        )

    def choices(self, lattices: Lattices) -> dict[str, Any]:
        """Return what the editor reads of all lattices, as the fields of its request."""
        parts = [self._choices(scores) for _, scores in lattices.scores()]
        offsets = [0, *itertools.accumulate(lattices.lengths)]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]} | {
            "offsets": offsets
        }

    def _choices(self, scores: Tensor) -> dict[str, Tensor]:
        """Return each position's blank `[N]` and its likeliest tokens `[N, C]`, on the CPU."""
        biased = scores + self.bias
        blanks = biased[:, BLANK].clone()
        biased[:, BLANK] = -torch.inf
        top = biased.topk(min(_CHOICES, len(self.bias)))
        return {"blanks": blanks.cpu(), "scores": top.values.cpu(), "tokens": top.indices.cpu()}

    def _search(
        self, scores: Tensor, offsets: list[int], starts: Sequence[Start]
    ) -> tuple[Tensor, list[list[float]]]:
        """Return the labels `[K, N]` and the totals of the best paths, found on the CPU."""
        labels = torch.empty(starts[0].candidates, len(scores), dtype=torch.long)
        totals = self.engine(
            "search",
            options=self.options,
            sources=[start.source for start in starts],
            offsets=offsets,
            labels=labels,
            **self._choices(scores),
        )
        return labels.to(scores.device), totals

    def _draw(self, scores: Tensor, is_first: Tensor, count: int) -> Tensor:
        """Return the labels `[K, N]` of the likeliest path or of samples. A repeat is a blank."""
        biased, sampling = scores + self.bias, self.options.sampling
        draws = [sample(sampling, biased) if sampling else biased.argmax(1) for _ in range(count)]
        labels = torch.stack(draws)
        return labels.where(is_first | (labels != labels.roll(1, 1)), BLANK)

    def _held(self, scores: Tensor, labels: Tensor, is_first: Tensor) -> Tensor:
        """Score `[K, N]` what each path holds. Where no token starts, the one before may go on."""
        starts = apply.positions(labels) * (is_first | (labels != BLANK))
        either = labels, labels.gather(1, starts.cummax(1).values)
        return torch.maximum(*(scores.T.gather(0, each) + self.bias[each] for each in either))

    def _wanted(self, scores: Tensor, is_first: Tensor, starts: Sequence[Start]) -> Tensor:
        """Score `[N, 1 + G]` the blank, and each of the tokens that a lattice's start has."""
        given = apply.sentences([start.tokens[1:-1] for start in starts], scores.device)
        given[:, 0] = BLANK
        columns = given[is_first.cumsum(0) - 1]
        # A user may ask for a token that decoding never writes by itself.
        return scores.gather(1, columns) + self.bias[columns].nan_to_num(neginf=0)
