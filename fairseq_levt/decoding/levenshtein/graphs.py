"""The GPU's fast path: the encoder is one CUDA graph, and so is each whole iteration."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.decoding.graphs import Capture, Graphs, bucket
from fairseq_levt.decoding.levenshtein.first_pass.lattice import Lattices
from fairseq_levt.decoding.levenshtein.policy import NetworkPolicy
from fairseq_levt.decoding.levenshtein.step import LevenshteinStep
from fairseq_levt.decoding.state import Iteration, State
from fairseq_levt.models.edits import apply
from fairseq_levt.models.layers.encoder import EncoderOutput
from fairseq_levt.models.levenshtein.network import LevenshteinNetwork
from fairseq_levt.text.symbols import PAD

# A static fill scores every position. Past this many logits, launches cost less than that waste.
MAX_STATIC_LOGITS = 1 << 26


def static_iteration(step: LevenshteinStep, policy: NetworkPolicy, state: State) -> Iteration:
    """Run one iteration in a form that a CUDA graph can record.

    It keeps its width, runs every phase, scores every position, and never waits for the GPU.
    """
    scores = policy.deletion(state.tokens)
    keep_scores = step.keep_scores(scores, state)
    state, deleted = step.delete(scores, state)
    scores = step.count_scores(policy.placeholders(state.tokens), state)
    counts = step.fit(step.choose_counts(scores, state), state)
    wanted = apply.lengths(state.tokens) + counts.sum(1)
    opened = state.moved(*apply.insert(state.tokens, counts, state.tokens.size(1)))
    everywhere = torch.arange(opened.tokens.numel(), device=opened.tokens.device)
    filled = step.write_words(policy.words(opened.tokens, None), everywhere, opened)
    return Iteration(
        *(filled, deleted, opened.tokens, wanted),
        passes=3,
        keep_scores=keep_scores,
        stays_empty=scores[..., 0].exp(),
    )


class GraphedStep:
    def __init__(
        self, network: LevenshteinNetwork, step: LevenshteinStep, capture: Capture
    ) -> None:
        self.network, self.step = network, step
        self.encoders, self.first_passes, self.iterations = (Graphs(capture) for _ in range(3))

    def encode(self, sources: Tensor) -> NetworkPolicy:
        return self._policy(*self.encoders(self._encode, [_bucketed(sources)]))

    def with_lattices(self, sources: Tensor) -> tuple[NetworkPolicy, Lattices]:
        """Run the encoder and the first pass, as one graph."""
        states, lengths, *memory = self.first_passes(self._first_pass, [_bucketed(sources)])
        lattices = Lattices([states], [self.network.token_head.weight], lengths.tolist())
        return self._policy(*memory), lattices

    def __call__(self, policy: NetworkPolicy, state: State) -> Iteration:
        """Run one iteration. The `policy` must come from `encode`."""
        (memory,) = policy.memories
        # Room for a usual translation. If that is too narrow, the loop widens the state.
        width = bucket(max(state.tokens.size(1), memory.mask.size(-1) + 2))
        width = min(width, self.network.config.decoder.max_positions)
        if bucket(len(state.tokens)) * width * len(self.step.word_bias) > MAX_STATIC_LOGITS:
            return self.step(replace(policy, static=False), state)
        inputs = [*state.widened(width).tensors(), memory.mask, *memory.keys_values]
        tokens, scores, marks, *outputs = self.iterations(self._iterate, inputs)
        deleted, opened, wanted, keep_scores, stays_empty = outputs
        state = replace(state, tokens=tokens, scores=scores, marks=marks)
        return Iteration(
            state, deleted, opened, wanted, 3, keep_scores=keep_scores, stays_empty=stays_empty
        )

    def _policy(self, mask: Tensor, *keys_values: Tensor) -> NetworkPolicy:
        return NetworkPolicy([self.network], [EncoderOutput(keys_values, mask)], static=True)

    def _encode(self, sources: Tensor) -> list[Tensor]:
        memory = self.network.encode(sources, static=True)
        return [memory.mask, *memory.keys_values]

    def _first_pass(self, sources: Tensor) -> list[Tensor]:
        memory, upsampled = self.network.encode_and_upsample(sources, static=True)
        states = self.network.first_pass_states(upsampled, memory, static=True)
        return [states, upsampled.present.sum(1), memory.mask, *memory.keys_values]

    def _iterate(self, *inputs: Tensor) -> list[Tensor]:
        result = static_iteration(self.step, self._policy(*inputs[5:]), State(*inputs[:5]))
        assert result.keep_scores is not None and result.stays_empty is not None
        edits = result.deleted, result.opened, result.wanted
        return [*result.state.tensors()[:3], *edits, result.keep_scores, result.stays_empty]


def _bucketed(sources: Tensor) -> Tensor:
    return F.pad(sources, (0, bucket(sources.size(1), 16) - sources.size(1)), value=PAD)
