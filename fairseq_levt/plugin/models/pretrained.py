"""The Levenshtein Transformer on a pretrained masked language model, as a fairseq model."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.models import ARCH_CONFIG_REGISTRY, register_model

from fairseq_levt.decoding import pretrained
from fairseq_levt.errors import LevtError, check_range
from fairseq_levt.files.arrays import map_arrays
from fairseq_levt.files.prepared import PRETRAINED_FILE
from fairseq_levt.models.config import StackConfig
from fairseq_levt.models.pretrained.adapters import AdaptedLinear, add_adapters
from fairseq_levt.models.pretrained.config import PretrainedConfig
from fairseq_levt.models.pretrained.network import PretrainedNetwork
from fairseq_levt.plugin.flags import flag
from fairseq_levt.plugin.models.architectures import undo_tpu
from fairseq_levt.plugin.models.base import FamilyModel


@dataclass
class PretrainedFlags(FairseqDataclass):  # type: ignore[misc]
    sentence_alone: bool = flag(False, "read only the draft, which must be the source")
    pretrained_layers: Optional[int] = flag(None, "keep only the lowest N layers (default: all)")
    adapter_rank: Optional[int] = flag(
        None, "the rank of the LoRA adapters; 0 trains all weights instead (default: 16)"
    )
    freeze_layers: int = flag(0, "do not train the lowest N layers")
    random_weights: bool = flag(False, "take only the pretrained model's shape and vocabulary")
    dropout: float = flag(0.1, "dropout on embeddings and on each block's output")
    pretrained_shape: Optional[str] = flag(None, "set from the data, for checkpoints to keep")
    edits_only: bool = flag(False, "set by --draft-lang: the model then refuses to translate")


@register_model("levt_pretrained", dataclass=PretrainedFlags)
class PretrainedModel(FamilyModel):
    name = "levt_pretrained"
    family = pretrained.FAMILY
    criteria = ("levt_loss",)

    @classmethod
    def adopt_data(cls, cfg: Any, task: Any) -> None:
        if getattr(cfg, "pretrained_shape", None):
            return  # It comes from a checkpoint.
        if getattr(cfg, "sentence_alone", False) and not task.source_is_draft:
            raise LevtError(
                f"--sentence-alone edits the source; add --draft-lang {task.cfg.source_lang}."
            )
        cfg.pretrained_shape = _read_pretrained(task.folder)[1]["shape"]
        cfg.edits_only = bool(task.cfg.draft_lang) or getattr(cfg, "edits_only", False)

    @classmethod
    def fill_sizes(cls, cfg: Any) -> None:
        """Do nothing, because the pretrained model decides the sizes."""

    @classmethod
    def create(cls, cfg: PretrainedFlags, task: Any) -> "PretrainedModel":
        shape = json.loads(cfg.pretrained_shape or "")
        layers = shape["layers"] if cfg.pretrained_layers is None else cfg.pretrained_layers
        check_range("--pretrained-layers", layers, 1, shape["layers"])
        check_range("--freeze-layers", cfg.freeze_layers, 0, layers)
        stack = StackConfig(
            layers=layers,
            **{name: shape[name] for name in ("width", "ffn_width", "heads")},
            max_positions=shape["positions"] // (1 if cfg.sentence_alone else 2),
            dropout=cfg.dropout,
        )
        words = len(task.target_dictionary.vocabulary)
        config = PretrainedConfig(
            encoder=stack,
            decoder=stack,
            source_vocabulary=words,
            target_vocabulary=words,
            positions=shape["positions"],
            norm_epsilon=shape["norm_epsilon"],
            sentence_alone=cfg.sentence_alone,
            edits_only=cfg.edits_only,
            written_tokens=shape.get("written_tokens", 0),
        )
        model = cls()
        model.network, model.flags, model.folder = PretrainedNetwork(config), cfg, task.folder
        model.freeze_and_add_adapters()
        return model

    @classmethod
    def network_flags(cls, config: Any) -> dict[str, Any]:
        stack = config.decoder
        shape = {name: getattr(stack, name) for name in ("layers", "width", "ffn_width", "heads")}
        shape |= {k: getattr(config, k) for k in ("positions", "norm_epsilon", "written_tokens")}
        return {
            "pretrained_layers": stack.layers,
            "pretrained_shape": json.dumps(shape),
            "sentence_alone": config.sentence_alone,
            "edits_only": config.edits_only,
        }

    @classmethod
    def fixed_settings(cls, flags: Any) -> dict[str, Any]:
        names = ("sentence_alone", "pretrained_layers", "pretrained_shape")
        return {name: getattr(flags, name) for name in names} | {"adapter_rank": _rank(flags)}

    def freeze_and_add_adapters(self) -> None:
        """Freeze the weights that are not trained, and add the adapters."""
        network, count, rank = self.network, self.flags.freeze_layers, _rank(self.flags)
        # A corpus has only some of the pieces, and training those would move them from the rest.
        network.embedding.requires_grad_(self.flags.random_weights)
        if rank or count:  # A pass then needs no gradient through the lowest layers.
            network.input_norm.requires_grad_(False)
            network.positions.requires_grad = False
            network.segments.requires_grad = not (count or self.flags.sentence_alone)
        if rank:  # The adapters' learning rate is too high for pretrained weights.
            for part in (network.layers, network.word_norm):
                part.requires_grad_(False)
            network.placeholder.requires_grad = False
            network.word_transform = AdaptedLinear(network.word_transform, rank)
            for layer in network.layers:
                add_adapters(layer, rank)
        network.layers[:count].requires_grad_(False)

    @contextlib.contextmanager
    def updating(self) -> Iterator[None]:
        """Multiply in bfloat16 on a CPU that supports it, while accumulating in float32."""
        products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
        before, products.fp32_precision = products.fp32_precision, "bf16"
        try:
            yield
        finally:
            products.fp32_precision = before

    def start_training(self) -> None:
        if self.flags.random_weights:
            return
        stored, own = _read_pretrained(self.folder)[0], self.network.state_dict()
        if len(stored["word_bias"]) != len(own["word_bias"]):
            raise LevtError(
                f"{PRETRAINED_FILE} does not fit the dictionary; prepare the data again."
            )
        for name in own.keys() & stored.keys():
            own[name].copy_(torch.tensor(stored[name]))


def _rank(flags: PretrainedFlags) -> int:
    """Return the adapters' rank. The default is 16, or 0 (no adapters) for random weights."""
    if flags.adapter_rank is None:
        return 0 if flags.random_weights else 16
    check_range("--adapter-rank", flags.adapter_rank, 0, 1024)
    return flags.adapter_rank


def _read_pretrained(folder: Path) -> Any:
    if not (folder / PRETRAINED_FILE).is_file():
        raise LevtError(
            f"{folder} holds no pretrained model; make it with `fairseq-levt prepare --pretrained`."
        )
    return map_arrays(folder / PRETRAINED_FILE)


ARCH_CONFIG_REGISTRY["levt_pretrained"] = undo_tpu
