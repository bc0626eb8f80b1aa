"""Runs a beam search once for each pass, until each sentence halts."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_levt.decoding.base import EditProbabilities, Tokens
from fairseq_levt.decoding.decoder import Reranker
from fairseq_levt.decoding.family import Member
from fairseq_levt.decoding.hypothesis import Edit, Hypothesis
from fairseq_levt.decoding.multipass.network import MultipassNetwork
from fairseq_levt.decoding.multipass.options import MultipassOptions
from fairseq_levt.decoding.options import MAX_ITERATIONS
from fairseq_levt.decoding.start import Request
from fairseq_levt.errors import LevtError, SentenceError, check_range
from fairseq_levt.models.edits import apply
from fairseq_levt.models.edits.apply import source_batch
from fairseq_levt.models.layers.halting import Halting, PassStates
from fairseq_levt.models.losses.autoregressive import shifted
from fairseq_levt.ops import align
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.symbols import PAD, PLACEHOLDER


@dataclass
class Pass:
    """One pass over the sentences that have not halted. Its reader sets `goes_on`."""

    rows: list[int]
    ranked: list[list[Hypothesis]]
    network: MultipassNetwork
    sources: Tensor
    previous: PassStates | None
    goes_on: list[bool]

    @property
    def sentences(self) -> Tensor:
        return apply.sentences([best.tokens for best, *_ in self.ranked], self.sources.device)

    @functools.cached_property
    def pass_states(self) -> PassStates:
        """The decoder's states along its own best output. The decoder is causal, so one parallel
        pass gives those that the search had."""
        outputs = self.sentences[:, 1:]
        states = self.network.states(self.sources, self.previous, shifted(outputs))
        means = [sum(h.token_scores) / len(h.token_scores) for h, *_ in self.ranked]
        return PassStates(states, outputs != PAD, states.new_tensor(means))


class MultipassDecoder:
    has_phases = False

    def __init__(
        self,
        network: MultipassNetwork,
        subword_info: SubwordInfo,
        options: MultipassOptions,
        halting: Halting | None = None,
    ) -> None:
        self.network, self.options, self.subword_info = network, options, subword_info
        self.device = next(network.parameters()).device
        self.depth = options.iterations(network.passes)
        check_range("--iter-decode-max-iter", self.depth, 1, MAX_ITERATIONS)
        self.halting = None if options.force_max_iterations else halting
        self._search = network.beam_search(options)

    @classmethod
    def for_ensemble(
        cls,
        models: Sequence[Member],
        subword_info: SubwordInfo,
        options: MultipassOptions,
        reranker: Reranker | None,
    ) -> "MultipassDecoder":
        if len(models) > 1:
            raise LevtError("Multi-pass models cannot form an ensemble; give one in --path.")
        return cls(models[0].network, subword_info, options, models[0].halting)

    def decode_lists(
        self, sources: Sequence[Sequence[int]], requests: Sequence[Request]
    ) -> list[list[Hypothesis]]:
        return self.decode(source_batch(sources, self.device), requests)

    @torch.no_grad()
    def decode(self, sources: Tensor, requests: Sequence[Request]) -> list[list[Hypothesis]]:
        history: list[list[list[Hypothesis]]] = [[] for _ in requests]
        hidden = None
        for number, current in enumerate(self.passes(sources, requests), 1):
            for row, ranked in zip(current.rows, current.ranked, strict=True):
                history[row].append(ranked)
            if self.halting and number < self.depth:
                odds, hidden = self.halting(current.pass_states, hidden)
                current.goes_on, hidden = (odds <= 0).tolist(), hidden[odds <= 0]
        blanks = (apply.lengths(sources) == 1).tolist()
        return [
            [Hypothesis([], [], 0, 0, score=-math.inf)]
            if blank and not request.draft
            else self._summary(passes, list(request.draft))
            for passes, request, blank in zip(history, requests, blanks, strict=True)
        ]

    @torch.no_grad()
    def trace(
        self, sources: Tensor, requests: Sequence[Request]
    ) -> list[tuple[Tensor, PassStates]]:
        """After each of all passes: the sentences, and what a halting policy would see."""
        return [(each.sentences, each.pass_states) for each in self.passes(sources, requests)]

    def score(self, sources: Tensor, targets: Sequence[list[int]]) -> list[Hypothesis]:
        """As first passes."""
        scores = self.network.first_pass_scores(sources, apply.sentences(targets, self.device))
        rows = [row[1 : len(t) + 2] for row, t in zip(scores.tolist(), targets, strict=True)]
        return [
            Hypothesis(list(target), row, 1, 1, score=sum(row) / len(row))
            for target, row in zip(targets, rows, strict=True)
        ]

    @torch.no_grad()
    def edit_probabilities(self, source: Tokens, draft: Tokens) -> EditProbabilities:
        (scored,) = self.score(source_batch([source], self.device), [list(draft)])
        return EditProbabilities([-math.expm1(score) for score in scored.token_scores[:-1]])

    def passes(self, sources: Tensor, requests: Sequence[Request]) -> Iterator[Pass]:
        """A draft stands in for its sentence's first pass."""
        self._check(requests)
        rows, previous = list(range(len(sources))), None
        for number in range(self.depth):
            if number:
                ranked = self._search(sources, previous)
            else:
                ranked = self._first(sources, [list(request.draft) for request in requests])
            current = Pass(rows, ranked, self.network, sources, previous, [True] * len(rows))
            yield current
            going = [index for index, goes in enumerate(current.goes_on) if goes]
            if not going or number + 1 == self.depth:
                return
            rows, sources = [rows[index] for index in going], sources[going]
            previous = PassStates(*(part[going] for part in current.pass_states))

    def _check(self, requests: Sequence[Request]) -> None:
        limit = self.network.max_positions()[1] - 1
        for row, request in enumerate(requests):
            if request.terms or request.prefix:
                raise SentenceError(row, "the multi-pass model takes no terms; use a levt_* model")
            if len(request.draft) > limit:
                size = len(request.draft)
                raise SentenceError(row, f"its draft has {size} tokens; the limit is {limit}")

    def _first(self, sources: Tensor, drafts: list[list[int]]) -> list[list[Hypothesis]]:
        given = [row for row, draft in enumerate(drafts) if draft]
        others = [row for row, draft in enumerate(drafts) if not draft]
        scored = iter(self.score(sources[given], [drafts[row] for row in given]) if given else ())
        found = iter(self._search(sources[others], None) if others else ())
        return [[next(scored)] if draft else next(found) for draft in drafts]

    def _summary(self, passes: list[list[Hypothesis]], draft: list[int]) -> list[Hypothesis]:
        """The last pass's hypotheses, with the count and the history of all passes."""
        earlier = [best for best, *_ in passes[:-1]]
        for hypothesis in passes[-1]:
            hypothesis.steps = len(passes)
            hypothesis.passes += sum(best.passes for best in earlier)
            if self.options.history:
                texts = [draft] * (not draft) + [best.tokens for best in (*earlier, hypothesis)]
                hypothesis.edits = list(map(_edit, texts, texts[1:]))
        return passes[-1]


def _edit(before: list[int], after: list[int]) -> Edit:
    """A rewrite, as the fewest deletions and insertions."""
    old, new = (torch.tensor([row], dtype=torch.long) for row in (before, after))
    kept = align(old, new, PAD)[0]
    places = set(kept.tolist())
    opened = [token if place in places else PLACEHOLDER for place, token in enumerate(after)]
    return Edit(before, (kept < 0).tolist(), opened, after)
