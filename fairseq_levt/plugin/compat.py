"""Every change that this package makes to fairseq or to the interpreter, with its reason."""

import argparse
import functools
import logging
import os
import pickle
import shutil
import sys
import zipfile
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Any

import numpy as np
import torch

from fairseq_levt.errors import LevtError

# Importing fairseq turns on INFO logging for the whole program, unless a handler is there already.
logging.root.addHandler(_stand_in := logging.NullHandler())
from fairseq import checkpoint_utils  # noqa: E402
from fairseq.file_io import PathManager  # noqa: E402
from fairseq.tasks import FairseqTask  # noqa: E402

logging.root.removeHandler(_stand_in)


def install() -> None:
    _allow_fairseq_checkpoints()
    _explain_unreadable_checkpoints()
    _copy_checkpoints_atomically()
    _print_mistakes_without_traceback()
    _tell_criteria_the_update()


def replace_interactive_reader(read: Callable[[str, int], Iterator[list[str]]]) -> None:
    """fairseq-interactive has no hook for reading, and its reader splits at a lone CR."""
    for module in (sys.modules.get("fairseq_cli.interactive"), sys.modules["__main__"]):
        if getattr(getattr(module, "__spec__", None), "name", "") == "fairseq_cli.interactive":
            vars(module)["buffered_read"] = read


def _allow_fairseq_checkpoints() -> None:
    """Safe loading refuses the flags in a checkpoint, and the stock --eval-bleu's counts."""
    allowed: list[Any] = [argparse.Namespace, np.ndarray, np.dtype]
    for example in (np.zeros(1, np.int64), np.float64(0)):
        rebuild: Any = example.__reduce__()[0]
        # A checkpoint names the function as the numpy that wrote it did.
        names = [f"numpy.{core}.multiarray.{rebuild.__name__}" for core in ("core", "_core")]
        allowed += [type(example.dtype), *((rebuild, name) for name in names)]
    torch.serialization.add_safe_globals(allowed)


def _explain_unreadable_checkpoints() -> None:
    """torch blames a zip reader for a cut file, and advises running a file that carries code."""
    load = checkpoint_utils.load_checkpoint_to_cpu

    @functools.wraps(load)
    def load_or_explain(path: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return load(path, *args, **kwargs)
        except FileNotFoundError:
            raise LevtError(f"There is no checkpoint {path}; check the path.") from None
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError) as error:
            if not zipfile.is_zipfile(path):
                raise LevtError(
                    f"{path} is truncated or is not a checkpoint; copy it again or use another."
                ) from None
            if isinstance(error, pickle.UnpicklingError):
                found = ", ".join(torch.serialization.get_unsafe_globals_in_checkpoint(path))
                raise LevtError(
                    f"{path} carries code ({found}), which was not run; "
                    "use a checkpoint that holds only weights and settings."
                ) from None
            raise

    checkpoint_utils.load_checkpoint_to_cpu = load_or_explain


def _copy_checkpoints_atomically() -> None:
    """checkpoint_last.pt is a plain copy, so a kill in the middle would lose the run."""
    copy = PathManager.copy

    def copy_whole(src_path: str, dst_path: str, overwrite: bool = False) -> Any:
        if not (overwrite and os.path.isfile(src_path) and "://" not in str(dst_path)):
            return copy(src_path, dst_path, overwrite)
        os.replace(shutil.copyfile(src_path, f"{dst_path}.tmp"), dst_path)
        return True

    PathManager.copy = staticmethod(copy_whole)


def _tell_criteria_the_update() -> None:
    """fairseq tells only models, and under its own tasks a criterion has no other way to know."""
    train_step = FairseqTask.train_step

    @functools.wraps(train_step)
    def tell_and_train(
        self: Any,
        sample: Any,
        model: Any,
        criterion: Any,
        optimizer: Any,
        update_num: int,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if hasattr(criterion, "follow_update"):
            criterion.follow_update(update_num)
        return train_step(self, sample, model, criterion, optimizer, update_num, *args, **kwargs)

    FairseqTask.train_step = tell_and_train


def _print_mistakes_without_traceback() -> None:
    """fairseq's commands catch nothing, and its trainer hides a model's own error in another."""
    previous = sys.excepthook

    def report(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        mistake = next((e for e in (error, error.__context__) if isinstance(e, LevtError)), None)
        if mistake is None:
            previous(kind, error, trace)
        else:
            print(f"fairseq-levt: error: {mistake}", file=sys.stderr)

    sys.excepthook = report
