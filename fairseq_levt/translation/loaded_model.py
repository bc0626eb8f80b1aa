"""A trained model with all that it needs to work on text, however it was stored."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fairseq_levt.decoding.family import Family
from fairseq_levt.decoding.options import DecodeOptions, Settings
from fairseq_levt.errors import LevtError
from fairseq_levt.models.config import NetworkConfig
from fairseq_levt.text.encoder import TextEncoder
from fairseq_levt.text.spans import Protection
from fairseq_levt.text.subword_info import SubwordInfo
from fairseq_levt.text.tokenizer import BaseTokenizer
from fairseq_levt.text.vocabulary import Vocabulary
from fairseq_levt.translation.pipeline.planning import Planner

if TYPE_CHECKING:
    from fairseq_levt.models.layers.halting import Halting
    from fairseq_levt.ops.runtime.packing import Arrays


@dataclass(frozen=True, kw_only=True)
class LoadedModel:
    family: Family
    config: NetworkConfig | None  # None for a family of fairseq's layers
    modules: Callable[[], tuple[Any, "Halting | None"]]  # in torch; an export builds them on demand
    # For the family's light decoder, where that can serve: the weights, in int8 if that is asked.
    packed: Callable[[bool], "Arrays"] | None = None
    languages: tuple[str, str]
    source: Vocabulary
    target: Vocabulary
    tokenizer: BaseTokenizer | None  # None: text is split at spaces
    max_source: int  # tokens that the encoder has positions for
    longest_source: int | None  # tokens of the longest source in training, if that is known
    source_is_draft: bool
    decoding: Settings = field(default_factory=dict)  # its own defaults
    protection: Protection = field(default_factory=Protection)  # what it has masks for

    @property
    def network(self) -> Any:
        return self.modules()[0]

    @property
    def halting(self) -> "Halting | None":
        return self.modules()[1]

    @functools.cached_property
    def subword_info(self) -> SubwordInfo:
        return SubwordInfo(self.target.symbols)

    def planner(self) -> Planner:
        return Planner(
            source=TextEncoder(self.source, self.tokenizer, self.languages[0]),
            target=TextEncoder(self.target, self.tokenizer, self.languages[1]),
            max_source=self.max_source,
            source_is_draft=self.source_is_draft,
            learns_terms=bool(self.config and self.config.learns_terms),
            learns_matches=bool(self.config and self.config.learns_matches),
            trained=self.protection,
            protection=self.protection,
        )

    def options(self, settings: Settings) -> DecodeOptions:
        return self.family.options.from_settings(settings, self.decoding)


def check_finite(weights: Mapping[str, Any], origin: object) -> None:
    """They may be torch's or numpy's."""
    for name, weight in weights.items():
        # fairseq's position embeddings keep an uninitialised number, only to know their type.
        if name.endswith("_float_tensor") or 0 in weight.shape:
            continue
        if not (math.isfinite(weight.min()) and math.isfinite(weight.max())):
            raise LevtError(
                f"{origin} has NaN or infinite weights, in {name}; its training diverged, "
                "so use an earlier checkpoint, or train with a lower --lr."
            )
