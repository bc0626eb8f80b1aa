"""The CPU's fast path: encoder, decoder and the whole refinement loop in one native call."""

import torch
from torch import Tensor

from fairseq_levt.decoding.state import Hypothesis, State
from fairseq_levt.families.levenshtein.first_pass.lattice import Lattices
from fairseq_levt.families.levenshtein.network import Head, LevenshteinNetwork
from fairseq_levt.families.levenshtein.step import LevenshteinStep
from fairseq_levt.runtime.weights import NamedWeights, unpack_hypotheses


class NativeRefiner:
    """Works on a copy of the weights, so it does not follow later training."""

    def __init__(self, network: LevenshteinNetwork, step: LevenshteinStep) -> None:
        options = step.options
        weights = NamedWeights(network, network.embedding, int8=options.int8)
        weights.add_linears(
            deletion_head=network.deletion_head,
            placeholder_head=network.placeholder_head,
            token_head=network.token_head,
        )
        for head, route in zip(Head, network.routes, strict=True):
            weights.add(f"{head.name.lower()}_route.", begin=route.start, end=route.stop)
        weights.add(
            placeholder=network.placeholder,
            repeat=network.repeat,
            min_length=options.min_length,
            force_iterations=options.force_max_iterations,
            mode_counts=options.rules.mode_counts,
            quantile=options.rules.quantile,
            repeat_penalty=options.rules.repeat_penalty,
            repeat_odds=step.repeat_odds,
            eos_penalty=options.eos_penalty,
            word_bias=step.word_bias,
            is_digits=step.is_digits,
            glues_left=step.guard.glues_left,
            glues_right=step.guard.glues_right,
        )
        if network.config.ctc:
            route = network.first_pass_route
            weights.add("first_pass_route.", begin=route.start, end=route.stop)
            weights.add(blank_penalty=options.blank_penalty, skip_threshold=options.skip_threshold)
            weights.add(continues=torch.tensor(step.spelling.continues))
            weights.add_linears(upsample=network.upsample)
        self.weights, self.token_head = weights.packed(), network.token_head.weight

    def lattices(self, sources: Tensor) -> Lattices:
        """The first pass alone, for a caller that wants more than its best path."""
        states, lengths = torch.ops.fairseq_levt.first_pass.default(
            *self.weights, sources.contiguous()
        )
        return Lattices([states], [self.token_head], lengths.tolist())

    def __call__(
        self, sources: Tensor, state: State, iterations: int, *, first_pass: bool = False
    ) -> list[Hypothesis]:
        """`sources` `[B, S]` are fairseq's, one for each row of the `state`. With `first_pass`,
        the sentences without a draft start from that pass's best path."""
        inputs = (tensor.contiguous() for tensor in (sources, *state.tensors()))
        outputs = torch.ops.fairseq_levt.refine.default(
            *self.weights, *inputs, iterations, first_pass
        )
        return unpack_hypotheses(*outputs)
