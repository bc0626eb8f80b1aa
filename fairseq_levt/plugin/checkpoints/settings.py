"""Settings that change what a model computes. Many hold no weights, so shapes cannot tell."""

from typing import Any

from fairseq.models import (
    ARCH_CONFIG_REGISTRY,
    ARCH_MODEL_NAME_REGISTRY,
    MODEL_REGISTRY,
)

from fairseq_levt.errors import LevtError, as_flag
from fairseq_levt.plugin.models.base import FamilyModel

_OF_STOCK_MODELS = (
    *("activation_fn", "no_scale_embedding", "no_token_positional_embeddings"),
    *("encoder_attention_heads", "encoder_normalize_before", "encoder_learned_pos"),
    *("decoder_attention_heads", "decoder_normalize_before", "decoder_learned_pos"),
)


def check_same_settings(stored: Any, wanted: Any, path: object) -> None:
    """Both are model configs: that of the checkpoint at `path`, and the one that it must fit."""
    (kind, theirs), (own_kind, ours) = _settings(stored), _settings(wanted)
    if kind != own_kind:
        return  # The weights' names give a better message.
    differences = [
        f"{as_flag(name)} is {_shown(theirs[name])} there and {_shown(ours[name])} here"
        for name in ours
        if name in theirs and theirs[name] != ours[name]
    ]
    if differences:
        raise LevtError(
            f"{path} was trained with other settings: {'; '.join(differences)}. Use the same."
        )


def _settings(cfg: Any) -> tuple[str | None, dict[str, Any]]:
    """The kind of model, and its settings once the preset has filled them in."""
    given = dict(cfg) if hasattr(cfg, "keys") else vars(cfg)
    architecture = given.get("_name") or given.get("arch")
    kind = ARCH_MODEL_NAME_REGISTRY.get(architecture, architecture)
    model = MODEL_REGISTRY.get(kind, object)
    if not issubclass(model, FamilyModel):
        return kind, {name: given[name] for name in _OF_STOCK_MODELS if name in given}
    flags = model.complete_flags(cfg)
    if architecture != kind:
        ARCH_CONFIG_REGISTRY[architecture](flags)
    model.fill_sizes(flags)
    return kind, model.fixed_settings(flags)


def _shown(value: Any) -> str:
    return "set" if value is True else "not set" if value is False or value is None else str(value)
