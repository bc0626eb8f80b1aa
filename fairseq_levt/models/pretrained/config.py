"""The shape of a Levenshtein Transformer on a masked language model."""

from dataclasses import dataclass
from typing import NamedTuple

from fairseq_levt.models.config import NetworkConfig

COUNTS = 256  # A gap takes fewer placeholders than this.
MAX_DELETED = 8  # Longer runs of deletions share one prior on their count.
# Keeps what a gap adds to its placeholders small beside an embedding, early in training.
GAP_FEATURE_SCALE = 0.004
SIMILARITY_SCALE = 10.0  # the logit that an untrained model adds for an equal spelling


@dataclass(frozen=True, kw_only=True)
class PretrainedConfig(NetworkConfig):
    """One stack reads both sides, so `encoder` and `decoder` are equal."""

    positions: int  # for the source and the sentence together
    norm_epsilon: float
    sentence_alone: bool  # it reads no source
    edits_only: bool  # it learned on drafts, and so cannot start from nothing


class Gap(NamedTuple):
    """A place for an edit. The tokens between `left` and `right`, if any, are deleted out."""

    row: int  # the sentence, in its batch
    left: int
    right: int
