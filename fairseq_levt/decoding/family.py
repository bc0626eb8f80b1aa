"""Describes a family of models to the shared code, and finds a family by its name."""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_levt.decoding.backend import Backend
from fairseq_levt.decoding.decoder import Decoder, Reranker
from fairseq_levt.decoding.options import DecodeOptions
from fairseq_levt.decoding.trained import TrainedNetwork
from fairseq_levt.errors import LevtError, import_torch
from fairseq_levt.models.config import NetworkConfig
from fairseq_levt.text.subwords.subword_info import SubwordInfo

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, kw_only=True)
class Family:
    """All that shared code knows of a family. Its module holds one, as `FAMILY`."""

    name: str  # the name of its module
    # Both are None for a family that needs fairseq's layers, and so cannot be exported.
    config: type[NetworkConfig] | None
    network: "Callable[[Any], nn.Module] | None"  # builds a network from a config
    options: type[DecodeOptions]
    # Chooses a backend, given an ensemble, its subwords, the options and the number of threads.
    backend: Callable[[Sequence[TrainedNetwork], SubwordInfo, Any, int | None], Backend]
    takes_ensembles: bool = False
    runs_without_torch: bool = False
    reads_shortlist: bool = False

    def decoder(
        self,
        models: Sequence[TrainedNetwork],
        subword_info: SubwordInfo,
        options: DecodeOptions,
        reranker: Reranker | None = None,
        threads: int | None = None,
    ) -> Decoder:
        """Make a decoder for one model or an ensemble, on the fastest backend that can serve it."""
        if len(models) > 1 and not self.takes_ensembles:
            raise LevtError(f"An ensemble does not apply to {options.family}; give one model.")
        return Decoder(self.backend(models, subword_info, options, threads), subword_info, reranker)


def find_family(name: str) -> Family | None:
    """Import the family of this name. Return None if there is no such family."""
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    if name not in (module.name for module in modules):
        return None
    try:
        return getattr(importlib.import_module(f"{__package__}.{name}"), "FAMILY", None)
    except ModuleNotFoundError:
        import_torch(f"The {name} model")
        raise
