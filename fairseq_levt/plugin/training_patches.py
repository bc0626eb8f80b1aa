"""The patches to fairseq's trainer, which `patches.install` applies."""

import functools
import os
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.models import distributed_fairseq_model
from fairseq.models.ema import EMA
from fairseq.optim.fp16_optimizer import FP16Optimizer
from fairseq.trainer import Trainer

from fairseq_levt.errors import LevtError
from fairseq_levt.plugin.checkpoints.restoring import adopt_state, exported_state
from fairseq_levt.translation.exported.folder import CONFIG, read_config
from fairseq_levt.translation.opening import locate


def install() -> None:
    _locate_finetuned_models()
    _prepare_restored_checkpoints()
    _allow_default_ddp_on_cpu()
    _average_each_weight_once()
    _copy_half_precision_weights_together()


def _locate_finetuned_models() -> None:
    """Let --finetune-from-model take a model's name, where fairseq takes only a path."""
    load = checkpoint_utils.load_checkpoint

    @functools.wraps(load)
    def locate_and_load(cfg: Any, trainer: Any, **kwargs: Any) -> Any:
        name = cfg.finetune_from_model
        last = os.path.join(cfg.save_dir, f"checkpoint_last{trainer.checkpoint_suffix}.pt")
        if name is not None and not (PathManager.exists(last) or PathManager.exists(name)):
            cfg.finetune_from_model = str(locate(name))
        return load(cfg, trainer, **kwargs)

    checkpoint_utils.load_checkpoint = locate_and_load


def _prepare_restored_checkpoints() -> None:
    """Let the trainer load an exported model, and check a checkpoint's settings against the run."""
    restore = Trainer.load_checkpoint
    # Other workers read the first one's checkpoint with a safe `torch.load`.
    torch.serialization.add_safe_globals([distributed_utils._TensorPlaceholder])

    @functools.wraps(restore)
    def check_and_restore(
        trainer: Any, filename: str, reset_optimizer: bool = False, *args: Any, **kwargs: Any
    ) -> Any:
        read, is_exported = checkpoint_utils.load_checkpoint_to_cpu, os.path.isdir(filename)
        if is_exported and not trainer.cfg.checkpoint.finetune_from_model:
            raise LevtError(f"{filename} is a folder; give it to --finetune-from-model instead.")
        if is_exported:
            read_config(Path(filename))  # Without that file, fairseq would keep random weights.
        elif not PathManager.isfile(filename) and trainer.cfg.task._name == "levt":
            trainer.task.start_training(trainer.get_model())

        def read_and_check(path: str, *args: Any, **kwargs: Any) -> Any:
            if is_exported:
                state = exported_state(Path(filename), trainer)
            else:
                state = read(path, *args, **kwargs)
            if trainer.cfg.task._name == "levt":
                adopt_state(state, trainer, filename, is_finetuning=reset_optimizer)
            if trainer.cfg.ema.store_ema:  # fairseq's own fallback reads weights that it has freed.
                state["extra_state"].setdefault("ema", state["model"])
            # The trainer reads none of these, and the other workers could not unpickle them.
            return state | {"cfg": None, "args": None, "task_state": None}

        checkpoint_utils.load_checkpoint_to_cpu = read_and_check
        try:
            file = os.path.join(filename, CONFIG) if is_exported else filename
            return restore(trainer, file, reset_optimizer, *args, **kwargs)
        finally:
            checkpoint_utils.load_checkpoint_to_cpu = read

    Trainer.load_checkpoint = check_and_restore


def _allow_default_ddp_on_cpu() -> None:
    """Make the default DDP backend work on a CPU, where fairseq would still name a GPU."""
    wrapper = distributed_fairseq_model.DistributedDataParallel

    def wrap(module: torch.nn.Module, **options: Any) -> Any:
        if next(module.parameters()).is_cpu:
            options |= {"device_ids": None, "output_device": None}
        return wrapper(module, **options)

    distributed_fairseq_model.DistributedDataParallel = wrap


def _average_each_weight_once() -> None:
    """Fix --store-ema, which fails on integer buffers and decays tied weights more than once."""
    step = EMA._step_internal

    @functools.wraps(step)
    def step_distinct(ema: Any, new_model: Any, updates: int | None = None) -> None:
        first_names: dict[int, str] = {}
        weights = {
            name: weight
            for name, weight in new_model.state_dict().items()
            if isinstance(weight, torch.Tensor)
            and weight.is_floating_point()
            and first_names.setdefault(weight.data_ptr(), name) == name
        }
        step(ema, types.SimpleNamespace(state_dict=lambda: weights), updates)

    EMA._step_internal = step_distinct


def _copy_half_precision_weights_together() -> None:
    """Make --fp16 and --bf16 copy all weights at once, where fairseq starts a kernel for each."""

    def replaces(name: str) -> Callable[[Callable[[Any], None]], None]:
        stock = getattr(FP16Optimizer, name)

        def install(ours: Callable[[Any], None]) -> None:
            def method(optimizer: Any) -> None:
                with torch.no_grad():  # Flat parameters are one tensor already.
                    (stock if optimizer.has_flat_params else ours)(optimizer)

            setattr(FP16Optimizer, name, method)

        return install

    @replaces("_sync_fp16_grads_to_fp32")
    def copy_gradients(optimizer: Any) -> None:
        if optimizer._needs_sync:
            halves = [
                torch.zeros_like(w) if w.grad is None else w.grad for w in optimizer.fp16_params
            ]
            torch._foreach_copy_([weight.grad for weight in optimizer.fp32_params], halves)
        optimizer._needs_sync = False

    @replaces("_sync_fp32_params_to_fp16")
    def copy_weights(optimizer: Any) -> None:
        torch._foreach_copy_(optimizer.fp16_params, optimizer.fp32_params)

    @replaces("zero_grad")
    def clear_gradients(optimizer: Any) -> None:
        for weight in optimizer.fp16_params:
            weight.grad = None
        torch._foreach_zero_([weight.grad for weight in optimizer.fp32_params])
        optimizer._needs_sync = False
        if optimizer.scaler is not None:
            optimizer._multiply_factor = 1 / float(optimizer.scaler.loss_scale)
