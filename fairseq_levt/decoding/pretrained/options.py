"""The pretrained editor's decoding options."""

from dataclasses import dataclass

from fairseq_levt.decoding.options import BASIC, EDITING, DecodeOptions


@dataclass(frozen=True, kw_only=True)
class PretrainedOptions(DecodeOptions):
    family = "the pretrained Levenshtein Transformer"
    supported = frozenset(
        {*BASIC, *EDITING, "max_iterations", "attention", "int8", "plain"} - {"unk_penalty"}
    )
    # These bound the probability of a whole edit, which is a product.
    safe_threshold = 0.5
    thresholds = (1.0, 0.8, 0.6, 0.5, 0.4, 0.3, 0.25, 0.2, 0.15)
