"""From lattices to the sentences that refinement starts from.

This is the reference. csrc/runtime/first_pass.h takes the best path natively.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fairseq_levt.decoding.distributions import sample
from fairseq_levt.decoding.levenshtein.first_pass.lattice import Lattices
from fairseq_levt.decoding.levenshtein.first_pass.placement import (
    Path,
    Token,
    Written,
    place,
    within_limit,
)
from fairseq_levt.decoding.levenshtein.first_pass.search import PrefixSearch
from fairseq_levt.decoding.levenshtein.options import LevenshteinOptions
from fairseq_levt.decoding.marks import JOINED
from fairseq_levt.decoding.state import State
from fairseq_levt.models.edits import apply
from fairseq_levt.models.levenshtein.first_pass.paths import emits
from fairseq_levt.models.levenshtein.network import BLANK
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, EOS, PAD

Sentence = list[Token]


def starts_from_nothing(state: State) -> list[int]:
    """The rows that want a first pass: no draft, no blank line, and no prefix that is whole."""
    ends = state.has(JOINED) & (state.tokens == EOS)
    wanted = (state.thresholds == 0) & (state.limits > 0) & ~ends.any(1)
    return wanted.nonzero()[:, 0].tolist()


class FirstPass:
    def __init__(
        self, options: LevenshteinOptions, subword_info: SubwordInfo, device: torch.device
    ) -> None:
        self.options, self.subword_info = options, subword_info
        self.bias = torch.tensor(subword_info.word_bias(options.unk_penalty), device=device)
        self.bias[BLANK] = -options.blank_penalty
        searches = options.candidates > 1 and not options.sampling
        self.search = PrefixSearch(options, subword_info) if searches else None

    def __call__(
        self, lattices: Lattices, state: State, rows: list[int], count: int = 1
    ) -> dict[int, Written]:
        """`count` sentences for each of the `rows`, numbered as if each row came that often.

        A row whose terms do not fit its lattice gets none.
        """
        given, limits = _given_tokens(state), state.limits.tolist()
        written = {}
        for group, scores in lattices.scores(rows):
            lengths = [lattices.lengths[row] for row in group]
            each_row = zip(
                group, scores.split(lengths), self._paths(scores, lengths, count), strict=True
            )
            for row, own_scores, paths in each_row:
                for number, path in enumerate(paths, row * count):
                    if found := self._with_given(given[row], path, own_scores):
                        tokens = within_limit(found.tokens, limits[row], self.subword_info)
                        written[number] = Written(tokens, found.total)
        return written

    def is_confident(self, sentence: Sentence) -> bool:
        """Whether it may go without refinement."""
        tokens = [token.token for token in sentence]
        return (
            len(sentence) >= max(1, self.options.min_length)
            and not self.options.force_max_iterations
            and math.exp(min(token.score for token in sentence)) > self.options.skip_threshold
            and not apply.repeats(torch.tensor([tokens])).any()
        )

    def _paths(self, scores: Tensor, lengths: list[int], count: int) -> Sequence[Sequence[Path]]:
        """For each lattice in `scores` `[N, V]`: those of a search, samples, or the best."""
        if self.search:
            return self.search(scores, self.bias, lengths, count)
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

    def _with_given(self, given: Sentence, path: Path, scores: Tensor) -> Written | None:
        if not given:
            return Written([token for _, token in path.emissions()], path.total)
        columns = [BLANK, *(token.token for token in given)]
        labels = torch.tensor(path.labels, device=scores.device)
        # Where no token starts, the path holds a blank or goes on with the token before.
        starts = torch.arange(len(labels), device=labels.device) * (labels != BLANK)
        holding = torch.stack([labels, labels[starts.cummax(0).values]], 1)
        chosen = (scores.gather(1, holding) + self.bias[holding]).amax(1, keepdim=True)
        # A user may ask for a token that decoding never writes by itself.
        regrets = chosen - scores[:, columns] - self.bias[columns].nan_to_num(neginf=0)
        return place(given, path, regrets.tolist(), self.subword_info)


def with_sentences(state: State, written: dict[int, Written]) -> State:
    """The `state`, with these rows' sentences replaced."""
    if not written:
        return state
    sentences = [found.tokens for found in written.values()]
    width = max(state.tokens.size(1), *(len(sentence) + 2 for sentence in sentences))
    rows = [
        [Token(BOS, 0), *sentence, Token(EOS, 0), *[Token(PAD, 0)] * (width - len(sentence) - 2)]
        for sentence in sentences
    ]
    state, at = state.widened(width), (torch.tensor(list(written), device=state.tokens.device),)

    def replaced(old: Tensor, field: int) -> Tensor:
        return old.index_put(at, old.new_tensor([[token[field] for token in row] for row in rows]))

    return replace(
        state,
        tokens=replaced(state.tokens, 0),
        scores=replaced(state.scores, 1),
        marks=replaced(state.marks, 2),
    )


def _given_tokens(state: State) -> Sequence[Sentence]:
    rows = zip(
        state.tokens.tolist(),
        state.marks.tolist(),
        apply.lengths(state.tokens).tolist(),
        strict=True,
    )
    return [
        [Token(tokens[at], 0.0, marks[at], given=True) for at in range(1, length - 1)]
        for tokens, marks, length in rows
    ]
