"""Opens a data folder and checkpoints outside fairseq's commands."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.data import data_utils
from fairseq.models import ARCH_MODEL_REGISTRY, MODEL_REGISTRY

from fairseq_levt.decoding.trained import from_modules
from fairseq_levt.errors import LevtError
from fairseq_levt.files import prepared
from fairseq_levt.files.tokenizers import TOKENIZER_FILES
from fairseq_levt.plugin.checkpoints.averaging import mean_checkpoint
from fairseq_levt.plugin.checkpoints.reading import read_checkpoint
from fairseq_levt.plugin.models.base import FamilyModel
from fairseq_levt.plugin.task import LevtTask, LevtTaskConfig
from fairseq_levt.translation.loaded_model import LoadedModel


def load_model(
    checkpoint: Path, data: Path, device: torch.device, draft_lang: str | None = None
) -> tuple[LevtTask, Any]:
    """Load a model of any kind in evaluation mode, with the task for its data folder."""
    return _build(read_checkpoint(checkpoint), checkpoint, data, device, draft_lang)


def load_edit_model(
    checkpoints: Sequence[Path],
    data: Path,
    device: torch.device,
    direction: tuple[str, str] | None = None,
) -> LoadedModel:
    """Load a model of one of this package's families, averaging the checkpoints' weights.

    `direction` gives the source and target languages, for a checkpoint that does not store them.
    """
    state = mean_checkpoint(checkpoints)
    if direction:
        state["task_state"] = {"languages": direction} | (state.get("task_state") or {})
    task, model = _build(state, checkpoints[0], data, device, None)
    if not isinstance(model, FamilyModel):
        raise LevtError(
            f"{checkpoints[0]} holds a {type(model).__name__}; use fairseq-generate for it."
        )
    if task.tgt_dict.vocabulary.has_pieces and not task.prepared_tokenizer:
        raise LevtError(f"{data} has no {' or '.join(TOKENIZER_FILES)}; copy the tokeniser there.")
    languages = (task.cfg.source_lang, task.cfg.target_lang)
    if direction and direction != languages:
        raise LevtError(f"This model translates {' to '.join(languages)}; drop -s and -t.")
    trained = from_modules(model.network)
    return LoadedModel(
        family=model.family,
        config=trained.config,
        modules=trained.modules,
        packed=trained.packed,
        changed_part=trained.changed_part,
        languages=languages,
        source=task.src_dict.vocabulary,
        target=task.tgt_dict.vocabulary,
        tokenizer=task.prepared_tokenizer,
        max_source=model.max_positions()[0] - 1,
        longest_source=task.longest_source or _longest_source(data, languages),
        source_is_draft=task.source_is_draft,
        decoding=task.decoding,
        protection=task.protection,
    )


def _longest_source(data: Path, languages: tuple[str, str]) -> int | None:
    """Find the longest training source's length, for a checkpoint that does not store it."""
    index = prepared.find_index(data, "train", languages, languages[0])
    if index is None or not prepared.is_memory_mapped(index):
        return None
    return int(prepared.line_lengths(index).max(initial=1)) - 1


def open_data(data: Path, draft_lang: str | None, stored: Sequence[str] | None = None) -> LevtTask:
    """Set up the task for a data folder, in the direction of the `stored` languages."""
    languages = data_utils.infer_language_pair(str(data)) if data.is_dir() else (None, None)
    if stored and (None in languages or set(stored) == set(languages)):
        languages = stored
    dictionaries = {path.name for path in data.glob("dict.*.txt")}
    # The task's own messages advise -s and -t, which most of the callers do not have.
    if dictionaries and None in languages:
        raise LevtError(
            f"{data} has no splits to show its languages; give the whole data folder, "
            "or run `fairseq-levt export` with -s and -t, and use the exported model."
        )
    if dictionaries and (missing := {f"dict.{name}.txt" for name in languages} - dictionaries):
        raise LevtError(f"{data} has no {min(missing)}; give the data of the model's languages.")
    cfg = LevtTaskConfig(
        data=str(data),
        source_lang=languages[0],
        target_lang=languages[1],
        draft_lang=draft_lang,
        train_subset="train",
        dataset_impl=None,
        required_seq_len_multiple=1,
        num_shards=1,
        shard_id=0,
    )
    return LevtTask.setup_task(cfg)


def _build(
    state: dict[str, Any],
    checkpoint: Path,
    data: Path,
    device: torch.device,
    draft_lang: str | None,
) -> tuple[LevtTask, Any]:
    _check_registered(state, checkpoint)
    task = open_data(data, draft_lang, state.get("task_state", {}).get("languages"))
    with torch.random.fork_rng(devices=[]):  # Keep the caller's random state unchanged.
        (model,), _ = checkpoint_utils.load_model_ensemble(
            [str(checkpoint)], task=task, state=state
        )
    return task, model.eval().to(device)


def _check_registered(state: dict[str, Any], checkpoint: Path) -> None:
    """Refuse a user's own model, unless the code that defines it has been imported."""
    name = getattr(state["cfg"].model, "_name", None) if state.get("cfg") else None
    if name and name not in MODEL_REGISTRY and name not in ARCH_MODEL_REGISTRY:
        raise LevtError(
            f"{checkpoint} holds the model '{name}', which is not registered; give the --user-dir "
            "that it was trained with, or import that folder in Python."
        )
