"""From lattices to the sentences that refinement starts from.

This is the reference. csrc/runtime/levenshtein.h takes the best path natively.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fairseq_levt.decoding.distributions import sample
from fairseq_levt.decoding.spelling import Spelling
from fairseq_levt.decoding.state import JOINED, State
from fairseq_levt.edits import apply
from fairseq_levt.edits.symbols import BOS, EOS, PAD
from fairseq_levt.families.levenshtein.first_pass.lattice import Lattices
from fairseq_levt.families.levenshtein.first_pass.placement import Path, Token, place, within_limit
from fairseq_levt.families.levenshtein.network import BLANK
from fairseq_levt.families.levenshtein.options import LevenshteinOptions

Sentence = list[Token]


def starts_from_nothing(state: State) -> list[int]:
    """The rows that want a first pass: no draft, no blank line, and no prefix that is whole."""
    ends = state.has(JOINED) & (state.tokens == EOS)
    wanted = (state.thresholds == 0) & (state.limits > 0) & ~ends.any(1)
    return wanted.nonzero()[:, 0].tolist()


class FirstPass:
    def __init__(
        self, options: LevenshteinOptions, spelling: Spelling, device: torch.device
    ) -> None:
        self.options, self.spelling = options, spelling
        self.bias = spelling.word_bias(options.unk_penalty).to(device)
        self.bias[BLANK] = -options.blank_penalty

    def __call__(self, lattices: Lattices, state: State, rows: list[int]) -> dict[int, Sentence]:
        """A sentence for each of the `rows`, but those whose terms do not fit their lattice."""
        given, limits = _given_tokens(state), state.limits.tolist()
        written = {}
        for row, scores, path in self._paths(lattices, rows):
            tokens = self._with_given(given[row], path, scores) if given[row] else path.tokens()
            if tokens is not None:
                written[row] = within_limit(tokens, limits[row], self.spelling)
        return written

    def is_confident(self, sentence: Sentence) -> bool:
        """Whether it may go without refinement."""
        tokens = [token.token for token in sentence]
        return (
            len(sentence) >= max(1, self.options.min_length)
            and not self.options.force_max_iterations
            and not any(token.given for token in sentence)
            and all(map(int.__ne__, tokens, tokens[1:]))
            and math.exp(min(token.score for token in sentence)) > self.options.skip_threshold
        )

    def _paths(self, lattices: Lattices, rows: list[int]) -> Iterator[tuple[int, Tensor, Path]]:
        """Each row, with its log-probabilities `[T, V]` and its best or sampled path."""
        sampling = self.options.sampling
        for group, scores in lattices.scores(rows):
            labels = (
                sample(sampling, scores + self.bias) if sampling else (scores + self.bias).argmax(1)
            )
            path = Path(labels.tolist(), scores.gather(1, labels[:, None])[:, 0].tolist())
            start = 0
            for row in group:
                own = slice(start, start := start + lattices.lengths[row])
                yield row, scores[own], Path(path.labels[own], path.scores[own])

    def _with_given(self, given: Sentence, path: Path, scores: Tensor) -> Sentence | None:
        columns = [BLANK, *(token.token for token in given)]
        labels = torch.tensor(path.labels, device=scores.device)
        chosen = scores.gather(1, labels[:, None]) + self.bias[labels, None]
        # A user may ask for a token that decoding never writes by itself.
        regrets = chosen - scores[:, columns] - self.bias[columns].nan_to_num(neginf=0)
        return place(given, path, regrets.tolist(), self.spelling)


def with_sentences(state: State, written: dict[int, Sentence]) -> State:
    """The `state`, with these rows' sentences replaced."""
    if not written:
        return state
    width = max(state.tokens.size(1), *(len(sentence) + 2 for sentence in written.values()))
    rows = [
        [Token(BOS, 0), *sentence, Token(EOS, 0), *[Token(PAD, 0)] * (width - len(sentence) - 2)]
        for sentence in written.values()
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
