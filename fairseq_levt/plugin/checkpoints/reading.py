"""Reads a checkpoint, or says why it cannot be read."""

import pickle
import zipfile
from typing import Any

import torch
from fairseq import checkpoint_utils

from fairseq_levt.errors import LevtError, MissingFile
from fairseq_levt.translation.loaded_model import check_finite

_stock_reader = checkpoint_utils.load_checkpoint_to_cpu
_PICKLE_START = b"\x80"  # as torch wrote checkpoints before it used zip files


def read_checkpoint(path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """Call fairseq's `load_checkpoint_to_cpu`, with clear errors for a bad file."""
    try:
        state: dict[str, Any] = _stock_reader(str(path), *args, **kwargs)
    except FileNotFoundError:
        raise MissingFile(f"There is no checkpoint {path}; check the path.") from None
    except (PermissionError, IsADirectoryError) as error:
        raise LevtError(f"Cannot read the checkpoint {path}: {error.strerror}.") from None
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError) as error:
        if cause := _diagnose(path, error):
            raise LevtError(f"{path} {cause}") from None
        raise
    check_finite(state.get("model") or {}, path)
    task = getattr(state.get("cfg"), "task", None)
    if getattr(task, "_name", None) == "levt":
        # In a decoding command, the task receives only this part of the checkpoint.
        state["task_state"] = (state.get("task_state") or {}) | {
            "source_is_draft": _source_was_draft(task, state)
        }
    return state


def _source_was_draft(task: Any, state: dict[str, Any]) -> bool:
    languages = (state.get("task_state") or {}).get("languages") or [task.source_lang]
    draft = getattr(task, "draft_lang", None)
    return draft is not None and draft == languages[0]


def _diagnose(path: Any, error: Exception) -> str | None:
    """Explain why torch could not load a file, or return None if the cause is unknown."""
    carries_code = "carries code{}, which was not run; use one with only weights and settings."
    refused = isinstance(error, pickle.UnpicklingError)
    if zipfile.is_zipfile(path):
        if not refused:
            return None
        found = ", ".join(torch.serialization.get_unsafe_globals_in_checkpoint(path))
        return carries_code.format(f" ({found})")
    with open(path, "rb") as file:
        is_old_format = file.read(1) == _PICKLE_START
    if is_old_format and refused and "GLOBAL" in str(error):
        return "is in torch's format from before 1.6, and " + carries_code.format("")
    return "is truncated or is not a checkpoint; copy it again or use another."
