"""The decoder of every family: it builds the initial sentences, has them refined, and ranks them.

It works on lists of tokens. A `Backend` runs the network.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from fairseq_levt.decoding.backend import MASKED_PASSES, Backend, EditProbabilities, Tokens
from fairseq_levt.decoding.batching import by_length
from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.options import MAX_TERMS, USUAL_LENGTH
from fairseq_levt.decoding.start import (
    Mode,
    Request,
    Start,
    TermsDoNotFit,
    build_start,
    term_orders,
)
from fairseq_levt.errors import SentenceError
from fairseq_levt.text.source_factors import own_positions
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import EOS

T = TypeVar("T")
# Takes sources and sentences, and returns the log-probability of each token and of the final </s>.
Reranker = Callable[[Sequence[Tokens], Sequence[Tokens]], list[list[float]]]
# These bound memory: the candidates that a search refines at once, and the tokens scored at once.
_MAX_CANDIDATES_AT_ONCE = 256
_MAX_SCORED_TOKENS = 1024
_ROOM_TO_EDIT = 20  # tokens that a long draft may always gain
# A token that is no less likely without a source word is still aligned to it by attention.
_ATTENTION_ALONE = 0.5
# In a word alignment, the log-probability of a link falls by this much from one end of the sentence
# to the other, which decides between equal source words (Dyer et al., 2013).
_DIAGONAL_PRIOR = 4.0


class Decoder:
    """Turns requests into ranked hypotheses. `Family.decoder` makes one for a model."""

    def __init__(
        self, backend: Backend, subword_info: SubwordInfo, reranker: Reranker | None = None
    ) -> None:
        self.backend, self.subword_info, self.reranker = backend, subword_info, reranker
        self.options = backend.options

    def decode(
        self, requests: Sequence[Request], nbest: int | None = None
    ) -> list[list[Hypothesis]]:
        """Return the hypotheses of each request, best first.

        With `nbest`, a search may leave out those that cannot be among so many best.
        A request that cannot be served raises a `SentenceError` with its row.
        """
        starts = [self.starts(request, row, nbest) for row, request in enumerate(requests)]
        refined = self._refine([start for own in starts for start in own], len(requests))
        ranked = [[each for _ in own for each in next(refined)] for own in starts]

        scored, unscored = [], []
        for request, own, hypotheses in zip(requests, starts, ranked, strict=True):
            pairs = [(request.source, hypothesis) for hypothesis in hypotheses]
            if self._needs_rescoring(own, hypotheses):
                unscored += pairs
            else:
                self._keep_scores(hypotheses)
                scored += pairs
        if unscored:
            self._rescore(unscored)
        self._add_attention(scored + unscored)
        return [sorted(hypotheses, key=lambda each: -each.score) for hypotheses in ranked]

    def score(self, sources: Sequence[Tokens], targets: Sequence[Tokens]) -> list[Hypothesis]:
        """Score given translations, in the way that a search scores its candidates."""
        hypotheses = [Hypothesis(list(target), [], steps=0, passes=0) for target in targets]
        pairs = list(zip(sources, hypotheses, strict=True))
        self._rescore(pairs)
        self._add_attention(pairs)
        return hypotheses

    def edit_probabilities(self, source: Tokens, draft: Tokens) -> EditProbabilities:
        """Say how likely each token and each gap of a draft is to be edited."""
        if len(draft) > (limit := self.backend.max_length):
            raise SentenceError(0, f"its draft has {len(draft)} tokens; the limit is {limit}")
        return self.backend.edit_probabilities(source, draft)

    def alignment_scores(
        self, source: Tokens, sentence: Tokens, phrases: Sequence[Sequence[int]]
    ) -> list[list[float]]:
        """Say how strongly each token of a sentence is aligned to each phrase of the source.

        A phrase is a list of positions in the source. A token's score is its attention to the
        phrase, weighted by how much less likely the token becomes when the phrase is removed.
        """
        (whole,) = self.backend.score_tokens([source], [sentence], attention=True)
        assert whole.attention is not None
        scores = []
        for phrase in phrases:
            rest = [token for at, token in enumerate(source) if at not in phrase]
            (without,) = self.backend.score_tokens([rest], [sentence])
            loss = np.subtract(whole.log_probabilities, without.log_probabilities).clip(min=0)
            attention = whole.attention[:, list(phrase)].sum(1)
            scores.append((attention * (_ATTENTION_ALONE + loss)).tolist())
        return scores

    def align_words(
        self,
        source: Tokens,
        sentence: Tokens,
        source_words: Sequence[Sequence[int]],
        words: Sequence[Sequence[int]],
    ) -> np.ndarray:
        """Return `[words, source words]`: the probability that a word translates a source word.

        A word is a list of positions. The probability is a product of the word's attention and of
        a preference for the diagonal. A first pass adds how likely the word's tokens are in a
        translation of the source word alone, which is the strongest of the three.
        """
        ((_, attention),) = self.backend.score_tokens([source], [sentence], attention=True)
        assert attention is not None
        columns = [attention[:, list(positions)].sum(1) for positions in source_words]
        by_token = np.log(np.transpose(columns).clip(1e-6))
        if self.backend.has_first_pass:
            alone = [tuple(source[at] for at in positions) for positions in source_words]
            numbers = {word: row for row, word in enumerate(dict.fromkeys(alone))}
            support = self.backend.first_pass_supports(list(numbers))[:, list(sentence)]
            by_token += support[[numbers[word] for word in alone]].T
        by_word = np.array([by_token[list(word)].mean(0) for word in words])
        rows, places = ((np.arange(len(side)) + 0.5) / len(side) for side in (words, source_words))
        scores = by_word - _DIAGONAL_PRIOR * abs(rows[:, None] - places)
        probabilities = np.exp(scores - scores.max(1, keepdims=True))
        return probabilities / probabilities.sum(1, keepdims=True)

    def token_confidences(self, source: Tokens, sentence: Tokens) -> np.ndarray:
        """Return `[L]`: how sure the model is of each token of a sentence, as a probability.

        With a first pass, that is the token's highest probability there, times the probability of
        keeping it in its context. Otherwise it is the token's probability when it is masked.
        """
        if not self.backend.has_first_pass:
            return np.exp(self._own_scores([source], [sentence])[0])
        kept = 1 - np.array(self.backend.edit_probabilities(source, sentence).tokens)
        return kept * np.exp(self.backend.first_pass_support(source)[list(sentence)])

    def best_gap(self, source: Tokens, sentence: Tokens, term: Tokens, gaps: Sequence[int]) -> int:
        """Choose the gap of a sentence in which a term fits best. Gap i comes before token i."""
        if len(gaps) == 1 or len(sentence) + len(term) > self.backend.max_length:
            return gaps[-1]
        return gaps[int(np.argmax(self.backend.score_gaps(source, sentence, term, gaps)))]

    def length_limit(self, source: Tokens, draft: Tokens = ()) -> int:
        """Return the most tokens that an output may have. A source's hints do not count."""
        length = max(1, len(own_positions(source)))
        least = self.options.max_length_b
        if least is None:
            least = max(USUAL_LENGTH, 2 * length, len(draft) + length // 2 + _ROOM_TO_EDIT)
        return min(int(self.options.max_length_a * length + least), self.backend.max_length)

    # Starting

    def starts(self, request: Request, row: int = 0, nbest: int | None = None) -> list[Start]:
        """Build the sentences that refinement starts from: one for each order of the terms."""
        if reason := self._refusal(request):
            raise SentenceError(row, reason)
        options = self.options
        limit = 0 if request.is_blank else self.length_limit(request.source, request.draft)

        def check_fit(length: int) -> None:
            if length > limit and not self.backend.is_autoregressive:
                raise SentenceError(
                    row,
                    f"its draft, prefix and terms take {length} tokens, but the limit is {limit}; "
                    "shorten them, or raise --max-len-b",
                )

        def choose_gap(sentence: Tokens, term: Tokens, gaps: Sequence[int]) -> int:
            check_fit(len(sentence) + len(term))
            return self.best_gap(request.source, sentence, term, gaps)

        # In a draft each term finds its own place, so there are no orders to try.
        ordered, soft = options.orders_terms, options.soft_terms
        orders = term_orders(request.terms, 1 if ordered or request.draft else options.term_orders)
        try:
            starts = [
                build_start(
                    request, order, self.subword_info, choose_gap, ordered=ordered, soft=soft
                )
                for order in orders
            ]
        except TermsDoNotFit:
            reason = "its prefix leaves no place for a term; lower --prefix-size"
            raise SentenceError(row, reason) from None
        for start in starts:
            check_fit(len(start.tokens) - 2)
            start.limit, start.mode = limit, self._mode(request, limit)
            if start.mode != Mode.WRITE:
                start.threshold = options.edit_threshold if start.mode == Mode.EDIT else 1.0
            start.candidates = self._candidates(request, start, nbest)
        return starts

    def _refusal(self, request: Request) -> str | None:
        if len(request.terms) > MAX_TERMS:
            return f"it has {len(request.terms)} terms; the limit is {MAX_TERMS}"
        never_writes = self.options.max_iterations == 0 and not self.backend.has_first_pass
        if (
            never_writes
            and request.source
            and not (request.draft or request.terms or request.prefix)
        ):
            return "--iter-decode-max-iter 0 would leave it empty; one iteration is 1"
        return self.backend.refusal(request)

    def _mode(self, request: Request, limit: int) -> Mode:
        is_final = request.draft and (request.is_final or self.options.edit_threshold == 1)
        if is_final or not limit or EOS in request.prefix:
            return Mode.KEEP
        return Mode.EDIT if request.draft else Mode.WRITE

    def _candidates(self, request: Request, start: Start, nbest: int | None) -> int:
        """Say how many candidates to refine. After a first pass's search, their order is known."""
        options = self.options
        if request.draft and self.backend.has_scorer:  # The editor gives a draft one result.
            return 1
        needs_no_rivals = start.is_empty or (request.draft and not self.backend.searches_drafts)
        is_ranked = self.backend.has_first_pass and not (options.sampling or self.reranker)
        if nbest and needs_no_rivals and is_ranked:
            return min(nbest, options.beam_size)
        return options.beam_size

    # Refining

    def _refine(self, starts: list[Start], requests: int) -> Iterator[list[Hypothesis]]:
        """Yield each start's hypotheses. A batch that a search has multiplied runs in parts."""
        most = max((start.candidates for start in starts), default=1)
        size = max(requests, 1)
        if len(starts) * most > requests:
            size = max(1, _MAX_CANDIDATES_AT_ONCE // most)
        for first in range(0, len(starts), size):
            yield from self.backend.refine(starts[first : first + size])

    # Ranking

    def _needs_rescoring(self, starts: list[Start], hypotheses: list[Hypothesis]) -> bool:
        """Token scores from different refinements do not compare, so rivals are scored again."""
        if self.reranker or len(starts) > 1:
            return True
        searches = len(hypotheses) > 1 or self.options.sampling is not None
        is_ranked = self.backend.is_autoregressive or hypotheses[0].search_total is not None
        return searches and not is_ranked

    def _keep_scores(self, hypotheses: list[Hypothesis]) -> None:
        """Score one start's hypotheses by what the backend found while it wrote them.

        The winner of a search gets the usual score, and each rival loses what it lost there.
        """
        if self.backend.is_autoregressive:
            return
        winner = max(hypotheses, key=lambda each: each.search_total or 0.0)
        best, length = self._sentence_score(winner), max(1, len(winner.tokens))
        for each in hypotheses:
            each.score = best - ((winner.search_total or 0.0) - (each.search_total or 0.0)) / length

    def _rescore(self, pairs: list[tuple[Tokens, Hypothesis]]) -> None:
        """Score hypotheses with the reranker, or else with the model itself."""
        found = _in_batches(self.reranker or self._own_scores, pairs)
        for (_, hypothesis), token_scores in zip(pairs, found, strict=True):
            hypothesis.token_scores = token_scores
            hypothesis.passes += 0 if self.reranker else MASKED_PASSES
            hypothesis.score = self._sentence_score(hypothesis)

    def _own_scores(
        self, sources: Sequence[Tokens], sentences: Sequence[Tokens]
    ) -> list[list[float]]:
        return [each.log_probabilities for each in self.backend.score_tokens(sources, sentences)]

    def _add_attention(self, pairs: list[tuple[Tokens, Hypothesis]]) -> None:
        if self.options.attention:
            found = _in_batches(functools.partial(self.backend.score_tokens, attention=True), pairs)
            for (_, hypothesis), scores in zip(pairs, found, strict=True):
                hypothesis.attention = scores.attention

    def _sentence_score(self, hypothesis: Hypothesis) -> float:
        length = len(hypothesis.token_scores) ** self.options.length_penalty
        return sum(hypothesis.token_scores) / length if hypothesis.tokens else -math.inf


def _in_batches(
    score: Callable[[Sequence[Tokens], Sequence[Tokens]], list[T]],
    pairs: list[tuple[Tokens, Hypothesis]],
) -> list[T]:
    """Score each source and hypothesis, in batches of similar length.

    Refinement often takes several candidates to the same sentence, which is scored only once.
    """
    keys = [(tuple(source), tuple(hypothesis.tokens)) for source, hypothesis in pairs]
    distinct = list(dict.fromkeys(keys))
    found: dict[tuple[Tokens, Tokens], T] = {}
    for rows in by_length([len(tokens) for _, tokens in distinct], _MAX_SCORED_TOKENS):
        batch = [distinct[row] for row in rows]
        sources, sentences = zip(*batch, strict=True)
        found.update(zip(batch, score(sources, sentences), strict=True))
    return [found[key] for key in keys]
