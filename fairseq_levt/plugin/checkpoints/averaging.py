"""Checkpoint averaging. fairseq has a script for it, but does not install it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from fairseq_levt.errors import LevtError
from fairseq_levt.plugin.checkpoints.reading import read_checkpoint
from fairseq_levt.plugin.checkpoints.settings import check_same_settings


def average_checkpoints(paths: Sequence[Path], *, ema: bool = False) -> dict[str, Any]:
    """Average checkpoints, and remove the state that only training needs."""
    state = mean_checkpoint(paths, ema=ema)
    state.pop("last_optimizer_state", None)
    for key in ("ema", "ema_fp32_params"):
        (state.get("extra_state") or {}).pop(key, None)
    return state | {"cfg": OmegaConf.to_container(state["cfg"], enum_to_str=True)}


def mean_checkpoint(paths: Sequence[Path], *, ema: bool = False) -> dict[str, Any]:
    """Return the first checkpoint with the mean weights of all, or of their moving averages."""
    state = _read(paths[0], ema)
    if len(paths) == 1:
        return state
    first = state["model"]
    sums = {
        name: weight.double().clone()
        for name, weight in first.items()
        if weight.is_floating_point()
    }
    for path in paths[1:]:
        other = _read(path, ema)
        weights = other["model"]
        if weights.keys() != first.keys() or not all(
            weight.shape == first[name].shape and (name in sums or weight.equal(first[name]))
            for name, weight in weights.items()
        ):
            raise LevtError(
                f"{path} has another architecture or dictionary than {paths[0]}; "
                "average checkpoints of one run."
            )
        check_same_settings(other["cfg"].model, state["cfg"].model, path)
        for name, total in sums.items():
            total += weights[name]
    for name, total in sums.items():
        first[name].copy_(total / len(paths))  # In place, so that tied weights are stored once.
    return state


def _read(path: Path, ema: bool) -> dict[str, Any]:
    state = read_checkpoint(path)
    if ema:
        if "ema" not in (state.get("extra_state") or {}):
            raise LevtError(f"{path} has no moving average; train with --store-ema, or drop --ema.")
        state["model"] = state["extra_state"]["ema"]
    return state
