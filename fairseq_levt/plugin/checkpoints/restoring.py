"""Reads the state that a training starts from: a checkpoint, or an exported model."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from fairseq_levt.decoding.options import flag_of
from fairseq_levt.errors import LevtError
from fairseq_levt.plugin.checkpoints.multipass_start import weights_from_transformer
from fairseq_levt.plugin.checkpoints.settings import check_same_settings, refuse_differences
from fairseq_levt.plugin.models.base import FREE_FLAGS, FamilyModel
from fairseq_levt.plugin.models.levenshtein import LevtModel
from fairseq_levt.plugin.models.multipass import MultipassModel
from fairseq_levt.translation.exported.folder import read_model
from fairseq_levt.translation.opening import SHIPPED

logger = logging.getLogger(__name__)

# What fine-tuning may add: the source factors of terms and matches, a scorer, and adapters.
_NEW_WEIGHTS = re.compile(r"network\.(encoder\.roles\.weight|scorer\..+|.+\.(down|up))")


def exported_state(folder: Path, trainer: Any) -> dict[str, Any]:
    """Present an exported model as a checkpoint, after checking that it fits the trainer's."""
    exported, model, task = read_model(folder, "cpu"), trainer.get_model(), trainer.task
    if getattr(model, "family", None) is not exported.family:
        raise LevtError(
            f"{folder} holds {exported.family.options.family}; use --task levt, and drop --arch."
        )
    dictionaries = (task.source_dictionary.digest(), task.target_dictionary.digest())
    if dictionaries != (exported.source.digest(), exported.target.digest()):
        if folder.parent == SHIPPED:
            raise LevtError(
                f"{task.cfg.data} has another dictionary than {folder.name}. Data that an earlier "
                f"release prepared has the vocabulary of that release's {folder.name}; prepare the "
                f"text again with --vocab-from {folder.name}, or see the changelog to keep the old "
                "model."
            )
        raise LevtError(
            f"{task.cfg.data} has another dictionary than the model; "
            f"prepare the text with --vocab-from {folder}."
        )
    assert exported.config
    free = FREE_FLAGS | {"edits_only"}
    if exported.config.encoder.learned_positions or exported.config.decoder.learned_positions:
        free -= {"max_source_positions", "max_target_positions"}
    theirs = {k: v for k, v in model.network_flags(exported.config).items() if k not in free}
    ours = model.network_flags(model.network.config)
    refuse_differences(theirs, ours, folder, is_finetuning=True)
    weights = exported.network.state_dict(prefix="network.")
    weights |= {name: buffer.cpu() for name, buffer in model.named_buffers(recurse=False)}
    return {
        "model": dict(weights),
        "optimizer_history": [],
        "extra_state": {"train_iterator": {"epoch": 1}},
        "task_state": {"longest_source": exported.longest_source, "decoding": exported.decoding},
    }


def adopt_state(state: dict[str, Any], trainer: Any, path: object, *, is_finetuning: bool) -> None:
    """Check a checkpoint against a run of `--task levt`, and fit its weights to the run's model."""
    if state.get("cfg"):
        stored, wanted = state["cfg"].model, trainer.cfg.model
        check_same_settings(stored, wanted, path, is_finetuning=is_finetuning)
    remembered, task, model = state.get("task_state") or {}, trainer.task, trainer.get_model()
    # A model that is adapted on short sentences has still seen long ones.
    task.longest_source = max(task.longest_source or 0, remembered.get("longest_source") or 0)
    is_stock = "format_version" not in state["model"]
    if is_finetuning and is_stock and isinstance(model, MultipassModel):
        state["model"] = weights_from_transformer(state, model, trainer.cfg.model, path)
    elif is_finetuning and isinstance(model, FamilyModel):
        state["model"] = _fit_weights(state["model"], model, path)
        _report_dropped_settings(remembered.get("decoding", {}), model, path)


def _fit_weights(stored: dict[str, Tensor], model: FamilyModel, path: object) -> dict[str, Tensor]:
    """Add the weights that fine-tuning brings."""
    fresh = {k: v.cpu() for k, v in model.state_dict().items() if _NEW_WEIGHTS.fullmatch(k)}
    # A new scorer starts as a copy of the decoder's first layers.
    fresh = {k: stored.get(k.replace(".scorer.", "."), v) for k, v in fresh.items()}
    weights = fresh | stored
    if isinstance(model, LevtModel) and type(model) is not LevtModel:
        weights = _fit_changed_model(weights, model, path)
    return weights


def _fit_changed_model(
    stored: dict[str, Tensor], model: FamilyModel, path: object
) -> dict[str, Tensor]:
    """Give a user's model the stored weights that fit it. Its other weights keep their start."""
    own = {name: weight.cpu() for name, weight in model.state_dict().items()}
    fitting = {k: v for k, v in stored.items() if k in own and v.shape == own[k].shape}
    if new := own.keys() - fitting.keys():
        logger.warning(f"These weights are not in {path}, and start anew: {', '.join(sorted(new))}")
    return own | fitting


def _report_dropped_settings(decoding: Mapping[str, Any], model: FamilyModel, path: object) -> None:
    """Warn that the old model's tuned decoding settings are not carried over."""
    untuned = {"edit_threshold": model.family.options.safe_threshold}
    if tuned := [flag_of(name) for name, value in decoding.items() if untuned.get(name) != value]:
        logger.warning(
            f"The new model does not inherit the decoding settings of {path} "
            f"({', '.join(tuned)}); run `fairseq-levt tune` on it after training."
        )
