"""What `patches` changes in fairseq's trainer."""

import functools
import types
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.distributed import utils as distributed_utils
from fairseq.models import distributed_fairseq_model
from fairseq.models.ema import EMA
from fairseq.trainer import Trainer

from fairseq_levt.plugin.checkpoints.settings import check_same_settings


def install() -> None:
    _prepare_restored_checkpoints()
    _allow_default_ddp_on_cpu()
    _average_each_weight_once()


def _prepare_restored_checkpoints() -> None:
    """fairseq builds the model from the flags, and then compares only the shapes of weights."""
    restore = Trainer.load_checkpoint
    # Other workers read the first one's checkpoint with a safe `torch.load`.
    torch.serialization.add_safe_globals([distributed_utils._TensorPlaceholder])

    @functools.wraps(restore)
    def check_and_restore(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        read = checkpoint_utils.load_checkpoint_to_cpu

        def read_and_check(path: str, *args: Any, **kwargs: Any) -> Any:
            state = read(path, *args, **kwargs)
            if trainer.cfg.task._name == "levt" and state.get("cfg"):
                check_same_settings(state["cfg"].model, trainer.cfg.model, path)
            if trainer.cfg.ema.store_ema:  # fairseq's own fallback reads weights that it has freed.
                state["extra_state"].setdefault("ema", state["model"])
            # The trainer reads neither, and the other workers could not unpickle them.
            return state | {"cfg": None, "args": None}

        checkpoint_utils.load_checkpoint_to_cpu = read_and_check
        try:
            return restore(trainer, *args, **kwargs)
        finally:
            checkpoint_utils.load_checkpoint_to_cpu = read

    Trainer.load_checkpoint = check_and_restore


def _allow_default_ddp_on_cpu() -> None:
    """fairseq always names a GPU, which torch refuses for a model on the CPU."""
    wrapper = distributed_fairseq_model.DistributedDataParallel

    def wrap(module: torch.nn.Module, **options: Any) -> Any:
        if next(module.parameters()).is_cpu:
            options |= {"device_ids": None, "output_device": None}
        return wrapper(module, **options)

    distributed_fairseq_model.DistributedDataParallel = wrap


def _average_each_weight_once() -> None:
    """--store-ema fails on an integer buffer, and decays a tied weight once for each name."""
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
