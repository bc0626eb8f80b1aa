"""The shape of a Levenshtein Transformer."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_levt.models.config import NetworkConfig

UPSAMPLING = 2  # positions of a first pass for each source token
# Decoding's default, and so the roll-in's. CTC's likeliest path is too short without it.
BLANK_PENALTY = 1.0


class Head(enum.IntEnum):
    DELETION = 0
    PLACEHOLDER = 1
    TOKEN = 2


def decoder_depths(exits: Sequence[int], decoders: Sequence[int]) -> list[int]:
    """Each decoder is as deep as its deepest head: a layer that no head reads would never train."""
    return [
        max(depth for depth, reads in zip(exits, decoders, strict=True) if reads == decoder)
        for decoder in range(max(decoders) + 1)
    ]


@dataclass(frozen=True, kw_only=True)
class LevenshteinConfig(NetworkConfig):
    """All decoders' layers lie in one list; a route names those that one head reads."""

    # How many decoder layers the deletion, placeholder and token heads read.
    exits: tuple[int, ...]
    # Which decoder each of them reads; the token head's is 0.
    decoders: tuple[int, ...] = (0, 0, 0)
    ctc: bool = False  # a CTC pass writes the initial sentence
    ctc_layers: int = 0  # that pass's own; 0 if it reads the token head's

    @property
    def depths(self) -> list[int]:
        return decoder_depths(self.exits, self.decoders)

    @property
    def all_layers(self) -> int:
        return sum(self.depths) + self.ctc_layers

    @property
    def routes(self) -> list[range]:
        firsts = (sum(self.depths[:decoder]) for decoder in self.decoders)
        return [
            range(first, first + depth) for first, depth in zip(firsts, self.exits, strict=True)
        ]

    @property
    def first_pass_route(self) -> range:
        return range(sum(self.depths), self.all_layers) or self.routes[Head.TOKEN]

    @property
    def lattice_length(self) -> int:
        return UPSAMPLING * self.encoder.max_positions if self.ctc else 0
