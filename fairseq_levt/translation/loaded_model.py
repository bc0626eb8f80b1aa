"""A trained model with its vocabularies and defaults, from a checkpoint or an exported folder."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fairseq_levt.decoding.family import Family
from fairseq_levt.decoding.options import DecodeOptions, Settings
from fairseq_levt.decoding.trained import TrainedNetwork
from fairseq_levt.errors import LevtError
from fairseq_levt.text.caching import cached
from fairseq_levt.text.markup.spans import Protection
from fairseq_levt.text.subwords.encoder import TextEncoder
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.subwords.tokenizer import BaseTokenizer
from fairseq_levt.text.subwords.vocabulary import Vocabulary
from fairseq_levt.text.typography import FrenchTypography
from fairseq_levt.translation.pipeline.preprocessing import Preprocessor


@dataclass(frozen=True, kw_only=True)
class LoadedModel(TrainedNetwork):
    """A network, and all that is needed to use it on text."""

    family: Family
    languages: tuple[str, str]
    source: Vocabulary
    target: Vocabulary
    tokenizer: BaseTokenizer | None  # None: text is split at spaces
    max_source: int  # tokens that the encoder has positions for
    longest_source: int | None  # tokens of the longest source in training, if that is known
    source_is_draft: bool
    decoding: Settings = field(default_factory=dict)  # the defaults that it stores
    protection: Protection = field(default_factory=Protection)  # the spans it has masks for

    @cached
    def subword_info(self) -> SubwordInfo:
        return SubwordInfo(self.target.symbols)

    def preprocessor(self) -> Preprocessor:
        # A proofreader must see its writer's typography, since it may have to correct that.
        language = self.languages[1]
        typography = None if self.source_is_draft else FrenchTypography.of(self.target, language)
        return Preprocessor(
            source=TextEncoder(self.source, self.tokenizer, self.languages[0]),
            target=TextEncoder(self.target, self.tokenizer, language, typography=typography),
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
    """Refuse weights, from torch or numpy, that hold NaN or infinity."""
    for name, weight in weights.items():
        # fairseq's position embeddings keep an uninitialised number, only to know their type.
        if name.endswith("_float_tensor") or 0 in weight.shape:
            continue
        if not (math.isfinite(weight.min()) and math.isfinite(weight.max())):
            raise LevtError(
                f"{origin} has NaN or infinite weights, in {name}; its training diverged, "
                "so use an earlier checkpoint, or train with a lower --lr."
            )
