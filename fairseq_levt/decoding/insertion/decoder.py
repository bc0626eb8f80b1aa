"""Decoding with the Insertion Transformer: a word in every unfinished slot, or in the best one.

This is the reference. csrc/runtime/insertion.h does the same natively, and tests hold the two
together.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

from fairseq_levt.decoding import masking
from fairseq_levt.decoding.decoder import Decoder, Reranker
from fairseq_levt.decoding.distributions import mean_probability, sample
from fairseq_levt.decoding.hypothesis import Hypothesis
from fairseq_levt.decoding.insertion.options import InsertionOptions
from fairseq_levt.decoding.loop import refine
from fairseq_levt.decoding.marks import JOINED, TERM_END, TERM_START, UNPLACED
from fairseq_levt.decoding.rows import refine_rows
from fairseq_levt.decoding.state import Iteration, State
from fairseq_levt.errors import LevtError
from fairseq_levt.models.edits import apply
from fairseq_levt.models.insertion.network import InsertionNetwork, SlotScores
from fairseq_levt.models.layers.encoder import Memory
from fairseq_levt.models.native_weights import NamedWeights, network_weights
from fairseq_levt.ops.runtime.engine import Engine
from fairseq_levt.ops.runtime.packing import pack
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.symbols import EOS, PLACEHOLDER


class SlotPolicy(Protocol):
    def select(self, rows: Tensor) -> "SlotPolicy": ...

    def slots(self, tokens: Tensor) -> SlotScores: ...


@dataclass(frozen=True)
class NetworkSlots:
    """One network, or the mean of several networks' probabilities."""

    networks: Sequence[InsertionNetwork]
    memories: Sequence[Memory]

    def select(self, rows: Tensor) -> "NetworkSlots":
        return replace(self, memories=[memory.select(rows) for memory in self.memories])

    def slots(self, tokens: Tensor) -> SlotScores:
        each = [n.slots(tokens, m) for n, m in zip(self.networks, self.memories, strict=True)]
        return SlotScores(*map(mean_probability, zip(*each, strict=True)))


class InsertionStep:
    def __init__(
        self,
        options: InsertionOptions,
        subword_info: SubwordInfo,
        device: torch.device,
        *,
        slots_end: bool,
    ) -> None:
        if options.insertion_decoding == "parallel" and not slots_end:
            raise LevtError(
                "--insertion-decoding parallel needs a model trained with --finalization slot; "
                "drop the flag."
            )
        self.options, self.slots_end = options, slots_end
        self.parallel = slots_end and options.insertion_decoding != "sequential"
        self.word_bias = torch.tensor(subword_info.word_bias(options.unk_penalty), device=device)
        self.glues_left = torch.tensor(subword_info.glues_left, device=device)
        self.glues_right = torch.tensor(subword_info.glues_right, device=device)

    def __call__(self, policy: SlotPolicy, state: State) -> Iteration:
        gaps = apply.is_gap(state.tokens)
        scores = policy.slots(state.tokens)
        words = self._choose_words(scores.words, state, gaps)

        def spread(values: Tensor) -> Tensor:
            """`[N]` to `[B, L - 1]`, with nothing in the gaps that are closed."""
            everywhere = values.new_full(gaps.shape, -torch.inf).masked_scatter(gaps, values)
            return everywhere.masked_fill(state.has(JOINED)[:, 1:], -torch.inf)

        chosen = scores.words.gather(1, words[:, None])[:, 0]
        best = spread(scores.slots + chosen)
        going, end = best, spread(scores.slots + scores.words[:, EOS] - self.options.eos_penalty)
        if not self.slots_end:
            going, end = going.amax(1, keepdim=True), end.amax(1, keepdim=True)
        wanted = (going - end).sigmoid() > state.thresholds.clamp(min=0.5)[:, None]
        wanted = wanted & best.isfinite()

        short = apply.lengths(state.tokens) - 2 < self.options.min_length
        forced = (short & ~wanted.any(1))[:, None]
        wanted |= forced & best.isfinite()
        top = best.masked_fill(~wanted, -torch.inf).argmax(1, keepdim=True)
        wanted &= (apply.positions(gaps) == top) | (self.parallel & ~forced)

        counts = apply.fit_counts(state.tokens, wanted.long(), state.limits)
        opened = state.moved(*apply.insert(state.tokens, counts))
        empty, used = opened.tokens == PLACEHOLDER, counts[gaps] > 0
        tokens = opened.tokens.masked_scatter(empty, words[used])
        filled = replace(
            opened, tokens=tokens, scores=opened.scores.masked_scatter(empty, chosen[used])
        )
        deleted = torch.zeros_like(state.tokens, dtype=torch.bool)
        return Iteration(filled, deleted, opened.tokens, apply.lengths(tokens), passes=1)

    def _choose_words(self, scores: Tensor, state: State, gaps: Tensor) -> Tensor:
        """`[N]`: each slot's word, should it take one."""
        allowed = scores + self.word_bias
        for beside in (state.tokens[:, :-1], state.tokens[:, 1:]):
            penalty = allowed.new_full((len(allowed), 1), -self.options.rules.repeat_penalty)
            allowed.scatter_add_(1, beside[gaps][:, None], penalty)
        for at_term, glues in (
            (state.has(TERM_END)[:, :-1][gaps], self.glues_left),
            (state.has(TERM_START)[:, 1:][gaps], self.glues_right),
        ):
            allowed[at_term] = allowed[at_term].masked_fill(glues, -torch.inf)
        sampling = self.options.sampling
        return sample(sampling, allowed) if sampling else allowed.argmax(1)


class InsertionDecoder(Decoder):
    def __init__(
        self,
        networks: Sequence[InsertionNetwork],
        subword_info: SubwordInfo,
        options: InsertionOptions,
        reranker: Reranker | None = None,
    ) -> None:
        super().__init__(networks, subword_info, options, reranker)
        self.networks = networks
        slots_end = all(network.config.slots_end for network in networks)
        self.step = InsertionStep(options, subword_info, self.device, slots_end=slots_end)
        # Every step but the last adds a word, so the length's limit is one for the steps too.
        self.iterations = options.iterations(self.max_length + 1)
        self.native = None
        if self.can_go_native and networks[0].config.has_one_softmax and not options.sampling:
            self.native = self._engine()
        elif options.int8:
            raise LevtError(
                "--int8 does not apply to --sampling, or to a model with --slot-distribution "
                "conditional, --vocabulary-bias or --softmaxes; drop it."
            )

    def _engine(self) -> Engine:
        (network,), options, subword_info = self.networks, self.options, self.subword_info
        weights = NamedWeights(
            pack(network_weights(network), int8=options.int8),
            network.config,
            subword_info.word_bias(options.unk_penalty),
            decoder_layers=network.config.decoder.layers,
        )
        weights.add(
            iterations=self.iterations,
            min_length=options.min_length,
            slots_end=self.step.slots_end,
            parallel=self.step.parallel,
            eos_penalty=options.eos_penalty,
            repeat_penalty=options.rules.repeat_penalty,
            glues_left=subword_info.glues_left,
            glues_right=subword_info.glues_right,
        )
        return Engine("insertion", weights.arrays)

    def _refine(self, sources: Tensor, state: State) -> list[Hypothesis]:
        # This model trains on sparse sentences, so it can start from the terms themselves.
        state = replace(state, marks=state.marks & ~UNPLACED)
        if self.native:
            return refine_rows(self.native, state.rows(sources))
        return refine(self.step, self._policy(sources), state, self.iterations, self.options)

    def _policy(self, sources: Tensor) -> SlotPolicy:
        return NetworkSlots(self.networks, [network.encode(sources) for network in self.networks])

    def _token_scores(self, sources: Tensor, tokens: Tensor) -> Tensor:
        policy, scores = self._policy(sources), torch.zeros(tokens.shape, device=self.device)
        for masked in masking.masks(tokens):
            # The gap after a token that stays is the slot of the masked token that follows it.
            left, move = apply.delete(tokens, masked)
            holds_masked = move(masked.roll(-1, 1), False)[:, :-1][apply.is_gap(left)]
            words = policy.slots(left).words[holds_masked]
            scores[masked] = words.gather(1, tokens[masked][:, None])[:, 0]
        return scores

    def _place(
        self, source: Tensor, sentence: list[int], term: Sequence[int], places: list[int]
    ) -> int:
        words = self._policy(source).slots(torch.tensor([sentence], device=self.device)).words
        fit = words[[place - 1 for place in places]][:, list(term)].logsumexp(1)
        return places[int(fit.argmax())]
