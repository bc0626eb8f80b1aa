"""Opens a data folder and checkpoints outside fairseq's commands."""

from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.data import data_utils

from fairseq_levt.errors import LevtError
from fairseq_levt.plugin.model import FamilyModel
from fairseq_levt.plugin.task import LevtTask, LevtTaskConfig
from fairseq_levt.text.tokenizer import MODEL_FILE


def choose_device(name: str | torch.device | None) -> torch.device:
    return torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))


def load_model(
    checkpoint: Path, data: Path, device: torch.device, draft_lang: str | None = None
) -> tuple[LevtTask, Any]:
    """The task for a data folder, and a model of any kind, ready to decode."""
    state = checkpoint_utils.load_checkpoint_to_cpu(str(checkpoint))
    languages = data_utils.infer_language_pair(str(data)) if data.is_dir() else (None, None)
    stored = state.get("task_state", {}).get("languages")
    if stored and (None in languages or set(stored) == set(languages)):
        languages = stored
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
    task = LevtTask.setup_task(cfg)
    (model,), _ = checkpoint_utils.load_model_ensemble([str(checkpoint)], task=task, state=state)
    return task, model.eval().to(device)


def load_edit_model(
    checkpoint: Path, data: Path, device: torch.device, draft_lang: str | None = None
) -> tuple[LevtTask, FamilyModel]:
    task, model = load_model(checkpoint, data, device, draft_lang)
    if not isinstance(model, FamilyModel):
        raise LevtError(
            f"{checkpoint} holds a {type(model).__name__}; use fairseq-generate for it."
        )
    if task.tgt_dict.spelling.marks_starts and not task.prepared_tokenizer:
        raise LevtError(f"{data} has no {MODEL_FILE}; copy the SentencePiece model there.")
    return task, model
