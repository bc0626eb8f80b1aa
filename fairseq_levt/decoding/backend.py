"""The interface through which the `Decoder` runs a network, in torch or in the native runtime."""

import abc
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.options import DecodeOptions
from fairseq_levt.decoding.start import Request, Start
from fairseq_levt.errors import LevtError

Tokens = Sequence[int]  # without <s> and </s>
# A non-autoregressive model scores a sentence by its pseudo-log-likelihood: it predicts each token
# while that token is masked. Each pass masks every third token, so its neighbours stay visible.
MASKED_PASSES = 3


class TokenScores(NamedTuple):
    """How likely a model finds each token of a sentence."""

    log_probabilities: list[float]
    attention: np.ndarray | None = None  # [L, S + 1]; the last column is the source's </s>


class EditProbabilities(NamedTuple):
    """How likely a model is to edit each part of a draft."""

    tokens: list[float]  # the probability that each token should be deleted
    # The probability that something is missing before each token, and at the end.
    gaps: list[float] | None = None  # None if the family cannot tell

    @classmethod
    def of_policies(cls, delete: Sequence[float], insert: Sequence[float]) -> "EditProbabilities":
        """Combine the probabilities of the deletion policy and the placeholder policy.

        The placeholder policy is trained only on gaps between tokens that are kept, so each gap is
        weighted by the probability of keeping both its neighbours.
        """
        kept = itertools.pairwise([1.0, *(1 - probability for probability in delete), 1.0])
        gaps = [own * left * right for own, (left, right) in zip(insert, kept, strict=True)]
        return cls(list(delete), gaps)


class Backend(abc.ABC):
    """Runs one model, or an ensemble, on lists of tokens. Only `refine` is required."""

    has_first_pass = False  # it writes a sentence before its first iteration
    has_phases = False  # an iteration deletes, inserts placeholders and fills them
    has_attention = False  # `score_tokens` can give attention, so words can be aligned
    has_scorer = False  # it rates whole sentences, and edits by their scores
    is_native = False  # it refines a whole batch in one native call
    frees_python = False  # another thread can prepare text while it works, or waits for a GPU
    # It writes the whole output anew, by a beam search that also scores the hypotheses.
    is_autoregressive = False
    searches_drafts = True  # a beam gives a draft more candidates than are to be shown
    batch_tokens = 4096  # how many source tokens a batch should have

    def __init__(self, options: DecodeOptions, max_length: int) -> None:
        """`max_length` is the number of tokens that the network has positions for."""
        self.options, self.max_length = options, max_length

    @abc.abstractmethod
    def refine(self, starts: Sequence[Start]) -> list[list[Hypothesis]]:
        """Refine each start until it stops changing, and return its `candidates` hypotheses."""

    def score_tokens(
        self, sources: Sequence[Tokens], sentences: Sequence[Tokens], *, attention: bool = False
    ) -> list[TokenScores]:
        """Score each token of each sentence, given its source and the rest of the sentence."""
        raise LevtError(
            f"{self.options.family} cannot rescore; add --iter-decode-with-external-reranker."
        )

    def score_sentences(
        self, sources: Sequence[Tokens], sentences: Sequence[Tokens]
    ) -> list[list[float]]:
        """Return the scorer's log-probability of each token, after those before it.

        Add </s> to score a whole sentence. Equal sources and common prefixes are computed once.
        """
        raise NotImplementedError("A backend with a scorer must score sentences.")

    def score_gaps(
        self, source: Tokens, sentence: Tokens, term: Tokens, gaps: Sequence[int]
    ) -> list[float]:
        """Score how well a term fits into each of these gaps. Gap i comes before token i."""
        raise NotImplementedError("A backend that accepts terms must score gaps.")

    def edit_probabilities(self, source: Tokens, draft: Tokens) -> EditProbabilities:
        """Say how likely each token and each gap of a draft is to be edited."""
        return EditProbabilities([0.0] * len(draft))

    def first_pass_support(self, source: Tokens) -> np.ndarray:
        """Return `[V]`: each token's highest log-probability anywhere in the first pass."""
        raise NotImplementedError("A backend with a first pass must give its support.")

    def first_pass_supports(self, sources: Sequence[Tokens]) -> np.ndarray:
        """Return that support for several short sources, as `[sources, V]`."""
        return np.stack([self.first_pass_support(source) for source in sources])

    def refusal(self, request: Request) -> str | None:
        """Return the reason why this model cannot serve a request, or None if it can."""
        return None
