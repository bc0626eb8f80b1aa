"""What a decoder does without tensors: limits, starts, and finding places for terms."""

import abc
import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.options import MAX_TERMS, DecodeOptions
from fairseq_levt.decoding.start import Request, Start, TermsDoNotFit, build_start, term_orders
from fairseq_levt.errors import SentenceError
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, EOS

Tokens = Sequence[int]  # without boundaries
# A parallel model rescores a sentence by predicting each token while that token is masked. Each
# pass masks every third, so that both neighbours of a masked token stay in view.
MASKED_PASSES = 3
_BY_ATTENTION = 0.5  # A word that the model finds unlikely either way has only its attention.


class EditProbabilities(NamedTuple):
    """A model's view of a draft, as probabilities."""

    tokens: list[float]  # that each should go
    # That something is missing before each, and at the end; None if the family cannot tell.
    gaps: list[float] | None = None

    @classmethod
    def of_policies(cls, wrong: Sequence[float], lacking: Sequence[float]) -> "EditProbabilities":
        """The placeholder policy learns only on gaps between tokens that stay."""
        stays = itertools.pairwise([1.0, *(1 - probability for probability in wrong), 1.0])
        gaps = [own * left * right for own, (left, right) in zip(lacking, stays, strict=True)]
        return cls(list(wrong), gaps)


class ListDecoder(Protocol):
    """All that the pipeline needs of any family."""

    subword_info: SubwordInfo

    def decode_lists(
        self, sources: Sequence[Tokens], requests: Sequence[Request]
    ) -> list[list[Hypothesis]]:
        """Each source's hypotheses, best first."""


class BaseDecoder(abc.ABC):
    has_first_pass = False  # whether it writes a sentence before its first iteration

    def __init__(
        self, subword_info: SubwordInfo, options: DecodeOptions, max_positions: int
    ) -> None:
        self.subword_info, self.options, self.max_length = subword_info, options, max_positions - 2

    @abc.abstractmethod
    def _best_place(
        self, source: Tokens, sentence: list[int], term: Tokens, places: list[int]
    ) -> int:
        """Which of `places` in a sentence with its boundaries suits a term."""

    @abc.abstractmethod
    def _masked(
        self, sources: Sequence[Tokens], sentence: Tokens
    ) -> tuple[list[list[float]], list[list[float]]]:
        """Each token's log-probability under each source, and its attention to the first."""

    def edit_probabilities(self, source: Tokens, draft: Tokens) -> EditProbabilities:
        return EditProbabilities([0.0] * len(draft))

    def limit(self, source_length: int, request: Request) -> int:
        """The most tokens that an output may have."""
        if not (source_length or request.draft or request.terms or set(request.prefix) - {EOS}):
            return 0  # A blank line stays blank.
        wanted = self.options.max_length_a * source_length + self.options.max_length_b
        return min(int(wanted), self.max_length)

    def alignment_scores(
        self, source: Tokens, sentence: Tokens, anchors: Sequence[Sequence[int]]
    ) -> list[list[float]]:
        """For each set of source positions, how much each token of a sentence rests on it.

        That is the token's attention to them, times how much less likely it is without them.
        """
        without = [[t for at, t in enumerate(source) if at not in anchor] for anchor in anchors]
        (whole, *others), attention = self._masked([source, *without], sentence)
        return [
            [
                sum(weights[at] for at in anchor) * (_BY_ATTENTION + max(0.0, before - after))
                for weights, before, after in zip(attention, whole, other, strict=True)
            ]
            for anchor, other in zip(anchors, others, strict=True)
        ]

    def best_gap(self, source: Tokens, sentence: Tokens, term: Tokens, gaps: list[int]) -> int:
        """Before which of these positions of a sentence a term fits best."""
        if len(gaps) == 1 or len(sentence) + len(term) > self.max_length:
            return gaps[-1]
        return self._best_place(source, [BOS, *sentence, EOS], term, [gap + 1 for gap in gaps]) - 1

    def _threshold(self, request: Request) -> float:
        if not request.draft:
            return 0.0
        return 1.0 if request.is_final else self.options.edit_threshold

    def _starts(self, source: Tokens, row: int, request: Request, limit: int) -> list[Start]:
        def check_fit(length: int) -> None:
            if length > limit:
                raise SentenceError(
                    row,
                    f"its draft, prefix and terms take {length} tokens, but the limit is {limit}; "
                    "shorten them, or raise --max-len-a or --max-len-b",
                )

        def place(sentence: list[int], term: Sequence[int], places: list[int]) -> int:
            check_fit(len(sentence) - 2 + len(term))
            return self._best_place(source, sentence, term, places)

        if len(request.terms) > MAX_TERMS:
            raise SentenceError(row, f"it has {len(request.terms)} terms; the limit is {MAX_TERMS}")
        options = self.options
        is_empty = limit and not (request.draft or request.terms or request.prefix)
        if is_empty and options.max_iterations == 0 and not self.has_first_pass:
            raise SentenceError(
                row, "--iter-decode-max-iter 0 would leave it empty; one iteration is 1"
            )
        lay_out = functools.partial(
            build_start, ordered=not options.unordered_terms, soft=options.soft_terms
        )
        # In a draft each term finds its own place, so there are no orders to try.
        orders = options.term_orders if options.unordered_terms and not request.draft else 1
        try:
            starts = [
                lay_out(request, order, self.subword_info, place)
                for order in term_orders(request.terms, orders)
            ]
        except TermsDoNotFit:
            raise SentenceError(
                row, "its prefix leaves no place for a term; lower --prefix-size"
            ) from None
        check_fit(max(len(start.tokens) for start in starts) - 2)
        return starts

    def _usual_score(self, hypothesis: Hypothesis) -> float:
        count = len(hypothesis.token_scores) ** self.options.length_penalty
        return sum(hypothesis.token_scores) / count if hypothesis.tokens else -math.inf
