"""The base class that presents a family's network to fairseq as a model."""

import argparse
import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeVar

import torch
from fairseq.models import MODEL_DATACLASS_REGISTRY, BaseFairseqModel, register_model_architecture
from torch import Tensor

from fairseq_levt.decoding.family import Family
from fairseq_levt.errors import LevtError
from fairseq_levt.plugin.data.dictionary import TextDictionary
from fairseq_levt.plugin.models.architectures import apply_preset, backbone_flags

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
ANOTHER_DICTIONARY = (
    "This checkpoint was trained with another dictionary; use its own data folder, "
    "or prepare the new text with --vocab-from that folder."
)
# Flags that a later run may change. Whether weights are tied is checked on the weights themselves.
FREE_FLAGS = {
    *("_name", "dropout", "attention_dropout", "activation_dropout", "halting", "passes"),
    *("max_source_positions", "max_target_positions", "apply_bert_init"),
    *("share_all_embeddings", "share_decoder_input_output_embed", "no_share_embeddings"),
}
T = TypeVar("T")


class FamilyModel(BaseFairseqModel):  # type: ignore[misc]
    """A fairseq model that holds a family's `network`. Subclasses implement `create`."""

    name: ClassVar[str]  # the prefix of its architectures, as in `levt_base`
    family: ClassVar[Family]
    criteria: ClassVar[tuple[str, ...]]
    updates = 0  # so far, in this training

    @classmethod
    def create(cls, cfg: Any, task: Any) -> "FamilyModel":
        raise NotImplementedError

    @classmethod
    def network_flags(cls, config: Any) -> dict[str, Any]:
        """Invert `create`, so that an exported model, which stores no flags, can be fine-tuned."""
        return backbone_flags(config)

    @classmethod
    def adopt_data(cls, cfg: Any, task: Any) -> None:
        """Add the settings that depend on the data to `cfg`, so that checkpoints store them."""

    @classmethod
    def fill_sizes(cls, cfg: Any) -> None:
        apply_preset("base", cfg)

    @classmethod
    def complete_flags(cls, cfg: Any) -> argparse.Namespace:
        """Return all of the model's flags, with defaults for those that an old checkpoint lacks."""
        fields = dataclasses.fields(MODEL_DATACLASS_REGISTRY[cls.name])
        return argparse.Namespace(**{f.name: getattr(cfg, f.name, f.default) for f in fields})

    @classmethod
    def fixed_settings(cls, flags: Any) -> dict[str, Any]:
        """Return the flags that must be the same in a run and in the checkpoint that it loads."""
        return {name: value for name, value in vars(flags).items() if name not in FREE_FLAGS}

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> "FamilyModel":
        source, target = task.source_dictionary, task.target_dictionary
        if not isinstance(target, TextDictionary):
            raise LevtError(
                f"The {cls.name}_* architectures do not work with {type(task).__name__}; "
                "use --task levt."
            )
        cls.fill_sizes(cfg)
        model = cls.create(cls.complete_flags(cfg), task)
        # Small integers, so that they survive half precision and checkpoint averaging.
        model.register_buffer("format_version", torch.tensor([FORMAT_VERSION]))
        model.register_buffer("dictionaries", torch.tensor([*source.digest(), *target.digest()]))
        model.is_loaded = False
        return model

    def set_num_updates(self, num_updates: int) -> None:
        super().set_num_updates(num_updates)
        self.updates = num_updates

    def start_training(self) -> None:
        """Set the first weights of a training that has no checkpoint or model to start from."""

    def updating(self) -> contextlib.AbstractContextManager[None]:
        """Return a context manager for the forward and backward passes of an update."""
        return contextlib.nullcontext()

    @classmethod
    def from_pretrained(cls, model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """Return fairseq's hub interface for an exported model, or for a checkpoint's folder."""
        from fairseq_levt.plugin.hub import open_hub  # That module needs this one.

        return open_hub(super().from_pretrained, model_name_or_path, *args, **kwargs)

    def forward(self, objective: Callable[[], T]) -> T:
        """Call `objective`. Data-parallel wrappers need all passes inside one forward call."""
        return objective()

    def max_positions(self) -> tuple[int, int]:
        config = self.network.config
        return config.encoder.max_positions - 1, config.decoder.max_positions - 1

    def load_state_dict(
        self, state_dict: dict[str, Tensor], strict: bool = True, *args: Any, **kwargs: Any
    ) -> Any:
        if not strict:  # Partial weights, such as a moving average, lack these buffers.
            own = {"format_version": self.format_version, "dictionaries": self.dictionaries}
            state_dict = own | state_dict
        return super().load_state_dict(state_dict, strict, *args, **kwargs)

    def upgrade_state_dict_named(self, state_dict: dict[str, Tensor], name: str) -> None:
        if "format_version" not in state_dict:
            raise LevtError(
                f"This checkpoint is not of a {self.name}_* model; if it is fairseq's "
                "levenshtein_transformer, run `fairseq-levt convert` on it."
            )
        if state_dict["format_version"].item() > FORMAT_VERSION:
            raise LevtError("This checkpoint comes from a later release; upgrade fairseq-levt.")
        if not state_dict["dictionaries"].any():  # A converted checkpoint has no digests yet.
            state_dict["dictionaries"] = self.dictionaries
        if state_dict["dictionaries"].tolist() != self.dictionaries.tolist():
            raise LevtError(ANOTHER_DICTIONARY)
        policy = [key for key in state_dict if key.startswith("halting.")]
        if policy and not getattr(self, "halting", None):
            logger.warning("The checkpoint's halting policy is dropped, since this model has none.")
            for key in policy:
                del state_dict[key]
        self.is_loaded = True

    def prepare_for_inference_(self, cfg: Any) -> None:
        if cfg.common.bf16:  # fairseq casts for --fp16 only
            self.to(torch.bfloat16)
        super().prepare_for_inference_(cfg)


def register_sizes(name: str, sizes: Iterable[str] = ("tiny", "small", "base")) -> None:
    for size in sizes:
        register_model_architecture(name, f"{name}_{size}")(functools.partial(apply_preset, size))
