"""The GPU's fast path: a whole iteration, on static buffers, replayed as one CUDA graph."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from fairseq_levt.decoding.policy import NetworkPolicy, Policy
from fairseq_levt.decoding.state import State
from fairseq_levt.decoding.step import Iteration, LevenshteinStep
from fairseq_levt.nn.encoder import Memory

MAX_GRAPHS = 32
# A static fill scores every position. Past this many logits, launches cost less than that waste.
MAX_STATIC_LOGITS = 1 << 26

Replay = Callable[[], Iteration]


def bucket(size: int, smallest: int = 1) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on."""
    size = max(size, smallest)
    power = 1 << (size - 1).bit_length()
    return power * 3 // 4 if power >= 4 and size <= power * 3 // 4 else power


class CudaCapture:
    """Records graphs in one memory pool. They may share it, as each one's outputs are copied out
    before another runs."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.pool = torch.cuda.graph_pool_handle()
        self.stream = torch.cuda.Stream(device)

    def __call__(self, run: Replay) -> Replay:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self.device):
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                run()  # Libraries allocate on their first call, which a capture forbids.
            torch.cuda.current_stream().wait_stream(self.stream)
            # A data loader's thread may pin memory meanwhile.
            with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
                outputs = run()

        def replay() -> Iteration:
            graph.replay()
            return outputs

        return replay


class GraphedStep:
    """Keeps one graph for each bucket of batch size, source length and width."""

    def __init__(self, step: LevenshteinStep, capture: Callable[[Replay], Replay]) -> None:
        self.step = step
        self.capture = capture
        self.graphs: OrderedDict[tuple[int, int, int], tuple[list[Tensor], Replay]] = OrderedDict()

    def __call__(self, policy: Policy, state: State) -> Iteration:
        assert isinstance(policy, NetworkPolicy)
        (memory,) = policy.memories
        rows, source_length = len(state.tokens), memory.mask.size(-1)
        # Room for a usual translation. If that is too narrow, the loop widens the state.
        width = bucket(max(state.tokens.size(1), source_length * 3 // 2 + 2), 16)
        width = min(width, policy.networks[0].config.decoder.max_positions)
        key = (bucket(rows), bucket(source_length, 16), width)
        if key[0] * width * len(self.step.word_bias) > MAX_STATIC_LOGITS:
            return self.step(replace(policy, static=False), state)

        spare = key[1] - source_length
        inputs = [
            *state.widened(width).tensors(),
            F.pad(memory.mask, (0, spare), value=-torch.inf),
            *(F.pad(layer, (0, 0, 0, spare)) for layer in memory.keys_values),
        ]
        if key not in self.graphs:
            self._add_graph(key, policy, inputs)
        self.graphs.move_to_end(key)
        buffers, replay = self.graphs[key]
        for buffer, tensor in zip(buffers, inputs, strict=True):
            buffer[:rows].copy_(tensor)
        result = replay()

        def keep(tensor: Tensor) -> Tensor:
            return tensor[:rows].clone()  # The next replay overwrites its outputs.

        kept = (keep(result.deleted), keep(result.opened), keep(result.wanted))
        return Iteration(result.state.map(keep), *kept, result.passes)

    def _add_graph(
        self, key: tuple[int, int, int], policy: NetworkPolicy, inputs: list[Tensor]
    ) -> None:
        if len(self.graphs) == MAX_GRAPHS:
            self.graphs.popitem(last=False)
        # Spare rows always hold some real sentence, so they stay finite.
        buffers = [tensor[:1].repeat_interleave(key[0], 0) for tensor in inputs]
        state, (mask, *keys_values) = State(*buffers[:5]), buffers[5:]
        bound = NetworkPolicy(policy.networks, [Memory(tuple(keys_values), mask)], static=True)
        self.graphs[key] = buffers, self.capture(lambda: self.step(bound, state, static=True))
