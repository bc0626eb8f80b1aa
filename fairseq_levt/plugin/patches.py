"""All patches that this package applies to fairseq and to the interpreter, with their reasons.

Importing the package only lets torch load fairseq's checkpoints safely. fairseq is patched once one
of its commands is imported, and the process only if that command is the main program.
"""

import argparse
import functools
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq import checkpoint_utils, options
from fairseq.file_io import PathManager
from fairseq.tasks import FairseqTask

from fairseq_levt.errors import LevtError
from fairseq_levt.ops import process, threads
from fairseq_levt.plugin import defaults, finetuning, pairing, training_patches, training_process
from fairseq_levt.plugin.checkpoints.reading import read_checkpoint
from fairseq_levt.plugin.exported import load_models
from fairseq_levt.plugin.models.architectures import undo_tpu


def install() -> None:
    """Apply the patches that are due. Call it again after importing fairseq's commands."""
    _allow_fairseq_checkpoints()
    if "fairseq_cli" in sys.modules or running_command():
        _patch_fairseq()
    if running_command():
        _patch_process()


def running_command() -> str | None:
    """Return the name of the fairseq command that is running, such as `train`, or None."""
    main = sys.modules["__main__"]
    module = getattr(getattr(main, "__spec__", None), "name", "")
    script = Path(getattr(main, "__file__", None) or "")
    if module.startswith("fairseq_cli."):
        return module.removeprefix("fairseq_cli.")
    if script.parent.name == "fairseq_cli":
        return script.stem
    if script.name.startswith("fairseq-") and script.name != "fairseq-levt":
        return script.name.removeprefix("fairseq-")
    return None


@functools.cache
def _patch_fairseq() -> None:
    checkpoint_utils.load_checkpoint_to_cpu = read_checkpoint
    checkpoint_utils.load_model_ensemble = load_models  # --path may name an exported model.
    _copy_checkpoints_atomically()
    _review_command_lines()
    training_patches.install()


def _review_command_lines() -> None:
    """Patch fairseq's parser to add training defaults, and to check flags before a task exists."""
    parse = options.parse_args_and_arch

    @functools.wraps(parse)
    def parse_and_review(
        parser: argparse.ArgumentParser, input_args: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if parser.get_default("max_update") is not None:  # Only training's parser has that flag.
            input_args = list(sys.argv[1:] if input_args is None else input_args)
            input_args = finetuning.inherited_flags(input_args) + input_args
            input_args = defaults.default_flags(input_args) + input_args
        parsed = parse(parser, input_args, *args, **kwargs)
        if getattr(parsed, "task", None) == "levt":
            _refuse_repeated_files(sys.argv[1:] if input_args is None else input_args)
            undo_tpu(parsed)
            pairing.check_command_line(parsed)
        return parsed

    options.parse_args_and_arch = parse_and_review


def _refuse_repeated_files(arguments: list[str]) -> None:
    """Refuse a second file for a flag, since fairseq's parser would keep only the last."""
    flags = [argument.partition("=")[0] for argument in arguments]
    for flag in ("--input", "--memory", "--glossary"):
        if flags.count(flag) > 1:
            raise LevtError(f"Here {flag} takes one file; `fairseq-levt translate` takes several.")


@functools.cache
def _patch_process() -> None:
    process.silence_dependencies()
    process.report_mistakes_in_one_line()
    threads.limit_command_to_quota()
    if running_command() in ("train", "hydra-train", "hydra_train"):
        training_process.keep_freed_memory()
        training_process.stop_idle_threads_spinning()


def replace_interactive_reader(read: Callable[[str, int], Iterator[list[str]]]) -> None:
    """Replace fairseq-interactive's reader, which has no hook and splits lines at a lone CR."""
    for module in (sys.modules.get("fairseq_cli.interactive"), sys.modules["__main__"]):
        if getattr(getattr(module, "__spec__", None), "name", "") == "fairseq_cli.interactive":
            vars(module)["buffered_read"] = read


@functools.cache
def _allow_fairseq_checkpoints() -> None:
    """Let torch's safe loading read a checkpoint's flags and the counts of --eval-bleu."""
    allowed: list[Any] = [argparse.Namespace, np.ndarray, np.dtype]
    for example in (np.zeros(1, np.int64), np.float64(0)):
        rebuild: Any = example.__reduce__()[0]
        # The function's module depends on the numpy version that wrote the checkpoint.
        names = [f"numpy.{core}.multiarray.{rebuild.__name__}" for core in ("core", "_core")]
        allowed += [type(example.dtype), *((rebuild, name) for name in names)]
    torch.serialization.add_safe_globals(allowed)


def _copy_checkpoints_atomically() -> None:
    """Copy checkpoints atomically, so that a killed run cannot leave half a checkpoint_last.pt."""
    copy = PathManager.copy

    def copy_whole(src_path: str, dst_path: str, overwrite: bool = False) -> Any:
        if not (overwrite and os.path.isfile(src_path) and "://" not in str(dst_path)):
            return copy(src_path, dst_path, overwrite)
        os.replace(shutil.copyfile(src_path, f"{dst_path}.tmp"), dst_path)
        return True

    PathManager.copy = staticmethod(copy_whole)


@functools.cache
def tell_criteria_the_update() -> None:
    """Patch `train_step` to pass the update number to criteria; fairseq tells only models."""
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
