"""CUDA graphs on static buffers, one for each bucket of sizes."""

import contextlib
import functools
import gc
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

# Past this many shapes, a function runs without a graph.
MAX_GRAPHS = 128
# Graphs share their buffers and their memory pool, and a capture must not meet other work.
_ONE_AT_A_TIME = threading.RLock()

Replay = Callable[[], Any]
Capture = Callable[[Replay], Replay]


def bucket(size: int, smallest: int = 1) -> int:
    """Round a size up to the next of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on."""
    size = max(size, smallest)
    power = 1 << (size - 1).bit_length()
    return power * 3 // 4 if power >= 4 and size <= power * 3 // 4 else power


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """Pause the garbage collector. Freeing another library's graph during a capture is an error."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class CudaCapture:
    """Records graphs in one memory pool.

    They may share it, because each one's outputs are copied out before another runs.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.pool = torch.cuda.graph_pool_handle()
        self.stream = torch.cuda.Stream(device)
        # Freeing one graph frees the cuBLAS workspace that the others use (pytorch 193402).
        self.recorded: list[torch.cuda.CUDAGraph] = []

    def __call__(self, run: Replay) -> Replay:
        graph = torch.cuda.CUDAGraph()
        self.recorded.append(graph)
        with torch.cuda.device(self.device):
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                run()  # Libraries allocate on their first call, which a capture forbids.
            torch.cuda.current_stream().wait_stream(self.stream)
            # A data loader's thread may pin memory meanwhile.
            with (
                without_collection(),
                torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"),
            ):
                outputs = run()

        def replay() -> Any:
            graph.replay()
            return outputs

        return replay


@functools.cache
def capture_on(device: torch.device) -> Capture:
    """Return a device's recorder, which all models share and which lasts as long as the process."""
    return CudaCapture(device)


class Graphs:
    """One function's graphs."""

    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.graphs: dict[tuple[Any, ...], tuple[list[Tensor], Replay]] = {}

    def __call__(self, function: Callable[..., list[Tensor]], inputs: list[Tensor]) -> list[Tensor]:
        """Return `function(*inputs)`. Tensors are `[B, ...]`, with the other sizes bucketed."""
        rows = len(inputs[0])
        key = (bucket(rows), *(tensor.shape[1:] for tensor in inputs))
        with _ONE_AT_A_TIME:
            if key not in self.graphs:
                if len(self.graphs) >= MAX_GRAPHS:
                    return function(*inputs)
                # Spare rows always hold some real sentence, so they stay finite.
                fresh = [tensor[:1].repeat_interleave(bucket(rows), 0) for tensor in inputs]
                self.graphs[key] = fresh, self.capture(lambda: function(*fresh))
            buffers, replay = self.graphs[key]
            for buffer, tensor in zip(buffers, inputs, strict=True):
                buffer[:rows].copy_(tensor)
            # The next replay overwrites the outputs.
            return [output[:rows].clone() for output in replay()]
