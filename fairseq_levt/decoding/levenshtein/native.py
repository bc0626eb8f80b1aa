"""The CPU's fast path: encoder, decoder and the whole refinement loop in one native call."""

import torch
from torch import Tensor

from fairseq_levt.decoding.levenshtein.step import LevenshteinStep
from fairseq_levt.decoding.packing import WeightWriter, unpack_hypotheses
from fairseq_levt.decoding.state import Hypothesis, State
from fairseq_levt.nn.levenshtein import LevenshteinNetwork
from fairseq_levt.ops.library import load_kernels


class NativeRefiner:
    """Works on a copy of the weights, so it does not follow later training."""

    def __init__(self, network: LevenshteinNetwork, step: LevenshteinStep) -> None:
        load_kernels("cpu")
        self.options = step.options
        writer = WeightWriter(network, network.embedding, int8=step.options.int8)
        writer.vectors(network.placeholder, network.repeat)
        for route in network.routes:
            writer.sizes += [route.start, route.stop]
        writer.linears(network.deletion_head, network.placeholder_head, network.token_head)
        self.constants = (*writer.packed(), step.word_bias, step.glues_left, step.glues_right)

    def __call__(self, sources: Tensor, state: State, iterations: int) -> list[Hypothesis]:
        """`sources` `[B, S]` are fairseq's, one for each row of the `state`."""
        options = self.options
        outputs = torch.ops.fairseq_levt.refine.default(
            *self.constants,
            *(tensor.contiguous() for tensor in (sources, *state.tensors())),
            iterations,
            options.min_length,
            options.force_max_iterations,
            options.rules.mode_counts,
            options.rules.quantile,
            options.rules.repeat_penalty,
            options.eos_penalty,
        )
        return unpack_hypotheses(*outputs)
