"""The pretrained editor's decoding options."""

from dataclasses import dataclass

from fairseq_levt.decoding.options import DecodeOptions


@dataclass(frozen=True, kw_only=True)
class PretrainedOptions(DecodeOptions):
    family_name = "pretrained"
    family = "the pretrained Levenshtein Transformer"
    # These are lower than for other models: an edit's probability is a product over its tokens.
    safe_threshold = 0.5
    thresholds = (1.0, 0.8, 0.6, 0.5, 0.4, 0.3, 0.25, 0.2, 0.15)
