"""What the host does in a training update on a GPU, counted and timed on a CPU.

The model has the layers of `en-fr`, but is so narrow, and its batch so small, that the arithmetic
takes little time. Triton's kernels are not run, and each launch counts as one call. To measure
another release, run this file by its path, with that release on PYTHONPATH.
"""

import argparse
import collections
import contextlib
import io
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from fairseq.trainer import Trainer
from fairseq_cli import train
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

import fairseq_levt
from fairseq_levt import cli
from fairseq_levt.cli.numbers import write_corpus
from fairseq_levt.ops import training

FLAGS = (
    "--task levt --arch levt_small --encoder-layers 8 --decoder-layers 3 --first-pass ctc "
    "--first-pass-layers 0 --learn-terms --embedding-init random --candidates 0 --dropout 0 "
    "--weight-decay 0.08 --policy-share 0.3 --products float --bf16 --batch-size 2 --cpu "
    "--required-batch-size-multiple 1 --num-workers 0 --max-update 80 --no-save "
    "--disable-validation --log-format none --data-buffer-size 0 "
) + " ".join(
    f"--{side}-embed-dim 16 --{side}-ffn-embed-dim 64 --{side}-attention-heads 1"
    for side in ("encoder", "decoder")
)
COUNTED = 22  # This update adds to SOAP's covariances, and finds no bases.
# On a GPU, the host waits for these operators' results, or for the size of their results.
WAITING = {"nonzero", "_local_scalar_dense", "masked_select", "equal", "masked_scatter_backward"}
INDEXING = {"index", "index_put_", "index_put", "_index_put_impl_"}
# The arguments that each kernel writes.
OUTPUTS = {"_attend": slice(3, 4), "_attend_backward": slice(4, 7), "_cross_entropy": slice(2, 5)}


class Counts(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts: collections.Counter[str] = collections.Counter()
        self.waits: collections.Counter[str] = collections.Counter()

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None):
        name = function.overloadpacket.__name__
        is_free = function.is_view or name.startswith(("empty", "new_empty", "_unsafe_view"))
        self.counts[name] += not is_free
        by_mask = name in INDEXING and any(i is not None and i.dtype == torch.bool for i in args[1])
        if name in WAITING or by_mask:
            self.waits[name] += 1
        return function(*args, **kwargs or {})


def without_triton(stack: contextlib.ExitStack, counts: Counts) -> None:
    """Take the path of Triton's kernels, but only clear their outputs."""
    from fairseq_levt.ops import triton_kernels

    def launch(kernel: Any, programs: int, warps: int, *arguments: Any) -> None:
        name = kernel.fn.__name__
        counts.counts[name] += name == "_cross_entropy"  # The others count as operators.
        with _disable_current_modes():
            for output in arguments[OUTPUTS[name]]:
                output.zero_()

    stack.enter_context(mock.patch.object(training, "triton_device", lambda: "cpu"))
    stack.enter_context(mock.patch.object(triton_kernels, "launch", launch))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.parse_args()
    torch.backends.mkldnn.enabled = False  # It would compile a product for each new shape.
    mode, seconds, step = Counts(), [], Trainer.train_step
    to_list, totals = torch.Tensor.tolist, {}

    def counted_to_list(tensor: torch.Tensor) -> Any:
        mode.waits["tolist"] += 1
        return to_list(tensor)

    def watched_step(trainer: Any, samples: Any) -> Any:
        if trainer.get_num_updates() == COUNTED:
            mode.counts.clear()
            with mode, mock.patch.object(torch.Tensor, "tolist", counted_to_list):
                result = step(trainer, samples)
            totals.update(calls=mode.counts.total(), waits=mode.waits.total())
            return result
        start = time.process_time()
        result = step(trainer, samples)
        seconds.append(time.process_time() - start)
        return result

    with contextlib.ExitStack() as stack:
        if hasattr(training, "triton_device"):
            without_triton(stack, mode)
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        write_corpus(Path(folder), {"train": 1000})
        data = f"{folder}/data"
        cli.main(["prepare", "-s", "en", "-t", "de", "--train", f"{folder}/train", "--out", data])
        flags = [data, "--user-dir", fairseq_levt.__path__[0], "--save-dir", folder, *FLAGS.split()]
        stack.enter_context(mock.patch.object(sys, "argv", ["train", *flags]))
        stack.enter_context(mock.patch.object(Trainer, "train_step", watched_step))
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        train.cli_main()
    print(f"Operator calls, without views and allocations: {totals['calls']}")
    print(f"Waits: {totals['waits']} {dict(mode.waits)}")
    print(f"Median processor time: {1000 * statistics.median(seconds[COUNTED:]):.0f} ms")


if __name__ == "__main__":
    main()
