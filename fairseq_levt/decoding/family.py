"""Describes a family of models to the shared code, and finds a family by its name."""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from fairseq_levt.decoding.base import ListDecoder
from fairseq_levt.decoding.options import DecodeOptions
from fairseq_levt.errors import import_torch
from fairseq_levt.models.config import NetworkConfig
from fairseq_levt.text.subword_info import SubwordInfo

if TYPE_CHECKING:
    from torch import nn

    from fairseq_levt.decoding.decoder import Reranker, SentenceDecoder
    from fairseq_levt.models.layers.halting import Halting


class Member(Protocol):
    """One model of an ensemble, whether fairseq holds it or not."""

    @property
    def network(self) -> Any: ...

    @property
    def halting(self) -> "Halting | None": ...


@dataclass(frozen=True, kw_only=True)
class Family:
    """All that shared code knows of a family. Its folder's `__init__.py` holds one, as `FAMILY`."""

    name: str  # the folder's
    # Both are None for a family that needs fairseq's layers, and so cannot be exported.
    config: type[NetworkConfig] | None
    network: "Callable[[Any], nn.Module] | None"  # from a config
    options: type[DecodeOptions]
    decoder: "Callable[[Sequence[Member], SubwordInfo, Any, Reranker | None], SentenceDecoder]"
    # Decodes packed weights without torch. It gives None for options that need torch.
    light_decoder: Callable[..., ListDecoder | None] | None = None
    light_edit_probabilities: bool = False  # that decoder also gives `edit_probabilities`
    reads_shortlist: bool = False


def find_family(name: str) -> Family | None:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    if name not in (module.name for module in modules if module.ispkg):
        return None
    try:
        return getattr(importlib.import_module(f"{__package__}.{name}"), "FAMILY", None)
    except ModuleNotFoundError:
        import_torch(f"The {name} model")
        raise
