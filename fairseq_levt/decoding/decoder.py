"""From sources and requests to ranked hypotheses: what the decoders in torch share."""

import abc
import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import torch
from torch import Tensor

from fairseq_levt.decoding.base import (
    MASKED_PASSES,
    BaseDecoder,
    EditProbabilities,
    ListDecoder,
    Tokens,
)
from fairseq_levt.decoding.batching import by_length
from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.options import DecodeOptions
from fairseq_levt.decoding.start import Request, Start
from fairseq_levt.decoding.state import State
from fairseq_levt.errors import LevtError
from fairseq_levt.models.edits import apply
from fairseq_levt.models.layers.backbone import Backbone
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.symbols import PAD

# Sources [B, S] and sentences [B, L] to a log-probability for each position, [B, L].
Reranker = Callable[[Tensor, Tensor], Tensor]
# Candidates decoded at once. A batch with more runs in parts, which bounds a search's memory.
_MAX_CANDIDATE_ROWS = 256
_RESCORED_TOKENS = 2048


class SentenceDecoder(ListDecoder, Protocol):
    """What the generator and `explain` need of any family. `Decoder` explains the methods."""

    device: torch.device
    has_phases: bool

    def decode(self, sources: Tensor, requests: Sequence[Request]) -> list[list[Hypothesis]]: ...

    def score(self, sources: Tensor, targets: Sequence[list[int]]) -> list[Hypothesis]: ...

    def edit_probabilities(self, source: Tokens, draft: Tokens) -> EditProbabilities: ...


class Decoder(BaseDecoder):
    """A family gives `_refine`, and those of the other hooks that it can serve."""

    has_phases = False  # whether history shows an iteration's deletions and placeholders apart

    def __init__(
        self,
        networks: Sequence[Backbone],
        subword_info: SubwordInfo,
        options: DecodeOptions,
        reranker: Reranker | None,
    ) -> None:
        longest = min(network.config.decoder.max_positions for network in networks)
        super().__init__(subword_info, options, longest)
        self.reranker = reranker
        weight = networks[0].embedding.weight
        self.device = weight.device
        self.fast = len(networks) == 1 and not options.plain
        self.can_go_native = (
            self.fast and weight.is_cpu and weight.dtype == torch.float32 and not options.history
        )
        if options.int8 and not self.can_go_native:
            raise LevtError(
                "--int8 serves one float32 model on the CPU, without --retain-iter-history "
                "or --plain-decoder; drop it, or the other flag."
            )

    @abc.abstractmethod
    def _refine(self, sources: Tensor, state: State) -> list[Hypothesis]:
        """One hypothesis for each row."""

    def _search(self, sources: Tensor, state: State) -> list[Hypothesis]:
        """The same, for rows that come as `_copies` equal copies of each sentence."""
        return self._refine(sources, state)

    def _copies(self, state: State) -> int:
        return self.options.candidates

    def _token_scores(self, sources: Tensor, tokens: Tensor) -> Tensor:
        """`[B, L]`: the model's own log-probability for each token of given sentences."""
        raise LevtError(
            f"{self.options.family} cannot rescore; add --iter-decode-with-external-reranker."
        )

    def _attention(self, sources: Tensor, tokens: Tensor) -> Tensor:
        """`[B, L, S]`, for a family that supports that option."""
        raise NotImplementedError

    def _place(
        self, source: Tensor, sentence: list[int], term: Sequence[int], places: list[int]
    ) -> int:
        """Which of `places` suits a term, unless the family refuses terms."""
        raise NotImplementedError

    @torch.inference_mode()
    def _masked(
        self, sources: Sequence[Tokens], sentence: Tokens
    ) -> tuple[list[list[float]], list[list[float]]]:
        tokens = apply.sentences([sentence], self.device)
        batch = apply.source_batch(sources, self.device)
        scores = self._token_scores(batch, tokens.expand(len(batch), -1))[:, 1:-1]
        return scores.tolist(), self._attention(batch[:1], tokens)[0, 1:-1].tolist()

    @torch.inference_mode()
    def _best_place(
        self, source: Tokens, sentence: list[int], term: Tokens, places: list[int]
    ) -> int:
        return self._place(apply.source_batch([source], self.device), sentence, term, places)

    def decode_lists(
        self, sources: Sequence[Tokens], requests: Sequence[Request]
    ) -> list[list[Hypothesis]]:
        return self.decode(apply.source_batch(sources, self.device), requests)

    @torch.inference_mode()
    def decode(self, sources: Tensor, requests: Sequence[Request]) -> list[list[Hypothesis]]:
        """Each source's hypotheses, best first. `sources` `[B, S]` are as fairseq gives them."""
        owners, state = self._begin(sources, requests)
        searches = self.options.candidates > 1 or self.options.sampling is not None
        starts = collections.Counter(owners)
        ranked: list[list[Hypothesis]] = [[] for _ in requests]
        for part_owners, part_sources, part_state in self._parts(sources, owners, state, searches):
            hypotheses = (self._search if searches else self._refine)(part_sources, part_state)
            # Only rivals are rescored, so that a score does not depend on the rest of the batch.
            rescored = [
                bool(self.reranker) or starts[row] > 1 or (searches and h.search_score is None)
                for row, h in zip(part_owners, hypotheses, strict=True)
            ]
            self._finish(part_sources, hypotheses, rescored)
            for owner, hypothesis in zip(part_owners, hypotheses, strict=True):
                ranked[owner].append(hypothesis)
        return [sorted(candidates, key=lambda h: -h.score) for candidates in ranked]

    def _parts(
        self, sources: Tensor, owners: list[int], state: State, searches: bool
    ) -> Iterator[tuple[list[int], Tensor, State]]:
        """Each start, once for each candidate, with its source and that source's number."""
        if len(owners) == len(sources) and not searches:
            yield owners, sources, state
            return
        copies = self._copies(state)
        rows = apply.copies(state.tokens, copies)
        for part in rows.split(max(1, _MAX_CANDIDATE_ROWS // copies) * copies):
            part_owners = [owners[row] for row in part.tolist()]
            yield part_owners, sources[part_owners], state.select(part)

    @torch.inference_mode()
    def score(self, sources: Tensor, targets: Sequence[list[int]]) -> list[Hypothesis]:
        """Rescores given sentences, as a search would its candidates."""
        hypotheses = [Hypothesis(target, [], steps=0, passes=0) for target in targets]
        self._finish(sources, hypotheses, [True] * len(hypotheses))
        return hypotheses

    def _begin(self, sources: Tensor, requests: Sequence[Request]) -> tuple[list[int], State]:
        """A row for each start, and the source that owns it."""
        owners, starts, limits = [], [], []
        for row, (source, request) in enumerate(
            zip(apply.unpadded(sources), requests, strict=True)
        ):
            limit = self.limit(len(source), request)
            for start in self._starts(source, row, request, limit):
                owners.append(row)
                starts.append(start)
                limits.append(limit)
        thresholds = [self._threshold(requests[row]) for row in owners]
        return owners, self._state(starts, limits, thresholds)

    def _state(self, starts: list[Start], limits: list[int], thresholds: list[float]) -> State:
        width = max(len(start.tokens) for start in starts)
        tokens = [start.tokens + [PAD] * (width - len(start.tokens)) for start in starts]
        marks = [start.marks + [0] * (width - len(start.marks)) for start in starts]
        tensor = functools.partial(torch.tensor, device=self.device)
        scores = torch.zeros(len(starts), width, device=self.device)
        return State(
            tensor(tokens), scores, tensor(marks), tensor(limits), tensor(thresholds).float()
        )

    def _rescore(self, sources: Tensor, hypotheses: list[Hypothesis], rows: list[int]) -> None:
        """Scores `rows` in groups of similar length, as their logits must all exist at once."""
        for group in by_length([len(hypotheses[row].tokens) for row in rows], _RESCORED_TOKENS):
            members = [rows[index] for index in group]
            tokens = apply.sentences([hypotheses[row].tokens for row in members], self.device)
            scores = (self.reranker or self._token_scores)(sources[members], tokens)
            for row, row_scores in zip(members, scores.tolist(), strict=True):
                hypothesis = hypotheses[row]
                # A teacher also scores the end of the sentence.
                count = len(hypothesis.tokens) + bool(self.reranker)
                hypothesis.token_scores = row_scores[1 : count + 1]
                hypothesis.passes += 0 if self.reranker else MASKED_PASSES

    def _finish(self, sources: Tensor, hypotheses: list[Hypothesis], rescored: list[bool]) -> None:
        """Gives each hypothesis its score, and its attention if that is wanted."""
        self._rescore(sources, hypotheses, [row for row, wanted in enumerate(rescored) if wanted])
        if self.options.attention:
            tokens = apply.sentences([h.tokens for h in hypotheses], self.device)
            attention = self._attention(sources, tokens).cpu()
            for hypothesis, rows in zip(hypotheses, attention, strict=True):
                hypothesis.attention = rows[1 : len(hypothesis.tokens) + 1]
        for hypothesis, is_rescored in zip(hypotheses, rescored, strict=True):
            searched = None if is_rescored else hypothesis.search_score
            hypothesis.score = self._usual_score(hypothesis) if searched is None else searched
