"""The pretrained editor's decoding options."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_levt.decoding.declaration import option
from fairseq_levt.decoding.options import DRAFTS, FOR_EDITING, DecodeOptions


@dataclass(frozen=True, kw_only=True)
class PretrainedOptions(DecodeOptions):
    family_name = "pretrained"
    family = "the pretrained Levenshtein Transformer"
    shares = (*FOR_EDITING, "int8", "plain", "attention")
    # These are lower than for other models: an edit's probability is a product over its tokens.
    safe_threshold = 0.5
    thresholds = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.25, 0.2, 0.15)
    ranks_edits = True
    caution = "sentence_threshold"

    sentence_threshold: float = option(
        0.0,
        "leave a draft unchanged unless the probability that at least one of its first edits is "
        "right exceeds this",
        between=(0, 1),
        needs=(DRAFTS,),
        storable=True,
    )
    word_by_word: bool = option(
        False,
        "correct misspelt words that stand side by side one at a time; training stores this for a "
        "model that edits its source",
        needs=(DRAFTS,),
        storable=True,
    )

    def spares(self, probabilities: Sequence[float]) -> bool:
        """Tell whether a draft stays as it is, given the probabilities of its first edits."""
        all_wrong = math.prod(1 - probability for probability in probabilities)
        return 1 - all_wrong <= self.sentence_threshold
