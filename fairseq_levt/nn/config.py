"""The shape of a network."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class StackConfig:
    layers: int
    width: int
    ffn_width: int
    heads: int
    max_positions: int
    pre_norm: bool = True
    learned_positions: bool = False
    end_positions: bool = True
    neighbour_heads: bool = True
    scale_embedding: bool = True
    hides_self: bool = False  # a position does not attend to itself
    positional_attention: bool = False
    activation: str = "relu"
    dropout: float = 0.0
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0


@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    encoder: StackConfig
    decoder: StackConfig
    source_vocabulary: int
    target_vocabulary: int
    share_source_embedding: bool = False
    share_output_embedding: bool = True
    source_bos: bool = False


@dataclass(frozen=True, kw_only=True)
class InsertionConfig(NetworkConfig):
    conditional: bool = False  # p(slot) p(word | slot) instead of one softmax over both
    vocabulary_bias: bool = False
    softmaxes: int = 1
    # Whether a slot learns to end by itself, or only once the whole sentence is there.
    slots_end: bool = True


@dataclass(frozen=True, kw_only=True)
class FertilityConfig(NetworkConfig):
    uniform: bool = False  # predict a length instead of fertilities


@dataclass(frozen=True, kw_only=True)
class LevenshteinConfig(NetworkConfig):
    # How many decoder layers the deletion, placeholder and token heads read.
    exits: tuple[int, ...]
    # Which decoder each of them reads; the token head's is 0.
    decoders: tuple[int, ...] = (0, 0, 0)


def decoder_depths(exits: Sequence[int], decoders: Sequence[int]) -> list[int]:
    """Each decoder is as deep as its deepest head: a layer that no head reads would never train."""
    return [
        max(depth for depth, reads in zip(exits, decoders, strict=True) if reads == decoder)
        for decoder in range(max(decoders) + 1)
    ]
