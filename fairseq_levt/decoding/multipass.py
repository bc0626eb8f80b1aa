"""Decodes with the adaptive multi-pass decoder (Geng et al., 2018).

Each pass is a beam search that attends to the pass before, until a sentence halts. The plugin
builds the network from fairseq's layers.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from fairseq_levt.decoding.backend import Backend, EditProbabilities, Tokens, TokenScores
from fairseq_levt.decoding.family import Family
from fairseq_levt.decoding.hypothesis import Edit, Hypothesis
from fairseq_levt.decoding.options import MAX_ITERATIONS
from fairseq_levt.decoding.options.multipass import MultipassOptions
from fairseq_levt.decoding.start import Request, Start
from fairseq_levt.decoding.trained import TrainedNetwork, torch_networks
from fairseq_levt.errors import check_range
from fairseq_levt.models.edits import apply
from fairseq_levt.models.layers.halting import Halting, PassStates
from fairseq_levt.models.losses.autoregressive import shifted
from fairseq_levt.text.caching import cached
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import PAD

# Takes sources [B, S] and the previous pass's states, and returns ranked hypotheses for each.
BeamSearch = Callable[[Tensor, PassStates | None], list[list[Hypothesis]]]


class MultipassNetwork(Protocol):
    """An autoregressive Transformer that also attends to its own previous pass."""

    passes: int  # the depth that it was trained for
    halting: Halting | None

    def parameters(self) -> Iterator[nn.Parameter]: ...

    def max_positions(self) -> tuple[int, int]: ...

    def states(self, sources: Tensor, previous: PassStates | None, inputs: Tensor) -> Tensor:
        """Run one pass with teacher forcing on `inputs` `[B, T]`. Return states `[B, T, D]`."""

    def first_pass_scores(self, sources: Tensor, sentences: Tensor) -> Tensor:
        """Return the log-probability `[B, L]` of each token of `sentences` `[B, L]`."""

    def beam_search(self, options: Any) -> BeamSearch: ...


@dataclass
class Pass:
    """One pass over the sentences that have not halted. Clear `goes_on` to halt one."""

    rows: list[int]
    ranked: list[list[Hypothesis]]
    network: MultipassNetwork
    sources: Tensor
    previous: PassStates | None
    goes_on: list[bool]

    @property
    def sentences(self) -> Tensor:
        return apply.sentences([best.tokens for best, *_ in self.ranked], self.sources.device)

    @cached
    def pass_states(self) -> PassStates:
        """Return the decoder's states along its own best output.

        The decoder is causal, so one parallel pass gives the states that the search had.
        """
        outputs = self.sentences[:, 1:]
        states = self.network.states(self.sources, self.previous, shifted(outputs))
        means = [sum(h.token_scores) / len(h.token_scores) for h, *_ in self.ranked]
        return PassStates(states, outputs != PAD, states.new_tensor(means))


class MultipassBackend(Backend):
    is_autoregressive = True

    def __init__(self, network: MultipassNetwork, options: MultipassOptions) -> None:
        super().__init__(options, network.max_positions()[1] - 1)
        self.network = network
        self.device = next(network.parameters()).device
        self.depth = options.iterations(network.passes)
        check_range("--iter-decode-max-iter", self.depth, 1, MAX_ITERATIONS)
        self.halting = None if options.force_max_iterations else network.halting
        self._search = network.beam_search(options)

    def refusal(self, request: Request) -> str | None:
        if request.terms or request.prefix:
            return "the multi-pass model takes no terms; use a levt_* model"
        if len(request.draft) > self.max_length:
            return f"its draft has {len(request.draft)} tokens; the limit is {self.max_length}"
        return None

    @torch.no_grad()
    def refine(self, starts: Sequence[Start]) -> list[list[Hypothesis]]:
        history: list[list[list[Hypothesis]]] = [[] for _ in starts]
        hidden = None
        for number, current in enumerate(self._passes_from(starts), 1):
            for row, ranked in zip(current.rows, current.ranked, strict=True):
                history[row].append(ranked)
            if self.halting and number < self.depth:
                odds, hidden = self.halting(current.pass_states, hidden)
                current.goes_on, hidden = (odds <= 0).tolist(), hidden[odds <= 0]
        return [
            self._summary(passes, start.tokens[1:-1])
            if start.source or not start.is_empty
            else [Hypothesis([], [], 0, 0, score=-math.inf)]
            for passes, start in zip(history, starts, strict=True)
        ]

    @torch.no_grad()
    def trace(self, starts: Sequence[Start]) -> list[tuple[Tensor, PassStates]]:
        """Run all passes, and return the sentences `[B, L]` and the states after each one."""
        return [(each.sentences, each.pass_states) for each in self._passes_from(starts)]

    @torch.no_grad()
    def score_tokens(
        self, sources: Sequence[Tokens], sentences: Sequence[Tokens], *, attention: bool = False
    ) -> list[TokenScores]:
        """Score each sentence as a first pass. The last score is that of its </s>."""
        scored = self._as_first_passes(apply.source_batch(sources, self.device), sentences)
        return [TokenScores(each.token_scores) for each in scored]

    def edit_probabilities(self, source: Tokens, draft: Tokens) -> EditProbabilities:
        ((scores, _),) = self.score_tokens([source], [draft])
        return EditProbabilities([-math.expm1(score) for score in scores[:-1]])

    def passes(self, sources: Tensor, drafts: Sequence[Tokens]) -> Iterator[Pass]:
        """Yield each pass over the sources `[B, S]`. A draft takes the place of a first pass."""
        rows, previous = list(range(len(sources))), None
        for number in range(self.depth):
            ranked = self._search(sources, previous) if number else self._first(sources, drafts)
            current = Pass(rows, ranked, self.network, sources, previous, [True] * len(rows))
            yield current
            going = [index for index, goes in enumerate(current.goes_on) if goes]
            if not going or number + 1 == self.depth:
                return
            rows, sources = [rows[index] for index in going], sources[going]
            previous = PassStates(*(part[going] for part in current.pass_states))

    def _passes_from(self, starts: Sequence[Start]) -> Iterator[Pass]:
        sources = apply.source_batch([start.source for start in starts], self.device)
        return self.passes(sources, [start.tokens[1:-1] for start in starts])

    def _as_first_passes(self, sources: Tensor, targets: Sequence[Tokens]) -> list[Hypothesis]:
        scores = self.network.first_pass_scores(sources, apply.sentences(targets, self.device))
        rows = [row[1 : len(t) + 2] for row, t in zip(scores.tolist(), targets, strict=True)]
        return [
            Hypothesis(list(target), row, 1, 1, score=sum(row) / len(row))
            for target, row in zip(targets, rows, strict=True)
        ]

    def _first(self, sources: Tensor, drafts: Sequence[Tokens]) -> list[list[Hypothesis]]:
        given = [row for row, draft in enumerate(drafts) if draft]
        others = [row for row, draft in enumerate(drafts) if not draft]
        written = [drafts[row] for row in given]
        scored = iter(self._as_first_passes(sources[given], written) if given else ())
        found = iter(self._search(sources[others], None) if others else ())
        return [[next(scored)] if draft else next(found) for draft in drafts]

    def _summary(self, passes: list[list[Hypothesis]], draft: list[int]) -> list[Hypothesis]:
        """Return the last pass's hypotheses, with the count and the history of all passes."""
        earlier = [best for best, *_ in passes[:-1]]
        for hypothesis in passes[-1]:
            hypothesis.steps = len(passes)
            hypothesis.passes += sum(best.passes for best in earlier)
            if self.options.history:
                texts = [draft] * (not draft) + [best.tokens for best in (*earlier, hypothesis)]
                hypothesis.edits = list(map(Edit.between, texts, texts[1:]))
        return passes[-1]


def _backend(
    models: Sequence[TrainedNetwork], _: SubwordInfo, options: MultipassOptions, threads: int | None
) -> Backend:
    return MultipassBackend(torch_networks(models, threads)[0], options)


FAMILY = Family(
    name="multipass",
    config=None,
    network=None,
    options=MultipassOptions,
    backend=_backend,
)
