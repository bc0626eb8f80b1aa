"""The flags that a training inherits from the model that `--finetune-from-model` names."""

import dataclasses
from pathlib import Path
from typing import Any

from fairseq.models import ARCH_MODEL_REGISTRY, MODEL_DATACLASS_REGISTRY, MODEL_REGISTRY

from fairseq_levt.errors import LevtError, as_flag
from fairseq_levt.plugin.checkpoints.reading import read_checkpoint
from fairseq_levt.plugin.checkpoints.settings import architecture_of, family_flags
from fairseq_levt.plugin.defaults import peek_flags
from fairseq_levt.plugin.models.architectures import SIZES
from fairseq_levt.translation.exported.folder import read_model
from fairseq_levt.translation.opening import locate

# These say how a run trains, and not what the model is.
_NOT_INHERITED = {
    *("_name", "dropout", "attention_dropout", "activation_dropout"),
    *("apply_bert_init", "freeze_layers", "halting"),
}


def inherited_flags(arguments: list[str]) -> list[str]:
    """Return the flags to put before fairseq-train's own `arguments`, such as --arch and sizes.

    A command that has --arch describes its whole architecture, and inherits nothing. In both cases
    a flag that contradicts the model is refused when the weights are loaded.
    """
    given = peek_flags(arguments)
    if given.task != "levt" or given.arch or given.finetune_from_model is None:
        return []
    path = locate(given.finetune_from_model)
    flags = _exported_flags(path) if path.is_dir() else _checkpoint_flags(path)
    return [
        word
        for name, value in flags.items()
        if value is not None and value is not False
        for word in ([as_flag(name)] if value is True else [as_flag(name), str(value)])
    ]


def _exported_flags(folder: Path) -> dict[str, Any]:
    model = read_model(folder, "cpu")
    assert model.config
    kind = next(k for k in MODEL_REGISTRY.values() if getattr(k, "family", None) is model.family)
    return {
        "arch": _nearest_preset(kind.name, model.config.encoder.width),
        **kind.network_flags(model.config),
        "draft_lang": model.languages[0] if model.source_is_draft else None,
    }


def _nearest_preset(name: str, width: int) -> str:
    """Return the architecture whose width is nearest, so that its training defaults fit."""
    distances = {
        preset: abs(preset_width - width)
        for size, (_, preset_width, *_) in SIZES.items()
        if (preset := f"{name}_{size}") in ARCH_MODEL_REGISTRY
    }
    return min(distances, key=distances.__getitem__, default=name)


def _checkpoint_flags(path: Path) -> dict[str, Any]:
    state = read_checkpoint(path)
    cfg = state["cfg"]
    if not (found := family_flags(cfg.model)):
        raise LevtError(
            f"{path} holds a {architecture_of(cfg.model)} model, whose flags are not inherited; "
            "give the --arch and the sizes that it was trained with."
        )
    model, flags = found
    changed = {
        field.name: getattr(flags, field.name)
        for field in dataclasses.fields(MODEL_DATACLASS_REGISTRY[model.name])
        if field.name not in _NOT_INHERITED and getattr(flags, field.name) != field.default
    }
    edits_source = state.get("task_state", {}).get("source_is_draft")
    return {
        "arch": architecture_of(cfg.model),
        **changed,
        "draft_lang": cfg.task.draft_lang if edits_source else None,
    }
