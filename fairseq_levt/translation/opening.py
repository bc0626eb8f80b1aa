"""Finds a model by its name, and opens it. Only a checkpoint needs fairseq."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from fairseq_levt.errors import LevtError, MissingFile
from fairseq_levt.translation.exported.download import download_model, is_in_cache
from fairseq_levt.translation.exported.folder import read_model
from fairseq_levt.translation.loaded_model import LoadedModel
from fairseq_levt.translation.registration import import_plugin

SHIPPED = Path(__file__).absolute().parent.parent / "shipped"
_REPOSITORY = re.compile(r"[A-Za-z0-9][\w-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".json")


def locate(name: str | os.PathLike[str]) -> Path:
    """Return the file or folder of the model that a user named.

    An existing path comes first, then a model that ships with the package, and then a Hugging Face
    repository, `owner/name`, which is downloaded. Only a string can name a repository: a `Path`
    has lost any leading `./`, so pass on a command's argument as it was typed.
    """
    if not os.fspath(name):
        raise LevtError("The model's name is empty; give a path, or a name such as en-fr.")
    if os.path.exists(name):
        return Path(name)
    shipped = sorted(path.name for path in SHIPPED.glob("*") if path.is_dir())
    if os.fspath(name) in shipped:
        return SHIPPED / name
    if isinstance(name, str) and _may_be_repository(name):
        return download_model(name)
    others = f", or name a model that comes with the package ({', '.join(shipped)})"
    raise MissingFile(
        f"There is no checkpoint or exported model {name}; check the path{others * bool(shipped)}."
    )


def _may_be_repository(name: str) -> bool:
    """Tell `owner/name` from a mistyped path, which must not be sent to a server."""
    return (
        _REPOSITORY.fullmatch(name) is not None
        and not name.endswith(_FILE_SUFFIXES)
        and not os.path.lexists(name.partition("/")[0])
    )


def check_writable(name: str | os.PathLike[str]) -> None:
    """Refuse to change a model that is part of the package or of the Hugging Face cache."""
    path = locate(name).resolve()
    if path.is_relative_to(SHIPPED.resolve()):
        owner = "the installed package"
    elif is_in_cache(path):
        owner = "the Hugging Face cache"
    else:
        return
    raise LevtError(
        f"{name} is part of {owner}, and must not be changed; copy it with "
        f'`cp -rL "$(fairseq-levt path {shlex.quote(str(name))})" my-model`, and name the copy.'
    )


def open_model(name: str | os.PathLike[str], data: Path | None, device: str) -> LoadedModel:
    """Open an exported model, or a checkpoint that was trained on `data`."""
    path = locate(name)
    if path.is_dir():
        return read_model(path, device)
    if data is None:
        raise LevtError(
            f"{path} is a checkpoint, which holds no vocabulary; also give its data folder "
            "(--data, or data_dir in Python), or use `fairseq-levt export`."
        )
    return open_checkpoints([path], data, device)


def open_checkpoints(
    paths: Sequence[Path], data: Path, device: str, direction: tuple[str, str] | None = None
) -> LoadedModel:
    """Open one model with the checkpoints' mean weights. `direction` names its two languages."""
    loading = import_plugin("Opening a checkpoint", "checkpoints.loading")
    import torch

    return loading.load_edit_model(paths, data, torch.device(device), direction)
