"""Checks that two models have the same settings, even those that change no weight's shape."""

import argparse
from collections.abc import Mapping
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
# Fine-tuning may turn these on, but not off.
_ADDITIONS = ("learn_terms", "learn_matches", "scorer_layers")


def check_same_settings(
    stored: Any, wanted: Any, path: object, *, is_finetuning: bool = False
) -> None:
    """Refuse the checkpoint at `path` if its model config, `stored`, differs from `wanted`."""
    (kind, theirs), (own_kind, ours) = _settings(stored), _settings(wanted)
    if _family(kind) == _family(own_kind):  # Otherwise the weights' names give a better message.
        refuse_differences(theirs, ours, path, is_finetuning=is_finetuning)


def refuse_differences(
    theirs: Mapping[str, Any], ours: Mapping[str, Any], path: object, *, is_finetuning: bool
) -> None:
    """Raise an error that names each flag that differs between the model at `path` and this run."""
    differences = [
        f"{as_flag(name)} is {_shown(theirs[name])} there and {_shown(value)} here"
        for name, value in ours.items()
        if theirs.get(name, value) != value
        and not (is_finetuning and name in _ADDITIONS and not theirs[name])
    ]
    if differences:
        cure = "Use the same" + ", or drop these flags and --arch to inherit them" * is_finetuning
        raise LevtError(
            f"{path} was trained with other settings: {'; '.join(differences)}. {cure}."
        )


def architecture_of(cfg: Any) -> str:
    given = _as_dict(cfg)
    return str(given.get("_name") or given.get("arch"))


def family_flags(cfg: Any) -> tuple[type[FamilyModel], argparse.Namespace] | None:
    """Return a config's model class and all its flags, or None for one of fairseq's own models."""
    architecture, kind = architecture_of(cfg), _kind(cfg)
    model = MODEL_REGISTRY.get(kind, object)
    if not issubclass(model, FamilyModel):
        return None
    flags = model.complete_flags(cfg)
    if architecture != kind:
        ARCH_CONFIG_REGISTRY[architecture](flags)
    model.fill_sizes(flags)
    return model, flags


def _settings(cfg: Any) -> tuple[str, dict[str, Any]]:
    """Return the kind of model, and its settings after the preset has filled them in."""
    if found := family_flags(cfg):
        model, flags = found
        return _kind(cfg), model.fixed_settings(flags)
    given = _as_dict(cfg)
    return _kind(cfg), {name: given[name] for name in _OF_STOCK_MODELS if name in given}


def _family(kind: str) -> object:
    """Return what a user's subclass of a model has in common with that model."""
    return getattr(MODEL_REGISTRY.get(kind), "family", kind)


def _kind(cfg: Any) -> str:
    return ARCH_MODEL_NAME_REGISTRY.get(architecture := architecture_of(cfg), architecture)


def _as_dict(cfg: Any) -> dict[str, Any]:
    return dict(cfg) if hasattr(cfg, "keys") else vars(cfg)


def _shown(value: Any) -> str:
    return "set" if value is True else "not set" if value is False or value is None else str(value)
