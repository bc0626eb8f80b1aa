"""The configuration of a Levenshtein Transformer: its layers, and which head reads which."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fairseq_levt.models.config import NetworkConfig, StackConfig

UPSAMPLING = 2  # positions of a first pass for each source token
# The default for decoding, which the roll-in follows. CTC's best path is too short without it.
BLANK_PENALTY = 1.0


class Head(enum.IntEnum):
    """The three policies, in the order in which an iteration applies them."""

    DELETION = 0
    PLACEHOLDER = 1
    TOKEN = 2


def decoder_depths(exits: Sequence[int], decoders: Sequence[int]) -> list[int]:
    """Return the number of layers in each decoder, which is the depth of its deepest head."""
    return [
        max(depth for depth, reads in zip(exits, decoders, strict=True) if reads == decoder)
        for decoder in range(max(decoders) + 1)
    ]


@dataclass(frozen=True, kw_only=True)
class LevenshteinConfig(NetworkConfig):
    """Describes a Levenshtein Transformer.

    The layers of all decoders lie in one list. A route is the range of that list that one head
    reads.
    """

    # How many decoder layers the deletion, placeholder and token heads read.
    exits: tuple[int, ...]
    # Which decoder each of them reads; the token head's is 0.
    decoders: tuple[int, ...] = (0, 0, 0)
    ctc: bool = False  # a CTC pass writes the initial sentence
    ctc_layers: int = 0  # the first pass's own layers; 0 if it shares those of the token head
    scorer_layers: int = 0  # of a causal decoder that rates whole sentences; 0 if there is none

    @property
    def depths(self) -> list[int]:
        """The number of layers in each decoder."""
        return decoder_depths(self.exits, self.decoders)

    @property
    def all_layers(self) -> int:
        """The number of layers in all decoders and the first pass together."""
        return sum(self.depths) + self.ctc_layers

    @property
    def routes(self) -> list[range]:
        """The layers that each `Head` reads."""
        firsts = (sum(self.depths[:decoder]) for decoder in self.decoders)
        return [
            range(first, first + depth) for first, depth in zip(firsts, self.exits, strict=True)
        ]

    @property
    def first_pass_route(self) -> range:
        """The layers that the first pass runs."""
        return range(sum(self.depths), self.all_layers) or self.routes[Head.TOKEN]

    @property
    def scorer(self) -> StackConfig:
        """The scorer's stack. It is the decoder's, without what would show it the future."""
        stack = replace(self.decoder, end_positions=False, neighbour_heads=False)
        return replace(stack, layers=self.scorer_layers)

    @property
    def lattice_length(self) -> int:
        """The largest number of positions in a first pass."""
        return UPSAMPLING * self.encoder.max_positions if self.ctc else 0
