"""Turns the lattices of a first pass into the sentences that refinement starts from.

This is the reference for csrc/runtime/first_pass.h.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_levt.decoding.distributions import sample
from fairseq_levt.decoding.levenshtein.first_pass.lattice import Lattices
from fairseq_levt.decoding.levenshtein.first_pass.placement import (
    Path,
    Token,
    place,
    within_limit,
)
from fairseq_levt.decoding.levenshtein.first_pass.search import PrefixSearch
from fairseq_levt.decoding.options.levenshtein import LevenshteinOptions
from fairseq_levt.decoding.start import Start
from fairseq_levt.models.edits import apply
from fairseq_levt.models.levenshtein.first_pass.paths import emits
from fairseq_levt.models.levenshtein.network import BLANK
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, EOS


class Written(NamedTuple):
    """One candidate after the first pass."""

    start: Start
    fits: bool = False  # If not, it is the start that was given, without the first pass's words.
    is_final: bool = False  # the first pass is so sure of it that refinement is skipped
    total: float | None = None  # what a search ranked it by


class FirstPass:
    def __init__(
        self,
        options: LevenshteinOptions,
        subword_info: SubwordInfo,
        device: torch.device,
        *,
        can_copy: bool = False,
    ) -> None:
        """Set up the first pass. With `can_copy`, sources are in the target's vocabulary."""
        self.options, self.subword_info, self.can_copy = options, subword_info, can_copy
        self.bias = torch.tensor(subword_info.word_bias(options.unk_penalty), device=device)
        self.bias[BLANK] = -options.blank_penalty
        searches = options.beam_size > 1 and not options.sampling
        self.search = PrefixSearch(options, subword_info) if searches else None

    def __call__(self, lattices: Lattices, starts: Sequence[Start]) -> list[Written]:
        """Write the candidates of each start, in order. All starts want equally many."""
        written = []
        for rows, scores in lattices.scores():
            lengths = [lattices.lengths[row] for row in rows]
            paths = self._paths(scores, lengths, [starts[row] for row in rows])
            for row, own_scores, own_paths in zip(rows, scores.split(lengths), paths, strict=True):
                written += [self._write(starts[row], path, own_scores) for path in own_paths]
        return written

    def _write(self, start: Start, path: Path, scores: Tensor) -> Written:
        pairs = zip(start.tokens[1:-1], start.marks[1:-1], strict=True)
        given = [Token(token, 0.0, marks, given=True) for token, marks in pairs]
        if not (start.is_from_nothing and (placed := self._place(given, path, scores))):
            return Written(start)
        sentence = within_limit(placed[0], start.limit, self.subword_info)
        tokens, token_scores, marks, _ = map(
            list, zip(Token(BOS, 0), *sentence, Token(EOS, 0), strict=True)
        )
        return Written(
            replace(start, tokens=tokens, scores=token_scores, marks=marks),
            fits=True,
            is_final=self._is_confident(sentence),
            total=placed[1] if self.search else None,
        )

    def _is_confident(self, sentence: list[Token]) -> bool:
        tokens = [token.token for token in sentence]
        return (
            len(sentence) >= max(1, self.options.min_length)
            and not self.options.force_max_iterations
            and math.exp(min(token.score for token in sentence)) > self.options.skip_threshold
            and not apply.repeats(torch.tensor([tokens])).any()
        )

    def _paths(
        self, scores: Tensor, lengths: list[int], starts: Sequence[Start]
    ) -> Sequence[Sequence[Path]]:
        """Return each start's paths through its lattice in `scores` `[N, V]`: best, or sampled."""
        count = starts[0].candidates
        if self.search:
            sources = [start.source for start in starts] if self.can_copy else []
            return self.search(scores, self.bias, lengths, count, sources)
        biased, sampling = scores + self.bias, self.options.sampling
        draws = [sample(sampling, biased) if sampling else biased.argmax(1) for _ in range(count)]
        labels = torch.stack(draws)
        chosen = scores.gather(1, labels.T).T
        return [
            [
                Path(*rows)
                for rows in zip(own.where(emits(own), BLANK).tolist(), values.tolist(), strict=True)
            ]
            for own, values in zip(labels.split(lengths, 1), chosen.split(lengths, 1), strict=True)
        ]

    def _place(
        self, given: list[Token], path: Path, scores: Tensor
    ) -> tuple[list[Token], float] | None:
        """Write the user's tokens into a path, given the lattice's `scores` `[T, V]`."""
        if not given:
            return [token for _, token in path.emissions()], path.total
        columns = [BLANK, *(token.token for token in given)]
        labels = torch.tensor(path.labels, device=scores.device)
        # Where no token starts, the path holds a blank or goes on with the token before.
        starts = torch.arange(len(labels), device=labels.device) * (labels != BLANK)
        holding = torch.stack([labels, labels[starts.cummax(0).values]], 1)
        chosen = (scores.gather(1, holding) + self.bias[holding]).amax(1, keepdim=True)
        # A user may ask for a token that decoding never writes by itself.
        regrets = chosen - scores[:, columns] - self.bias[columns].nan_to_num(neginf=0)
        return place(given, path, regrets.tolist(), self.subword_info)
