"""The GPU's fast path: the encoder is one CUDA graph, and so is each whole iteration."""

from dataclasses import fields, replace

import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.decoding.graphs import Capture, Graphs, bucket
from fairseq_levt.decoding.levenshtein.first_pass.lattice import Lattices
from fairseq_levt.decoding.levenshtein.policy import NetworkPolicy
from fairseq_levt.decoding.levenshtein.step import LevenshteinStep
from fairseq_levt.decoding.state import Iteration, State
from fairseq_levt.models.layers.encoder import EncoderOutput
from fairseq_levt.models.levenshtein.network import LevenshteinNetwork
from fairseq_levt.text.symbols import PAD

# A static fill scores every position. Past this many logits, launches cost less than that waste.
MAX_STATIC_LOGITS = 1 << 26
_STATE = len(fields(State))  # so many of a graph's inputs and outputs are the state's tensors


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
        head, vocabulary = self.network.token_head, self.network.config.target_vocabulary
        lattices = Lattices([states], [head], lengths.tolist(), vocabulary)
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
        outputs = self.iterations(self._iterate, inputs)
        deleted, opened, wanted, keep_scores, stays_empty = outputs[_STATE:]
        state = State(*outputs[:_STATE])
        return Iteration(state, deleted, opened, wanted, 3, keep_scores, stays_empty)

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
        result = self.step(self._policy(*inputs[_STATE:]), State(*inputs[:_STATE]), static=True)
        return [*result.state.tensors(), *result.tensors().values()]


def _bucketed(sources: Tensor) -> Tensor:
    return F.pad(sources, (0, bucket(sources.size(1), 16) - sources.size(1)), value=PAD)
