"""What the host must do when the torch backend translates a file, which limits a GPU's speed.

It runs on a CPU. Times are processor time on one thread. A GPU would take over the work inside
torch's operators, and not the rest. The counts come from a second run on the tests' simulated GPU.
Both have a GPU's sizes of batch. Set MALLOC_MMAP_MAX_=0, or freeing large tensors counts as Python.
"""

import argparse
import collections
import time
from pathlib import Path
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

import fairseq_levt
from benchmarks.common import print_table
from fairseq_levt.decoding.decoder import Decoder
from fairseq_levt.decoding.levenshtein import in_torch
from fairseq_levt.decoding.levenshtein.first_pass import lattice
from fairseq_levt.ops.runtime.engine import Engine
from tests.simulated_gpu import is_on_gpu, simulated_gpu

READS = {"cpu", "tolist", "item", "nonzero", "__bool__", "__int__", "__float__", "__index__"}


class Calls(TorchFunctionMode):
    """Counts the calls of torch that make a tensor on the GPU, and those that read from it."""

    def __init__(self) -> None:
        super().__init__()
        self.counts = collections.Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        name, gives_tensor = getattr(function, "__name__", ""), isinstance(result, torch.Tensor)
        leaves = name == "to" and not is_on_gpu(result)
        self.counts["reads"] += (name in READS or leaves) and is_on_gpu(args[0])
        self.counts["calls"] += gives_tensor and is_on_gpu(result)
        return result


class Operators(TorchFunctionMode):
    """Adds up the time inside torch, except that of turning tensors into lists and back."""

    seconds = 0.0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        start = time.thread_time()
        result = function(*args, **kwargs or {})
        if getattr(function, "__name__", "") not in ("tolist", "tensor"):
            self.seconds += time.thread_time() - start
        return result


def timed(owner: type, name: str, seconds: collections.Counter):
    """Return a patch that adds the time in a method to `seconds`, under the method's name."""
    method = getattr(owner, name)

    def wrapper(*arguments):
        start = time.thread_time()
        result = method(*arguments)
        seconds[name] += time.thread_time() - start
        return result

    return mock.patch.object(owner, name, wrapper)


def host_times(translator, lines: list[str]) -> dict[str, float]:
    translator.translate(lines[:20])
    seconds = collections.Counter()
    translator.decoder.backend.batch_tokens = in_torch._MOST_BATCH_TOKENS
    with (
        timed(Decoder, "decode", seconds),
        timed(Engine, "_call", seconds),
        mock.patch("fairseq_levt.ops.runtime.engine._QUICK_BYTES", 1 << 30),  # Stay on this thread.
        mock.patch.object(lattice, "_LOGITS_AT_ONCE", lattice._LOGITS_AT_ONCE_ON_GPU),
        Operators() as inside,
    ):
        start = time.thread_time()
        translator.translate(lines)
        total = time.thread_time() - start
    operators = inside.seconds
    parts = {
        "text": total - seconds["decode"],
        "decoder's Python": seconds["decode"] - operators - seconds["_call"],
        "search and review": seconds["_call"],
        "torch's operators": operators,
    }
    return {f"{name}, µs a line": 1e6 * value / len(lines) for name, value in parts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an exported model with a first pass, such as en-fr")
    parser.add_argument("text", type=Path)
    parser.add_argument("--lines", type=int, default=500)
    parser.add_argument("--iterations", type=int, nargs="+", default=[0, 2])
    args = parser.parse_args()
    lines, rows = args.text.read_text("utf-8").splitlines()[: args.lines], []
    for iterations in args.iterations:
        settings = {"threads": 1, "first_pass_iterations": iterations}
        translator = fairseq_levt.load(args.model, device="cpu", plain_decoder=True, **settings)
        row = {"iterations": iterations, **host_times(translator, lines)}
        with simulated_gpu():
            translator = fairseq_levt.load(args.model, device="cuda", **settings)
            with Calls() as calls:
                translator.translate(lines)
        rows.append(row | {"calls of torch": calls.counts["calls"], "reads": calls.counts["reads"]})
    print_table(rows)


if __name__ == "__main__":
    main()
