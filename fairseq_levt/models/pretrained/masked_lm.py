"""Loads a masked language model's weights, and renames them for `PretrainedNetwork`."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fairseq_levt.errors import LevtError
from fairseq_levt.files.huggingface import open_part

_BERT_LAYER = {
    "self_qkv": ("attention.self.query", "attention.self.key", "attention.self.value"),
    "self_out": ("attention.output.dense",),
    "self_norm": ("attention.output.LayerNorm",),
    "ffn_in": ("intermediate.dense",),
    "ffn_out": ("output.dense",),
    "ffn_norm": ("output.LayerNorm",),
}
_DISTILBERT_LAYER = {
    "self_qkv": ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    "self_out": ("attention.out_lin",),
    "self_norm": ("sa_layer_norm",),
    "ffn_in": ("ffn.lin1",),
    "ffn_out": ("ffn.lin2",),
    "ffn_norm": ("output_layer_norm",),
}
_ROBERTA = ("encoder.layer", _BERT_LAYER, "lm_head.dense", "lm_head.layer_norm")
# For each kind: where its layers are, their parts, and the head's transform and norm.
_KINDS = {
    "bert": (
        "encoder.layer",
        _BERT_LAYER,
        "cls.predictions.transform.dense",
        "cls.predictions.transform.LayerNorm",
    ),
    "distilbert": ("transformer.layer", _DISTILBERT_LAYER, "vocab_transform", "vocab_layer_norm"),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "camembert": _ROBERTA,
}


@dataclass(frozen=True)
class MaskedLM:
    tokenizer: Any
    shape: dict[str, Any]
    weights: dict[str, Tensor]  # The vocabulary's weights are in the original token order.


def open_masked_lm(name: str) -> MaskedLM:
    """Load a cased BERT-like model from the Hugging Face hub or from a folder."""
    config = open_part("AutoConfig", name, "--pretrained")
    _check_kind(name, config)
    tokenizer = open_part("AutoTokenizer", name, "--pretrained")
    normaliser = tokenizer.backend_tokenizer.normalizer
    if normaliser and normaliser.normalize_str("A") != "A":
        raise LevtError(f"{name} reads no capitals, so it cannot write them; choose a cased model.")
    model, loading = open_part(
        "AutoModelForMaskedLM", name, "--pretrained", dtype=torch.float32, output_loading_info=True
    )
    if lacking := sorted(loading["missing_keys"]):
        raise LevtError(f"{name} lacks {lacking[0]}; choose a masked language model with its head.")
    weights = _weights(model.requires_grad_(False), tokenizer.mask_token_id)
    shape = {
        "layers": config.num_hidden_layers,
        "width": config.hidden_size,
        "ffn_width": len(weights["layers.0.ffn_in.bias"]),
        "heads": config.num_attention_heads,
        "positions": len(weights["positions"]),
        "norm_epsilon": model.base_model.embeddings.LayerNorm.eps,
    }
    return MaskedLM(tokenizer, shape, weights)


def _check_kind(name: str, config: Any) -> None:
    if config.model_type not in _KINDS:
        raise LevtError(
            f"{name} is a {config.model_type} model; choose one of the kinds {', '.join(_KINDS)}."
        )
    usual = {
        "hidden_act": "gelu",
        "activation": "gelu",
        "position_embedding_type": "absolute",
        "tie_word_embeddings": True,
        "is_decoder": False,
    }
    for key, value in usual.items():
        if (own := getattr(config, key, value)) != value:
            raise LevtError(f"{name} has {key} = {own}; choose a model that has {value}.")


def _weights(model: Any, mask_token: int) -> dict[str, Tensor]:
    layers, parts, transform, norm = _KINDS[model.config.model_type]
    embeddings = model.base_model.embeddings
    modules = {
        "input_norm": [embeddings.LayerNorm],
        "word_transform": [model.get_submodule(transform)],
        "word_norm": [model.get_submodule(norm)],
    }
    for index, layer in enumerate(model.base_model.get_submodule(layers)):
        for part, paths in parts.items():
            modules[f"layers.{index}.{part}"] = list(map(layer.get_submodule, paths))
    words = embeddings.word_embeddings.weight
    types = getattr(embeddings, "token_type_embeddings", None)
    segments = types.weight[:2] if types else torch.zeros_like(words[:1])
    # RoBERTa counts positions from just past its padding token.
    first_position = getattr(embeddings, "padding_idx", -1) + 1
    return {
        f"{name}.{kind}": torch.cat([getattr(module, kind) for module in fused])
        for name, fused in modules.items()
        for kind in ("weight", "bias")
    } | {
        "embedding.weight": words,
        "word_bias": model.get_output_embeddings().bias,
        "placeholder": words[mask_token],
        "positions": embeddings.position_embeddings.weight[first_position:],
        "segments": segments.expand(2, -1),
    }
