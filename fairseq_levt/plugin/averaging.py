"""Checkpoint averaging. fairseq has a script for it, but does not install it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils
from omegaconf import OmegaConf

from fairseq_levt.errors import LevtError


def average_checkpoints(paths: Sequence[Path]) -> dict[str, Any]:
    """The first checkpoint with the mean weights of all, and without the optimizer's state."""
    state: dict[str, Any] = checkpoint_utils.load_checkpoint_to_cpu(str(paths[0]))
    first = state["model"]
    sums = {
        name: weight.double().clone()
        for name, weight in first.items()
        if weight.is_floating_point()
    }
    for path in paths[1:]:
        weights = checkpoint_utils.load_checkpoint_to_cpu(str(path))["model"]
        if weights.keys() != first.keys() or not all(
            weight.shape == first[name].shape and (name in sums or weight.equal(first[name]))
            for name, weight in weights.items()
        ):
            raise LevtError(
                f"{path} has another architecture or dictionary than {paths[0]}; "
                "average checkpoints of one run."
            )
        for name, total in sums.items():
            total += weights[name]
    for name, total in sums.items():
        first[name].copy_(total / len(paths))  # In place, so that tied weights are stored once.
    state.pop("last_optimizer_state", None)
    return state | {"cfg": OmegaConf.to_container(state["cfg"], enum_to_str=True)}
