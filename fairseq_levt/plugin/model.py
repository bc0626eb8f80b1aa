"""The Levenshtein Transformer as a fairseq model."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from fairseq.models import BaseFairseqModel, register_model, register_model_architecture
from torch import Tensor

from fairseq_levt.errors import LevtError
from fairseq_levt.nn.encoder import Memory
from fairseq_levt.nn.levenshtein import LevenshteinNetwork
from fairseq_levt.plugin.architectures import SIZES, LevtModelConfig, apply_preset, network_config
from fairseq_levt.plugin.dictionary import TextDictionary

FORMAT_VERSION = 1
ANOTHER_DICTIONARY = (
    "This checkpoint was trained with another dictionary; use its own data folder, "
    "or prepare the new text with --vocab-from that folder."
)


@register_model("levt", dataclass=LevtModelConfig)
class LevtModel(BaseFairseqModel):  # type: ignore[misc]
    def __init__(self, network: LevenshteinNetwork, dictionaries: bytes) -> None:
        super().__init__()
        self.network = network
        # Small integers, so that they survive half precision and checkpoint averaging.
        self.register_buffer("format_version", torch.tensor([FORMAT_VERSION]))
        self.register_buffer("dictionaries", torch.tensor(list(dictionaries)))

    @classmethod
    def build_model(cls, cfg: LevtModelConfig, task: Any) -> "LevtModel":
        source, target = task.source_dictionary, task.target_dictionary
        if not isinstance(target, TextDictionary):
            raise LevtError(
                f"The levt_* architectures do not work with {type(task).__name__}; use --task levt."
            )
        apply_preset("base", cfg)
        network = LevenshteinNetwork(network_config(cfg, source, target))
        return cls(network, source.digest() + target.digest())

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        """fairseq's hub interface, with the tokenizer of the data folder."""
        hub = super().from_pretrained(*args, **kwargs)
        hub.bpe = hub.task.build_bpe(hub.cfg.bpe) or hub.task.prepared_tokenizer
        return hub

    def forward(
        self, sources: Tensor, objective: Callable[[LevenshteinNetwork, Memory], Any]
    ) -> Any:
        """Encodes once and runs all of an objective's passes, in the one call that data-parallel
        wrappers require."""
        return objective(self.network, self.network.encode(sources))

    def max_positions(self) -> tuple[int, int]:
        config = self.network.config
        return config.encoder.max_positions - 1, config.decoder.max_positions - 1

    def upgrade_state_dict_named(self, state_dict: dict[str, Tensor], name: str) -> None:
        if "format_version" not in state_dict:
            raise LevtError(
                "This checkpoint is not of a levt_* model; if it is fairseq's "
                "levenshtein_transformer, run `fairseq-levt convert` on it."
            )
        if state_dict["format_version"].item() > FORMAT_VERSION:
            raise LevtError("This checkpoint comes from a later release; upgrade fairseq-levt.")
        if not state_dict["dictionaries"].any():  # A converted checkpoint never saw its own.
            state_dict["dictionaries"] = self.dictionaries
        if state_dict["dictionaries"].tolist() != self.dictionaries.tolist():
            raise LevtError(ANOTHER_DICTIONARY)

    def prepare_for_inference_(self, cfg: Any) -> None:
        if cfg.common.bf16:  # fairseq casts for --fp16 only
            self.to(torch.bfloat16)
        super().prepare_for_inference_(cfg)


for _size in SIZES:
    register_model_architecture("levt", f"levt_{_size}")(functools.partial(apply_preset, _size))
