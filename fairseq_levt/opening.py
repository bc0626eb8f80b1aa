"""Opens a model wherever it is stored. Only a checkpoint needs fairseq."""

import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairseq_levt.errors import LevtError, MissingFile
from fairseq_levt.formats.exported import read_model
from fairseq_levt.loaded_model import LoadedModel
from fairseq_levt.registration import import_plugin

_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")


def choose_device(name: Any) -> str:
    """A GPU if there is one. Asking torch takes seconds, so only a machine with a driver does."""
    if name:
        return str(name)
    if not (any(map(os.path.exists, _GPU_DRIVERS)) and importlib.util.find_spec("torch")):
        return "cpu"
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def open_model(path: Path, data: Path | None, device: str) -> LoadedModel:
    """`path` is an exported folder, or a checkpoint that was trained on `data`."""
    if path.is_dir():
        return read_model(path, device)
    if not path.exists():
        raise MissingFile(f"There is no checkpoint or exported model {path}; check the path.")
    if data is None:
        raise LevtError(
            f"{path} is a checkpoint, which holds no vocabulary; also give its data folder "
            "(--data, or data_dir in Python), or use `fairseq-levt export`."
        )
    return open_checkpoints([path], data, device)


def open_checkpoints(paths: Sequence[Path], data: Path, device: str) -> LoadedModel:
    """One model with their mean weights."""
    import_plugin("Opening a checkpoint")
    import torch

    from fairseq_levt.plugin.checkpoints.loading import load_edit_model

    return load_edit_model(paths, data, torch.device(device))
