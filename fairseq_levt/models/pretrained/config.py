"""The configuration of a Levenshtein Transformer built on a masked language model."""

from dataclasses import dataclass
from typing import NamedTuple

from fairseq_levt.models.config import NetworkConfig

COUNTS = 256  # A gap takes fewer placeholders than this.
MAX_DELETED = 8  # Longer runs of deleted tokens share one prior on their count.
# Early in training, this keeps a gap's features small next to the placeholder's embedding.
GAP_FEATURE_SCALE = 0.004
SIMILARITY_SCALE = 10.0  # the logit that an untrained model adds for an identical spelling


@dataclass(frozen=True, kw_only=True)
class PretrainedConfig(NetworkConfig):
    """The configuration. One stack reads both sides, so `encoder` and `decoder` are equal."""

    positions: int  # for the source and the sentence together
    norm_epsilon: float
    sentence_alone: bool  # it reads no source
    edits_only: bool  # it was trained on drafts, so it cannot translate from scratch
    written_tokens: int = 0  # it writes only so many of the first tokens; 0 for all

    @property
    def writable(self) -> slice:
        """The tokens that the model may write."""
        return slice(self.written_tokens or None)


class Gap(NamedTuple):
    """A place for an edit. Any tokens between `left` and `right` are to be deleted."""

    row: int  # the sentence, in its batch
    left: int
    right: int
